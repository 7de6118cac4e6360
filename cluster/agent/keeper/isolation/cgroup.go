//go:build linux

package isolation

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
)

// maxReusablePeakBytes is the peak memory below which a cgroup is reused for another task. Creating and removing a
// cgroup costs about as much as a short task, and the residual charge of such a small task barely affects the next
// task's peak.
const maxReusablePeakBytes = 8 << 20

// sharedMemoryCheckThreshold is the peak memory at which a cgroup is checked for remaining tmpfs files before reuse.
const sharedMemoryCheckThreshold = 2 << 20

// maxOpenIdleCgroups limits the idle cgroups whose files stay open, because every fork copies all descriptors.
const maxOpenIdleCgroups = 16

// cgroupVersion is the set of operations that differ between cgroup v1 and v2.
type cgroupVersion interface {
	name() string
	getMemoryFiles() memoryFiles
	// getCPUTimeFile returns the path of the file whose first number is the CPU time of g, and that number's unit.
	getCPUTimeFile(g *cgroup) (path string, unit time.Duration)
	spawn(g *cgroup, path string, argv []string, attr *syscall.ProcAttr) (int, error)
	// denyDevices prepares the denial of g.deniedDevices. spawn calls it.
	denyDevices(g *cgroup) error
	limitCPU(g *cgroup, limits Limits) error
	limitMemory(g *cgroup, limits Limits) error
	// hasReachedLimit reports whether g has run out of memory under its own limit.
	hasReachedLimit(g *cgroup) bool
	// releaseCgroup frees the version-specific resources of g, before g's directories are removed.
	releaseCgroup(g *cgroup)
	// restoreControllers reports whether any keeper has re-enabled the controllers since the previous call.
	restoreControllers(agentPID int) bool
	close()
}

// memoryFiles contains the file names and keys of the memory controller.
type memoryFiles struct {
	peak, currentUsage, events string
	// sharedKey is the key of memory.stat for shared memory and files in a tmpfs.
	sharedKey string
	// residentKeys are the keys of memory.stat whose sum is the memory in use.
	residentKeys []string
}

// cgroupTree manages the cgroups of one keeper. A cgroup's path is a controller's prefix followed by a number.
type cgroupTree struct {
	version  cgroupVersion
	prefixes map[machine.Controller]string
	// sharedPrefixes are the prefixes of the cgroups that several tasks share.
	sharedPrefixes  []string
	pendingRemovals sync.WaitGroup
	// controllerEpoch increments when the controllers are re-enabled. A cgroup from an earlier epoch has lost its
	// usage counters.
	controllerEpoch atomic.Int32
	// agentPID is the pid of the most recently connected agent.
	agentPID atomic.Int32
	// restoreMu serializes RestoreControllers.
	restoreMu sync.Mutex

	mu           sync.Mutex
	createdCount int
	idleCgroups  []*cgroup
}

func (t *cgroupTree) Name() string { return t.version.name() }

func (t *cgroupTree) Cgroups() []string { return append(t.listTaskPrefixes(), t.sharedPrefixes...) }

// listTaskPrefixes returns the prefix of each hierarchy in which every task has its own cgroup.
func (t *cgroupTree) listTaskPrefixes() []string {
	var prefixes []string
	for _, prefix := range t.prefixes {
		prefixes = append(prefixes, prefix)
	}
	slices.Sort(prefixes)
	return slices.Compact(prefixes)
}

// RegisterAgent discards the idle cgroups, as systemd removes the empty cgroups of a unit that stops.
func (t *cgroupTree) RegisterAgent(agentPID int) bool {
	epoch := t.controllerEpoch.Load()
	t.agentPID.Store(int32(agentPID))
	t.RemoveIdleCgroups()
	t.RestoreControllers()
	return epoch != t.controllerEpoch.Load()
}

func (t *cgroupTree) RestoreControllers() {
	t.restoreMu.Lock()
	defer t.restoreMu.Unlock()
	if t.version.restoreControllers(int(t.agentPID.Load())) {
		t.controllerEpoch.Add(1)
		t.RemoveIdleCgroups()
	}
}

