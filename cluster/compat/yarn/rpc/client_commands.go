package rpc

import (
	"context"
	"fmt"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxKillReasonLength limits the characters of a kill request's diagnostics that are stored.
const maxKillReasonLength = 1000

func (s *service) getNewApplication(
	ctx context.Context, caller *api.Caller, _ *schema.GetNewApplicationRequest,
) (*schema.GetNewApplicationResponse, error) {
	maximum, err := s.GetMaximumCapability(ctx)
	if err != nil {
		return nil, err
	}
	reserveResponse, err := api.Ask[*messages.Submitted](ctx, s.Server, messages.Apps,
		&messages.ReserveID{User: caller.User})
	if err != nil {
		return nil, err
	}
	if reserveResponse.App > maxAppID {
		return nil, messages.Fail(messages.CodeLimit, "job id %s exceeds %s, the largest that Hadoop RPC can express",
			reserveResponse.App, maxAppID)
	}
	return &schema.GetNewApplicationResponse{
		ApplicationId: s.buildApplicationID(reserveResponse.App), MaximumCapability: buildResource(maximum),
	}, nil
}

// getManagedJob returns the job with id if caller may change it.
func (s *service) getManagedJob(
	ctx context.Context, caller *api.Caller, id *schema.ApplicationID,
) (*messages.AppSummary, error) {
	job, err := s.getJob(ctx, id)
	if err != nil {
		return nil, err
	}
	return &job.Summary, s.CheckManagePermission(ctx, caller, job)
}

// forceKillApplication cancels a job. The client repeats the call until the response reports that the job has ended.
func (s *service) forceKillApplication(
	ctx context.Context, caller *api.Caller, request *schema.KillApplicationRequest,
) (*schema.KillApplicationResponse, error) {
	job, err := s.getManagedJob(ctx, caller, request.ApplicationId)
	if err != nil {
		return nil, err
	}
	reason := fmt.Sprintf("%.*s", maxKillReasonLength, strings.ToValidUTF8(request.GetDiagnostics(), "?"))
	_, err = s.SendCommand(ctx, job.ID.Address(), &messages.Cancel{RequestingUser: caller.User, Reason: reason})
	if err != nil && !api.HasCode(err, messages.CodeEnded) {
		return nil, err
	}
	updatedJob, err := s.GetJob(ctx, job.ID)
	if err != nil {
		return nil, err
	}
	return &schema.KillApplicationResponse{IsCompleted: new(updatedJob.Summary.State.IsEnded())}, nil
}

func (s *service) moveApplicationAcrossQueues(
	ctx context.Context, caller *api.Caller, request *schema.MoveApplicationRequest,
) (*schema.MoveApplicationResponse, error) {
	job, err := s.getManagedJob(ctx, caller, request.ApplicationId)
	if err != nil {
		return nil, err
	}
	queue := messages.QueuePath(request.GetTargetQueue())
	if queue == "" || len(queue) > messages.MaxNameLength {
		return nil, messages.Invalid("the target queue has %d bytes; expected 1 to %d", len(queue),
			messages.MaxNameLength)
	}
	if queue.GetFullPath() != job.Queue {
		_, err = s.SendCommand(ctx, messages.Queues, &messages.Move{Caller: caller.Caller, App: job.ID, Queue: queue})
	}
	return &schema.MoveApplicationResponse{}, err
}

func (s *service) updateApplicationPriority(
	ctx context.Context, caller *api.Caller, request *schema.UpdateApplicationPriorityRequest,
) (*schema.UpdateApplicationPriorityResponse, error) {
	job, err := s.getManagedJob(ctx, caller, request.ApplicationId)
	if err != nil {
		return nil, err
	}
	if err := s.SetJobPriority(ctx, caller, job.ID, messages.Priority(request.Priority.GetValue())); err != nil {
		return nil, err
	}
	updatedJob, err := s.GetJob(ctx, job.ID)
	if err != nil {
		return nil, err
	}
	return &schema.UpdateApplicationPriorityResponse{Priority: buildPriority(updatedJob.Summary.Priority)}, nil
}
