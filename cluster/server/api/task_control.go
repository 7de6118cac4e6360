package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"hash/fnv"

	"github.com/heddle-scheduler/heddle/actors/application"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addTaskControlRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/hold", Summary: "Prevent a job from starting tasks", Access: JobManagers,
	}, s.holdJob)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/release", Summary: "Let a held job start tasks", Access: JobManagers,
	}, s.releaseJob)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/tasks/cancel", Summary: "Cancel some of a job's tasks", Access: JobManagers,
	}, s.cancelTasks)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/requeue", Summary: "Stop running tasks, and run them again", Access: JobManagers,
	}, s.requeueTasks)
}

func (s *Server) holdJob(ctx context.Context, caller *Caller, input *AppPath) (Done, error) {
	return s.SendCommand(ctx, input.ID.Address(), &messages.SetHold{RequestingUser: caller.User, IsHeld: true})
}

func (s *Server) releaseJob(ctx context.Context, caller *Caller, input *AppPath) (Done, error) {
	return s.SendCommand(ctx, input.ID.Address(), &messages.SetHold{RequestingUser: caller.User})
}

type cancelTasksInput struct {
	AppPath
	Tasks string `query:"tasks" required:"true" doc:"Task indices, such as 3,5-7."`
}

func (s *Server) cancelTasks(ctx context.Context, caller *Caller, input *cancelTasksInput) (client.App, error) {
	tasks, err := messages.ParseIndexList(input.Tasks)
	if err != nil {
		return client.App{}, err
	}
	return s.sendCancellation(ctx, input.ID.AppID, &messages.CancelTasks{RequestingUser: caller.User, Tasks: tasks})
}

type requeueInput struct {
	AppPath
	Tasks     string `query:"tasks" doc:"Task indices, such as 3,5-7. The default is all running tasks."`
	RequestID string `query:"request_id" maxLength:"100" doc:"An idempotency key. A retry with it has no effect."`
}

func (s *Server) requeueTasks(ctx context.Context, caller *Caller, input *requeueInput) (_ Done, err error) {
	hash := fnv.New64a()
	hash.Write([]byte(cmp.Or(input.RequestID, rand.Text())))
	request := &messages.Requeue{RequestingUser: caller.User, RequestID: messages.RequestID(hash.Sum64())}
	if input.Tasks != "" {
		request.Tasks, err = messages.ParseIndexList(input.Tasks)
		if err != nil {
			return Done{}, err
		}
	}
	_, err = s.SendCommand(ctx, input.ID.Address(), request)
	if !HasCode(err, messages.CodeEnded) {
		return Done{}, err
	}
	state, loadErr := s.History.App(input.ID.AppID)
	if loadErr == nil && application.HasRequeued(state, request.RequestID) {
		return Done{}, nil
	}
	return Done{}, err
}
