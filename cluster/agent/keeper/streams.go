//go:build linux

package keeper

import (
	"context"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/messages"
)

// attachment is the state of a task's attached streams.
type attachment struct {
	// attachedOutput is nil unless the task has Process.AttachOutput.
	attachedOutput *attach.Output
	// stdin is nil unless the task has Process.AttachStdin. Its launcher owns it until the container is running.
	stdin *attach.Input
	// isEvicted means that the container must free its resources, so its completion does not wait for the client.
	isEvicted bool
	// cancelWait, if not nil, cancels the wait for the client's acknowledgement.
	cancelWait context.CancelFunc
}

func (k *keeper) attachOutput(c *container) {
	if c.process.AttachOutput {
		c.attachedOutput = k.attachedOutputs.Open(c.Status.ID)
	}
}

// appendOutput adds data to a container's log and to its attached stream, so that both have the same offsets.
func (k *keeper) appendOutput(id messages.ContainerID, isStderr bool, data []byte) {
	if stream := k.attachedOutputs.Find(id); stream != nil {
		stream.Append(isStderr, data)
	}
	k.output.Append(id, isStderr, data)
}

// attachDescriptors connects the descriptors that openOutput has chosen to the attached streams.
func (p *taskPreparation) attachDescriptors() (err error) {
	if p.attachedOutput != nil {
		streams, pipes := p.streams, p.keeper.pipes
		p.attachedOutput.SetFlowControl(func(isPaused bool) { pipes.setPaused(streams, isPaused) })
	}
	if !p.process.AttachStdin || p.startCommand.Container.Task != 0 {
		return nil
	}
	p.stdin, err = attach.NewInput()
	if err != nil {
		return newNodeError("cannot create the pipe for stdin: %w", err)
	}
	p.files[0] = p.stdin.GetTaskDescriptor()
	return nil
}

// closePipes reads the remaining output from the pipes of a task that has no process, and closes the pipes.
func (k *keeper) closePipes(t *task) {
	if t.attachedOutput != nil {
		t.attachedOutput.SetFlowControl(nil)
	}
	k.pipes.closeStreams(t.streams)
}

// endContainerAfterOutput ends c with result immediately or, if an output buffer budget is exceeded, after the client
// has acknowledged the output of c.
func (k *keeper) endContainerAfterOutput(c *container, result *messages.Result) {
	var drainSignal <-chan struct{}
	if c.attachedOutput != nil {
		drainSignal = c.attachedOutput.Close()
	}
	if drainSignal == nil || c.isEvicted {
		k.endContainer(c, result)
		k.flushStatusesIfIdle()
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.stage, c.cancelWait = stageClosing, cancel
	go func() {
		defer cancel()
		select {
		case <-drainSignal:
		case <-ctx.Done():
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		k.endContainer(c, result)
		k.flushStatusesIfIdle()
	}()
}

// handleStop prevents a slow client from delaying a stop that the server requested.
func (a *attachment) handleStop(cause messages.Cause) {
	if cause == messages.CauseTimeout || cause == messages.CauseOutOfMemory {
		return
	}
	a.isEvicted = true
	if a.cancelWait != nil {
		a.cancelWait()
	}
}

// closeStreams ends the attached streams of a container that has a task, and adds their lengths to result.
func (k *keeper) closeStreams(c *container, result *messages.Result) {
	result.OutputBytes = k.output.GetLength(c.Status.ID)
	if c.attachedOutput != nil {
		c.attachedOutput.Close()
	}
	if c.stdin != nil {
		result.StdinBytes = c.stdin.Close()
	}
}

// writeStdin writes request.Data to a container's stdin. It first waits for the container to start, because the request
// can arrive before the start command.
func (k *keeper) writeStdin(ctx context.Context, request *messages.WriteStdin) messages.Message {
	var stdin *attach.Input
	var currentStage containerStage
	attach.PollUntil(ctx, func() bool {
		stdin, currentStage = k.findStdin(request.Container)
		return currentStage >= stageRunning
	})
	switch {
	case currentStage != stageRunning:
		return &messages.StdinStatus{NextOffset: request.Offset, IsClosed: currentStage > stageRunning}
	case stdin == nil:
		return messages.Fail(messages.CodeConflict, "%s does not accept stdin; submit the job with attach_stdin", request.Container)
	}
	status, err := stdin.Write(ctx, request)
	if err != nil {
		return messages.AsFailure(err)
	}
	return status
}

// findStdin returns the stdin and the stage of container id. The stage of an unknown container is stageHeld.
func (k *keeper) findStdin(id messages.ContainerID) (*attach.Input, containerStage) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch c := k.containers[id]; {
	case c == nil:
		return nil, stageHeld
	case c.stage == stageRunning:
		return c.stdin, c.stage
	default:
		return nil, c.stage
	}
}

// isAwaitingClient reports whether the keeper must keep running across an agent restart to retain buffered output.
func (k *keeper) isAwaitingClient() bool {
	return !k.settings.StopTasksOnExit && k.attachedOutputs.IsAwaitingClient()
}
