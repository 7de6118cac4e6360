package auth

import (
	"math"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// unboundedCutoff is the JobTokenCutoff.Time of a user who has not received a token since the revocation.
const unboundedCutoff = messages.Time(math.MaxInt64)

// verifyJobOwner returns the identity of a job token: the groups of its owner's newest valid token, and never the admin
// role. It returns a Failure if the job token was revoked, or if all the owner's tokens have expired.
func (s *UserTokenStore) verifyJobOwner(now messages.Time, m *messages.VerifyJobOwner) messages.Message {
	user := m.Owner.User
	// The token of admin.json is not stored, and an admin can submit for a user who has never had a token.
	isInitialAdmin := m.Owner.IsAdmin && user == s.cluster.InitialAdmin
	if m.PredatesAdminToken && (isInitialAdmin || !s.couldHaveSubmitted(m)) {
		return messages.Fail(messages.CodeForbidden,
			"the job token was revoked with the token of admin.json; requeue the job to give it a new one")
	}
	if !isInitialAdmin && m.IssueTime < s.jobTokenCutoffs[user] {
		return messages.Fail(messages.CodeForbidden, "the job token is invalid, because the tokens of its owner %s "+
			"were revoked; once that user has a new token, requeue the job", user)
	}
	tokens := s.tokensByUser[user]
	for _, token := range slices.Backward(tokens) {
		if isValidAt(token, now) {
			return &messages.Caller{User: user, Groups: token.Caller.Groups}
		}
	}
	if hadToken := len(tokens) > 0 || len(s.formerIdentities[user]) > 0; isInitialAdmin || !hadToken {
		return &messages.Caller{User: user}
	}
	return messages.Fail(messages.CodeForbidden,
		"the job token is invalid, because all tokens of its owner %s have expired", user)
}

// couldHaveSubmitted reports whether the owner has a token that could have submitted the job. A token that was created
// after m.IssueTime does not count, so the result never changes from false to true.
func (s *UserTokenStore) couldHaveSubmitted(m *messages.VerifyJobOwner) bool {
	return slices.ContainsFunc(s.tokensByUser[m.Owner.User], func(token *messages.UserToken) bool {
		return token.CreationTime <= m.IssueTime && (token.Caller.IsAdmin || !m.Owner.IsAdmin)
	})
}

// revokeJobTokens invalidates the job tokens of user, unless user still has a token that is valid at now.
func (s *UserTokenStore) revokeJobTokens(now messages.Time, user messages.UserName) {
	if !slices.ContainsFunc(s.tokensByUser[user], func(token *messages.UserToken) bool { return isValidAt(token, now) }) {
		s.jobTokenCutoffs[user] = unboundedCutoff
	}
}

// resumeJobTokens makes valid the job tokens that are issued to a revoked user after the creation of token.
func (s *UserTokenStore) resumeJobTokens(token *messages.UserToken) {
	if user := token.Caller.User; s.jobTokenCutoffs[user] == unboundedCutoff {
		s.jobTokenCutoffs[user] = token.CreationTime
	}
}

func (s *UserTokenStore) listJobTokenCutoffs() (cutoffs []messages.JobTokenCutoff) {
	for _, user := range actors.SortedKeys(s.jobTokenCutoffs) {
		cutoffs = append(cutoffs, messages.JobTokenCutoff{User: user, Time: s.jobTokenCutoffs[user]})
	}
	return cutoffs
}

func isValidAt(token *messages.UserToken, now messages.Time) bool {
	return token.ExpiryTime == 0 || now < token.ExpiryTime
}
