package rest

import (
	"net/http"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// readUpdate decodes the body of a PUT request into body, and returns the job that the request addresses.
func (s *service) readUpdate(r *http.Request, body any) (*messages.AppSummary, error) {
	job, err := s.getJob(r)
	if err != nil {
		return nil, err
	}
	return &job.Summary, readJSON(r, body)
}

func (s *service) handleSetState(r *http.Request) (any, error) {
	var body struct{ State string }
	job, err := s.readUpdate(r, &body)
	switch requestedState := model.State(strings.ToUpper(body.State)); {
	case err != nil:
		return nil, err
	case requestedState == model.GetState(job) || requestedState == model.StateKilled && job.State.IsEnded():
		return buildStateResponse(job), nil
	case requestedState != model.StateKilled:
		return nil, messages.Invalid("Only '%s' is allowed as a target state.", model.StateKilled)
	}
	_, err = s.SendCommand(r.Context(), job.ID.Address(), &messages.Cancel{RequestingUser: api.GetCaller(r.Context()).User})
	if err != nil && messages.AsFailure(err).Code != messages.CodeEnded {
		return nil, err
	}
	updatedJob, err := s.getJob(r)
	if err != nil {
		return nil, err
	}
	if !updatedJob.Summary.State.IsEnded() {
		return acceptedResponse{buildURL(r, r.URL.EscapedPath()), buildStateResponse(&updatedJob.Summary)}, nil
	}
	return buildStateResponse(&updatedJob.Summary), nil
}

func (s *service) handleSetQueue(r *http.Request) (any, error) {
	var body struct{ Queue messages.QueuePath }
	job, err := s.readUpdate(r, &body)
	switch {
	case err != nil:
		return nil, err
	case body.Queue == "" || len(body.Queue) > messages.MaxNameLength:
		return nil, messages.Invalid(`"queue" has %d bytes, expected 1 to %d; send {"queue": "NAME"}`,
			len(body.Queue), messages.MaxNameLength)
	case body.Queue.GetFullPath() == job.Queue:
		return buildQueueResponse(job), nil
	}
	if _, err := s.SendCommand(r.Context(), messages.Queues,
		&messages.Move{Caller: api.GetCaller(r.Context()).Caller, App: job.ID, Queue: body.Queue}); err != nil {
		return nil, err
	}
	return s.newFieldHandler(buildQueueResponse)(r)
}

func (s *service) handleSetPriority(r *http.Request) (any, error) {
	var body struct {
		Priority *quotedValue[messages.Priority]
	}
	job, err := s.readUpdate(r, &body)
	if err != nil {
		return nil, err
	}
	if body.Priority == nil {
		return nil, messages.Invalid(`the body has no priority; send {"priority": N}`)
	}
	if err := s.SetJobPriority(r.Context(), api.GetCaller(r.Context()), job.ID, body.Priority.value); err != nil {
		return nil, err
	}
	return s.newFieldHandler(buildPriorityResponse)(r)
}
