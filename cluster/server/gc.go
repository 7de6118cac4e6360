package server

import (
	"cmp"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/messages"
)

// By default, Go collects when garbage equals the live heap. That default collects too often during an allocation
// burst, and doubles a large heap, so the server raises the GC target during a burst and lowers it for a large heap.
const (
	minGarbageBytes = 256 << 20
	// minGCInterval is the time after a collection during which the GC percentage is maxGCPercent.
	minGCInterval = 4 * time.Second
	minGCPercent  = 100
	maxGCPercent  = 800
	// baseMemoryLimit is the Go memory limit under which a cluster of baseNodeCount nodes needs at most 2 GiB.
	baseMemoryLimit = 1850 << 20
	baseNodeCount   = 20_000
)

// activeSystem is the actor system of the process's current term, or nil.
var activeSystem atomic.Pointer[actors.System]

func countNodes() int {
	if system := activeSystem.Load(); system != nil {
		return system.CountActors(messages.KindLink)
	}
	return 0
}

// computeMemoryLimit returns the Go memory limit for a process that needs at least requiredBytes. The limit grows in
// proportion to nodeCount, and twice as fast as a heap that has outgrown it, because a limit just above the live heap
// makes the collector run continuously. It exceeds 3/4 of machineBytes, if that is known, only to reach requiredBytes.
func computeMemoryLimit(requiredBytes, machineBytes int64, nodeCount int) int64 {
	limit := baseMemoryLimit * int64(max(nodeCount, baseNodeCount)) / baseNodeCount
	limit += 2 * max(0, requiredBytes-limit)
	return max(requiredBytes, min(limit, cmp.Or(machineBytes/4*3, limit)))
}

// getMachineMemory returns the memory size of the machine or the server's cgroup in bytes, or zero if unknown.
var getMachineMemory = sync.OnceValue(func() int64 {
	capacity, err := machine.ReadCapacity()
	if err != nil {
		return 0
	}
	return int64(capacity.Mem) << 20
})

// ConfigureGC starts adaptive GC tuning for the whole process, unless GOGC or GOMEMLIMIT is set.
var ConfigureGC = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		tuneGC(gcCycle{})
	}
})

// gcCycle is the period between two collections.
type gcCycle struct {
	// startAllocatedBytes is the cumulative number of allocated bytes at the start of the cycle.
	startAllocatedBytes int64
	// timers are stopped at the end of the cycle.
	timers []*time.Timer
}

// tuneGC begins a cycle: it sets the GC percentage and the memory limit, and schedules itself to run after the next
// collection.
func tuneGC(lastCycle gcCycle) {
	for _, timer := range lastCycle.timers {
		timer.Stop()
	}
	liveBytes := max(1, readRuntimeMetric("/gc/heap/live:bytes"))
	overhead := readRuntimeMetric("/memory/classes/total:bytes") - readRuntimeMetric("/memory/classes/heap/objects:bytes") -
		readRuntimeMetric("/memory/classes/heap/free:bytes") - readRuntimeMetric("/memory/classes/heap/released:bytes")
	debug.SetGCPercent(maxGCPercent)
	debug.SetMemoryLimit(computeMemoryLimit(overhead+liveBytes+liveBytes/5, getMachineMemory(), countNodes()))
	allocatedBytes := readRuntimeMetric("/gc/heap/allocs:bytes")
	allowanceTimer := time.AfterFunc(minGCInterval, func() { endBurstAllowance(allocatedBytes, liveBytes) })
	cycle := gcCycle{startAllocatedBytes: allocatedBytes, timers: []*time.Timer{allowanceTimer}}
	if isBurst(allocatedBytes-lastCycle.startAllocatedBytes, liveBytes) {
		// If no collection follows, the burst has ended.
		cycle.timers = append(cycle.timers, time.AfterFunc(2*minGCInterval, debug.FreeOSMemory))
	}
	runtime.AddCleanup(new([32]byte), tuneGC, cycle)
}

// endBurstAllowance lowers the GC percentage, or starts a collection if one would be due. A GC target near or below the
// heap's size would block every allocating goroutine until that collection ends.
func endBurstAllowance(startAllocatedBytes, liveBytes int64) {
	const minTriggerPercent = 70 // The runtime starts a collection no earlier than at this share of the allowed garbage.
	percent := computeGCPercent(liveBytes)
	allocatedBytes := readRuntimeMetric("/gc/heap/allocs:bytes") - startAllocatedBytes
	if allocatedBytes > liveBytes*int64(percent)/100*minTriggerPercent/100 {
		runtime.GC()
		return
	}
	debug.SetGCPercent(percent)
}

// computeGCPercent returns the GC percentage outside a burst.
func computeGCPercent(liveBytes int64) int {
	return int(min(max(100*minGarbageBytes/liveBytes, minGCPercent), maxGCPercent))
}

// isBurst reports whether a cycle allocated clearly more than computeGCPercent allows.
func isBurst(allocatedBytes, liveBytes int64) bool {
	return allocatedBytes > max(minGarbageBytes, liveBytes)*5/4
}

func readRuntimeMetric(metric string) int64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
