//go:build linux

package keeper

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/messages"
)

// A task without a memory limit may exceed its request while the node has free memory. When the available memory falls
// below the reserve, the keeper kills the task that exceeds its request by the most. If the kernel's OOM killer runs
// first, these scores make it select the same task, and any task before the agent or the keeper.
const (
	oomScoreLimited   isolation.OOMScore = 100
	oomScoreUnlimited isolation.OOMScore = 600
	oomScoreVictim    isolation.OOMScore = 1000
)

const (
	// maxMemoryReserve bounds the available memory below which a task is killed.
	maxMemoryReserve = 256 << 20
	// allocationRatePerCore is the assumed maximum allocation rate in bytes per second, used by getSampleInterval.
	allocationRatePerCore = 4 << 30
	minSampleInterval     = 10 * time.Millisecond
	// victimExitTimeout is how long a killed task may take to free its memory before another is killed.
	victimExitTimeout = 5 * time.Second
	// victimReleaseDelay is how long after a killed task's end its memory may still count as used. Under polling, an
	// exiting process leaves its task before the kernel has freed its pages.
	victimReleaseDelay = 250 * time.Millisecond
)

// memorySample is the state of the node's memory at one time. Its zero value means unknown.
type memorySample struct {
	machine.MemoryPool
	// oomKillCount is the count of OOM kills in the keeper's cgroup. It is read only near exhaustion.
	oomKillCount int64
}

// taskMemory is the measured memory and the OOM score of one task.
type taskMemory struct {
	usedBytes int64
	oomScore  isolation.OOMScore
	// oomScoreWriteCount counts the measurements that have written oomScore to all processes.
	oomScoreWriteCount int
}

// getOwnCgroups returns the keeper's cgroups. The result is cached, because the keeper moves only within the cgroup
// that it starts in.
var getOwnCgroups = sync.OnceValue(machine.ReadOwnCgroups)

func sampleMemory() memorySample {
	pool, err := machine.ReadMemoryPool(getOwnCgroups())
	if err != nil {
		return memorySample{} // Without a sample, the kernel still applies the OOM scores.
	}
	sample := memorySample{MemoryPool: pool}
	if sample.isNearExhaustion() {
		sample.oomKillCount = machine.ReadOOMKillCount(getOwnCgroups())
	}
	return sample
}

func (s memorySample) getReserve() int64      { return min(s.Total/16, maxMemoryReserve) }
func (s memorySample) isExhausted() bool      { return s.AvailableBytes < s.getReserve() }
func (s memorySample) isNearExhaustion() bool { return s.AvailableBytes < 4*s.getReserve() }

// differsFrom reports whether memory has changed enough since previousSample to measure the tasks again.
func (s memorySample) differsFrom(previousSample memorySample) bool {
	change := max(s.AvailableBytes-previousSample.AvailableBytes, previousSample.AvailableBytes-s.AvailableBytes)
	return change > max(previousSample.AvailableBytes, previousSample.getReserve())/4 || s.isExhausted() &&
		!previousSample.isExhausted()
}

// getSampleInterval returns the minimum time in which the available memory can be exhausted.
func (s memorySample) getSampleInterval() time.Duration {
	if s.Total == 0 {
		return measureInterval
	}
	seconds := float64(s.AvailableBytes) / (allocationRatePerCore * float64(runtime.NumCPU()))
	return min(max(time.Duration(seconds*float64(time.Second)), minSampleInterval), measureInterval)
}

// monitorMemory measures the tasks between the regular measurements when the available memory changes quickly.
func (k *keeper) monitorMemory() {
	for {
		sample := sampleMemory()
		k.mu.Lock()
		start := time.Now()
		if sample.differsFrom(k.lastMemorySample) || sample.isExhausted() && k.findTaskFurthestAboveRequest() != nil {
			k.measureTasks(&isolation.ProcessTable{})
		}
		elapsed := time.Since(start)
		k.mu.Unlock()
		time.Sleep(max(sample.getSampleInterval(), elapsed))
	}
}

// measureTasks records each task's memory, and kills the tasks that are out of memory.
func (k *keeper) measureTasks(processTable *isolation.ProcessTable) {
	processTable.IsExact = sampleMemory().isNearExhaustion()
	k.isolation.RestoreControllers()
	for _, c := range k.runningContainers {
		usage := c.sandbox.MeasureMemory(processTable)
		c.usedBytes, c.peakBytes = usage.Bytes, max(c.peakBytes, usage.Bytes)
		if reason := k.resolveOOMReason(c, usage); reason != isolation.OOMNone {
			k.stopContainer(c, messages.CauseOutOfMemory, c.describeOOM(reason), 0)
		}
	}
	var victim *container
	// While the previous victim has processes, the kernel must select those and not the next task's.
	if !k.isEvictingVictim() {
		victim = k.findTaskFurthestAboveRequest()
	}
	for _, c := range k.runningContainers {
		c.updateOOMScore(processTable, c == victim)
	}
	// The available memory may have changed during the measurement, so it is sampled again.
	k.lastMemorySample = sampleMemory()
	if victim != nil && k.lastMemorySample.isExhausted() && processTable.IsExact && !k.isAnyTaskFreeingMemory() {
		k.stopContainer(victim, messages.CauseOutOfMemory, victim.describeEviction(), 0)
	}
}

