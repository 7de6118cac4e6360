//go:build linux

package isolation

import "syscall"

// SpawnStep uses its own descriptors, because the cached ones may be closed concurrently.
func (g *cgroup) SpawnStep(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	handle := &cgroup{tree: g.tree, number: g.number, tasksFiles: g.tree.listTasksFiles(g.number)}
	handle.deniedDevices = g.deniedDevices
	defer handle.closeFiles()
	// systemd may have removed the cgroup while it had no process. MeasureMemory then rewrites the limits.
	if err := handle.create(); err != nil {
		return 0, wrapNodeError(err)
	}
	return g.tree.version.spawn(handle, path, argv, attr)
}

func (t *cgroupTree) listTasksFiles(number string) (files []cachedFile) {
	for _, prefix := range t.listTaskPrefixes() {
		files = append(files, cachedFile{path: prefix + number + "/tasks"})
	}
	return files
}

// SpawnStep records the owner of the new process, which may replace its environment before the next scan.
func (w *polledSandbox) SpawnStep(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	pid, err := w.spawnSession(path, argv, attr)
	if err != nil {
		return 0, err
	}
	leader, _ := readProcess(pid)
	w.isolation.mu.Lock()
	defer w.isolation.mu.Unlock()
	w.isolation.previousOwners[processKey{pid, leader.startTime}] = w
	return pid, nil
}
