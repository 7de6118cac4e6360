package api

import (
	"net/http"

	"github.com/heddle-scheduler/heddle/messages"
)

// WithJobResolver adapts a job's access rule to a route without an {id} parameter: resolveID finds the job.
// The resulting rule rejects application masters.
func (a Access) WithJobResolver(resolveID func(*http.Request) (messages.AppID, error)) Access {
	return AllowUsersIf(a.description, func(s *Server, r *http.Request, caller *Caller) error {
		id, err := resolveID(r)
		if err != nil {
			return err
		}
		r.SetPathValue("id", id.String())
		return a.authorize(s, r, caller)
	})
}