func (t *cgroupTree) CreateSandbox(_ string, limits Limits) (Sandbox, error) {
	g, err := t.acquireCgroup()
	if g.deniedDevices != "" && limits.DeniedDevices == "" {
		g.remove() // No new filter would replace that of the previous task.
		return t.CreateSandbox("", limits)
	}
	g.deniedDevices = limits.DeniedDevices
	if err == nil && (g.limits == nil || *g.limits != limits) {
		err = g.SetLimits(limits)
	}
	if errors.Is(err, ErrOverLimit) && g.wasUsed {
		g.remove()
		return t.CreateSandbox("", limits)
	}
	if isRemoved(err) && g.limits != nil {
		err = g.recreate()
	}
	if err != nil {
		g.remove()
		return nil, wrapNodeError(err)
	}
	return g, nil
}

// isRemoved reports whether err indicates that a cgroup or a controller no longer exists.
func isRemoved(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) }

func (t *cgroupTree) acquireCgroup() (*cgroup, error) {
	t.mu.Lock()
	if lastIndex := len(t.idleCgroups) - 1; lastIndex >= 0 {
		defer t.mu.Unlock()
		g := t.idleCgroups[lastIndex]
		t.idleCgroups = t.idleCgroups[:lastIndex]
		return g, nil
	}
	t.createdCount++
	g := &cgroup{tree: t, number: strconv.Itoa(t.createdCount)}
	t.mu.Unlock()
	g.pidCountFile.path = g.getFilePath(machine.Pids, "pids.current")
	g.peakMemoryFile.path = g.getFilePath(machine.Memory, t.version.getMemoryFiles().peak)
	g.cpuTimeFile.path, g.cpuTimeUnit = t.version.getCPUTimeFile(g)
	g.tasksFiles = t.listTasksFiles(g.number)
	return g, g.create()
}

func (g *cgroup) create() error {
	g.controllerEpoch = g.tree.controllerEpoch.Load()
	for _, prefix := range g.tree.listTaskPrefixes() {
		if err := os.MkdirAll(prefix+g.number, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// recreate replaces an empty cgroup that systemd has removed, or whose controllers systemd has disabled. If the
// controllers cannot be re-enabled yet, the task's memory is polled and its limits are set later.
func (g *cgroup) recreate() error {
	g.remove()
	g.previousCPUTime = 0
	g.tree.RestoreControllers()
	if err := g.create(); err != nil {
		return err
	}
	return ignoreNotExist(g.SetLimits(*g.limits))
}

// probeLaunch verifies that a task can be started in a cgroup. It executes a nonexistent path, which fails only after
// the new process has entered the cgroup.
func (t *cgroupTree) probeLaunch() error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		sandbox, err := t.CreateSandbox("", Limits{CPU: 1000, Processes: 64})
		if err == nil {
			_, err = sandbox.Spawn("", []string{""}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{}})
			sandbox.Release(false)
			if errors.Is(err, unix.ENOENT) && !errors.Is(err, ErrNode) {
				err = nil
			}
		}
		result <- err
	}()
	err := <-result
	if err != nil {
		t.Close()
	}
	return err
}

func (t *cgroupTree) RemoveIdleCgroups() {
	t.mu.Lock()
	idleCgroups := t.idleCgroups
	t.idleCgroups = nil
	t.mu.Unlock()
	for _, g := range idleCgroups {
		t.pendingRemovals.Go(g.remove)
	}
}

func (t *cgroupTree) Close() {
	t.RemoveIdleCgroups()
	t.pendingRemovals.Wait()
	t.version.close()
	for _, prefix := range t.Cgroups() {
		removeCgroups(prefix)
	}
}

// cgroup is a Sandbox that consists of one cgroup directory in each hierarchy.
type cgroup struct {
	tree            *cgroupTree
	number          string
	controllerEpoch int32
	limits          *Limits
	// deniedDevices is constant while a task uses the cgroup, so SpawnStep can read it concurrently.
	deniedDevices DeviceSet
	// limitsEpoch is the controller epoch in which the limits were last written.
	limitsEpoch int32
	wasUsed     bool
	// previousCPUTime is the CPU time of the earlier tasks in this cgroup, and cpuTimeUnit is the unit of cpuTimeFile.
	previousCPUTime, cpuTimeUnit time.Duration
	isCPUTimeMeasured            bool
	// oomSubscription is set only under cgroup v1, when the cgroup first receives a memory limit.
	oomSubscription *oomSubscription
	// These files are cached because every task accesses them. Only cgroup v1 has tasksFiles.
	pidCountFile, peakMemoryFile, cpuTimeFile cachedFile
	tasksFiles                                []cachedFile
}

