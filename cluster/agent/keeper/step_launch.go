//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci"
	"github.com/heddle-scheduler/heddle/messages"
)

// launchNextStep starts the ranks of the first queued step. The caller is a launcher that holds k.mu, which is released
// during I/O.
func (k *keeper) launchNextStep() {
	s := k.stepQueue[0]
	k.stepQueue[0], k.stepQueue = nil, k.stepQueue[1:]
	k.launchCount++
	k.mu.Unlock()
	// All files are opened before the first rank starts, so that no truncation discards another rank's output.
	preparations := k.prepareRanks(s)
	s.output.SetFlowControl(func(isPaused bool) { k.setStepPaused(s, isPaused) })
	k.mu.Lock()
	for _, p := range preparations {
		k.launchRank(p)
	}
	close(s.launchSignal)
}

func (k *keeper) setStepPaused(s *step, isPaused bool) {
	s.pipesMu.Lock()
	defer s.pipesMu.Unlock()
	for _, r := range s.ranks {
		k.pipes.setPaused(r.streams, isPaused)
	}
}

// launchRank starts one rank, or reports why it cannot start. It releases k.mu during the fork.
func (k *keeper) launchRank(p *rankPreparation) {
	r, s, c := p.rank, p.rank.step, p.rank.step.container
	k.waitForLease(s)
	if s.cause != 0 && p.err == nil {
		p.err = errors.New("the step was stopped before it started: " + s.message)
	}
	startTime, pid := isolation.GetTimeSinceBoot(), 0
	oomScore := getBaseOOMScore(c.buildLimits())
	k.launchingCount++
	c.spawningRankCount++
	k.mu.Unlock()
	var imageProcess *oci.Process
	switch {
	case p.err != nil:
	case p.imageContainer != nil:
		imageProcess, p.err = p.startImageProcess(oomScore, p.request.Terminal != nil)
	default:
		pid, p.err = p.spawnRank()
	}
	p.closeInheritedFiles()
	k.mu.Lock()
	k.launchingCount--
	c.spawningRankCount--
	if k.lease.isFrozen {
		k.freezeTasks(isolation.GetTimeSinceBoot())
	}
	if p.err != nil {
		k.endRank(r, newLaunchFailureResult(p.err))
		return
	}
	r.pid, r.imageProcess = pid, imageProcess
	if s.cause != 0 || r.isKilled {
		r.signalGroup(syscall.SIGKILL)
	}
	if imageProcess != nil {
		k.watchImageProcess(imageProcess, func(e *processExit) { k.handleRankExit(r, e) })
		return
	}
	isolation.SetOOMScore(oomScore, pid)
	if earlyExit := k.takeUnmatchedExit(pid, startTime); earlyExit != nil {
		k.handleRankExit(r, earlyExit)
		return
	}
	k.ranksByPID[pid] = r
	k.reapSignal.notify()
}

// waitForLease blocks until the lease permits s to execute, or s is stopped. It releases k.mu while it blocks.
func (k *keeper) waitForLease(s *step) {
	for k.enforceLease(); k.lease.isFrozen && s.cause == 0; k.enforceLease() {
		k.launchCond.Wait()
	}
}

func (p *rankPreparation) spawnRank() (pid int, err error) {
	attributes := &syscall.ProcAttr{
		Dir: p.dir, Env: p.env, Files: p.files,
		Sys: &syscall.SysProcAttr{Credential: p.account.credential, Setctty: p.request.Terminal != nil},
	}
	err = runWithUmask(p.process.Umask, func() (err error) {
		pid, err = p.sandbox.SpawnStep(p.executablePath, p.arguments, attributes)
		return err
	})
	if err != nil && !errors.Is(err, isolation.ErrNode) {
		return 0, describeExecError(p.arguments[0], err)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; the task may have reached its process or memory limit", err)
	}
	return pid, nil
}

// dequeueSteps ends the steps of c that no launcher has dequeued.
func (k *keeper) dequeueSteps(c *container) {
	k.stepQueue = slices.DeleteFunc(k.stepQueue, func(s *step) bool {
		if s.container != c {
			return false
		}
		for _, r := range s.ranks {
			k.endRank(r, &messages.Result{Cause: s.cause, ExitCode: exitCodeCannotRun, Message: s.message})
		}
		close(s.launchSignal)
		return true
	})
}
