package client

import (
	"context"
	"net/http"
	"strings"
	"time"
)

// SignInLink starts one browser session in the web UI, as the user who requested the link.
type SignInLink struct {
	// URL is Path on the server that responded. The client sets it.
	URL string `json:"url,omitempty"`
	// Path is valid for one use, on any of the cluster's servers.
	Path    string    `json:"path"`
	Expires time.Time `json:"expires"`
}

// CreateSignInLink creates a sign-in link for the web UI.
func (c *Client) CreateSignInLink(ctx context.Context) (SignInLink, error) {
	link, err := Call[SignInLink](ctx, c, Request{Method: http.MethodPost, Path: "/v1/sign-in-links", Repeatable: true})
	if err == nil {
		link.URL = strings.TrimSuffix(c.context.Servers[c.serverIndex.Load()], "/") + link.Path
	}
	return link, err
}
