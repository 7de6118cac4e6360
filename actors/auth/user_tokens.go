package auth

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// MaxTokens is the maximum number of user tokens in a cluster.
	MaxTokens = 100_000
	// expiredTokenRetention is how long an expired token is retained, so that it is reported as expired and not as
	// unknown.
	expiredTokenRetention = 30 * 24 * time.Hour
)

// UserTokenStore stores user tokens. Every request queries the store, so a revocation takes effect immediately.
type UserTokenStore struct {
	cluster      *actors.Cluster
	tokensByHash map[string]*messages.UserToken
	tokensByID   map[string]*messages.UserToken
	// tokensByUser maps each user to that user's tokens, oldest first.
	tokensByUser map[messages.UserName][]*messages.UserToken
	// formerIdentities maps each user with no remaining token to the identities of that user's last tokens.
	formerIdentities map[messages.UserName][]messages.Caller
	// jobTokenCutoffs contains the JobTokenCutoff.Time of each user whose last valid token was ever revoked.
	jobTokenCutoffs map[messages.UserName]messages.Time
}

// NewUserTokens returns an empty UserTokenStore.
func NewUserTokens(cluster *actors.Cluster, _ messages.Address) actors.Actor {
	return &UserTokenStore{
		cluster: cluster, tokensByHash: map[string]*messages.UserToken{}, tokensByID: map[string]*messages.UserToken{},
		tokensByUser:     map[messages.UserName][]*messages.UserToken{},
		formerIdentities: map[messages.UserName][]messages.Caller{},
		jobTokenCutoffs:  map[messages.UserName]messages.Time{},
	}
}

// Apply adds or removes tokens.
func (s *UserTokenStore) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.UserTokens:
		for _, token := range m.Tokens {
			s.tokensByHash[string(token.Hash)], s.tokensByID[token.ID] = &token, &token
			s.indexToken(&token)
			s.resumeJobTokens(&token)
		}
		for _, cutoff := range m.JobTokenCutoffs {
			s.jobTokenCutoffs[cutoff.User] = cutoff.Time
		}
		for _, identity := range m.FormerIdentities {
			s.formerIdentities[identity.User] = append(s.formerIdentities[identity.User], identity)
		}
	case *messages.UserTokensDropped:
		s.unindexTokens(m)
		for _, id := range m.IDs {
			delete(s.tokensByHash, string(s.tokensByID[id].Hash))
			delete(s.tokensByID, id)
		}
	}
}

// Checkpoint lists the tokens, the former identities and the cutoffs of job tokens.
func (s *UserTokenStore) Checkpoint() messages.Message {
	checkpoint := s.selectTokens(func(*messages.UserToken) bool { return true })
	checkpoint.FormerIdentities, checkpoint.JobTokenCutoffs = s.listFormerIdentities(), s.listJobTokenCutoffs()
	return checkpoint
}

// Step handles one message.
func (s *UserTokenStore) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.VerifyUserToken:
		effects.Send(input.Sender, s.verifyToken(input.Now, m.Hash))
	case *messages.VerifyJobOwner:
		effects.Send(input.Sender, s.verifyJobOwner(input.Now, m))
	case *messages.UserToken:
		effects.Reply(input.Sender, s.addToken(input.Now, m, effects))
	case *messages.ListUserTokens:
		effects.Send(input.Sender, clearHashes(s.selectTokens(func(t *messages.UserToken) bool {
			return m.User == "" ||
				t.Caller.User == m.User
		})))
	case *messages.RevokeUserTokens:
		effects.Send(input.Sender, s.revokeTokens(input.Now, m, effects))
	case *messages.ResolveIdentity:
		effects.Send(input.Sender, new(s.resolveIdentity(input.Now, m.StoredIdentity)))
	case *messages.Submit:
		s.forwardRun(input, m, effects)
	}
}

