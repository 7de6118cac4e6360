package machine

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// Controller names a hierarchy of cgroups.
type Controller string

// Heddle uses the unified hierarchy of cgroup v2, and five hierarchies of cgroup v1.
const (
	UnifiedController Controller = ""
	Memory            Controller = "memory"
	CPU               Controller = "cpu"
	CPUAccounting     Controller = "cpuacct"
	Pids              Controller = "pids"
	Devices           Controller = "devices"
)

// Cgroups maps each mounted hierarchy to the directory of a process's cgroup.
type Cgroups map[Controller]string

// ReadOwnCgroups returns this process's cgroups. The result is empty on a system without cgroups.
func ReadOwnCgroups() Cgroups {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return locateCgroups(string(membership), string(mounts))
}

func locateCgroups(membership, mounts string) Cgroups {
	cgroups := Cgroups{}
	for line := range strings.Lines(membership) {
		parts := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(parts) < 3 {
			continue
		}
		for name := range strings.SplitSeq(parts[1], ",") {
			if dir := findCgroupDirectory(Controller(name), parts[2], mounts); dir != "" {
				cgroups[Controller(name)] = dir
			}
		}
	}
	return cgroups
}

// findCgroupDirectory returns the directory of cgroup, or "" if it is not mounted. In a container only a subtree of a
// hierarchy is mounted.
func findCgroupDirectory(controller Controller, cgroup, mounts string) string {
	for line := range strings.Lines(mounts) {
		mountText, filesystemText, _ := strings.Cut(line, " - ")
		mount, filesystem := strings.Fields(mountText), strings.Fields(filesystemText)
		if len(mount) < 5 || len(filesystem) < 3 {
			continue
		}
		matches := filesystem[0] == "cgroup2"
		if controller != UnifiedController {
			matches = filesystem[0] == "cgroup" && slices.Contains(strings.Split(filesystem[2], ","), string(controller))
		}
		// Rel drops a leading "/..", which denotes a path outside this cgroup namespace.
		isOutsideNamespace := strings.HasPrefix(cgroup, "/..") || strings.HasPrefix(mount[3], "/..")
		relativePath, err := filepath.Rel(mount[3], cgroup)
		if matches && err == nil && filepath.IsLocal(relativePath) && !isOutsideNamespace {
			return filepath.Join(mount[4], relativePath)
		}
	}
	return ""
}

// clampCapacityToCgroups lowers capacity to the limits of the given cgroups and their ancestors.
func clampCapacityToCgroups(capacity messages.Resources, cgroups Cgroups) messages.Resources {
	for _, dir := range cgroups.listWithAncestors() {
		for _, bytes := range readMemoryLimits(dir) {
			capacity.Mem = min(capacity.Mem, messages.MiB(bytes/mib))
		}
		if quota := readPositiveIntegers(dir, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"); len(quota) == 2 {
			capacity.CPU = min(capacity.CPU, messages.Core*messages.Millicores(quota[0])/messages.Millicores(quota[1]))
		}
	}
	return capacity
}

// clampFreeMemoryToCgroups lowers freeMemory to the memory that remains under the limits of the given cgroups and their
// ancestors. The page cache counts as free, as it does for the machine.
func clampFreeMemoryToCgroups(freeMemory messages.MiB, cgroups Cgroups) messages.MiB {
	for _, dir := range cgroups.listWithAncestors() {
		for _, limit := range readMemoryLimits(dir) {
			for _, usedBytes := range readPositiveIntegers(dir, "memory.current", "memory.usage_in_bytes") {
				cachedBytes := getCachedBytes(readCounters(filepath.Join(dir, "memory.stat")))
				freeMemory = min(freeMemory, messages.MiB(max(0, limit-max(0, usedBytes-cachedBytes))/mib))
			}
		}
	}
	return freeMemory
}

func (c Cgroups) listWithAncestors() (dirs []string) {
	for _, dir := range c {
		for ; dir != "" && fileExists(dir, "cgroup.procs"); dir = filepath.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func readMemoryLimits(dir string) []int64 {
	return readPositiveIntegers(dir, "memory.max", "memory.limit_in_bytes")
}

func fileExists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// readPositiveIntegers returns the positive integers in the named files of dir. It skips missing files, and "max" and
// -1, which mean no limit.
func readPositiveIntegers(dir string, names ...string) []int64 {
	var numbers []int64
	for _, name := range names {
		contents, _ := os.ReadFile(filepath.Join(dir, name))
		for field := range strings.FieldsSeq(string(contents)) {
			if number, err := strconv.ParseInt(field, 10, 64); err == nil && number > 0 {
				numbers = append(numbers, number)
			}
		}
	}
	return numbers
}
