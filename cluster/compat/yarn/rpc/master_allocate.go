package rpc

import (
	"context"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// grantWaitTimeout is how long a request with new asks waits for its first grants. A master would otherwise receive
// them only with its next heartbeat, which Spark sends after 200 ms.
const grantWaitTimeout = 25 * time.Millisecond

// handleAllocate serves a master's heartbeat. The response id, which a master only echoes, is the cursor of Heddle's own
// protocol. The service therefore has no state for each master, and a retry or a failover neither loses nor repeats a
// container.
func (s *service) handleAllocate(
	ctx context.Context, master *api.Caller, request *schema.AllocateRequest,
) (*schema.AllocateResponse, error) {
	job, err := s.GetJob(ctx, master.Master)
	if err != nil {
		return nil, err
	}
	if job.Summary.Registration == nil {
		return nil, ipc.NewException(classMasterNotRegistered, "attempt %d of %s has not registered its master",
			master.Attempt, s.ID.FormatApplicationID(master.Master))
	}
	nodes, err := s.getNodeDirectory(ctx)
	if err != nil {
		return nil, err
	}
	command, err := s.buildAllocateCommand(ctx, master, &job.Summary, nodes, request)
	if err != nil {
		return nil, err
	}
	allocation, err := s.sendAllocateCommand(ctx, master, command)
	if err != nil {
		return nil, err
	}
	response := &schema.AllocateResponse{
		ResponseId: new(int32(allocation.Cursor)), Headroom: buildHeadroom(allocation.Headroom),
		NodeCount: &nodes.liveCount, ApplicationPriority: buildPriority(job.Summary.Priority),
	}
	for _, update := range request.UpdateRequests {
		response.UpdateErrors = append(response.UpdateErrors, &schema.UpdateContainerError{
			Request: update, Reason: new("Heddle does not support the container update " + update.GetUpdateType().String()),
		})
	}
	response.Preemption, err = s.buildPreemptionMessage(ctx, master.Master, allocation.MarkedTasks)
	if err != nil {
		return nil, err
	}
	return response, s.addContainerChanges(ctx, master, allocation, response)
}

// buildHeadroom rounds down to whole cores, as a master requests no fractions.
func buildHeadroom(headroom messages.Resources) *schema.Resource {
	headroom.CPU -= headroom.CPU % messages.Core
	return buildResource(headroom)
}

func (s *service) buildAllocateCommand(
	ctx context.Context, master *api.Caller, job *messages.AppSummary, nodes *nodeDirectory, request *schema.AllocateRequest,
) (*messages.Allocate, error) {
	if len(request.SchedulingRequests) > 0 {
		return nil, newInvalidRequest("Heddle does not support scheduling requests; use resource requests")
	}
	command := &messages.Allocate{Attempt: master.Attempt, Cursor: uint64(max(0, request.GetResponseId()))}
	for _, id := range request.Releases {
		task, err := s.parseContainerID(master.Master, id)
		if err != nil {
			return nil, ipc.NewException(classInvalidRelease, "cannot release a container: %v", err)
		}
		command.Releases = append(command.Releases, task)
	}
	if url := parseTrackingURL(request.GetTrackingUrl()); url != "" {
		command.Registration = new(*job.Registration)
		command.Registration.URL = url
	}
	command.SetBlacklist = len(request.Blacklist.GetAdditions())+len(request.Blacklist.GetRemovals()) > 0
	if job.MasterOutcome != 0 || len(request.Asks) == 0 && !command.SetBlacklist {
		command.SetBlacklist = false
		return command, nil
	}
	query := &messages.ListAsks{Attempt: master.Attempt, Cursor: command.Cursor}
	currentAsks, err := askJob[*messages.AskList](ctx, s, master, query)
	if err != nil {
		return nil, err
	}
	if command.SetBlacklist {
		command.Blacklist = updateBlacklist(currentAsks.Blacklist, request.Blacklist, nodes)
	}
	editor := newAskEditor(currentAsks.Asks, nodes, model.GetWorkerPartition(job))
	for _, row := range request.Asks {
		if err := editor.applyRow(row); err != nil {
			return nil, err
		}
	}
	command.Asks = editor.listUpdates()
	return command, s.checkPartitionAccess(ctx, job.Queue, command.Asks)
}

// checkPartitionAccess rejects an ask for a node label that queue may not use, which would be pending indefinitely.
func (s *service) checkPartitionAccess(ctx context.Context, queue messages.QueuePath, asks []messages.WorkerAsk) error {
	var chain []messages.Queue
	for i := range asks {
		partition := asks[i].Ask.Partition
		if partition == "" || partition == messages.DefaultPartitionName || asks[i].Ask.ContainerCount == 0 {
			continue
		}
		if chain == nil {
			config, err := api.Ask[*messages.Config](ctx, s.Server, messages.Queues, &messages.GetConfig{})
			if err != nil {
				return err
			}
			chain = config.GetChain(queue)
		}
		if len(chain) > 0 && !chain[len(chain)-1].MayUse(partition) {
			return ipc.NewException(classInvalidLabel, "queue %s has no access to the node label %.200q", queue, partition)
		}
	}
	return nil
}

func (s *service) sendAllocateCommand(
	ctx context.Context, master *api.Caller, command *messages.Allocate,
) (*messages.Allocation, error) {
	allocation, err := askJob[*messages.Allocation](ctx, s, master, command)
	if api.HasCode(err, messages.CodeInvalid) {
		return nil, newInvalidRequest("%v", err)
	}
	hasPendingAsk := slices.ContainsFunc(command.Asks, func(ask messages.WorkerAsk) bool {
		return ask.Ask.ContainerCount > 0
	})
	if err != nil || !hasPendingAsk || allocation.Cursor != command.Cursor {
		return allocation, err
	}
	waitContext, cancel := context.WithTimeout(ctx, grantWaitTimeout)
	defer cancel()
	poll := &messages.Allocate{Attempt: master.Attempt, Cursor: command.Cursor, ShouldWait: true}
	if update, err := askJob[*messages.Allocation](waitContext, s, master, poll); err == nil {
		return update, nil
	}
	return allocation, nil
}

// addContainerChanges adds to response the containers that were granted or have ended.
func (s *service) addContainerChanges(
	ctx context.Context, master *api.Caller, allocation *messages.Allocation, response *schema.AllocateResponse,
) error {
	slices.Sort(allocation.GrantedTasks)
	var grantedTasks []*messages.Task
	for i := range allocation.ChangedTasks {
		worker := &allocation.ChangedTasks[i]
		result := getWorkerAttempt(worker).Result
		_, isNew := slices.BinarySearch(allocation.GrantedTasks, worker.Index)
		if isNew && result.RestoresAsk() {
			continue // The master never knew this container, and its ask is pending again.
		}
		if isNew {
			grantedTasks = append(grantedTasks, worker)
		}
		if result != nil {
			response.CompletedContainers = append(response.CompletedContainers, s.buildContainerStatus(worker))
		}
	}
	if len(grantedTasks) == 0 {
		return nil
	}
	currentAsks, err := askJob[*messages.AskList](ctx, s, master, &messages.ListAsks{
		Attempt: master.Attempt, Cursor: allocation.Cursor,
	})
	if err != nil {
		return err
	}
	list, err := s.buildContainerList(ctx, master, grantedTasks, currentAsks.Asks)
	response.AllocatedContainers, response.NmTokens = list.containers, list.nodeTokens
	return err
}
