package api

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxConcurrentNodeRequests bounds the node requests of one API request, each of which may hold a large environment.
const maxConcurrentNodeRequests = 128

func (s *Server) addStepRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/steps", Summary: "Allocate a step number, and list the running tasks",
		Access: JobOwners,
	}, s.createStep)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/steps/{step}/start", Summary: "Start a step's processes in running tasks",
		Access: JobOwners, MaxBody: messages.MaxRequestBytes,
	}, s.startStep)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/steps/{step}/signal", Summary: "Signal a step's processes, or resize its terminal",
		Access: JobOwners, IsReadOnly: true,
	}, s.signalStep)
}

type createStepInput struct {
	AppPath
	Body client.StepRequest
}

func (s *Server) createStep(ctx context.Context, _ *Caller, input *createStepInput) (client.Step, error) {
	createdStep, err := Ask[*messages.CreatedStep](ctx, s, input.ID.Address(), &messages.CreateStep{
		Key:   input.Body.Key,
		Tasks: mapSlice(input.Body.Tasks, func(task *int32) messages.TaskIndex { return messages.TaskIndex(*task) }),
	})
	if err != nil {
		return client.Step{}, err
	}
	return client.Step{
		App: ConvertAppID(input.ID.AppID), Number: client.StepNumber(createdStep.Step.GetNumber()),
		Tasks: mapSlice(createdStep.Containers, func(c *messages.StepContainer) client.StepTask {
			location := client.StepContainer{Node: string(c.Node), Container: c.ID.String()}
			return client.StepTask{Index: int32(c.Task), StepContainer: location}
		}),
	}, nil
}

// StepPath is the input of a route with a job's {id} and a {step}.
type StepPath struct {
	AppPath
	Step client.StepNumber `path:"step"`
}

type startStepInput struct {
	StepPath
	Body client.StepLaunch
}

func (s *Server) startStep(ctx context.Context, caller *Caller, input *startStepInput) ([]client.StepAck, error) {
	step, err := convertStepNumber(&input.Step)
	if err != nil {
		return nil, err
	}
	requests, err := buildStepRequests(input.ID.AppID, step, &input.Body)
	if err != nil {
		return nil, err
	}
	if err := s.checkRootAccess(ctx, caller, input.ID.AppID); err != nil {
		return nil, err
	}
	if err := s.auditStep(ctx, caller, input, requests[0].node); err != nil {
		return nil, err
	}
	return s.callNodes(ctx, requests), nil
}

// checkRootAccess rejects a step in a job that may run as root, unless caller is an admin or has that job's token.
func (s *Server) checkRootAccess(ctx context.Context, caller *Caller, id messages.AppID) error {
	if caller.IsAdmin || caller.User != "root" || caller.job == id {
		return nil
	}
	job, err := s.GetJob(ctx, id)
	if err != nil || !job.Spec.Process.IsAdmin {
		return err
	}
	return messages.Fail(messages.CodeForbidden,
		"%s may run as root, so starting a step in it requires an admin's token or its own job token", id)
}

// auditStep records an event if an admin starts a step in another user's job.
func (s *Server) auditStep(ctx context.Context, caller *Caller, input *startStepInput, node messages.NodeName) error {
	if !caller.IsAdmin {
		return nil
	}
	job, err := s.GetJob(ctx, input.ID.AppID)
	if err != nil || job.Summary.User == caller.User {
		return err
	}
	program := getDefaultJobName(&messages.JobSpec{Process: messages.Process{Command: input.Body.Command}})
	s.Audit(messages.Event{
		Kind: "step_started", RequestingUser: caller.User, Owner: job.Summary.User, App: job.Summary.ID,
		Queue: job.Summary.Queue,
		Node:  node, Message: fmt.Sprintf("step %d: %s", input.Step, program),
	})
	return nil
}

type signalStepInput struct {
	StepPath
	Body client.StepSignal
}

func (s *Server) signalStep(ctx context.Context, _ *Caller, input *signalStepInput) ([]client.StepAck, error) {
	body := &input.Body
	step, stepErr := convertStepNumber(&input.Step)
	template := messages.SignalStep{
		Step: step, WindowSize: (*messages.WindowSize)(body.WindowSize), Sequence: body.Sequence,
	}
	if err := cmp.Or(stepErr, template.WindowSize.Check()); err != nil {
		return nil, err
	}
	if (body.Signal == "") == (body.WindowSize == nil) {
		return nil, messages.Invalid("the request must have exactly one of signal and window_size")
	}
	if body.Signal != "" {
		name, err := messages.ParseSignalName(body.Signal)
		if err != nil {
			return nil, err
		}
		template.Signal = "SIG" + string(name)
	}
	requests := make([]nodeRequest, len(body.Containers))
	for index, location := range body.Containers {
		container, err := parseStepContainer(input.ID.AppID, location)
		if err != nil {
			return nil, err
		}
		request := template
		request.Container = container
		requests[index] = nodeRequest{messages.NodeName(location.Node), &request}
	}
	return s.callNodes(ctx, requests), nil
}

// nodeRequest is a request whose response is Done, with the node of its container.
type nodeRequest struct {
	node    messages.NodeName
	request messages.ContainerRequest
}

// callNodes sends the requests concurrently, each once, and returns the result of each.
func (s *Server) callNodes(ctx context.Context, requests []nodeRequest) []client.StepAck {
	acks := make([]client.StepAck, len(requests))
	var calls errgroup.Group
	calls.SetLimit(maxConcurrentNodeRequests)
	for index, call := range requests {
		calls.Go(func() error {
			_, err := callNode[*messages.Done](ctx, s, outputTimeouts, call.node, call.request)
			acks[index].Error = toClientError(err)
			return nil
		})
	}
	_ = calls.Wait() // Each error is in its ack.
	return acks
}
