package api

import (
	"cmp"
	"context"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addAllocationRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/allocation/renew", Summary: "Renew an allocation that has no command",
		Access: JobOwners, IsReadOnly: true,
	}, s.renewAllocation)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/allocation/end", Summary: "End an allocation that has no command, with a result",
		Access: JobOwners,
	}, s.endAllocation)
}

func (s *Server) renewAllocation(ctx context.Context, _ *Caller, input *AppPath) (client.AllocationRenewal, error) {
	_, err := s.SendCommand(ctx, input.ID.Address(), &messages.RenewAllocation{})
	if err != nil && !HasCode(err, messages.CodeEnded) {
		return client.AllocationRenewal{}, err
	}
	job, err := s.GetJob(ctx, input.ID.AppID)
	if err != nil {
		return client.AllocationRenewal{}, err
	}
	return client.AllocationRenewal{
		ClientTimeout: client.Duration(job.Spec.GetClientTimeout()), HasEnded: job.Summary.State.IsEnded(),
	}, nil
}

type endAllocationInput struct {
	AppPath
	Body client.AllocationEnd
}

func (s *Server) endAllocation(ctx context.Context, caller *Caller, input *endAllocationInput) (Done, error) {
	defaultState := client.Succeeded
	if input.Body.ExitCode != 0 {
		defaultState = client.Failed
	}
	state, err := messages.ParseState(string(cmp.Or(input.Body.State, defaultState)))
	request := &messages.EndAllocation{
		RequestingUser: caller.User, State: state, ExitCode: input.Body.ExitCode, Message: input.Body.Message,
	}
	if err := cmp.Or(err, request.Check()); err != nil {
		return Done{}, err
	}
	_, err = s.SendCommand(ctx, input.ID.Address(), request)
	if HasCode(err, messages.CodeEnded) {
		return Done{}, nil
	}
	return Done{}, err
}
