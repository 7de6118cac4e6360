//go:build linux

package keeper

import (
	"maps"
	"runtime/debug"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
)

const (
	terminationPollInterval = 25 * time.Millisecond
	measureInterval         = 500 * time.Millisecond
	// idleRoundsBeforeRelease is the number of measurements without a launch after which idle cgroups and free memory
	// are released.
	idleRoundsBeforeRelease = 20
)

// monitorTasks runs all work that needs the process table: it measures tasks, signals them, and detects that their last
// process has exited.
func (k *keeper) monitorTasks() {
	ticker := time.NewTicker(measureInterval)
	var nextPoll <-chan time.Time
	var lastLaunchCount, idleRounds int
	for {
		isMeasurementDue := false
		select {
		case <-ticker.C:
			isMeasurementDue = true
		case <-k.terminationSignal:
		case <-nextPoll:
		}
		k.mu.Lock()
		k.enforceLease()
		startTime, processTable := time.Now(), &isolation.ProcessTable{}
		if isMeasurementDue {
			idleRounds++
			if k.launchCount != lastLaunchCount {
				lastLaunchCount, idleRounds = k.launchCount, 0
			}
			k.measureTasks(processTable)
			k.finalizeWaitingTasks(processTable)
			k.runMaintenance(idleRounds)
			if k.lease.isFrozen {
				k.freezeTasks(isolation.GetTimeSinceBoot())
			}
		}
		for _, c := range k.terminatingContainers {
			k.advanceTermination(c, processTable)
		}
		nextPoll = nil
		if len(k.terminatingContainers) > 0 {
			nextPoll = time.After(terminationPollInterval)
		}
		elapsed := time.Since(startTime)
		k.mu.Unlock()
		time.Sleep(min(4*elapsed, measureInterval)) // Leave the lock free for launches when scanning /proc is slow.
	}
}

func (k *keeper) runMaintenance(idleRounds int) {
	if k.launchingCount == 0 {
		clear(k.unmatchedExits)
	}
	cutoff := isolation.GetTimeSinceBoot() - time.Hour
	maps.DeleteFunc(k.unmatchedExits, func(_ int, e *processExit) bool { return e.exitTime < cutoff })
	if idleRounds > 0 && k.countQueuedLaunches() > 0 && !k.lease.isFrozen && k.launcherCount < maxLaunchers {
		k.addLauncher()
	}
	if idleRounds == idleRoundsBeforeRelease {
		k.isolation.RemoveIdleCgroups()
		go debug.FreeOSMemory()
	}
	if k.isFinished() {
		k.exitSignal.notify() // The wait for an attached client has timed out.
	}
	if k.agent == nil && k.activeCount > 0 && !k.isTerminating && k.isDirectoryLost() {
		k.isTerminating, k.records.isDirectoryLost = true, true
		k.drainContainers("its agent's directory was removed")
		k.flushStatuses()
	}
}
