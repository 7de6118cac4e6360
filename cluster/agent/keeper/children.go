//go:build linux

package keeper

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

// isWaitingForChildren reports whether the main process has exited and --wait-children allows the task's remaining
// processes to run.
func (c *container) isWaitingForChildren() bool {
	return c.exit != nil && c.process.WaitForChildren && c.cause == 0
}

// finalizeWaitingTasks ends each task with --wait-children whose last process has exited.
func (k *keeper) finalizeWaitingTasks(processTable *isolation.ProcessTable) {
	for _, c := range k.runningContainers {
		if c.isWaitingForChildren() && !c.isAwaitingShutdown() && c.isEmpty(processTable) {
			k.finalizeContainer(c)
		}
	}
}

// countRemainingProcesses records the number of processes that outlived the main process. It must be called before
// those processes are signalled.
func (c *container) countRemainingProcesses(processTable *isolation.ProcessTable) {
	if c.exit != nil && c.cause == 0 && c.remainingProcessCount == 0 {
		pids := c.sandbox.ListPIDs(processTable)
		if c.imageContainer != nil {
			pids = c.imageContainer.RemoveHelperPIDs(pids)
		}
		c.remainingProcessCount = len(slices.DeleteFunc(pids, hasExited))
	}
}

// reportRemainingProcesses adds the processes that the keeper killed to the task's log and result.
func (k *keeper) reportRemainingProcesses(c *container, result *messages.Result) {
	// An OOM kill terminates the whole task, regardless of --wait-children.
	if c.remainingProcessCount == 0 || result.Cause == messages.CauseOutOfMemory {
		return
	}
	processes := "1 remaining process was"
	if c.remainingProcessCount > 1 {
		processes = fmt.Sprintf("%d remaining processes were", c.remainingProcessCount)
	}
	notice := processes + " killed when the command exited; pass --wait-children to let background processes finish"
	k.appendNotice(c.Status.ID, notice)
	if result.Message != "" {
		notice = result.Message + "; " + notice
	}
	result.Message = notice
}
