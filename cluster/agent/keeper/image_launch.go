//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci/containerinit"
)

// launchImage starts the task's container in its sandbox, and then its main process. After an error the sandbox is empty.
func (p *taskPreparation) launchImage(limits isolation.Limits) error {
	oomScore := getBaseOOMScore(limits)
	binaryPath, err := p.getHelperBinary()
	if err != nil {
		return err
	}
	p.imageContainer, err = p.image.bundle.Start(oci.Launch{
		BinaryPath: binaryPath, Credential: p.account.credential,
		Spawn: func(path string, argv []string, attr *syscall.ProcAttr) (_ int, err error) {
			defer p.keeper.reapSignal.notify()
			p.pid, err = p.sandbox.Spawn(path, argv, attr)
			return p.pid, err
		},
	})
	if err == nil && !p.isIdle() {
		p.imageProcess, err = p.startImageProcess(oomScore, false)
	}
	if err != nil {
		return p.abortImageLaunch(err)
	}
	p.sandbox = p.imageContainer.WrapSandbox(p.sandbox)
	return nil
}

// getHelperBinary returns a path of the keeper's binary that the account may execute through a descriptor.
func (p *taskPreparation) getHelperBinary() (string, error) {
	if info, err := os.Stat(ownBinaryLink); err == nil && p.account.canExecute(ownBinaryLink, info) {
		return ownBinaryLink, nil
	}
	return p.keeper.sharedBinary.getPath(p.account, p.settings.TempDir, p.keeper.runID)
}

// abortImageLaunch kills the processes in the sandbox, and returns err with its cause.
func (p *taskPreparation) abortImageLaunch(err error) error {
	hasContainerStarted := p.imageContainer != nil
	if hasContainerStarted {
		p.imageContainer.Close()
	}
	isOutOfMemory := p.sandbox.MeasureMemory(&isolation.ProcessTable{}).OOM == isolation.OOMTaskLimit
	killSandbox(p.sandbox)
	if isOutOfMemory {
		return fmt.Errorf("the OCI runtime needs more than the task's %s of memory; raise --mem", p.launchSize.Mem)
	}
	if hasContainerStarted || errors.Is(err, isolation.ErrNode) {
		return err
	}
	// If a container without the task's image and mounts fails too, another node should run the task.
	key := probeKey{p.settings.OCIRuntime, p.settings.RunsAsSelf}
	if probeErr := key.runProbe(p.settings.TempDir); probeErr != nil {
		return newNodeError("%w", probeErr)
	}
	return err
}

// killSandbox kills the processes of sandbox, and waits until they have exited.
func killSandbox(sandbox isolation.Sandbox) {
	for {
		// Signal is first, because IsEmpty is valid only after the exit of the main process.
		sandbox.Signal(&isolation.ProcessTable{}, unix.SIGKILL)
		if sandbox.IsEmpty(&isolation.ProcessTable{}) {
			return
		}
		time.Sleep(terminationPollInterval)
	}
}

// startImageProcess starts the prepared main process or rank in the task's container.
func (p *taskPreparation) startImageProcess(oomScore isolation.OOMScore, hasTerminal bool) (*oci.Process, error) {
	request := containerinit.StartRequest{
		Arguments: p.arguments, Env: p.env, Dir: p.dir, HasTerminal: hasTerminal,
		Umask: int64(p.process.Umask.Bits()), OOMScore: int64(oomScore),
	}
	request.Paths, request.IsSearch = p.listExecutablePaths()
	process, err := p.imageContainer.StartProcess(request, p.files)
	failure, isStartError := errors.AsType[*oci.StartError](err)
	if !isStartError {
		return process, err
	}
	location := "in the image " + string(p.process.Image.Reference)
	switch failure.Stage {
	case containerinit.StageSearch:
		return nil, p.newNotFoundError(location)
	case containerinit.StageChdir:
		return nil, fmt.Errorf("%s cannot access the working directory %s %s (%w)",
			p.account.name, p.dir, location, failure.Cause)
	case containerinit.StageExec:
		if failure.Cause == unix.ENOENT {
			return nil, fmt.Errorf("the interpreter or dynamic loader of %s was %w %s; check its #! line, which must not "+
				"end in a carriage return", p.arguments[0], errExecutableNotFound, location)
		}
		return nil, describeExecError(p.arguments[0], failure.Cause)
	default:
		return nil, fmt.Errorf("%w; the task may have reached its process or memory limit", err)
	}
}

func (k *keeper) registerImageContainer(c *container) {
	k.containersByInitPID[c.imageContainer.GetInitPID()] = c
	if c.imageProcess != nil {
		k.watchImageProcess(c.imageProcess, func(e *processExit) { k.handleMainProcessExit(c, e) })
	}
}

func (k *keeper) unregisterImageContainer(c *container) {
	if c.imageContainer != nil && k.containersByInitPID[c.imageContainer.GetInitPID()] == c {
		delete(k.containersByInitPID, c.imageContainer.GetInitPID())
	}
}

// watchImageProcess calls handleExit with k.mu held once process has exited.
func (k *keeper) watchImageProcess(process *oci.Process, handleExit func(*processExit)) {
	go func() {
		exit := process.Wait()
		k.mu.Lock()
		defer k.mu.Unlock()
		handleExit(&processExit{
			status: exit.Status, peakBytes: exit.PeakBytes, cpuTime: exit.CPUTime, exitTime: isolation.GetTimeSinceBoot(),
		})
	}()
}

// isImageContainerExiting reports whether c has an image, and only waits for the exit of the init process.
func (c *container) isImageContainerExiting() bool {
	return c.imageContainer != nil && c.liveStepCount == 0 && !c.imageContainer.HasProcesses()
}
