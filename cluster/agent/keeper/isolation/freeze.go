//go:build linux

package isolation

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
)

// maxStopRounds bounds the iterations of stopProcessesUntilStable when processes fork as fast as they are listed.
const maxStopRounds = 32

// freezable is the part of a Sandbox that Freeze and Unfreeze use.
type freezable interface {
	// setKernelFreeze writes cgroup.freeze, and reports whether that succeeded.
	setKernelFreeze(isFrozen bool) bool
}

func (g *cgroup) setKernelFreeze(isFrozen bool) bool {
	value := "0"
	if isFrozen {
		value = "1"
	}
	// Only cgroup v2 has cgroup.freeze in every cgroup.
	return writeFile(g.getFilePath(machine.Pids, "cgroup.freeze"), value) == nil
}

func (*polledSandbox) setKernelFreeze(bool) bool { return false }

// Freeze suspends every process in the sandboxes, with the cgroup freezer or else with SIGSTOP.
// It is idempotent. SIGKILL ends a frozen process without resuming it.
func Freeze(sandboxes []Sandbox) {
	var sandboxesToSignal []Sandbox
	for _, sandbox := range sandboxes {
		if !sandbox.setKernelFreeze(true) {
			sandboxesToSignal = append(sandboxesToSignal, sandbox)
		}
	}
	stopProcessesUntilStable(func(processTable *ProcessTable) []int {
		return listAllPIDs(sandboxesToSignal, processTable)
	})
}

// Unfreeze resumes the processes in sandboxes that Freeze or StopTasks suspended.
func Unfreeze(sandboxes []Sandbox) {
	signalProcesses(listAllPIDs(sandboxes, &ProcessTable{}), unix.SIGCONT)
	for _, sandbox := range sandboxes {
		sandbox.setKernelFreeze(false)
	}
}

func listAllPIDs(sandboxes []Sandbox, processTable *ProcessTable) []int {
	var pids []int
	for _, sandbox := range sandboxes {
		pids = append(pids, sandbox.ListPIDs(processTable)...)
	}
	return pids
}

// stopProcessesUntilStable sends SIGSTOP until listPIDs returns no new process, and returns the signalled pids. A
// process with a pending signal cannot complete a fork, so the last listing is complete.
func stopProcessesUntilStable(listPIDs func(*ProcessTable) []int) []int {
	var stoppedPIDs []int
	isStopped := map[int]bool{}
	for range maxStopRounds {
		initialCount := len(stoppedPIDs)
		for _, pid := range listPIDs(&ProcessTable{}) {
			if !isStopped[pid] {
				isStopped[pid], stoppedPIDs = true, append(stoppedPIDs, pid)
			}
		}
		if len(stoppedPIDs) == initialCount {
			break
		}
		signalProcesses(stoppedPIDs[initialCount:], unix.SIGSTOP)
	}
	return stoppedPIDs
}

// TaskSelector identifies a subset of a keeper's tasks from outside the keeper process.
type TaskSelector struct {
	KeeperPID int
	// MatchesAll selects every task, regardless of the fields below.
	MatchesAll bool
	// Markers is the set of the selected tasks' MarkerVariable values.
	Markers map[string]bool
	// LeaderStartTimes maps the pid of each task's main process to an upper bound on its start time since boot.
	LeaderStartTimes map[int]time.Duration
	// HasCgroups means that each task has its own cgroup.
	HasCgroups bool
}

// StopTasks sends SIGSTOP to every process of the selected tasks, and returns a function that sends them SIGCONT.
func StopTasks(selector TaskSelector) (resumeTasks func()) {
	stoppedPIDs := stopProcessesUntilStable(selector.listPIDs)
	return func() { signalProcesses(stoppedPIDs, unix.SIGCONT) }
}

// listPIDs returns the pids of the selected tasks. The keeper is a subreaper, so every process of a task descends from
// a child of the keeper.
func (s *TaskSelector) listPIDs(processTable *ProcessTable) []int {
	processTable.load()
	children := processTable.children[s.KeeperPID]
	selectedCgroups := map[string]bool{}
	for _, child := range children {
		if s.HasCgroups && !s.MatchesAll && s.matches(child) {
			selectedCgroups[readCgroupPaths(child.pid)] = true
		}
	}
	delete(selectedCgroups, "")
	var pids []int
	for _, child := range children {
		if s.MatchesAll || s.matches(child) || s.HasCgroups && selectedCgroups[readCgroupPaths(child.pid)] {
			pids = append(pids, getPIDs(processTable.listProcessTree(child))...)
		}
	}
	return pids
}

func (s *TaskSelector) matches(p process) bool {
	latestStartTime, isInSession := s.LeaderStartTimes[p.sessionID]
	isReusedPID := p.pid == p.sessionID && p.startTime > latestStartTime
	return isInSession && !isReusedPID || s.Markers[p.readMarker()]
}

func readCgroupPaths(pid int) string {
	paths, _ := os.ReadFile(getProcPath(pid, "cgroup")) // paths is empty if the process has exited.
	return string(paths)
}
