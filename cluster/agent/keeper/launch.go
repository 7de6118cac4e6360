//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/pmi"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxLaunchers limits the launcher threads, which are added while existing launchers are blocked, for example on an
// unresponsive file server.
const maxLaunchers = 64

// These are the exit codes that shells use for a command that cannot be executed.
const (
	exitCodeCannotRun = 126
	exitCodeNotFound  = 127
)

// task is the state of a container from its start command until its result.
type task struct {
	startCommand *messages.Start
	process      *messages.Process
	settings     *messages.KeeperSettings
	// hostname is the name by which other nodes reach this node.
	hostname string
	// gpuNames are the devices assigned to the task when its launch begins.
	gpuNames []string
	// deniedDevices contains the devices of the machine's other GPUs, if the keeper can deny them.
	deniedDevices isolation.DeviceSet
	// hostFile is shared with the job's other tasks. It is nil if the job has no shared spec.
	hostFile *hostFile
	// localization is nil until a launcher first dequeues the task, and for a task without uploads or an image.
	localization *localization
	// imageDigest is the digest that the job has pinned. It is empty until the keeper has received it.
	imageDigest messages.ImageDigest
	// localizationTime is the part of the time limit that was used before the launch.
	localizationTime time.Duration
	// launchSize is the container's size when its launch begins.
	launchSize messages.Resources
	// servedSignals lists the latest signal requests that the task has received.
	servedSignals []messages.SignalRequestID

	launchState
	timeLimitState
	terminationState
	freezeState
	attachment
	taskMemory
	stepSet
}

// launchState contains the resources of a started process. The launcher owns it until the container is running.
type launchState struct {
	pid                  int
	sandbox              isolation.Sandbox
	temporaryDirectories []string
	// fallbackDirectory is the working directory if the node lacks the submit directory.
	fallbackDirectory string
	// Output is written either to streams, which the keeper reads, or directly to outputFiles.
	streams []*stream
	outputFiles
	stepDefaults stepDefaults
	// pmiSession is nil unless the process is a rank of a gang.
	pmiSession *pmi.Session
	// imageContainer is nil unless the task has an image. pid is then that of its shim, and imageProcess is the main
	// process.
	imageContainer *oci.Container
	imageProcess   *oci.Process
}

// isIdle reports whether the task has no main process.
func (t *task) isIdle() bool { return t.startCommand.Container.IsIdle }

func getBaseLauncherCount() int { return min(max(runtime.NumCPU(), 2), 8) }

func (k *keeper) countQueuedLaunches() int { return len(k.launchQueue) + len(k.stepQueue) }

func (k *keeper) wakeLaunchers(queuedCount int) {
	for range min(queuedCount, getBaseLauncherCount()) {
		if k.launcherCount < getBaseLauncherCount() {
			k.addLauncher()
		}
		k.launchCond.Signal()
	}
}

func (k *keeper) addLauncher() {
	k.launcherCount++
	go k.runLauncher()
}

// runLauncher launches queued containers. It is locked to its thread, whose credentials and cgroups it changes
// temporarily for each launch.
func (k *keeper) runLauncher() {
	runtime.LockOSThread()
	k.mu.Lock()
	for {
		k.enforceLease()
		if k.countQueuedLaunches() == 0 || k.lease.isFrozen {
			k.launchCond.Wait()
			continue
		}
		if len(k.stepQueue) > 0 {
			k.launchNextStep()
			continue
		}
		c := k.launchQueue[0]
		k.launchQueue[0], k.launchQueue = nil, k.launchQueue[1:]
		if c.stage != stageQueued {
			continue
		}
		if c.needsLocalization() {
			k.beginLocalization(c)
			continue
		}
		if c.localization != nil {
			c.localizationTime = c.localization.getElapsedTime(k.lease)
		}
		c.stage, c.gpuNames = stageLaunching, k.assignGPUs(c)
		c.deniedDevices = k.selectDeniedDevices(c.task)
		c.launchSize = c.Status.Size
		k.launchingCount++
		k.launchCount++
		t, limits := c.task, c.buildLimits()
		k.mu.Unlock()
		startTime, wallStartTime := isolation.GetTimeSinceBoot(), getCurrentTime()
		err := k.spawnProcess(t, limits)
		k.mu.Lock()
		k.launchingCount--
		c.TemporaryDirectories, c.FallbackDirectory = t.temporaryDirectories, t.fallbackDirectory
		c.StartTime = cmp.Or(c.StartTime, wallStartTime) // A task with uploads starts with its localization.
		if err != nil {
			k.handleLaunchFailure(c, err)
		} else {
			k.handleLaunchSuccess(c, startTime, limits)
		}
	}
}

func (c *container) buildLimits() isolation.Limits {
	limits := isolation.Limits{
		CPU: c.Status.Size.CPU, HasStrictCPU: c.settings.HasStrictCPU,
		Processes: cmp.Or(c.settings.MaxProcesses, DefaultMaxProcesses), DeniedDevices: c.deniedDevices,
	}
	if c.process.EnforceMem || c.isMemResized {
		limits.Mem = c.Status.Size.Mem
	}
	return limits
}

