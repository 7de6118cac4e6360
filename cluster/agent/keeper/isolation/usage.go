//go:build linux

package isolation

// measureProcesses measures the anonymous and shared memory of members. Mapped files are excluded, because the kernel
// can reclaim them. If isExact is set or the usage exceeds limits.Mem, a page that several processes share is counted
// once, which requires time proportional to the memory size.
func measureProcesses(members []process, limits Limits, isExact bool) MemoryUsage {
	residentSizes := make([]int64, len(members))
	var total int64
	for i, member := range members {
		residentSizes[i] = sumFileValues(getProcPath(member.pid, "status"), "RssAnon:", "RssShmem:") << 10
		total += residentSizes[i]
	}
	exceedsLimit := func() bool { return limits.Mem > 0 && total > convertToBytes(limits.Mem) }
	if exceedsLimit() || isExact && limits.Mem == 0 && len(members) > 1 {
		total = 0
		for i, member := range members {
			total += readProportionalBytes(member.pid, residentSizes[i])
		}
	}
	if exceedsLimit() {
		return MemoryUsage{Bytes: total, OOM: OOMTaskLimit}
	}
	return MemoryUsage{Bytes: total}
}

// readProportionalBytes returns the proportional set size of the anonymous and shared memory of pid, or an upper bound
// that is at most residentBytes.
func readProportionalBytes(pid int, residentBytes int64) int64 {
	rollup := getProcPath(pid, "smaps_rollup")
	// Linux before 5.3 reports only Pss, which includes mapped files.
	for _, keys := range [][]string{{"Pss_Anon:", "Pss_Shmem:"}, {"Pss:"}} {
		if share := sumFileValues(rollup, keys...) << 10; share > 0 {
			return min(share, residentBytes)
		}
	}
	if p, exists := readProcess(pid); !exists || p.residentBytes == 0 {
		return 0
	}
	return residentBytes
}