func (s *UserTokenStore) verifyToken(now messages.Time, hash []byte) messages.Message {
	token := s.tokensByHash[string(hash)]
	switch {
	case token == nil:
		return messages.Fail(messages.CodeNotFound, "the token is unknown to this cluster")
	case !isValidAt(token, now):
		return messages.Fail(messages.CodeForbidden, "the token of %s expired at %s; ask an admin for a new one",
			token.Caller.User, token.ExpiryTime)
	}
	return &token.Caller
}

func (s *UserTokenStore) addToken(now messages.Time, token *messages.UserToken, effects *actors.Effects) error {
	if existingToken := s.tokensByID[token.ID]; existingToken != nil {
		if !slices.Equal(existingToken.Hash, token.Hash) {
			return messages.Fail(messages.CodeConflict, "token id %s is already in use; retry the request", token.ID)
		}
		return nil // The request is a retry.
	}
	s.deleteTokens(messages.UserTokensDropped{Time: now}, s.selectTokens(func(t *messages.UserToken) bool {
		return t.ExpiryTime != 0 &&
			now >= t.ExpiryTime.Add(expiredTokenRetention)
	}), effects)
	if len(s.tokensByID) >= MaxTokens {
		return messages.Fail(messages.CodeLimit,
			"the cluster has reached the limit of %d tokens; revoke unused tokens with `heddle token revoke`", MaxTokens)
	}
	effects.Record(s, &messages.UserTokens{Tokens: []messages.UserToken{*token}})
	effects.EmitEvent(messages.Event{Time: now, Kind: "token_created", RequestingUser: token.RequestingUser,
		Owner:   token.Caller.User,
		Message: formatToken(token)})
	return nil
}

func (s *UserTokenStore) revokeTokens(
	now messages.Time, m *messages.RevokeUserTokens, effects *actors.Effects,
) messages.Message {
	revokedTokens := s.selectTokens(func(t *messages.UserToken) bool {
		return (t.ID == m.IDOrUser || string(t.Caller.User) == m.IDOrUser) &&
			(m.Caller.IsAdmin || t.Caller.User == m.Caller.User)
	})
	if len(revokedTokens.Tokens) == 0 {
		return messages.Fail(messages.CodeNotFound,
			"no token revocable by the caller matches the id or user %.200q; `heddle token list` lists the tokens",
			m.IDOrUser)
	}
	s.deleteTokens(messages.UserTokensDropped{Time: now, IsRevocation: true}, revokedTokens, effects)
	for i := range revokedTokens.Tokens {
		token := &revokedTokens.Tokens[i]
		effects.EmitEvent(messages.Event{Time: now, Kind: "token_revoked", RequestingUser: m.Caller.User,
			Owner:   token.Caller.User,
			Message: formatToken(token)})
	}
	return clearHashes(revokedTokens)
}

// deleteTokens records deletion with the ids of tokens.
func (s *UserTokenStore) deleteTokens(
	deletion messages.UserTokensDropped, tokens *messages.UserTokens, effects *actors.Effects,
) {
	for i := range tokens.Tokens {
		deletion.IDs = append(deletion.IDs, tokens.Tokens[i].ID)
	}
	if len(deletion.IDs) > 0 {
		effects.Record(s, &deletion)
	}
}

// selectTokens returns copies of the tokens that satisfy predicate, oldest first.
func (s *UserTokenStore) selectTokens(predicate func(*messages.UserToken) bool) *messages.UserTokens {
	var matches []messages.UserToken
	for token := range maps.Values(s.tokensByID) {
		if predicate(token) {
			matches = append(matches, *token)
		}
	}
	slices.SortFunc(matches, func(a, b messages.UserToken) int {
		return cmp.Or(cmp.Compare(a.CreationTime, b.CreationTime), cmp.Compare(a.ID, b.ID))
	})
	return &messages.UserTokens{Tokens: matches}
}

func clearHashes(list *messages.UserTokens) *messages.UserTokens {
	for i := range list.Tokens {
		list.Tokens[i].Hash = nil
	}
	return list
}

func formatToken(token *messages.UserToken) string {
	role := "user"
	if token.Caller.IsAdmin {
		role = "admin"
	}
	return fmt.Sprintf("%s of %s %s", token.ID, role, token.Caller.User)
}
