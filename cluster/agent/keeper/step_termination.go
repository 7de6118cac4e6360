//go:build linux

package keeper

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/messages"
)

func (r *rank) signalGroup(signal unix.Signal) {
	if r.imageProcess != nil {
		r.imageProcess.SignalGroup(signal)
	} else if r.pid != 0 {
		_ = unix.Kill(-r.pid, signal) // The group may be empty.
	}
}

func (s *step) signalRanks(signal unix.Signal) {
	for _, r := range s.ranks {
		r.signalGroup(signal)
	}
}

// interruptRanks asks the ranks of s to exit. An interactive shell ignores SIGTERM, so a terminal step gets SIGHUP.
func (s *step) interruptRanks() {
	if s.request.Terminal != nil {
		s.signalRanks(unix.SIGHUP)
	} else {
		s.signalRanks(unix.SIGTERM)
	}
	if s.task.freezeTime == 0 {
		s.signalRanks(unix.SIGCONT)
	}
}

// detachStep stops a step whose client is absent, and kills it after the task's grace period.
func (k *keeper) detachStep(s *step) {
	if s.cause != 0 || s.liveRankCount == 0 {
		return
	}
	s.cause, s.message = messages.CauseCancelled, "the step's client was absent for one minute"
	s.interruptRanks()
	time.AfterFunc(s.task.process.GracePeriod, k.wrapWithLock(func() { s.signalRanks(unix.SIGKILL) }))
}

// stopSteps marks the steps of a terminating container as stopped. The container's termination kills them.
func (k *keeper) stopSteps(c *container) {
	if c.liveStepCount == 0 {
		return
	}
	for _, s := range c.steps {
		if s == nil || s.cause != 0 {
			continue
		}
		s.cause, s.message = cmp.Or(c.cause, messages.CauseCancelled), cmp.Or(c.message, "its task has ended")
		// A container with a cause sends SIGTERM to all its processes immediately.
		if c.cause == 0 || s.request.Terminal != nil {
			s.interruptRanks()
		}
	}
	k.dequeueSteps(c)
	k.launchCond.Broadcast() // A launcher may be in waitForLease.
}

// isGroupEmpty is valid from the start of r until endRank.
func (r *rank) isGroupEmpty() bool {
	if r.imageProcess != nil {
		return r.imageProcess.IsGroupEmpty()
	}
	return errors.Is(unix.Kill(-r.pid, 0), unix.ESRCH)
}

// handleRankExit ends r once its process group is empty. The group's remaining processes get a flush period, and are
// then killed.
func (k *keeper) handleRankExit(r *rank, e *processExit) {
	s := r.step
	s.container.addProcessUsage(e)
	result := e.buildResult()
	if s.cause == 0 && !result.Succeeded() {
		k.stopIfOutOfMemory(s.container)
	}
	if s.cause != 0 {
		result.Cause, result.Message = s.cause, s.message
	}
	if r.isGroupEmpty() {
		k.endRank(r, result)
		return
	}
	k.reapSignal.notify()
	go func() {
		s.waitForFlush(r)
		k.mu.Lock()
		defer k.mu.Unlock()
		if !r.isGroupEmpty() {
			r.signalGroup(unix.SIGKILL)
		}
		k.endRank(r, result)
	}()
}

// waitForFlush blocks until the process group of r is empty, or has been able to write for flushTimeout.
func (s *step) waitForFlush(r *rank) {
	deadline, maxOffset := time.Now().Add(flushTimeout), s.output.GetLength()+maxFlushBytes
	attach.PollUntil(context.Background(), func() bool {
		if s.output.IsPaused() && s.output.GetLength() < maxOffset {
			deadline = time.Now().Add(flushTimeout)
		}
		return r.isGroupEmpty() || time.Now().After(deadline)
	})
}

// endRank closes the streams of r, and appends result to the step's output.
func (k *keeper) endRank(r *rank, result *messages.Result) {
	s, c := r.step, r.step.container
	s.pipesMu.Lock()
	streams := r.streams
	r.streams, r.pid, r.imageProcess = nil, 0, nil
	s.pipesMu.Unlock()
	if r.stdin != nil {
		result.StdinBytes = r.stdin.Close()
	}
	k.pipes.closeStreams(streams)
	r.pmiSession.Close(result)
	result.Message = messages.Abbreviate(result.Message)
	s.output.AppendRankExit(r.spec.Rank, result)
	s.liveRankCount--
	if s.liveRankCount > 0 {
		return
	}
	s.output.SetFlowControl(nil)
	s.output.Close()
	c.steps[s.request.Step] = nil
	c.liveStepCount--
	if k.terminatingContainers[c.Status.ID] != nil {
		k.terminationSignal.notify()
	}
}
