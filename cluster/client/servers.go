package client

import "context"

// ServerRole is a server's role in its cluster.
type ServerRole string

// The server roles.
const (
	RoleActive  ServerRole = "active"
	RoleStandby ServerRole = "standby"
	// RoleUnreachable is the role of a server that did not respond.
	RoleUnreachable ServerRole = "unreachable"
	// RoleUnknown is the role of a server that could not be queried, because the responding server predates the route.
	RoleUnknown ServerRole = "unknown"
)

// UnknownVersion is the Version of a server that is unreachable, or too old to report it.
const UnknownVersion = "unknown"

// ServerStatus is the state of one server.
type ServerStatus struct {
	// Address is the server's HOST:PORT.
	Address string     `json:"address"`
	Role    ServerRole `json:"role"`
	Version string     `json:"version"`
	// CaughtUp reports that the server's journal replica is current and counts toward the quorum.
	CaughtUp bool `json:"caught_up"`
	// YARNRPCAddress is the HOST:PORT of the server's Hadoop RPC listener, if it has one.
	YARNRPCAddress string `json:"yarn_rpc,omitempty"`
}

// Servers returns the status of each server. During an upgrade it calls each server of the context in turn, and fails
// with CodeNotFound if none of them has this route yet.
func (c *Client) Servers(ctx context.Context) (servers []ServerStatus, err error) {
	for range c.context.Servers {
		servers, err = Call[[]ServerStatus](ctx, c, Request{Path: "/v1/servers"})
		if CodeOf(err) != CodeNotFound {
			break
		}
		c.serverIndex.Store((c.serverIndex.Load() + 1) % int64(len(c.context.Servers)))
	}
	return servers, err
}
