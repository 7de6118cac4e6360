package client

import (
	"context"
	"net/http"
	"time"
)

// DefaultTokenLifetime is the lifetime of a token whose request has no Lifetime.
const DefaultTokenLifetime = Duration(365 * 24 * time.Hour)

// TokenRequest specifies the identity and lifetime of a new token.
type TokenRequest struct {
	User string `json:"user"`
	// Groups are matched by queue ACLs and placement rules. The first is the primary group.
	Groups []string `json:"groups,omitempty"`
	Admin  bool     `json:"admin,omitempty"`
	// Lifetime is the token's validity period, and may be Never. Zero selects DefaultTokenLifetime.
	Lifetime Duration `json:"lifetime,omitempty"`
}

// Token describes a user's token.
type Token struct {
	ID      string    `json:"id"`
	User    string    `json:"user"`
	Groups  []string  `json:"groups"`
	Admin   bool      `json:"admin"`
	Created time.Time `json:"created"`
	By      string    `json:"by"`
	// Expires is nil if the token does not expire.
	Expires *time.Time `json:"expires"`
	Expired bool       `json:"expired"`
	// Secret is the bearer token. Only CreateToken returns it; the cluster stores only its hash.
	Secret string `json:"token,omitempty"`
}

// CreateToken creates a user token. It requires an admin token.
func (c *Client) CreateToken(ctx context.Context, request TokenRequest) (Token, error) {
	return Call[Token](ctx, c, Request{Method: http.MethodPost, Path: "/v1/tokens", Body: request})
}

// Tokens lists the caller's tokens, or all tokens if the caller is an admin.
func (c *Client) Tokens(ctx context.Context) ([]Token, error) {
	return Call[[]Token](ctx, c, Request{Path: "/v1/tokens"})
}

// RevokeTokens revokes the token whose ID is idOrUser, or all tokens of the user with that name, and returns them.
// Only an admin may revoke another user's tokens.
func (c *Client) RevokeTokens(ctx context.Context, idOrUser string) ([]Token, error) {
	return Call[[]Token](ctx, c, Request{Method: http.MethodDelete, Path: "/v1/tokens/" + escapePathSegment(idOrUser)})
}
