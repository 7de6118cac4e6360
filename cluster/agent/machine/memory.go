package machine

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/mem"
)

// MemoryPool is the machine's memory, or the memory under the limit of one cgroup. Sizes are in bytes.
type MemoryPool struct {
	Total int64
	// AvailableBytes is the number of bytes that can be allocated before the kernel's OOM killer runs.
	AvailableBytes int64
}

// ReadMemoryPool returns the pool with the least available memory among the machine, the memory cgroup in cgroups, and
// its ancestors. The machine's free swap counts as available.
func ReadMemoryPool(cgroups Cgroups) (MemoryPool, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return MemoryPool{}, err
	}
	pool := MemoryPool{Total: int64(memory.Total), AvailableBytes: int64(memory.Available + memory.SwapFree)}
	return findMostConstrainedPool(pool, cgroups), nil
}

func findMostConstrainedPool(machinePool MemoryPool, cgroups Cgroups) MemoryPool {
	mostConstrainedPool := machinePool
	for _, dir := range (Cgroups{Memory: cgroups[Memory],
		UnifiedController: cgroups[UnifiedController]}).listWithAncestors() {
		for _, limit := range readMemoryLimits(dir) {
			if limit >= machinePool.Total {
				continue
			}
			availableBytes := max(0, limit-readUnreclaimableBytes(dir))
			if availableBytes < mostConstrainedPool.AvailableBytes {
				mostConstrainedPool = MemoryPool{Total: limit, AvailableBytes: availableBytes}
			}
		}
	}
	return mostConstrainedPool
}

// readUnreclaimableBytes returns a lower bound on the unreclaimable memory of the cgroup dir. cgroup v1 does not report
// how much kernel memory is reclaimable, so its kernel memory is excluded.
func readUnreclaimableBytes(dir string) int64 {
	var usedBytes int64
	for _, bytes := range readPositiveIntegers(dir, "memory.current", "memory.usage_in_bytes") {
		usedBytes += bytes
	}
	for _, bytes := range readPositiveIntegers(dir, "memory.kmem.usage_in_bytes") {
		usedBytes -= bytes
	}
	stat := readCounters(filepath.Join(dir, "memory.stat"))
	return max(0, usedBytes-getCachedBytes(stat)-stat["slab_reclaimable"])
}

// ReadOOMKillCount returns the number of OOM kills in the memory cgroup in cgroups. Without a memory controller, it
// returns the number on the whole machine.
func ReadOOMKillCount(cgroups Cgroups) int64 {
	for controller, name := range map[Controller]string{Memory: "memory.oom_control", UnifiedController: "memory.events"} {
		if dir := cgroups[controller]; dir != "" {
			if count, isCounted := readCounters(filepath.Join(dir, name))["oom_kill"]; isCounted {
				return count
			}
		}
	}
	return readCounters("/proc/vmstat")["oom_kill"]
}

// readCounters parses a file of "name number" lines. An unreadable file has no counters.
func readCounters(path string) map[string]int64 {
	contents, _ := os.ReadFile(path)
	counters := map[string]int64{}
	for line := range strings.Lines(string(contents)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		counters[name], _ = strconv.ParseInt(value, 10, 64)
	}
	return counters
}

// getCachedBytes returns the page cache size in the memory.stat counters stat. The size includes descendant cgroups,
// which cgroup v1 reports only in its total_ keys.
func getCachedBytes(stat map[string]int64) int64 {
	return max(stat["active_file"]+stat["inactive_file"], stat["total_active_file"]+stat["total_inactive_file"])
}
