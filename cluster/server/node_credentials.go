package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxJoinRequestBytes = 4 << 10
	minKeyBytes         = 16
	// An agent can claim an existing node's name only after probes of that node have failed for
	// disconnectedProbeTimeout, or for connectedProbeTimeout if the node has a connection.
	disconnectedProbeTimeout = 4 * time.Second
	connectedProbeTimeout    = 15 * time.Second
	probeInterval            = 500 * time.Millisecond
)

func (t *Term) addNodeRoutes() {
	// An agent has no user token, so these two handlers authenticate the request themselves.
	t.API.Mount(api.Route{
		Pattern: "POST " + identity.JoinPath, Access: api.Anyone, MaxBody: maxJoinRequestBytes,
	}, t.newHandshakeHandler(t.joinAndReactivateNode))
	t.API.Mount(api.Route{
		Pattern: "POST " + identity.ConnectPath, Access: api.Anyone, MaxBody: maxJoinRequestBytes,
	}, t.newHandshakeHandler(t.verifyNodeCredential))
}

func (t *Term) newHandshakeHandler(
	authenticateNode func(ctx context.Context, token string, joinRequest identity.JoinRequest) error,
) http.HandlerFunc {
	s := t.server
	return func(w http.ResponseWriter, r *http.Request) {
		var joinRequest identity.JoinRequest
		err := json.NewDecoder(r.Body).Decode(&joinRequest)
		if err != nil || joinRequest.Cluster != s.identity.Name() {
			api.WriteError(w, &client.Error{Code: client.CodeUnauthenticated, Message: fmt.Sprintf(
				"server %s belongs to another cluster than the requested %.100q; "+
					"pass --join with a token from its `heddle node token`", s.addresses.self, joinRequest.Cluster)})
			return
		}
		err = authenticateNode(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), joinRequest)
		if err != nil {
			api.WriteError(w, err)
			return
		}
		writeJoinResponse(w, identity.JoinResponse{
			NATSPort: s.broker.Port(), Servers: s.urls, CA: s.credentials.CA, Version: s.options.Version,
			YARNRPCAddress: s.yarnRPCAddress,
		})
	}
}

func writeJoinResponse(w http.ResponseWriter, response identity.JoinResponse) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(response) // The agent retries if the write fails.
}

func newNodeCredential(name messages.NodeName, key string) messages.NodeCredential {
	hash := sha256.Sum256([]byte(key))
	return messages.NodeCredential{Name: name, KeyHash: hash[:]}
}

func (t *Term) joinNode(ctx context.Context, grant string, joinRequest identity.JoinRequest) error {
	if err := t.checkGrant(grant); err != nil {
		return err
	}
	name := messages.NodeName(joinRequest.Node)
	if err := messages.CheckName("node", name); err != nil {
		return err
	}
	if len(joinRequest.Key) < minKeyBytes {
		return messages.Invalid("the node key has %d bytes, expected at least %d", len(joinRequest.Key), minKeyBytes)
	}
	nameConflict := messages.Fail(messages.CodeConflict,
		"another agent is running as node %q; pass a different --name, or stop that agent first", name)
	if slices.Contains(t.server.options.LocalNodes, name) {
		return nameConflict
	}
	if err := t.API.CheckWritable(); err != nil {
		return err
	}
	request := &messages.AddNodeCredential{Credential: newNodeCredential(name, joinRequest.Key)}
	if _, err := t.API.SendCommand(ctx, messages.NodeCredentials, request); !api.HasCode(err, messages.CodeConflict) {
		return err
	}
	if t.isNodeAlive(ctx, name) {
		return nameConflict
	}
	// Check grant again, because the join token may have been revoked during the liveness probe.
	if err := cmp.Or(ctx.Err(), t.checkGrant(grant)); err != nil {
		return err
	}
	request.ReplaceExisting = true
	return t.revokeCredential(name, request)
}

// isNodeAlive probes the node with name, to distinguish a running node from a reinstalled node. It repeats the probe
// every probeInterval, so that the node can reconnect, until connectedProbeTimeout (for a connected node) or
// disconnectedProbeTimeout elapses.
func (t *Term) isNodeAlive(ctx context.Context, name messages.NodeName) bool {
	ctx, cancel := context.WithTimeout(ctx, connectedProbeTimeout)
	defer cancel()
	startTime, ticks := time.Now(), time.Tick(probeInterval)
	for time.Since(startTime) < disconnectedProbeTimeout || t.server.broker.IsNodeConnected(name) {
		go func() {
			if _, err := t.Transport.Ask(ctx, name.Output(), &messages.ReportRequest{}); err == nil {
				cancel()
			}
		}()
		select {
		case <-ticks:
		case <-ctx.Done():
			return errors.Is(ctx.Err(), context.Canceled)
		}
	}
	return false
}

// revokeCredential sends request and disconnects the node. It ignores cancellation by the client, so that
// no connection outlives its credential.
func (t *Term) revokeCredential(name messages.NodeName, request messages.Message) error {
	defer t.server.broker.DisconnectNode(name)
	_, err := t.API.SendCommand(t.Transport.Context(), messages.NodeCredentials, request)
	return err
}

func (t *Term) verifyNodeCredential(ctx context.Context, key string, joinRequest identity.JoinRequest) error {
	name := messages.NodeName(joinRequest.Node)
	_, err := t.API.SendCommand(ctx, messages.NodeCredentials,
		&messages.VerifyNodeCredential{Credential: newNodeCredential(name, key)})
	if api.HasCode(err, messages.CodeNotFound) || api.HasCode(err, messages.CodeConflict) {
		// Both cases return the same error, so that an unauthenticated client cannot enumerate node names.
		return messages.Fail(messages.CodeForbidden,
			"the credential of node %.200q is revoked: the node was removed, or another agent has joined under its name",
			name)
	}
	return err
}

func (t *Term) authenticateNode(name messages.NodeName, key string) bool {
	return t.verifyNodeCredential(t.Transport.Context(), key, identity.JoinRequest{Node: string(name)}) == nil
}

// Ask sends a request to an actor and waits for the response. A Failure is returned as the error.
func (t *Term) Ask(ctx context.Context, recipient messages.Address, request messages.Message) (messages.Message, error) {
	// Revoke the credential first: a crash between the two steps then leaves a lost node, not an unlisted credential.
	if _, isRemoval := request.(*messages.RemoveNode); isRemoval {
		name := messages.NodeName(recipient.Name)
		if err := t.revokeCredential(name, &messages.RevokeNodeCredential{Name: name}); err != nil {
			return nil, err
		}
	}
	return t.Transport.Ask(ctx, recipient, request)
}
