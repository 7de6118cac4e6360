//go:build linux

package isolation

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
)

// pollingIsolation attributes processes to tasks by scanning /proc. As this process is a subreaper, every process of a
// task descends from one of its children: the task's main process, or an orphan.
type pollingIsolation struct {
	// orphanListPath is the /proc file that lists the main thread's children. That thread starts no process and
	// inherits all orphans.
	orphanListPath string

	mu        sync.Mutex
	sandboxes map[string]*polledSandbox
	// previousOwners maps each process to its sandbox in the last scan, because an orphan may have left its session and
	// cleared its environment.
	previousOwners map[processKey]*polledSandbox
	// sessionOwners maps the session of each main process and step to its sandbox.
	sessionOwners map[int]*polledSandbox
	// spawningCount is the number of forks whose session is not in sessionOwners yet. While it is positive,
	// unclaimedCPUTimes has the CPU time of the reaped processes of each unknown session.
	spawningCount     int
	unclaimedCPUTimes map[int]time.Duration
}

// processKey identifies a process even if its pid is reused.
type processKey struct {
	pid       int
	startTime time.Duration
}

// polledSandbox is the Sandbox of pollingIsolation.
type polledSandbox struct {
	isolation    *pollingIsolation
	marker       string
	creationTime time.Duration
	limits       Limits
	// sessionID is the main process's session ID, or zero before it starts. It is guarded by polling.mu.
	sessionID int
	// sessionIDs lists the sandbox's keys in sessionOwners, and cpuTime is the CPU time of its reaped processes. Both
	// are guarded by polling.mu.
	sessionIDs []int
	cpuTime    time.Duration
	// lastEmptyScan is the last ProcessTable in which the sandbox had no process.
	lastEmptyScan *ProcessTable
}

// NewPollingIsolation returns the isolation that needs no privileges. It detects a task that exceeds its memory limit,
// and cannot limit CPU or the number of processes.
func NewPollingIsolation() Isolation {
	return &pollingIsolation{
		orphanListPath: fmt.Sprintf("/proc/self/task/%d/children", os.Getpid()), sandboxes: map[string]*polledSandbox{},
		previousOwners: map[processKey]*polledSandbox{}, sessionOwners: map[int]*polledSandbox{},
		unclaimedCPUTimes: map[int]time.Duration{},
	}
}

func (*pollingIsolation) Name() string           { return "polling" }
func (*pollingIsolation) Cgroups() []string      { return nil }
func (*pollingIsolation) RegisterAgent(int) bool { return false }
func (*pollingIsolation) RestoreControllers()    {}
func (*pollingIsolation) RemoveIdleCgroups()     {}
func (*pollingIsolation) Close()                 {}

func (p *pollingIsolation) CreateSandbox(marker string, limits Limits) (Sandbox, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sandboxes[marker] = &polledSandbox{
		isolation: p, marker: marker, creationTime: GetTimeSinceBoot().Truncate(clockTick), limits: limits,
	}
	return p.sandboxes[marker], nil
}

func (p *pollingIsolation) assignProcesses(processTable *ProcessTable) {
	processTable.load()
	p.mu.Lock()
	defer p.mu.Unlock()
	sessions := map[int]*polledSandbox{}
	for _, w := range p.sandboxes {
		if w.sessionID != 0 {
			sessions[w.sessionID] = w
		}
	}
	owners := map[processKey]*polledSandbox{}
	processTable.members = map[*polledSandbox][]process{}
	self, _ := readProcess(os.Getpid())
	for _, child := range processTable.children[self.pid] {
		if child.sessionID == self.sessionID {
			continue // The process is a keeper subprocess, or a task that has not called setsid yet.
		}
		owner := sessions[child.sessionID]
		if owner == nil {
			owner = p.findOwner(child)
		}
		if owner == nil {
			continue
		}
		for _, member := range processTable.listProcessTree(child) {
			owners[processKey{member.pid, member.startTime}] = owner
			processTable.members[owner] = append(processTable.members[owner], member)
		}
	}
	p.previousOwners = owners
}

// findOwner returns the sandbox of an orphan that has left its session, or nil. An orphan that has also cleared its
// environment is attributed to a task only if no other task started before it.
func (p *pollingIsolation) findOwner(orphan process) *polledSandbox {
	if owner := p.previousOwners[processKey{orphan.pid, orphan.startTime}]; owner != nil {
		return owner
	}
	if owner := p.sandboxes[orphan.readMarker()]; owner != nil {
		return owner
	}
	var candidate *polledSandbox
	for _, w := range p.sandboxes {
		if w.creationTime <= orphan.startTime {
			if candidate != nil {
				return nil
			}
			candidate = w
		}
	}
	return candidate
}

func (w *polledSandbox) listProcesses(processTable *ProcessTable) []process {
	if processTable.members == nil {
		w.isolation.assignProcesses(processTable)
	}
	return processTable.members[w]
}

func (w *polledSandbox) Spawn(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	pid, err := w.spawnSession(path, argv, attr)
	w.isolation.mu.Lock()
	defer w.isolation.mu.Unlock()
	w.sessionID = pid
	return pid, err
}

func (w *polledSandbox) SetLimits(limits Limits) error {
	w.limits = limits
	return nil
}

func (w *polledSandbox) IsEmpty(processTable *ProcessTable) bool {
	var buffer [1]byte
	if contents, err := readFilePrefix(w.isolation.orphanListPath, buffer[:]); err == nil && len(contents) == 0 {
		return true
	}
	if processTable == nil {
		return false
	}
	if len(w.listProcesses(processTable)) > 0 {
		w.lastEmptyScan = nil
		return false
	}
	// A scan can miss a process that forks and exits during it, so two scans must find the sandbox empty.
	isConfirmed := w.lastEmptyScan != nil && w.lastEmptyScan != processTable
	w.lastEmptyScan = processTable
	return isConfirmed
}

func (w *polledSandbox) Signal(processTable *ProcessTable, signals ...syscall.Signal) {
	signalProcesses(getPIDs(w.listProcesses(processTable)), signals...)
}

func (w *polledSandbox) ListPIDs(processTable *ProcessTable) []int {
	return getPIDs(w.listProcesses(processTable))
}

func (w *polledSandbox) MeasureMemory(processTable *ProcessTable) MemoryUsage {
	return measureProcesses(w.listProcesses(processTable), w.limits, processTable.IsExact)
}

func (w *polledSandbox) Release(bool) MemoryUsage {
	w.isolation.mu.Lock()
	defer w.isolation.mu.Unlock()
	delete(w.isolation.sandboxes, w.marker)
	for _, sessionID := range w.sessionIDs {
		if w.isolation.sessionOwners[sessionID] == w {
			delete(w.isolation.sessionOwners, sessionID)
		}
	}
	return MemoryUsage{}
}
