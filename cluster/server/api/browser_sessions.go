package api

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// BrowserAuth configures the routes on which a browser session can replace a token.
type BrowserAuth struct {
	// Routes is the set of route patterns that accept a browser session. All other routes ignore sessions.
	Routes map[string]bool
	// GetSessionSecret returns the request's session secret, or an error if the request's origin is not allowed.
	GetSessionSecret func(http.ResponseWriter, *http.Request) (secret string, err error)
	// ServeUnknownPage responds to a browser that navigates to a path without a route. It is not authenticated.
	ServeUnknownPage http.HandlerFunc
}

// isBrowserNavigation reports whether r is a browser's request for a page, rather than a request of an API client.
func isBrowserNavigation(r *http.Request) bool {
	acceptsHTML := strings.HasPrefix(r.Header.Get("Accept"), "text/html")
	return r.Method == http.MethodGet && getBearerToken(r) == "" && acceptsHTML
}

// SetBrowserAuth enables browser sessions. It must be called before the first request.
func (s *Server) SetBrowserAuth(browserAuth BrowserAuth) { s.browserAuth = browserAuth }

func (s *Server) identifyCaller(route Route, w http.ResponseWriter, r *http.Request) (*Caller, error) {
	token := getBearerToken(r)
	switch {
	case route.Authenticate != nil:
		return route.Authenticate(r)
	case token != "":
	case route.Token != nil:
		token = route.Token(r)
	case s.browserAuth.Routes[route.Pattern]:
		secret, err := s.browserAuth.GetSessionSecret(w, r)
		if err != nil {
			return nil, err
		}
		if secret != "" {
			return s.authenticateSession(r.Context(), s.hashSessionSecret(secret))
		}
	}
	return s.Authenticate(r.Context(), token)
}

// hashSessionSecret hashes secret with the first admin's key, so that replacing the admin token ends all sessions.
func (s *Server) hashSessionSecret(secret string) string {
	return hex.EncodeToString(hashToken(signClaim(s.AdminSecret(), secret)))
}

// authenticateSession verifies the session's token on every request, so that the session ends with the token.
func (s *Server) authenticateSession(ctx context.Context, hash string) (*Caller, error) {
	session, err := Ask[*messages.SignIn](ctx, s, messages.BrowserSessions, &messages.FindSignIn{Hash: hash})
	switch {
	case HasCode(err, messages.CodeNotFound):
		return nil, newUnauthenticatedError("the browser session has expired or was revoked")
	case err != nil:
		return nil, err
	case len(session.TokenHash) == 0:
		return &Caller{Caller: messages.Caller{User: session.User, IsAdmin: true}, sessionHash: hash}, nil
	}
	return s.authenticateUser(ctx, session.TokenHash, Caller{sessionHash: hash})
}

// CreateSignInLink returns a single-use code for SignIn. caller must have a user's token or the first admin's.
func (s *Server) CreateSignInLink(ctx context.Context, caller *Caller, expiryTime time.Time) (code string, err error) {
	code = rand.Text()
	link := &messages.SignIn{
		Hash: s.hashSessionSecret(code), IsLink: true, User: caller.User, ExpiryTime: messages.TimeOf(expiryTime),
	}
	if !strings.HasPrefix(caller.token, adminPrefix) {
		link.TokenHash = hashToken(caller.token)
	}
	_, err = s.SendCommand(ctx, messages.BrowserSessions, link)
	return code, err
}

// SignIn consumes the code of a sign-in link, and returns the secret of a new browser session.
func (s *Server) SignIn(ctx context.Context, code string, expiryTime time.Time) (secret string, err error) {
	if err := s.Writable(); err != nil {
		return "", err
	}
	secret = rand.Text()
	request := &messages.UseSignInLink{
		LinkHash: s.hashSessionSecret(code), Hash: s.hashSessionSecret(secret), ExpiryTime: messages.TimeOf(expiryTime),
	}
	_, err = Ask[*messages.SignIn](ctx, s, messages.BrowserSessions, request)
	if HasCode(err, messages.CodeNotFound) {
		return "", newUnauthenticatedError("the single-use sign-in link has been used, or has expired")
	}
	if err == nil {
		_, err = s.authenticateSession(ctx, request.Hash)
	}
	return secret, err
}

// SignOut ends caller's browser session, if it has one.
func (s *Server) SignOut(ctx context.Context, caller *Caller) (err error) {
	if caller.sessionHash != "" {
		_, err = s.SendCommand(ctx, messages.BrowserSessions, &messages.EndSignIn{Hash: caller.sessionHash})
	}
	return err
}

// IsAllowed reports whether access authorizes the caller of r, so that the web UI offers only permitted actions.
func (s *Server) IsAllowed(access Access, r *http.Request) (bool, error) {
	err := access.authorize(s, r, GetCaller(r.Context()))
	if HasCode(err, messages.CodeForbidden) {
		return false, nil
	}
	return err == nil, err
}
