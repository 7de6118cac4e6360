package api

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// JobMasterAccess accepts the job's application master or, if the master is unmanaged, the job's owner and admins.
var JobMasterAccess = newJobAccess("the job's master; for an unmanaged one, the owner and admins", true,
	func(_ context.Context, _ *Server, caller *Caller, job *messages.AppDetail) error {
		return requirePermission(caller.IsOwnerOrAdmin(job.Summary.User), job, "only its master may allocate for it")
	})

// allocateWaitTimeout is the maximum time for which a job blocks an Allocate request that has Wait set.
const allocateWaitTimeout = 5 * time.Second

func (s *Server) addAllocateRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/allocate", Summary: "Request workers, and receive their status updates",
		Access: JobMasterAccess, MaxBody: messages.MaxRequestBytes,
	}, s.allocateWorkers)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/launch", Summary: "Start processes in a master's allocated containers",
		Access: JobMasterAccess, MaxBody: messages.MaxRequestBytes,
	}, s.launchWorkers)
}

type allocateInput struct {
	AppPath
	Body client.AllocateRequest
}

func (s *Server) allocateWorkers(ctx context.Context, caller *Caller, input *allocateInput) (client.Allocation, error) {
	request, err := buildAllocateRequest(caller, &input.Body)
	if err != nil {
		return client.Allocation{}, err
	}
	job, err := s.getMasterJob(ctx, caller, input.ID.AppID)
	if err != nil {
		return client.Allocation{}, err
	}
	request.Attempt = cmp.Or(caller.Attempt, job.Summary.Attempt)
	response, err := s.pollAllocation(ctx, input.ID.AppID, request)
	if err != nil {
		return client.Allocation{}, err
	}
	allocation := client.Allocation{
		Cursor: response.Cursor, Allocated: []client.Task{}, Running: []client.Task{}, Ended: []client.Task{},
		Headroom: ConvertResources(response.Headroom),
		Marked:   mapSlice(response.MarkedTasks, func(index *messages.TaskIndex) int32 { return int32(*index) }),
	}
	for i := range response.ChangedTasks {
		switch worker := ConvertTask(&response.ChangedTasks[i], job, caller); worker.State {
		case client.Pending:
			allocation.Allocated = append(allocation.Allocated, worker)
		case client.Running:
			allocation.Running = append(allocation.Running, worker)
		default:
			allocation.Ended = append(allocation.Ended, worker)
		}
	}
	return allocation, nil
}

// getMasterJob returns the job id if caller may act as its master.
func (s *Server) getMasterJob(ctx context.Context, caller *Caller, id messages.AppID) (*messages.AppDetail, error) {
	job, err := s.GetJob(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case !job.Spec.HasMaster:
		return nil, messages.Fail(messages.CodeConflict, "%s has no master; submit a job with --master to allocate", id)
	case caller.Master == 0 && !job.Spec.IsUnmanaged:
		return nil, messages.Fail(messages.CodeForbidden,
			"only the master of %s may allocate for it; use the context file in HEDDLE_CONTEXT", id)
	}
	return job, nil
}

type launchInput struct {
	AppPath
	Body client.LaunchRequest
}

func (s *Server) launchWorkers(ctx context.Context, caller *Caller, input *launchInput) (Done, error) {
	env, envErr := spec.BuildEnv(input.Body.Env)
	uploads, uploadsErr := spec.BuildUploads(input.Body.Uploads, "")
	if err := cmp.Or(envErr, uploadsErr); err != nil {
		return Done{}, err
	}
	job, err := s.getMasterJob(ctx, caller, input.ID.AppID)
	if err != nil {
		return Done{}, err
	}
	return Done{}, s.LaunchWorkers(ctx, &job.Summary, &messages.LaunchWorkers{
		Attempt: cmp.Or(caller.Attempt, job.Summary.Attempt), Tasks: convertTaskIndices(input.Body.Tasks),
		Command: input.Body.Command, Env: env, Uploads: uploads, IsStandalone: input.Body.Standalone,
		Image: spec.BuildImage(input.Body.Image, input.Body.Mounts),
	})
}

// LaunchWorkers validates request, and sends it to job. The caller must have authorized the request.
func (s *Server) LaunchWorkers(ctx context.Context, job *messages.AppSummary, request *messages.LaunchWorkers) error {
	if err := request.Check(); err != nil {
		return err
	}
	if err := s.RetainUploads(ctx, job.User, job.ID, request.Uploads); err != nil {
		return err
	}
	_, err := s.SendCommand(ctx, job.ID.Address(), request)
	return err
}

