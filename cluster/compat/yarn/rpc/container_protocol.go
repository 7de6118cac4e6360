package rpc

import (
	"context"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// containerResults collects the outcome of one call for each of its containers.
type containerResults struct {
	succeededIDs []*schema.ContainerID
	failures     []*schema.ContainerException
}

// addResult records err as the outcome for id. It returns err if the whole call must fail, so that it is retried.
func (r *containerResults) addResult(id *schema.ContainerID, err error) error {
	if err == nil {
		r.succeededIDs = append(r.succeededIDs, id)
		return nil
	}
	exception := convertError(err, ipc.ClassRetriable)
	if exception.Class == ipc.ClassRetriable {
		return err
	}
	r.failures = append(r.failures, &schema.ContainerException{
		ContainerId: id,
		Exception:   &schema.SerializedException{ClassName: new(string(classYARN)), Message: &exception.Message},
	})
	return nil
}

// startContainers launches containers of the caller's job. A repeated call starts nothing, and succeeds.
func (s *service) startContainers(
	ctx context.Context, master *api.Caller, request *schema.StartContainersRequest,
) (*schema.StartContainersResponse, error) {
	job, err := s.GetJob(ctx, master.Master)
	if err != nil {
		return nil, err
	}
	var results containerResults
	for _, start := range request.Requests {
		id, err := parseContainerToken(start.ContainerToken)
		if err != nil {
			return nil, err
		}
		if err := results.addResult(id, s.startContainer(ctx, master, job, id, start.LaunchContext)); err != nil {
			return nil, err
		}
	}
	return &schema.StartContainersResponse{SucceededContainers: results.succeededIDs, Failures: results.failures}, nil
}

func (s *service) startContainer(
	ctx context.Context, master *api.Caller, job *messages.AppDetail, id *schema.ContainerID, input *schema.LaunchContext,
) error {
	task, err := s.parseContainerID(master.Master, id)
	if err != nil {
		return err
	}
	launchContext, err := parseLaunchContext(input)
	if err != nil {
		return err
	}
	return s.launcher.StartWorker(ctx, job, master.Attempt, task, &launchContext)
}

func (s *service) stopContainers(
	ctx context.Context, master *api.Caller, request *schema.StopContainersRequest,
) (*schema.StopContainersResponse, error) {
	var results containerResults
	for _, id := range request.ContainerIds {
		if err := results.addResult(id, s.stopContainer(ctx, master, id)); err != nil {
			return nil, err
		}
	}
	return &schema.StopContainersResponse{SucceededContainers: results.succeededIDs, Failures: results.failures}, nil
}

func (s *service) stopContainer(ctx context.Context, master *api.Caller, id *schema.ContainerID) error {
	task, err := s.parseContainerID(master.Master, id)
	if err != nil {
		return err
	}
	release := &messages.Allocate{Attempt: master.Attempt, Releases: []messages.TaskIndex{task}}
	_, err = askJob[*messages.Allocation](ctx, s, master, release)
	return err
}

func (s *service) getContainerStatuses(
	ctx context.Context, master *api.Caller, request *schema.GetContainerStatusesRequest,
) (*schema.GetContainerStatusesResponse, error) {
	var results containerResults
	var statuses []*schema.ContainerStatus
	for _, id := range request.ContainerIds {
		worker, err := s.findWorker(ctx, master, id)
		if err == nil {
			statuses = append(statuses, s.buildContainerStatus(worker))
		}
		if err := results.addResult(id, err); err != nil {
			return nil, err
		}
	}
	return &schema.GetContainerStatusesResponse{Statuses: statuses, Failures: results.failures}, nil
}

func (s *service) findWorker(ctx context.Context, master *api.Caller, id *schema.ContainerID) (*messages.Task, error) {
	task, err := s.parseContainerID(master.Master, id)
	if err != nil {
		return nil, err
	}
	return s.getWorker(ctx, master.Master, task)
}