// stopIfOutOfMemory stops c if the kernel has killed a process in its cgroup. A step's client could otherwise end the
// allocation before the next measurement.
func (k *keeper) stopIfOutOfMemory(c *container) {
	if len(k.isolation.Cgroups()) == 0 || c.stage != stageRunning {
		return
	}
	if usage := c.sandbox.MeasureMemory(&isolation.ProcessTable{}); usage.OOM != isolation.OOMNone {
		k.stopContainer(c, messages.CauseOutOfMemory, c.describeOOM(usage.OOM), 0)
	}
}

// resolveOOMReason determines the OOM reason under polling, where the kernel does not report which task's process it
// killed. A kill near memory exhaustion is attributed to the task with oomScoreVictim.
func (k *keeper) resolveOOMReason(c *container, usage isolation.MemoryUsage) isolation.OOMReason {
	lastSample := k.lastMemorySample
	isCandidate := c.oomScore == oomScoreVictim && lastSample.isNearExhaustion() && len(k.isolation.Cgroups()) == 0
	if usage.OOM != isolation.OOMNone || !isCandidate {
		return usage.OOM
	}
	if machine.ReadOOMKillCount(getOwnCgroups()) > lastSample.oomKillCount {
		return isolation.OOMNodeExhausted
	}
	return isolation.OOMNone
}

// findTaskFurthestAboveRequest returns the container that exceeds its memory request by the most, or nil if none does.
func (k *keeper) findTaskFurthestAboveRequest() (victim *container) {
	var largestExcess int64
	for _, c := range k.runningContainers {
		if excessBytes := c.usedBytes - int64(c.Status.Size.Mem)<<20; excessBytes > largestExcess {
			victim, largestExcess = c, excessBytes
		}
	}
	return victim
}

// isEvictingVictim reports whether a task that was killed with oomScoreVictim may not have freed its memory yet.
func (k *keeper) isEvictingVictim() bool {
	for _, c := range k.terminatingContainers {
		if c.oomScore == oomScoreVictim && c.isFreeingMemory() {
			return true
		}
	}
	return time.Since(k.lastOOMEndTime) < victimReleaseDelay
}

// isAnyTaskFreeingMemory reports whether a killed task may not have freed its memory yet.
func (k *keeper) isAnyTaskFreeingMemory() bool {
	for _, c := range k.terminatingContainers {
		if c.isFreeingMemory() {
			return true
		}
	}
	return false
}

// isFreeingMemory reports whether c was killed within victimExitTimeout.
func (c *container) isFreeingMemory() bool {
	elapsed := time.Since(c.killTime)
	return elapsed >= 0 && elapsed < victimExitTimeout
}

func getBaseOOMScore(limits isolation.Limits) isolation.OOMScore {
	if limits.Mem > 0 {
		return oomScoreLimited
	}
	return oomScoreUnlimited
}

// updateOOMScore writes a new score twice, because a process forked during the first write inherits the old score.
func (c *container) updateOOMScore(processTable *isolation.ProcessTable, isVictim bool) {
	score := getBaseOOMScore(c.buildLimits())
	if isVictim {
		score = oomScoreVictim
	}
	if score != c.oomScore {
		c.oomScore, c.oomScoreWriteCount = score, 0
	}
	if c.oomScoreWriteCount < 2 {
		c.oomScoreWriteCount++
		isolation.SetOOMScore(score, c.sandbox.ListPIDs(processTable)...)
	}
}

func (c *container) describeEviction() string {
	return fmt.Sprintf("node %s ran out of memory and this task was furthest above its request: used %s, requested %s; "+
		"set --mem to what it needs", c.settings.Node, roundUpToMiB(c.usedBytes), c.Status.Size.Mem)
}

func (c *container) describeOOM(reason isolation.OOMReason) string {
	limit := c.buildLimits().Mem
	switch {
	case reason == isolation.OOMTaskLimit:
		return fmt.Sprintf("it needed more than its %s of memory; raise --mem", c.Status.Size.Mem)
	case limit > 0 && c.oomScore != oomScoreVictim:
		return fmt.Sprintf("node %s ran out of memory and the kernel killed this task, which was within its --mem of %s; "+
			"free memory on the node or lower its agent's --mem", c.settings.Node, limit)
	}
	return fmt.Sprintf("node %s ran out of memory and the kernel killed this task, which requested %s; "+
		"set --mem to what it needs", c.settings.Node, c.Status.Size.Mem)
}

func roundUpToMiB(bytes int64) messages.MiB { return messages.MiB((bytes + 1<<20 - 1) >> 20) }
