package auth

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// indexToken adds token to tokensByUser, and clears its user's formerIdentities.
func (s *UserTokenStore) indexToken(token *messages.UserToken) {
	user := token.Caller.User
	s.tokensByUser[user] = append(s.tokensByUser[user], token)
	delete(s.formerIdentities, user)
}

// unindexTokens removes the tokens with the IDs in deletion from tokensByUser. For a user with no remaining token, it
// saves the user's identities in formerIdentities.
func (s *UserTokenStore) unindexTokens(deletion *messages.UserTokensDropped) {
	isDropped, users := map[*messages.UserToken]bool{}, map[messages.UserName]bool{}
	for _, id := range deletion.IDs {
		token := s.tokensByID[id]
		isDropped[token], users[token.Caller.User] = true, true
	}
	for user := range users {
		identities := s.listIdentities(deletion.Time, user)
		s.tokensByUser[user] = slices.DeleteFunc(s.tokensByUser[user], func(token *messages.UserToken) bool {
			return isDropped[token]
		})
		if deletion.IsRevocation {
			s.revokeJobTokens(deletion.Time, user)
		}
		if len(s.tokensByUser[user]) == 0 {
			delete(s.tokensByUser, user)
			s.formerIdentities[user] = identities
		}
	}
}

func (s *UserTokenStore) listFormerIdentities() (identities []messages.Caller) {
	for _, user := range slices.Sorted(maps.Keys(s.formerIdentities)) {
		identities = append(identities, s.formerIdentities[user]...)
	}
	return identities
}

// listIdentities returns the identities of user's valid tokens, oldest first. Triggers outlive tokens, so for a user
// with no valid token it returns the identities of the most recently valid tokens.
func (s *UserTokenStore) listIdentities(now messages.Time, user messages.UserName) (validIdentities []messages.Caller) {
	var lastExpired *messages.UserToken
	for _, token := range s.tokensByUser[user] {
		switch {
		case isValidAt(token, now):
			validIdentities = append(validIdentities, token.Caller)
		case lastExpired == nil || token.ExpiryTime >= lastExpired.ExpiryTime:
			lastExpired = token
		}
	}
	switch {
	case len(validIdentities) > 0:
		return validIdentities
	case lastExpired != nil:
		return []messages.Caller{lastExpired.Caller}
	}
	return s.formerIdentities[user]
}

// resolveIdentity returns storedIdentity if its user still has a token with the same groups and role. Otherwise it uses
// the newest token with a superset of those privileges, or else the newest token. It never adds the admin role.
func (s *UserTokenStore) resolveIdentity(now messages.Time, storedIdentity messages.Caller) messages.Caller {
	identities := s.listIdentities(now, storedIdentity.User)
	isFirstAdmin := storedIdentity.User == s.cluster.InitialAdmin && storedIdentity.IsAdmin &&
		len(storedIdentity.Groups) == 0
	if len(identities) == 0 || isFirstAdmin {
		return storedIdentity
	}
	supersets := slices.DeleteFunc(slices.Clone(identities), func(identity messages.Caller) bool {
		lacksGroup := func(group messages.GroupName) bool { return !slices.Contains(identity.Groups, group) }
		return storedIdentity.IsAdmin && !identity.IsAdmin || slices.ContainsFunc(storedIdentity.Groups, lacksGroup)
	})
	hasSameGroups := func(identity messages.Caller) bool { return slices.Equal(identity.Groups, storedIdentity.Groups) }
	if slices.ContainsFunc(supersets, hasSameGroups) {
		return storedIdentity
	}
	if len(supersets) > 0 {
		identities = supersets
	}
	newestIdentity := identities[len(identities)-1]
	return messages.Caller{User: storedIdentity.User, Groups: newestIdentity.Groups, IsAdmin: storedIdentity.IsAdmin &&
		newestIdentity.IsAdmin}
}

// forwardRun forwards a trigger's submission to the queues' parent actor, with the owner's current identity.
func (s *UserTokenStore) forwardRun(input actors.Input, submit *messages.Submit, effects *actors.Effects) {
	currentIdentity := s.resolveIdentity(input.Now, submit.Caller)
	if submit.Caller.IsAdmin && !currentIdentity.IsAdmin {
		submit.Spec.Process.IsAdmin = false
	}
	submit.Caller = currentIdentity
	effects.SendAs(input.Sender, messages.Queues, submit)
}
