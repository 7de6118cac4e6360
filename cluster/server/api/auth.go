package api

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os/user"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// A token's prefix identifies its type. Admin and master tokens are signed claims, and are not stored.
const (
	adminPrefix  = "heddle-admin."
	masterPrefix = "heddle-master."
	userPrefix   = "heddle-user."
)

// CreateAdminToken returns the token of admin.json. The token's user is the account that runs this process.
func CreateAdminToken(secret []byte) string {
	return signClaim(secret, adminPrefix+string(GetFirstAdmin()))
}

// GetFirstAdmin returns the user of admin.json.
func GetFirstAdmin() messages.UserName {
	if account, err := user.Current(); err == nil && messages.CheckName("user", account.Username) == nil {
		return messages.UserName(account.Username)
	}
	return "admin"
}

// NewMasterTokenSigner returns a function that creates the application master's token for a job attempt.
func NewMasterTokenSigner(secret []byte) func(messages.AppID, messages.Attempt) string {
	return func(app messages.AppID, attempt messages.Attempt) string {
		return signClaim(secret, fmt.Sprintf("%s%d.%d", masterPrefix, uint64(app), attempt))
	}
}

func signClaim(secret []byte, claim string) string {
	return claim + "." + computeSignature(secret, claim)
}

func computeSignature(secret []byte, claim string) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(claim))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// Authenticate verifies token and returns its caller.
func (s *Server) Authenticate(ctx context.Context, token string) (*Caller, error) {
	if token == "" {
		return nil, newUnauthenticatedError(
			"the request has no token; send `Authorization: Bearer TOKEN` with the token of a context file",
		)
	}
	if strings.HasPrefix(token, userPrefix) {
		return s.authenticateUser(ctx, hashToken(token), Caller{token: token})
	}
	claim := token[:max(0, strings.LastIndexByte(token, '.'))]
	secret := s.Secret
	name, isAdmin := strings.CutPrefix(claim, adminPrefix)
	if isAdmin {
		secret = s.AdminSecret()
	}
	if len(secret) > 0 && hmac.Equal([]byte(token), []byte(signClaim(secret, claim))) {
		if isAdmin {
			return &Caller{Caller: messages.Caller{User: messages.UserName(name), IsAdmin: true}, token: token}, nil
		}
		var job jobClaim
		if _, err := fmt.Sscanf(claim, jobTokenFormat, &job.app, &job.serial, &job.issueTime); err == nil {
			return s.authenticateJob(ctx, token, job)
		}
		master := &Caller{token: token}
		if _, err := fmt.Sscanf(claim, masterPrefix+"%d.%d", &master.Master, &master.Attempt); err == nil {
			return s.authenticateMaster(ctx, master)
		}
	}
	return nil, errUnknownToken
}

var errUnknownToken = newUnauthenticatedError(
	"the token is unknown to this cluster; it was revoked or issued by another cluster; ask an admin for a new token",
)

// revalidateCaller authenticates caller again after a long poll, to detect a token revoked during the poll.
func (s *Server) revalidateCaller(ctx context.Context, caller *Caller) (err error) {
	switch {
	case caller.sessionHash != "":
		_, err = s.authenticateSession(ctx, caller.sessionHash)
	case caller.credential != DerivedCredential{}:
		_, err = s.AuthenticateCredential(ctx, caller.credential)
	default:
		_, err = s.Authenticate(ctx, caller.token)
	}
	return err
}

func (s *Server) authenticateUser(ctx context.Context, hash []byte, caller Caller) (*Caller, error) {
	identity, err := Ask[*messages.Caller](ctx, s, messages.UserTokenStore, &messages.VerifyUserToken{Hash: hash})
	switch {
	case HasCode(err, messages.CodeNotFound):
		return nil, errUnknownToken
	case HasCode(err, messages.CodeForbidden):
		return nil, newUnauthenticatedError(err.Error())
	case err != nil:
		return nil, errVerificationUnavailable
	}
	caller.Caller = *identity
	return &caller, nil
}

func (s *Server) authenticateMaster(ctx context.Context, master *Caller) (*Caller, error) {
	job, err := Ask[*messages.AppDetail](ctx, s, master.Master.Address(), &messages.ShowApp{})
	if err != nil && !HasCode(err, messages.CodeEnded) && !HasCode(err, messages.CodeNotFound) {
		return nil, err
	}
	if err != nil || job.Summary.State.IsEnded() || job.Summary.Attempt != master.Attempt {
		return nil, newUnauthenticatedError(
			fmt.Sprintf("attempt %d of %s has ended, so its token has expired; this master should exit", master.Attempt,
				master.Master),
		)
	}
	master.User = job.Summary.User
	return master, nil
}

func newUnauthenticatedError(message string) error {
	return &client.Error{Code: client.CodeUnauthenticated, Message: message}
}
