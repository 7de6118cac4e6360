//go:build linux

package isolation

import (
	"bytes"
	"os"
	"strconv"
	"time"
)

// clockTick is the unit of the times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

// process contains the fields of /proc/PID/stat that this package uses.
type process struct {
	pid, parentPID, sessionID int
	startTime                 time.Duration
	residentBytes             int64
	isZombie                  bool
}

func getProcPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func readProcess(pid int) (process, bool) {
	var buffer [1024]byte
	contents, _ := readFilePrefix(getProcPath(pid, "stat"), buffer[:])
	// Skip the command name, which may contain any character.
	fields := bytes.Fields(contents[bytes.LastIndexByte(contents, ')')+1:])
	if len(fields) < 22 {
		return process{}, false
	}
	parseField := func(index int) int {
		n, _ := strconv.Atoi(string(fields[index]))
		return n
	}
	return process{
		pid: pid, parentPID: parseField(1), sessionID: parseField(3), isZombie: fields[0][0] == 'Z' && parseField(17) <= 1,
		startTime: time.Duration(parseField(19)) * clockTick, residentBytes: int64(parseField(21)) * int64(os.Getpagesize()),
	}, true
}

// readMarker returns the value of MarkerVariable in the process's initial environment.
func (p process) readMarker() string {
	environment, _ := os.ReadFile(getProcPath(p.pid, "environ"))
	for entry := range bytes.SplitSeq(environment, []byte{0}) {
		if value, found := bytes.CutPrefix(entry, []byte(MarkerVariable+"=")); found {
			return string(value)
		}
	}
	return ""
}

// ProcessTable is a snapshot of the machine's processes, loaded on first use. Its zero value is ready to use.
type ProcessTable struct {
	// IsExact makes MeasureMemory count shared pages once even for a task without a memory limit, which is slow.
	IsExact bool

	children map[int][]process
	members  map[*polledSandbox][]process
}

func (c *ProcessTable) load() {
	if c.children != nil {
		return
	}
	c.children = map[int][]process{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, exists := readProcess(pid); exists {
				c.children[p.parentPID] = append(c.children[p.parentPID], p)
			}
		}
	}
}

// listProcessTree returns root and its descendants.
func (c *ProcessTable) listProcessTree(root process) []process {
	tree := []process{root}
	for i := 0; i < len(tree); i++ {
		for _, child := range c.children[tree[i].pid] {
			if child.pid != root.pid { // A pid reused during the scan could form a cycle.
				tree = append(tree, child)
			}
		}
	}
	return tree
}

func getPIDs(processes []process) []int {
	pids := make([]int, len(processes))
	for i, p := range processes {
		pids[i] = p.pid
	}
	return pids
}

// IsDescendant reports whether pid is a descendant of the calling process.
func IsDescendant(pid int) bool {
	for p, exists := readProcess(pid); exists; p, exists = readProcess(p.parentPID) {
		if p.parentPID == os.Getpid() {
			return true
		}
	}
	return false
}
