//go:build linux

package keeper

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

// signalContainer serves request. It first waits for the container to start, because the request can arrive before the
// start command.
func (k *keeper) signalContainer(ctx context.Context, request *messages.SignalContainer) (response messages.Message) {
	attach.PollUntil(ctx, func() bool {
		response = k.trySignalContainer(request)
		return response != nil
	})
	if response == nil {
		return messages.Fail(messages.CodeConflict,
			"its process has not started, or runs under a keeper of an older version")
	}
	return response
}

// trySignalContainer returns the response to request, or nil if a process of the container has not started.
func (k *keeper) trySignalContainer(request *messages.SignalContainer) messages.Message {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.enforceLease()
	switch c := k.containers[request.Container]; {
	case c == nil || c.stage < stageRunning:
		return nil
	case c.stage > stageRunning, slices.Contains(c.servedSignals, request.Request.ID):
	case c.spawningRankCount > 0:
		return nil // SIGSTOP between fork and exec would block the launcher.
	case c.freezeTime != 0:
		// SIGCONT would let the task run without a lease.
		return messages.Fail(messages.CodeConflict, "it is frozen, because the node lease has expired")
	default:
		c.servedSignals = messages.AppendSignalRequest(c.servedSignals, request.Request.ID)
		c.sendSignal(request.Request.Signal, request.Request.Target)
	}
	return &messages.Done{}
}

// sendSignal sends the signal name to the processes of the running container c that target selects.
func (c *container) sendSignal(name messages.SignalName, target messages.SignalTarget) {
	signal := unix.SignalNum("SIG" + string(name))
	switch target {
	case messages.SignalAll:
		c.sandbox.Signal(&isolation.ProcessTable{}, signal)
	case messages.SignalMain:
		switch {
		case c.exit != nil || c.isIdle():
		case c.imageProcess != nil:
			c.imageProcess.Signal(signal)
		default:
			_ = unix.Kill(c.pid, signal) // The process may have just exited.
		}
	case messages.SignalSteps:
		for _, s := range c.steps {
			if s != nil {
				s.signalRanks(signal)
			}
		}
	}
}
