//go:build linux

package isolation

import (
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// OrphanedProcesses identifies the processes of a keeper that crashed during this boot.
type OrphanedProcesses struct {
	RunID   string
	Cgroups []string
	// LeaderStartTimes maps the pid of each task's main process to an upper bound on its start time since boot.
	LeaderStartTimes map[int]time.Duration
}

// KillOrphanedProcesses kills orphans and removes their cgroups. It reports whether every process exited within
// timeout.
func KillOrphanedProcesses(orphans OrphanedProcesses, timeout time.Duration) bool {
	sessions := map[int]bool{}
	for pid, latestStartTime := range orphans.LeaderStartTimes {
		if p, exists := readProcess(pid); exists && p.startTime <= latestStartTime {
			sessions[pid] = true
		}
	}
	for deadline := time.Now().Add(timeout); orphans.killMatchingProcesses(sessions); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	for _, prefix := range orphans.Cgroups {
		removeCgroups(prefix)
	}
	return true
}

// killMatchingProcesses sends SIGKILL to all matching processes, and reports whether there were any.
func (r OrphanedProcesses) killMatchingProcesses(sessions map[int]bool) (found bool) {
	for _, prefix := range r.Cgroups {
		for _, dir := range listCgroupsWithPrefix(prefix) {
			found = found || len(listSubtreePIDs(dir)) > 0
			killCgroup(dir)
		}
	}
	if len(r.Cgroups) > 0 {
		return found
	}
	var processTable ProcessTable
	processTable.load()
	var victims []process
	for _, siblings := range processTable.children {
		for _, p := range siblings {
			if sessions[p.sessionID] || strings.HasSuffix(p.readMarker(), "."+r.RunID) {
				victims = append(victims, processTable.listProcessTree(p)...)
			}
		}
	}
	victims = slices.DeleteFunc(victims, func(p process) bool { return p.isZombie || p.pid == os.Getpid() })
	signalProcesses(getPIDs(victims), unix.SIGKILL)
	return len(victims) > 0
}
