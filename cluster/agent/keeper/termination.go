//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	tailSize = 2 << 10
	// exitCodeSignalBase plus the signal number is the exit code of a process that a signal terminated.
	exitCodeSignalBase = 128
)

// terminationState is the state of a task's termination.
type terminationState struct {
	// cause is set when the keeper terminates the task.
	cause   messages.Cause
	message string
	// killTime is the end of the grace period, when SIGKILL is sent.
	killTime time.Time
	// gracePeriod is the period that killTime was computed from.
	gracePeriod time.Duration
	sentSIGTERM bool
	exit        *processExit
	peakBytes   int64
	// cpuTime is the CPU time of the reaped main process and ranks, which is a lower bound on that of the task.
	cpuTime time.Duration
	// remainingProcessCount is the number of processes that were stopped because the main process had exited.
	remainingProcessCount int
	flushState            flushPeriod
}

// processExit is the wait status, peak memory, CPU time and exit time of a task's main process.
type processExit struct {
	status    unix.WaitStatus
	peakBytes int64
	cpuTime   time.Duration
	exitTime  time.Duration
}

// reapChildren waits for every child process, including the orphans of all tasks, because the keeper is a subreaper.
func (k *keeper) reapChildren() {
	for {
		child, err := k.isolation.ReapChild()
		if errors.Is(err, unix.ECHILD) {
			<-k.reapSignal
		}
		if err == nil {
			k.handleProcessExit(child.PID, &processExit{
				status: child.Status, peakBytes: child.PeakBytes, cpuTime: child.CPUTime,
				exitTime: isolation.GetTimeSinceBoot(),
			})
		}
	}
}

func (k *keeper) handleProcessExit(pid int, e *processExit) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c := k.containersByPID[pid]; c != nil {
		delete(k.containersByPID, pid)
		k.handleMainProcessExit(c, e)
	} else if r := k.ranksByPID[pid]; r != nil {
		delete(k.ranksByPID, pid)
		k.handleRankExit(r, e)
	} else {
		k.handleUnmatchedExit(pid, e)
	}
}

// handleUnmatchedExit handles an orphan, an image's init process, or a process whose launcher has not registered it yet.
func (k *keeper) handleUnmatchedExit(pid int, e *processExit) {
	if k.launchingCount > 0 {
		k.unmatchedExits[pid] = e
	}
	if c := k.containersByInitPID[pid]; c != nil {
		delete(k.containersByInitPID, pid)
		k.finalizeIfEmpty(c)
	}
	if k.launchingCount == 0 && len(k.terminatingContainers) > 0 {
		k.terminationSignal.notify()
	}
}

// finalizeIfEmpty finalizes a running container whose processes have all exited, and reports whether it did.
func (k *keeper) finalizeIfEmpty(c *container) bool {
	isFinished := c.stage == stageRunning && c.exit != nil && c.isEmpty(nil) && !c.isAwaitingShutdown()
	if isFinished {
		k.finalizeContainer(c)
	}
	return isFinished
}

func (f *terminationState) addProcessUsage(e *processExit) {
	f.peakBytes = max(f.peakBytes, e.peakBytes)
	f.cpuTime += e.cpuTime
}

// handleMainProcessExit finalizes c immediately if it has no process left. Otherwise it stops the remaining processes
// or waits for them.
func (k *keeper) handleMainProcessExit(c *container, e *processExit) {
	c.exit = e
	c.addProcessUsage(e)
	if k.finalizeIfEmpty(c) {
		return
	}
	if !c.isWaitingForChildren() || c.isImageContainerExiting() {
		k.beginFlushPeriod(c)
		k.beginTermination(c)
	}
	k.reapSignal.notify()
}

// stopContainer starts the termination of c. It does not overwrite an earlier cause, or the result of a main process
// that has already exited.
func (k *keeper) stopContainer(c *container, cause messages.Cause, message string, gracePeriod time.Duration) {
	if c.task != nil {
		c.handleStop(cause)
	}
	switch c.stage {
	case stageHeld, stageQueued, stageLocalizing:
		k.endContainer(c, &messages.Result{IsRejected: true, Message: "stopped before it started"})
	case stageLaunching, stageRunning:
		c.killIfFrozen = c.killIfFrozen || cause == messages.CauseLost || cause == messages.CauseOutOfMemory
		if c.cause == 0 && c.exit == nil || c.isWaitingForChildren() {
			c.cause, c.message = cmp.Or(cause, messages.CauseCancelled), message
		}
		c.scheduleKill(gracePeriod)
		if c.stage == stageRunning {
			k.beginTermination(c)
		}
	case stageClosing, stageEnded:
	}
}

// drainContainers stops all containers with CauseDrained, before the keeper exits.
func (k *keeper) drainContainers(message string) {
	for _, c := range k.containers {
		if c.stage == stageRunning && c.isTerminatedExternally() {
			c.cause, c.message = messages.CauseDrained, message
		}
		if c.task == nil {
			k.stopContainer(c, messages.CauseDrained, message, 0)
		} else {
			c.killIfFrozen = true
			k.stopContainer(c, messages.CauseDrained, message, min(c.process.GracePeriod, maxDrainGracePeriod))
		}
	}
}