func (k *keeper) applyLimits(c *container) {
	if err := c.sandbox.SetLimits(c.buildLimits()); errors.Is(err, isolation.ErrOverLimit) {
		k.stopContainer(c, messages.CauseOutOfMemory, c.describeOOM(isolation.OOMTaskLimit), 0)
	} else if err != nil {
		k.log.Warn("cannot change a task's limits", "container", c.Status.ID.String(), "error", err)
	}
}

func (k *keeper) spawnProcess(t *task, limits isolation.Limits) error {
	id := t.startCommand.Container.ID
	user, err := k.accounts.getTaskAccount(t.process, t.settings)
	if err != nil {
		return err
	}
	p := taskPreparation{task: t, keeper: k, account: user, marker: id.String() + "." + k.runID}
	if t.process.NeedsJobToken {
		p.binaryPath, err = k.sharedBinary.getPath(user, t.settings.TempDir, k.runID)
		if err != nil {
			return err
		}
	}
	if t.process.Image != nil {
		p.image = &imagePreparation{}
	}
	err = user.impersonate(p.prepareTask)
	if p.pmiSocket != nil {
		defer p.pmiSocket.Close()
	}
	for _, notice := range p.notices {
		k.appendNotice(id, notice)
	}
	if err != nil {
		return err
	}
	t.stepDefaults = stepDefaults{account: p.account, dir: p.dir, env: p.env}
	t.sandbox, err = k.isolation.CreateSandbox(p.marker, limits)
	if err == nil && p.image != nil {
		return p.launchImage(limits)
	}
	if err != nil || t.isIdle() {
		return err
	}
	err = runWithUmask(t.process.Umask, func() (err error) {
		t.pid, err = t.sandbox.Spawn(p.executablePath, p.arguments, &syscall.ProcAttr{
			Dir: p.dir, Env: p.env, Files: p.files, Sys: &syscall.SysProcAttr{Credential: user.credential},
		})
		return err
	})
	if err == nil {
		isolation.SetOOMScore(getBaseOOMScore(limits), t.pid)
	}
	if err != nil && !errors.Is(err, isolation.ErrNode) {
		return describeExecError(t.process.Command[0], err)
	}
	return err
}

func (k *keeper) handleLaunchSuccess(c *container, startTime time.Duration, limits isolation.Limits) {
	c.stage, c.PID, c.StartTimeSinceBoot = stageRunning, int32(c.pid), isolation.GetTimeSinceBoot()
	k.runningContainers[c.Status.ID] = c
	k.markContainerChanged(c)
	k.scheduleTimeLimitCheck(c)
	if k.lease.isFrozen {
		k.freezeTasks(c.StartTimeSinceBoot)
	}
	if c.cause != 0 {
		k.beginTermination(c)
	}
	if c.buildLimits() != limits {
		k.applyLimits(c)
	}
	if c.imageContainer != nil {
		k.registerImageContainer(c)
		return
	}
	if c.isIdle() {
		return
	}
	if earlyExit := k.takeUnmatchedExit(c.pid, startTime); earlyExit != nil {
		k.handleMainProcessExit(c, earlyExit)
		return
	}
	k.containersByPID[c.pid] = c
	k.reapSignal.notify()
}

// takeUnmatchedExit removes and returns the exit of pid, if it was reaped after startTime.
func (k *keeper) takeUnmatchedExit(pid int, startTime time.Duration) *processExit {
	exit := k.unmatchedExits[pid]
	if exit == nil || exit.exitTime < startTime {
		return nil
	}
	delete(k.unmatchedExits, pid)
	return exit
}

func newLaunchFailureResult(err error) *messages.Result {
	result := &messages.Result{
		Cause: messages.CauseLaunchFailed, ExitCode: exitCodeCannotRun, Message: messages.Printable(err.Error()),
	}
	if errors.Is(err, errExecutableNotFound) {
		result.ExitCode = exitCodeNotFound
	}
	if failure, isImageError := errors.AsType[*image.Error](err); isImageError && !failure.IsRetryable() {
		result.Cause = messages.CauseImage
	}
	return result
}

func (k *keeper) handleLaunchFailure(c *container, err error) {
	if c.sandbox != nil {
		c.sandbox.Release(true)
	}
	k.closePipes(c.task)
	if files := c.outputFiles; files.getStderrFile() != nil {
		k.pendingCleanups.Go(func() {
			fmt.Fprintf(files.getStderrFile(), "heddle: %s\n", messages.Printable(err.Error()))
			files.closeFiles()
		})
	}
	result := newNodeFaultResult(err)
	if !errors.Is(err, isolation.ErrNode) {
		result = newLaunchFailureResult(err)
		result.StartTime = c.StartTime
		k.appendNotice(c.Status.ID, result.Message)
	}
	k.endContainer(c, result)
	k.flushStatusesIfIdle()
}

// appendNotice appends notice, with the prefix "heddle: ", to the stderr log of a task.
func (k *keeper) appendNotice(id messages.ContainerID, notice string) {
	k.appendOutput(id, true, []byte("heddle: "+messages.Printable(notice)+"\n"))
}

// newNodeError formats an error that wraps isolation.ErrNode.
func newNodeError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", isolation.ErrNode, fmt.Errorf(format, args...))
}