func convertTaskIndices(indices []int32) []messages.TaskIndex {
	return mapSlice(indices, func(index *int32) messages.TaskIndex { return messages.TaskIndex(*index) })
}

// pollAllocation waits the full allocateWaitTimeout for a blocking request, because an earlier retry would restart the
// job's timer. If the request times out, it is retried without Wait.
func (s *Server) pollAllocation(ctx context.Context, id messages.AppID, request *messages.Allocate) (*messages.Allocation, error) {
	if request.ShouldWait {
		response, err := askWithTimeout[*messages.Allocation](ctx, s, allocateWaitTimeout+initialRetryTimeout,
			id.Address(), request)
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return response, err
		}
		request = messages.Clone(request)
		request.ShouldWait = false
	}
	return Ask[*messages.Allocation](ctx, s, id.Address(), request)
}

func buildAllocateRequest(caller *Caller, input *client.AllocateRequest) (*messages.Allocate, error) {
	longestListLength := max(len(input.Releases), len(input.Resizes), len(input.Blacklist))
	if len(input.Asks) > messages.MaxAsks || longestListLength > messages.MaxListLength {
		return nil, messages.Invalid(
			"the request has %d asks (limit %d), %d releases, %d resizes and %d blacklisted nodes (limit %d each); "+
				"split it", len(input.Asks), messages.MaxAsks, len(input.Releases), len(input.Resizes),
			len(input.Blacklist), messages.MaxListLength,
		)
	}
	finalState, err := messages.ParseState(string(input.Finish))
	if err != nil || finalState != 0 && !finalState.IsEnded() {
		return nil, messages.Invalid("invalid finish state %.100q; use succeeded or failed", input.Finish)
	}
	request := &messages.Allocate{
		Cursor: input.Cursor, ShouldWait: input.Wait, FinalState: finalState, FinishMessage: input.Message,
		Releases:     convertTaskIndices(input.Releases),
		SetBlacklist: input.Blacklist != nil, Blacklist: spec.ConvertNames[messages.NodeName](input.Blacklist),
	}
	if registration := input.Registration; registration != nil {
		request.Registration = &messages.MasterRegistration{URL: registration.URL, RequiresFinish: registration.RequiresFinish}
	}
	for _, node := range request.Blacklist {
		if err := messages.CheckName("node", node); err != nil {
			return nil, err
		}
	}
	for i := range input.Asks {
		ask, err := buildWorkerAsk(&input.Asks[i])
		if err != nil {
			return nil, err
		}
		request.Asks = append(request.Asks, ask)
	}
	for _, resizeSpec := range input.Resizes {
		resize, err := buildResizeRequest(caller, resizeSpec.Task, resizeSpec.Resources)
		if err != nil {
			return nil, err
		}
		request.Resizes = append(request.Resizes, resize)
	}
	return request, nil
}

func buildWorkerAsk(input *client.Ask) (messages.WorkerAsk, error) {
	size, sizeErr := spec.BuildResources(input.Resources)
	env, envErr := spec.BuildEnv(input.Env)
	hosts, hostsErr := buildLocalityPreferences[messages.NodeName]("node", input.Hosts)
	racks, racksErr := buildLocalityPreferences[messages.Rack]("rack", input.Racks)
	ask := messages.WorkerAsk{
		Ask: messages.Ask{
			Key: messages.AskKey(input.Key), Size: size, ContainerCount: input.Count, Hosts: hosts, Racks: racks,
			IsStrict: input.Strict, ImplyRacks: !input.Strict,
			Partition: messages.Partition(input.Partition), RequiredLabels: spec.BuildLabels(input.Require),
		},
		Command: input.Command, Env: env, Timeout: time.Duration(input.Timeout),
		LaunchTimeout: time.Duration(input.LaunchTimeout), Image: spec.BuildImage(input.Image, input.Mounts),
	}
	return ask, cmp.Or(sizeErr, envErr, hostsErr, racksErr, ask.Check())
}

func buildLocalityPreferences[Name ~string](kind string, counts map[string]int32) (
	preferences []messages.LocalityPreference, err error,
) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if err := messages.CheckName(kind, Name(name)); err != nil {
			return nil, err
		}
		if counts[name] < 0 || counts[name] > messages.MaxTasks {
			return nil, messages.Invalid("invalid worker count %d for preferred %s %s; use a number from 0 to %d",
				counts[name], kind, name, messages.MaxTasks)
		}
		preferences = append(preferences, messages.LocalityPreference{Name: name, ContainerCount: counts[name]})
	}
	return preferences, nil
}
