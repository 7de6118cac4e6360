package client

import (
	"context"
	"net/http"
)

// YARNToken is the credential with which a Hadoop client acts as a user. It is valid until the user's own token expires
// or is revoked, and only for YARN's client protocol and WebHDFS.
type YARNToken struct {
	User string `json:"user"`
	// Identifier and Password are the fields of a Hadoop token, in ASCII.
	Identifier string `json:"identifier"`
	Password   string `json:"password"`
	// RPCAddresses has the HOST:PORT of each server's Hadoop RPC listener. It omits a server that has been unreachable
	// since the active server started.
	RPCAddresses []string `json:"rpc_addresses"`
}

// CreateYARNToken derives a Hadoop token from the client's token. It fails with CodeConflict if the active server was
// started without --yarn-rpc.
func (c *Client) CreateYARNToken(ctx context.Context) (YARNToken, error) {
	return Call[YARNToken](ctx, c, Request{Method: http.MethodPost, Path: "/v1/yarn/tokens", Repeatable: true})
}
