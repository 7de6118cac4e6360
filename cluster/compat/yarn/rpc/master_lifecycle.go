package rpc

import (
	"cmp"
	"context"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// outcomes maps a master's final status to the job's final state. Any other status is a failure.
var outcomes = map[schema.FinalStatus]messages.State{
	schema.FinalStatus_FINAL_SUCCEEDED: messages.Succeeded,
	schema.FinalStatus_FINAL_ENDED:     messages.Succeeded,
	schema.FinalStatus_FINAL_KILLED:    messages.Cancelled,
}

// askJob sends request to the job of master. It converts the errors for an attempt that is no longer running to the
// exception that makes a master exit.
func askJob[Response messages.Message](
	ctx context.Context, s *service, master *api.Caller, request messages.Message,
) (Response, error) {
	response, err := api.Ask[Response](ctx, s.Server, master.Master.Address(), request)
	if api.HasCode(err, messages.CodeForbidden) || api.HasCode(err, messages.CodeEnded) {
		return response, ipc.NewException(classAttemptNotFound, "%v", err)
	}
	return response, err
}

func (s *service) registerApplicationMaster(
	ctx context.Context, master *api.Caller, request *schema.RegisterApplicationMasterRequest,
) (*schema.RegisterApplicationMasterResponse, error) {
	if len(request.PlacementConstraints) > 0 {
		return nil, messages.Invalid("Heddle does not support placement constraints; use locality or node labels")
	}
	maximum, err := s.GetMaximumCapability(ctx)
	if err != nil {
		return nil, err
	}
	job, err := s.GetJob(ctx, master.Master)
	if err != nil {
		return nil, err
	}
	retainedWorkers, err := s.registerMaster(ctx, master, &messages.MasterRegistration{
		Host: request.GetHost(), Port: max(0, request.GetRpcPort()), URL: parseTrackingURL(request.GetTrackingUrl()),
		RequiresFinish: true,
	})
	if err != nil {
		return nil, err
	}
	retainedContainers, err := s.buildContainerList(ctx, master, retainedWorkers, nil)
	return &schema.RegisterApplicationMasterResponse{
		MaximumCapability: buildResource(maximum), Queue: new(string(job.Summary.Queue)),
		ContainersFromPreviousAttempts: retainedContainers.containers,
		NmTokensFromPreviousAttempts:   retainedContainers.nodeTokens,
		SchedulerResourceTypes: []schema.SchedulerResourceType{
			schema.SchedulerResourceType_MEMORY, schema.SchedulerResourceType_CPU,
		},
		ResourceTypes: listResourceTypes(maximum),
	}, err
}

// registerMaster records registration, and returns the running workers of earlier attempts. It releases their unlaunched
// containers, because a YARN master assumes that every retained container has a process.
func (s *service) registerMaster(
	ctx context.Context, master *api.Caller, registration *messages.MasterRegistration,
) (retainedWorkers []*messages.Task, err error) {
	isListed := map[messages.TaskIndex]bool{}
	var unlaunchedTasks []messages.TaskIndex
	for cursor := uint64(0); ; {
		request := &messages.Allocate{
			Attempt: master.Attempt, Cursor: cursor, Registration: registration, Releases: unlaunchedTasks,
		}
		allocation, err := askJob[*messages.Allocation](ctx, s, master, request)
		if err != nil || allocation.Cursor == cursor {
			return retainedWorkers, err
		}
		unlaunchedTasks = nil
		for i := range allocation.ChangedTasks {
			worker := &allocation.ChangedTasks[i]
			if worker.State.IsEnded() || getWorkerAttempt(worker).Attempt >= master.Attempt || isListed[worker.Index] {
				continue
			}
			isListed[worker.Index] = true
			if worker.State == messages.Running {
				retainedWorkers = append(retainedWorkers, worker)
			} else {
				unlaunchedTasks = append(unlaunchedTasks, worker.Index)
			}
		}
		cursor = allocation.Cursor
	}
}

// parseTrackingURL returns rawURL as an absolute URL, or "" if it is not the address of a web page. YARN allows a master
// to omit the scheme.
func parseTrackingURL(rawURL string) string {
	if !strings.Contains(rawURL, "://") {
		rawURL = "http://" + rawURL
	}
	if !messages.IsWebURL(rawURL) || rawURL == "http://N/A" {
		return ""
	}
	return rawURL
}

func (s *service) finishApplicationMaster(
	ctx context.Context, master *api.Caller, request *schema.FinishApplicationMasterRequest,
) (*schema.FinishApplicationMasterResponse, error) {
	_, err := askJob[*messages.Allocation](ctx, s, master, &messages.Allocate{
		Attempt: master.Attempt, FinalState: cmp.Or(outcomes[request.GetFinalStatus()], messages.Failed),
		FinishMessage: messages.FormatSingleLine(request.GetDiagnostics()),
	})
	return &schema.FinishApplicationMasterResponse{IsUnregistered: new(true)}, err
}
