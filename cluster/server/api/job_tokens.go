package api

import (
	"context"
	"fmt"
	"net/http"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// jobTokenFormat is the claim of a job token, which is signed and not stored. Its fields are those of jobClaim.
const jobTokenFormat = "heddle-job.%d.%d.%d"

// jobClaim identifies the container to which a job token was issued.
type jobClaim struct {
	app       messages.AppID
	serial    messages.Serial
	issueTime messages.Time
}

// CredentialOwners grants access to a user's credentials. It rejects a job token, which must not outlive its job.
var CredentialOwners = AllowUsersIf("any user, but not a job token",
	func(_ *Server, _ *http.Request, caller *Caller) error {
		if caller.job == 0 {
			return nil
		}
		return messages.Fail(messages.CodeForbidden,
			"the job token of %s cannot create or manage credentials; use the context file of %s",
			caller.job, caller.User)
	})

// NewJobTokenSigner returns a function that creates the token of a job with --job-token.
func NewJobTokenSigner(secret []byte) func(messages.ContainerID, messages.Time) string {
	return func(id messages.ContainerID, issueTime messages.Time) string {
		return signClaim(secret, fmt.Sprintf(jobTokenFormat, uint64(id.App), uint64(id.Serial), int64(issueTime)))
	}
}

// authenticateJob returns the caller for a correctly signed job token.
func (s *Server) authenticateJob(ctx context.Context, token string, claim jobClaim) (*Caller, error) {
	id := claim.app
	job, err := Ask[*messages.AppDetail](ctx, s, id.Address(), &messages.ShowApp{})
	hasEnded := HasCode(err, messages.CodeEnded) || HasCode(err, messages.CodeNotFound)
	if hasEnded || err == nil && job.Summary.State.IsEnded() {
		return nil, newUnauthenticatedError(fmt.Sprintf("%s has ended, so its job token has expired", id))
	}
	if err == nil && claim.serial <= job.LastExpiredSerial {
		return nil, newUnauthenticatedError(fmt.Sprintf("the job token expired when %s ended, before its retry", id))
	}
	var identity *messages.Caller
	if err == nil {
		owner := messages.Caller{User: job.Summary.User, IsAdmin: job.Spec.Process.IsAdmin}
		identity, err = Ask[*messages.Caller](ctx, s, messages.UserTokenStore, &messages.VerifyJobOwner{
			Owner: owner, IssueTime: claim.issueTime,
			PredatesAdminToken: s.GetAdminReplacementTime != nil && claim.issueTime < s.GetAdminReplacementTime(),
		})
	}
	switch {
	case HasCode(err, messages.CodeForbidden):
		return nil, newUnauthenticatedError(err.Error())
	case err != nil:
		return nil, errVerificationUnavailable
	}
	return &Caller{Caller: *identity, token: token, job: id}, nil
}

var errVerificationUnavailable = &client.Error{
	Code:    client.CodeUnavailable,
	Message: "the token could not be verified, so the request was not processed; retry it",
}