func (g *cgroup) getDirectory(controller machine.Controller) string {
	return g.tree.prefixes[controller] + g.number
}

func (g *cgroup) getFilePath(controller machine.Controller, file string) string {
	return g.tree.prefixes[controller] + g.number + "/" + file
}

func (g *cgroup) Spawn(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	pid, err := g.tree.version.spawn(g, path, argv, attr)
	if !errors.Is(err, ErrNode) || !isRemoved(err) {
		return pid, err
	}
	if err := g.recreate(); err != nil {
		return 0, wrapNodeError(err)
	}
	return g.tree.version.spawn(g, path, argv, attr)
}

// SetLimits writes every limit, and returns the first error.
func (g *cgroup) SetLimits(limits Limits) error {
	g.limits, g.limitsEpoch = &limits, g.tree.controllerEpoch.Load()
	var cpuErr error
	if g.tree.prefixes[machine.CPU] != "" {
		cpuErr = g.tree.version.limitCPU(g, limits)
	}
	pidsErr := writeNumber(g.getFilePath(machine.Pids, "pids.max"), limits.Processes)
	return cmp.Or(g.tree.version.limitMemory(g, limits), pidsErr, cpuErr)
}

func (g *cgroup) IsEmpty(processTable *ProcessTable) bool {
	count, err := g.pidCountFile.readNumber()
	if err != nil && processTable != nil {
		return len(listSubtreePIDs(g.getDirectory(machine.Pids))) == 0
	}
	return err == nil && count == 0
}

func (g *cgroup) Signal(_ *ProcessTable, signals ...syscall.Signal) {
	if slices.Contains(signals, unix.SIGKILL) {
		g.limits.Processes = 0
		killCgroup(g.getDirectory(machine.Pids))
		return
	}
	signalProcesses(listSubtreePIDs(g.getDirectory(machine.Pids)), signals...)
}

func (g *cgroup) ListPIDs(*ProcessTable) []int { return listSubtreePIDs(g.getDirectory(machine.Pids)) }

func (g *cgroup) MeasureMemory(processTable *ProcessTable) MemoryUsage {
	g.closeFiles() // A long-running task does not benefit from cached descriptors.
	if g.limitsEpoch != g.tree.controllerEpoch.Load() {
		_ = g.SetLimits(*g.limits) // An error is ignored, because the memory of an outdated cgroup is polled.
	}
	usage := MemoryUsage{
		Bytes: sumFileValues(g.getFilePath(machine.Memory, "memory.stat"), g.tree.version.getMemoryFiles().residentKeys...),
	}
	if usage.Bytes == 0 || g.isOutdated() {
		var members []process
		for _, pid := range g.ListPIDs(processTable) {
			members = append(members, process{pid: pid})
		}
		usage = measureProcesses(members, *g.limits, processTable.IsExact)
	}
	usage.OOM = cmp.Or(usage.OOM, g.readOOMReason())
	return usage
}

func (g *cgroup) isOutdated() bool { return g.controllerEpoch != g.tree.controllerEpoch.Load() }

func (g *cgroup) readOOMReason() OOMReason {
	// oom_kill is read before hasReachedLimit, because the kernel records a kill after the limit event that caused it.
	hasOOMKill := sumFileValues(g.getFilePath(machine.Memory, g.tree.version.getMemoryFiles().events), "oom_kill") > 0
	switch {
	case g.tree.version.hasReachedLimit(g):
		return OOMTaskLimit
	case hasOOMKill:
		return OOMNodeExhausted
	}
	return OOMNone
}

// isReusable reports whether the memory still charged to the cgroup is too small to affect the next task's limit and
// peak. Memory remains charged after its process has exited.
func (g *cgroup) isReusable(peak int64, peakErr error) bool {
	files := g.tree.version.getMemoryFiles()
	chargedBytes, err := peak, peakErr
	if errors.Is(peakErr, fs.ErrNotExist) { // cgroup v2 lacks memory.peak before Linux 5.19.
		usageFile := cachedFile{path: g.getFilePath(machine.Memory, files.currentUsage)}
		defer usageFile.close()
		chargedBytes, err = usageFile.readNumber()
	}
	if err != nil || chargedBytes >= maxReusablePeakBytes || g.isOutdated() {
		return false
	}
	return chargedBytes < sharedMemoryCheckThreshold ||
		sumFileValues(g.getFilePath(machine.Memory, "memory.stat"), files.sharedKey) == 0
}

