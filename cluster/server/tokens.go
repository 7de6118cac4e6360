package server

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/actors/auth"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

// addTokenRoutes adds the routes for join tokens and the first admin's token. These tokens are signed rather than
// stored, so a new salt revokes all tokens of one type.
func (t *Term) addTokenRoutes() {
	api.Handle(t.API, api.Route{
		Pattern: "POST /v1/join-tokens", Summary: "Create a join token for agents", Access: api.Admins, IsReadOnly: true,
	}, t.createJoinToken)
	api.Handle(t.API, api.Route{
		Pattern: "DELETE /v1/join-tokens", Summary: "Revoke every join token; nodes that have joined remain",
		Access: api.Admins,
	}, t.revokeJoinTokens)
	api.Handle(t.API, api.Route{
		Pattern: "POST /v1/first-admin/replace",
		Summary: "Revoke the token of admin.json, and write a new one on the active server", Access: api.Admins,
	}, t.replaceAdminToken)
}

// loadSalts reads the salts directly from the journal, so that they are available before any token is verified.
func (t *Term) loadSalts() error {
	salts, err := auth.ReadSalts(t.Journal.Load(messages.NodeCredentials))
	if keys := t.server.identity.Name(); salts == nil || salts.KeySetName != keys {
		salts = &messages.Salts{KeySetName: keys}
	}
	t.salts.Store(salts)
	return err
}

// storeSalts ignores cancellation by the client, so that t.salts matches the journal. The caller must lock saltMutex.
func (t *Term) storeSalts(request *messages.SetSalts) error {
	_, err := t.API.SendCommand(t.Transport.Context(), messages.NodeCredentials, request)
	if err == nil {
		t.salts.Store(&request.Salts)
	}
	return err
}

func (t *Term) createJoinToken(
	_ context.Context, caller *api.Caller, input *struct{ Body client.JoinTokenRequest },
) (client.JoinToken, error) {
	s := t.server
	lifetime := client.DefaultJoinLifetime
	if input.Body.TTL != "" {
		var err error
		lifetime, err = messages.ParseDuration(input.Body.TTL)
		if err != nil {
			return client.JoinToken{}, err
		}
	}
	if lifetime <= 0 || lifetime == messages.Never {
		return client.JoinToken{}, messages.Invalid(
			"invalid ttl %.50q: a join token must expire after a positive duration, such as 1h or 30d", input.Body.TTL,
		)
	}
	if s.options.DisableAgents {
		return client.JoinToken{}, messages.Invalid(
			"this temporary cluster does not accept agents; start one with `heddle dev` or `heddle server`",
		)
	}
	expiryTime := time.Now().Add(lifetime).Truncate(time.Millisecond).UTC()
	token := identity.JoinToken{
		Cluster: s.identity.Name(), Servers: s.urls, Pin: s.credentials.Pin(),
		Grant: s.identity.SignGrant(t.getJoinSalt(), expiryTime),
	}
	t.Log.Info("created a join token", "by", caller.User, "expires", expiryTime.Format(time.RFC3339))
	t.recordAuditEvent(messages.Event{
		Kind: "join_token_created", RequestingUser: caller.User, Owner: caller.User,
		Message: "until " + expiryTime.Format(time.RFC3339),
	})
	return client.JoinToken{Token: token.Encode(), Expires: expiryTime}, nil
}

func (t *Term) checkGrant(grant string) error {
	if err := t.server.identity.CheckGrant(grant, t.getJoinSalt(), time.Now()); err != nil {
		return &client.Error{Code: client.CodeUnauthenticated, Message: err.Error()}
	}
	return nil
}

func (t *Term) revokeJoinTokens(_ context.Context, caller *api.Caller, _ *api.NoInput) (api.Done, error) {
	t.saltMutex.Lock()
	defer t.saltMutex.Unlock()
	salts := *t.salts.Load()
	salts.JoinSalt = rand.Text()
	return api.Done{}, t.storeSalts(&messages.SetSalts{Salts: salts, RequestingUser: caller.User,
		RevocationDescription: "all join tokens"})
}

// getAdminSecret returns the key of the first admin's token. The key also changes at a restore that drops tokens,
// because the token in the backup may have been replaced since. As in loadSalts, a salt from other keys is ignored, so
// that the admin.json of `heddle cluster init` is valid after a restore that keeps tokens.
func (t *Term) getAdminSecret() []byte {
	salt := t.salts.Load().AdminSalt
	if strings.HasPrefix(t.restore.JoinSalt, t.server.getRestoreSaltPrefix()) {
		salt += t.restore.JoinSalt
	}
	return t.server.identity.AdminSecret(salt)
}

// replaceAdminToken replaces the first admin's token. The response omits the new token, so that a stolen token cannot
// be used to obtain its replacement.
func (t *Term) replaceAdminToken(_ context.Context, caller *api.Caller, _ *api.NoInput) (client.AdminFile, error) {
	s := t.server
	t.saltMutex.Lock()
	defer t.saltMutex.Unlock()
	salts := *t.salts.Load()
	salts.AdminSalt, salts.AdminReplacementTime = rand.Text(), messages.TimeOf(time.Now())
	err := t.storeSalts(&messages.SetSalts{Salts: salts, RequestingUser: caller.User,
		RevocationDescription: "the token of " + AdminFileName})
	if err != nil {
		return client.AdminFile{}, err
	}
	if err := s.saveAdminFile(api.CreateAdminToken(t.getAdminSecret())); err != nil {
		return client.AdminFile{}, fmt.Errorf(
			"the old token is revoked, but server %s %w; correct the error, and restart the server",
			s.addresses.self, err,
		)
	}
	path, err := filepath.Abs(s.getAdminFilePath())
	return client.AdminFile{Server: s.addresses.self.String(), Path: path}, err
}

func (s *Server) getAdminFilePath() string { return filepath.Join(s.options.DataDir, AdminFileName) }

// getInitialAdminToken returns the first admin's token to use until a term has read the salts from the journal.
func (s *Server) getInitialAdminToken() string {
	if savedContext, err := client.LoadContext(s.getAdminFilePath()); err == nil {
		return savedContext.Token
	}
	return api.CreateAdminToken(s.identity.Secret)
}

func (s *Server) saveAdminFile(token string) error {
	s.adminToken.Store(&token)
	if err := datadir.Save(s.getAdminFilePath(), s.Context()); err != nil {
		return fmt.Errorf("cannot write the admin's context file: %w", err)
	}
	return nil
}

// Context returns the first admin's client context. Until this server has been active, the token may be a revoked
// token.
func (s *Server) Context() client.Context {
	admin := client.Context{Servers: s.urls, Token: *s.adminToken.Load(), CA: s.credentials.CA}
	if !s.addresses.usesTLS {
		admin.ServerUID = new(client.UID(os.Geteuid()))
	}
	return admin
}
