//go:build linux

package keeper

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

// minHelperMemory lets a credential helper, which may need an interpreter, run for a task with a small --mem.
const minHelperMemory messages.MiB = 256

// newHelperStarter returns the function that starts the credential helpers of c. Each gets its own sandbox, because a
// pull can outlive the task that has started it. The caller must hold k.mu, and c must not have GPUs assigned yet.
func (k *keeper) newHelperStarter(c *container) image.StartHelperFunc {
	id, limits := c.Status.ID, c.buildLimits()
	limits.DeniedDevices = k.selectDeniedDevices(c.task)
	if limits.Mem > 0 {
		limits.Mem = max(limits.Mem, minHelperMemory)
	}
	return func(path string, argv []string, attr *syscall.ProcAttr) (func() error, error) {
		marker := fmt.Sprintf("%s-%s.%s", id, generateRandomID(), k.runID)
		sandbox, err := k.isolation.CreateSandbox(marker, limits)
		if err != nil {
			return nil, err
		}
		markerVariable := environment{isolation.MarkerVariable + "=" + marker}
		attr.Env = slices.Concat(environment(attr.Env), markerVariable).deduplicateVariables()
		runtime.LockOSThread()
		_, err = sandbox.Spawn(path, argv, attr)
		runtime.UnlockOSThread()
		k.reapSignal.notify()
		if err != nil {
			sandbox.Release(true)
			return nil, err
		}
		return func() error {
			killSandbox(sandbox)
			if sandbox.Release(true).OOM == isolation.OOMTaskLimit {
				return fmt.Errorf("it needs more than %s of memory; raise --mem", limits.Mem)
			}
			return nil
		}, nil
	}
}