func (g *cgroup) Release(hasFailed bool) MemoryUsage {
	peak, err := g.peakMemoryFile.readNumber()
	isPeakLow := err == nil && peak < maxReusablePeakBytes
	isLimitLow := g.limits.Mem > 0 && convertToBytes(g.limits.Mem) <= 2*maxReusablePeakBytes
	usage := MemoryUsage{Bytes: peak}
	if hasFailed || !isPeakLow || isLimitLow {
		usage.OOM = g.readOOMReason()
	}
	if g.isOutdated() {
		usage.Bytes = 0
	}
	if !g.isCPUTimeMeasured {
		g.MeasureCPUTime() // The next task must not inherit the CPU time of a failed launch.
	}
	g.isCPUTimeMeasured = false
	if usage.OOM != OOMNone || !g.isReusable(peak, err) {
		g.tree.pendingRemovals.Go(g.remove)
		return usage
	}
	g.wasUsed = true
	g.tree.mu.Lock()
	defer g.tree.mu.Unlock()
	g.tree.idleCgroups = append(g.tree.idleCgroups, g)
	if len(g.tree.idleCgroups) > maxOpenIdleCgroups {
		g.tree.idleCgroups[len(g.tree.idleCgroups)-1-maxOpenIdleCgroups].closeFiles()
	}
	return usage
}

func (g *cgroup) closeFiles() {
	g.pidCountFile.close()
	g.peakMemoryFile.close()
	g.cpuTimeFile.close()
	for i := range g.tasksFiles {
		g.tasksFiles[i].close()
	}
}

func (g *cgroup) remove() {
	g.closeFiles()
	g.tree.version.releaseCgroup(g)
	for _, prefix := range g.tree.listTaskPrefixes() {
		removeCgroup(prefix + g.number)
	}
}

// listCgroupSubtree returns dir and its descendant cgroups, parents first.
func listCgroupSubtree(dir string) []string {
	dirs := []string{dir}
	entries, _ := os.ReadDir(dir) // A removed cgroup has no entries.
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, listCgroupSubtree(filepath.Join(dir, entry.Name()))...)
		}
	}
	return dirs
}

func listSubtreePIDs(dir string) []int {
	var pids []int
	for _, dir := range listCgroupSubtree(dir) {
		pids = append(pids, readCgroupPIDs(dir)...)
	}
	return pids
}

// readCgroupPIDs returns the pids in the cgroup dir. It omits this process, which may have a launcher thread there, and
// processes of other PID namespaces, which are listed as 0.
func readCgroupPIDs(dir string) []int {
	contents, _ := os.ReadFile(dir + "/cgroup.procs")
	var pids []int
	for field := range bytes.FieldsSeq(contents) {
		if pid, _ := strconv.Atoi(string(field)); pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// killCgroup kills all processes in dir. It sets pids.max to 0 first, so that the list of pids is complete. It stops
// all processes before it kills any, so that no parent reacts to the exit of its child.
func killCgroup(dir string) {
	_ = writeFile(dir+"/pids.max", "0") // Only the pids hierarchy has pids.max.
	signalProcesses(listSubtreePIDs(dir), unix.SIGSTOP, unix.SIGKILL)
}

func removeCgroup(dir string) {
	for _, dir := range slices.Backward(listCgroupSubtree(dir)) {
		_ = unix.Rmdir(dir) // A cgroup that cannot be removed is never reused.
	}
}

// listCgroupsWithPrefix returns the cgroups whose paths start with prefix.
func listCgroupsWithPrefix(prefix string) []string {
	parent, namePrefix := filepath.Split(prefix)
	if namePrefix == "" {
		return []string{parent}
	}
	entries, _ := os.ReadDir(parent)
	var dirs []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), namePrefix) {
			dirs = append(dirs, parent+entry.Name())
		}
	}
	return dirs
}

func removeCgroups(prefix string) {
	for _, dir := range listCgroupsWithPrefix(prefix) {
		removeCgroup(dir)
	}
}
