//go:build linux

package keeper

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/pmi"
	"github.com/heddle-scheduler/heddle/messages"
)

// stepSet is the state of a task's steps. Its zero value is a task without steps.
type stepSet struct {
	// steps has an entry for each step id that the container has received. The entry of an ended step is nil.
	steps map[messages.StepID]*step
	// liveStepCount counts the steps that have not ended, and spawningRankCount the forks in progress.
	liveStepCount, spawningRankCount int
}

// step is the part of a step that runs in one container. k.mu guards its fields, unless noted otherwise.
type step struct {
	request   *messages.StartStep
	container *container
	// task is the container's task, which outlives its steps.
	task   *task
	output *attach.Output
	ranks  []*rank
	// liveRankCount counts the ranks whose exit has not been appended to output.
	liveRankCount int
	// launchSignal is closed once each rank has started or failed to start.
	launchSignal chan struct{}
	// lastSequence is the highest SignalStep.Sequence that was executed.
	lastSequence uint64
	// cause and message are set when the keeper stops the step.
	cause   messages.Cause
	message string

	// pipesMu guards each rank's streams, which the flow control callback reads without k.mu.
	pipesMu sync.Mutex
}

// rank is one process of a step. Its launcher owns it until the step's launchSignal is closed, or pid is set.
type rank struct {
	step *step
	spec *messages.StepRank
	// pid is zero unless the process group may exist.
	pid int
	// imageProcess replaces pid in a task with an image.
	imageProcess *oci.Process
	// stdin is nil unless the rank has StepRank.AttachStdin.
	stdin   *attach.Input
	streams []*stream
	// pmiSession is nil in a step of one rank. isKilled is set once the session has failed, which may precede pid.
	pmiSession *pmi.Session
	isKilled   bool
}

// startStep queues the step of request, unless its container has already received it. It first waits for the container
// to start, because the request can arrive before the start command.
func (k *keeper) startStep(ctx context.Context, request *messages.StartStep) messages.Message {
	var response messages.Message
	attach.PollUntil(ctx, func() bool {
		response = k.queueStep(request)
		return response != nil
	})
	if response == nil {
		return messages.Fail(messages.CodeUnavailable, "container %s is not running on this node", request.Container)
	}
	return response
}

// queueStep returns the response to request, or nil if its container has not started.
func (k *keeper) queueStep(request *messages.StartStep) messages.Message {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.containers[request.Container]
	// A step that has ended with its container is known only by its unread output.
	if k.attachedOutputs.HasStep(request.Container, request.Step) {
		return &messages.Done{}
	}
	if c == nil || c.stage < stageRunning {
		return nil
	}
	if result := c.Status.Result; result != nil && c.StartTimeSinceBoot == 0 && result.Cause != messages.CauseLost {
		// The client retries until the job has recorded why the container never started, and then reports that cause.
		return messages.Fail(messages.CodeUnavailable, "container %s has ended without starting", request.Container)
	}
	if c.task != nil {
		if _, isKnown := c.steps[request.Step]; isKnown {
			return &messages.Done{}
		}
	}
	if c.stage > stageRunning || k.terminatingContainers[c.Status.ID] != nil {
		return messages.Fail(messages.CodeConflict, "cannot start step %d: container %s is stopping or has ended",
			request.Step.GetNumber(), request.Container)
	}
	s := &step{
		request: request, container: c, task: c.task, liveRankCount: len(request.Ranks),
		launchSignal: make(chan struct{}),
	}
	for index := range request.Ranks {
		s.ranks = append(s.ranks, &rank{step: s, spec: &request.Ranks[index]})
	}
	s.output = k.attachedOutputs.OpenStep(request.Container, request.Step, k.wrapWithLock(func() { k.detachStep(s) }))
	if c.steps == nil {
		c.steps = map[messages.StepID]*step{}
	}
	c.steps[request.Step] = s
	c.liveStepCount++
	k.stepQueue = append(k.stepQueue, s)
	k.wakeLaunchers(1)
	return &messages.Done{}
}

// waitForStep returns the step once its launch is complete, or nil if it has ended or is unknown.
func (k *keeper) waitForStep(ctx context.Context, id messages.ContainerID, stepID messages.StepID) (*step, error) {
	var s *step
	k.mu.Lock()
	if c := k.containers[id]; c != nil && c.task != nil {
		s = c.steps[stepID]
	}
	k.mu.Unlock()
	if s == nil {
		return nil, nil
	}
	select {
	case <-s.launchSignal:
		return s, nil
	case <-ctx.Done():
		return nil, messages.Fail(messages.CodeUnavailable, "step %d is still starting in %s", stepID.GetNumber(), id)
	}
}

// signalStep sends a signal to the ranks of a step, or resizes its terminal. It has no effect on an ended step.
func (k *keeper) signalStep(ctx context.Context, request *messages.SignalStep) error {
	signal := unix.SignalNum(request.Signal)
	if signal == 0 && request.WindowSize == nil {
		return messages.Invalid("signal %.100q is unknown on this node", request.Signal)
	}
	s, err := k.waitForStep(ctx, request.Container, request.Step)
	if s == nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if s.task.freezeTime != 0 {
		// SIGCONT would resume the ranks without a lease.
		return messages.Fail(messages.CodeUnavailable,
			"%s is frozen, because the node lease has expired", request.Container)
	}
	if request.Sequence != 0 && request.Sequence <= s.lastSequence {
		return nil
	}
	s.lastSequence = max(s.lastSequence, request.Sequence)
	if request.WindowSize != nil {
		return s.resizeTerminal(request.WindowSize)
	}
	s.signalRanks(signal)
	return nil
}

func (s *step) resizeTerminal(size *messages.WindowSize) error {
	if s.request.Terminal == nil {
		return messages.Fail(messages.CodeConflict, "step %d has no terminal to resize", s.request.Step.GetNumber())
	}
	s.pipesMu.Lock()
	defer s.pipesMu.Unlock()
	streams := s.ranks[0].streams
	if len(streams) == 0 {
		return nil // The rank has ended.
	}
	return attach.SetWindowSize(streams[0].readFD, size)
}

// writeStepStdin writes request.Data to each rank with attached stdin.
func (k *keeper) writeStepStdin(ctx context.Context, request *messages.WriteStdin) (*messages.StdinStatus, error) {
	s, err := k.waitForStep(ctx, request.Container, request.Step)
	if s == nil {
		return &messages.StdinStatus{NextOffset: request.Offset, IsClosed: true}, err
	}
	var inputs []*attach.Input
	for _, r := range s.ranks {
		if r.stdin != nil {
			inputs = append(inputs, r.stdin)
		}
	}
	return attach.WriteToAll(ctx, inputs, request)
}

// handleStepCall returns the response to a request about a step, or nil if request is about a main process.
func (k *keeper) handleStepCall(ctx context.Context, request messages.ContainerRequest) (response messages.Message) {
	var err error
	switch request := request.(type) {
	case *messages.StartStep:
		return k.startStep(ctx, request)
	case *messages.SignalStep:
		response, err = &messages.Done{}, k.signalStep(ctx, request)
	case *messages.ReadStream:
		if request.Step != 0 {
			response, err = k.attachedOutputs.ReadStep(ctx, request)
		}
	case *messages.WriteStdin:
		if request.Step != 0 {
			response, err = k.writeStepStdin(ctx, request)
		}
	}
	if err != nil {
		return messages.AsFailure(err)
	}
	return response
}