// scheduleKill schedules SIGKILL after gracePeriod, unless it is already scheduled earlier.
func (f *terminationState) scheduleKill(gracePeriod time.Duration) {
	if killTime := time.Now().Add(min(gracePeriod, messages.MaxDuration)); f.killTime.IsZero() ||
		killTime.Before(f.killTime) {
		f.killTime, f.gracePeriod = killTime, min(gracePeriod, messages.MaxDuration)
	}
}

// isEmpty reports whether c has neither a process nor a step that has not ended.
func (c *container) isEmpty(processTable *isolation.ProcessTable) bool {
	return c.liveStepCount == 0 && c.sandbox.IsEmpty(processTable)
}

func (k *keeper) beginTermination(c *container) {
	if c.isIdle() && c.exit == nil {
		c.exit = &processExit{exitTime: isolation.GetTimeSinceBoot()}
	}
	k.stopSteps(c)
	k.terminatingContainers[c.Status.ID] = c
	k.terminationSignal.notify()
}

// advanceTermination performs the next step of the termination of c: flush period, SIGTERM, SIGKILL, result.
func (k *keeper) advanceTermination(c *container, processTable *isolation.ProcessTable) {
	k.updateFlushPeriod(c)
	switch {
	case c.exit != nil && c.isEmpty(processTable):
		if !c.isAwaitingShutdown() {
			k.finalizeContainer(c)
		}
	case c.spawningRankCount > 0:
		// A stop signal between fork and exec would block the launcher's thread, and with it the garbage collector.
	case c.isFlushing():
		// The remaining processes are not signalled until the flush period ends.
	case c.freezeTime != 0 && !c.killIfFrozen:
		// The grace period continues when the task resumes.
	case c.freezeTime != 0 || !time.Now().Before(c.killTime):
		c.countRemainingProcesses(processTable)
		c.sandbox.Signal(processTable, unix.SIGKILL)
	case !c.sentSIGTERM:
		c.sentSIGTERM = true
		c.countRemainingProcesses(processTable)
		c.sandbox.Signal(processTable, unix.SIGTERM, unix.SIGCONT)
	}
}

// finalizeContainer releases the sandbox of a container that has no process left, and sets its result.
func (k *keeper) finalizeContainer(c *container) {
	delete(k.runningContainers, c.Status.ID)
	delete(k.terminatingContainers, c.Status.ID)
	k.unregisterImageContainer(c)
	if c.timeLimitTimer != nil {
		c.timeLimitTimer.Stop()
	}
	k.closePipes(c.task)
	if c.freezeTime != 0 {
		// The empty sandbox is unfrozen because its cgroup may be reused.
		isolation.Unfreeze([]isolation.Sandbox{c.sandbox})
	}
	c.cpuTime = max(c.cpuTime, c.sandbox.MeasureCPUTime())
	usage := c.sandbox.Release(c.exit.status != 0)
	usage.OOM = k.resolveOOMReason(c, usage)
	result := c.buildResult(usage)
	if result.Cause == messages.CauseOutOfMemory {
		k.lastOOMEndTime = time.Now()
	}
	k.reportRemainingProcesses(c, result)
	files := c.outputFiles
	if files.getStderrFile() == nil {
		if needsOutputTail(result) {
			result.OutputTail = k.output.ReadTail(c.Status.ID, tailSize)
		}
		k.endContainerAfterOutput(c, result)
		return
	}
	// The files may be on a slow file server, which must not block other tasks.
	c.stage = stageClosing
	go func() {
		if needsOutputTail(result) {
			result.OutputTail = readFileTail(files.getStderrFile())
		}
		files.closeFiles()
		k.mu.Lock()
		defer k.mu.Unlock()
		k.endContainerAfterOutput(c, result)
	}()
}

func needsOutputTail(result *messages.Result) bool {
	return !result.Succeeded() && result.Cause <= messages.CauseOutOfMemory
}

func readFileTail(file *os.File) []byte {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	tail := make([]byte, tailSize)
	n, _ := file.ReadAt(tail, max(0, info.Size()-tailSize))
	return tail[:n]
}

// buildResult converts the wait status.
func (e *processExit) buildResult() *messages.Result {
	status := e.status
	result := &messages.Result{Cause: messages.CauseExit, ExitCode: int32(status.ExitStatus()), EndTime: getCurrentTime()}
	if status.Signaled() {
		result.Cause, result.ExitCode = messages.CauseSignal, exitCodeSignalBase+int32(status.Signal())
		result.Message = "ended by " + cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
	}
	return result
}

func (c *container) buildResult(usage isolation.MemoryUsage) *messages.Result {
	result := c.exit.buildResult()
	result.StartTime, result.CPUTime = c.StartTime, c.cpuTime
	if c.cause == 0 && usage.OOM != isolation.OOMNone {
		c.cause, c.message = messages.CauseOutOfMemory, c.describeOOM(usage.OOM)
	}
	if c.cause != 0 {
		result.Cause, result.Message = c.cause, c.message
	}
	if result.Cause == messages.CauseOutOfMemory && result.ExitCode == 0 {
		result.ExitCode = exitCodeSignalBase + int32(unix.SIGKILL)
	}
	// A cgroup's peak includes the page cache, and a process's peak includes the keeper's size at the fork.
	peak := c.peakBytes
	if usage.Bytes > 0 {
		peak = min(peak, usage.Bytes)
	}
	result.PeakMem = roundUpToMiB(peak)
	return result
}
