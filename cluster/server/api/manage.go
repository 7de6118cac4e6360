package api

import (
	"context"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addJobManagementRoutes() {
	s.addRetryRoutes()
	s.addTaskControlRoutes()
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/cancel", Summary: "Cancel a job, unless it has ended", Access: JobManagers,
	}, s.cancelJob)
	Handle(s, Route{
		Pattern: "PUT /v1/apps/{id}/queue", Summary: "Move a job to another queue", Access: JobManagers,
	}, s.moveJob)
	Handle(s, Route{
		Pattern: "PUT /v1/apps/{id}/priority", Summary: "Change a job's priority", Access: JobManagers,
	}, s.setPriority)
	Handle(s, Route{
		Pattern: "PUT /v1/apps/{id}/tasks/{task}/resources", Summary: "Resize a running task", Access: JobManagers,
	}, s.resizeTask)
}

func (s *Server) cancelJob(ctx context.Context, caller *Caller, input *AppPath) (client.App, error) {
	return s.sendCancellation(ctx, input.ID.AppID, &messages.Cancel{RequestingUser: caller.User})
}

// sendCancellation sends request to job id unless it has ended, and returns the job.
func (s *Server) sendCancellation(
	ctx context.Context, id messages.AppID, request messages.Message,
) (client.App, error) {
	_, err := s.SendCommand(ctx, id.Address(), request)
	if err != nil && !HasCode(err, messages.CodeEnded) {
		return client.App{}, err
	}
	job, err := s.pollSummary(ctx, id, &messages.AwaitApp{})
	if err != nil {
		return client.App{}, err
	}
	return ConvertApp(job), nil
}

// checkSubmitPermission prevents a retry from bypassing a queue ACL that no longer includes caller.
func (s *Server) checkSubmitPermission(ctx context.Context, caller *Caller, id messages.AppID) error {
	chain, err := s.getQueueChain(ctx, id)
	// chain is nil for a removed queue, which a later check reports with a specific error.
	if chain != nil && !caller.MaySubmit(chain) {
		return messages.Fail(messages.CodeForbidden,
			"%s may no longer submit to queue %q; submit the job to another queue, or ask an admin", caller.User,
			chain[len(chain)-1].Path)
	}
	return err
}

// getQueueChain returns the queues from the root to the job's queue, or nil if that queue was removed.
func (s *Server) getQueueChain(ctx context.Context, id messages.AppID) ([]messages.Queue, error) {
	job, err := s.GetJob(ctx, id)
	if err != nil {
		return nil, err
	}
	config, err := s.getCurrentConfig(ctx)
	if err != nil {
		return nil, err
	}
	return config.GetChain(job.Summary.Queue), nil
}

type moveInput struct {
	AppPath
	Body struct {
		Queue string `json:"queue" minLength:"1" maxLength:"200"`
	}
}

func (s *Server) moveJob(ctx context.Context, caller *Caller, input *moveInput) (Done, error) {
	return s.SendCommand(ctx, messages.Queues, &messages.Move{
		Caller: caller.Caller, App: input.ID.AppID, Queue: messages.QueuePath(input.Body.Queue),
	})
}

type priorityInput struct {
	AppPath
	Body struct {
		Priority int32 `json:"priority"`
	}
}

func (s *Server) setPriority(ctx context.Context, caller *Caller, input *priorityInput) (Done, error) {
	return Done{}, s.SetJobPriority(ctx, caller, input.ID.AppID, messages.Priority(input.Body.Priority))
}

// SetJobPriority changes the priority of a job that the caller may manage. If the caller administers the job's queue,
// the priority also counts against the jobs of other users.
func (s *Server) SetJobPriority(ctx context.Context, caller *Caller, id messages.AppID, priority messages.Priority) error {
	job, err := s.GetJob(ctx, id)
	if err != nil {
		return err
	}
	isAdministrator, err := s.administersQueue(ctx, caller, job.Summary.Queue)
	if err != nil {
		return err
	}
	request := messages.SetPriority{RequestingUser: caller.User, Priority: priority}
	if isAdministrator {
		request.AdministeredQueue = job.Summary.Queue
	}
	_, err = s.SendCommand(ctx, id.Address(), &request)
	return err
}

type resizeInput struct {
	AppPath
	Task int32 `path:"task" minimum:"0"`
	Body client.Resources
}

func (s *Server) resizeTask(ctx context.Context, caller *Caller, input *resizeInput) (Done, error) {
	request, err := buildResizeRequest(caller, input.Task, input.Body)
	if err == nil {
		err = s.checkResize(ctx, input.ID.AppID, &request)
	}
	if err != nil {
		return Done{}, err
	}
	return s.SendCommand(ctx, input.ID.Address(), &request)
}

// checkResize rejects a size above the capacity of the task's node or the limits of its queue.
// The job's actor performs the remaining checks.
func (s *Server) checkResize(ctx context.Context, id messages.AppID, request *messages.Resize) error {
	page, err := s.ListJobTasks(ctx, id, &messages.ListTasks{StartIndex: request.Task, Limit: 1})
	if err != nil || len(page.Tasks) == 0 {
		return err
	}
	attempts := page.Tasks[0].Attempts
	if task := &page.Tasks[0]; task.Index != request.Task || task.State != messages.Running || len(attempts) == 0 {
		return nil
	}
	list, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0),
		&messages.ListNodes{Name: attempts[len(attempts)-1].Node})
	if err != nil || len(list.Nodes) == 0 {
		return err
	}
	node := &list.Nodes[0].Info
	if !request.Size.Fits(node.Capacity) {
		return messages.Invalid("task %d runs on %s, whose total capacity is only %s; request a smaller size",
			request.Task, node.Name, node.Capacity)
	}
	chain, err := s.getQueueChain(ctx, id)
	if err != nil {
		return err
	}
	return messages.CheckQueueLimits(chain, node.Partition, "the task", request.Size)
}

func buildResizeRequest(caller *Caller, task int32, input client.Resources) (messages.Resize, error) {
	size, err := spec.BuildResources(input)
	if err == nil && size.IsZero() {
		err = messages.Invalid("the new size of task %d is empty; set cpu, memory or both", task)
	}
	return messages.Resize{RequestingUser: caller.User, Task: messages.TaskIndex(task), Size: size}, err
}
