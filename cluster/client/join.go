package client

import (
	"context"
	"net/http"
	"time"
)

// DefaultJoinLifetime is the lifetime of a join token whose request has no TTL.
const DefaultJoinLifetime = 24 * time.Hour

// JoinTokenRequest is the body of a request to create a JoinToken.
type JoinTokenRequest struct {
	TTL string `json:"ttl,omitempty" doc:"The lifetime of the join token, such as 1h or 30d. The default is 1d."`
}

// JoinToken is the argument of `heddle agent --join`. Any number of agents can use it until it expires.
type JoinToken struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// CreateJoinToken creates a join token. It requires an admin token.
func (c *Client) CreateJoinToken(ctx context.Context, request JoinTokenRequest) (JoinToken, error) {
	return Call[JoinToken](ctx, c, Request{Method: http.MethodPost, Path: "/v1/join-tokens", Body: request, Repeatable: true})
}

// RevokeJoinTokens revokes all existing join tokens. Nodes that have joined are unaffected. It requires an admin
// token.
func (c *Client) RevokeJoinTokens(ctx context.Context) error {
	return c.Do(ctx, Request{Method: http.MethodDelete, Path: "/v1/join-tokens", Repeatable: true})
}

// AdminFile is the location of a new admin.json.
type AdminFile struct {
	Server string `json:"server"`
	Path   string `json:"path"`
}

// ReplaceFirstAdmin revokes the token of admin.json and all browser sessions. The new token is stored only on the
// active server's disk. It requires an admin token.
func (c *Client) ReplaceFirstAdmin(ctx context.Context) (AdminFile, error) {
	return Call[AdminFile](ctx, c, Request{Method: http.MethodPost, Path: "/v1/first-admin/replace"})
}
