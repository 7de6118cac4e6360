package api

import (
	"context"
	"net/http"

	"github.com/heddle-scheduler/heddle/messages"
)

// Caller is the authenticated identity of a request.
type Caller struct {
	messages.Caller
	// Master and Attempt are set for an application master's token, which is valid only for that job.
	Master  messages.AppID
	Attempt messages.Attempt

	// job is set for a job token.
	job messages.AppID
	// Exactly one of token, sessionHash and credential is set. sessionHash identifies a browser session.
	token, sessionHash string
	credential         DerivedCredential
	// plannerSlots is the semaphore of the caller's quota that bounds concurrent planner queries.
	plannerSlots chan struct{}
}

type callerKey struct{}

// GetCaller returns the caller of the request with context ctx, or nil on a route whose access rule is Anyone.
func GetCaller(ctx context.Context) *Caller {
	caller, _ := ctx.Value(callerKey{}).(*Caller)
	return caller
}

// Access is the authorization rule of a route.
type Access struct {
	description string
	isPublic    bool
	// allowsMasters accepts an application master's token, but only for the job in the path.
	allowsMasters bool
	// allowsAnyMaster accepts every application master's token.
	allowsAnyMaster bool
	checkAccess     func(*Server, *http.Request, *Caller) error
}

// Access rules that do not depend on the requested resource.
var (
	// Anyone accepts every request, without authentication.
	Anyone = Access{description: "anyone", isPublic: true}
	// Users accepts any valid token except an application master's.
	Users = Access{description: "any user"}
	// UsersAndMasters accepts any valid token. The handler must restrict an application master to its own job.
	UsersAndMasters = Access{description: "any user or application master", allowsAnyMaster: true}
	// Admins accepts tokens that were created with --admin.
	Admins = AllowUsersIf("admins", func(_ *Server, r *http.Request, caller *Caller) error {
		if !caller.IsAdmin {
			return messages.Fail(messages.CodeForbidden,
				"only an admin may call %s %.200s: user %s is not an admin; use an admin's context file",
				r.Method, r.URL.EscapedPath(), caller.User)
		}
		return nil
	})
)

// AllowUsersIf returns a rule that accepts the users for whom checkAccess returns nil. description names those users in
// the OpenAPI document, as in "the owner and admins".
func AllowUsersIf(description string, checkAccess func(*Server, *http.Request, *Caller) error) Access {
	return Access{description: description, checkAccess: checkAccess}
}

func (a Access) authorize(s *Server, r *http.Request, caller *Caller) error {
	if caller.Master != 0 && !a.allowsAnyMaster {
		if id, _ := messages.ParseAppID(r.PathValue("id")); !a.allowsMasters || id != caller.Master {
			return messages.Fail(messages.CodeForbidden,
				"a master's token is valid only to read and allocate for its own job, %s; use a user's token",
				caller.Master)
		}
	}
	if a.checkAccess == nil {
		return nil
	}
	return a.checkAccess(s, r, caller)
}
