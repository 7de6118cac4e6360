package machine

import (
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestLocateCgroups(t *testing.T) {
	for name, c := range map[string]struct {
		membership, mounts string
		expected           Cgroups
	}{
		"version 2": {
			"0::/system.slice/heddle-agent.service\n",
			"30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n",
			Cgroups{UnifiedController: "/sys/fs/cgroup/system.slice/heddle-agent.service"},
		},
		"version 1 in a container": {
			"4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc/inner\n2:pids:/elsewhere\n",
			"1 0 0:1 /docker/abc /cg/memory rw - cgroup cgroup rw,memory\n" +
				"2 0 0:2 /docker/abc /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n" +
				"3 0 0:3 /docker/abc /cg/pids rw - cgroup cgroup rw,pids\n",
			Cgroups{Memory: "/cg/memory", CPU: "/cg/cpu/inner", "cpuacct": "/cg/cpu/inner"},
		},
		"outside its namespace": {"0::/../other\n", "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n", Cgroups{}},
	} {
		if actual := locateCgroups(c.membership, c.mounts); !maps.Equal(actual, c.expected) {
			t.Errorf("%s: the cgroups are %v, expected %v", name, actual, c.expected)
		}
	}
}

// newMockCgroups creates a mock cgroup named "own" and its parent. The keys of files are relative to the parent.
func newMockCgroups(t *testing.T, files map[string]string) Cgroups {
	parent := t.TempDir()
	testutil.RequireNoError(t, os.Mkdir(filepath.Join(parent, "own"), 0o755))
	files["cgroup.procs"], files["own/cgroup.procs"] = "", ""
	for name, fileContent := range files {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(parent, name), []byte(fileContent+"\n"), 0o644))
	}
	return Cgroups{UnifiedController: filepath.Join(parent, "own")}
}

func TestCapacityIsLimitedByAncestorCgroups(t *testing.T) {
	cgroups := newMockCgroups(t, map[string]string{
		"memory.max": "1073741824", "cpu.max": "max 100000", "own/memory.max": "max", "own/cpu.max": "150000 100000",
	})
	actual := clampCapacityToCgroups(messages.Resources{CPU: 8000, Mem: 4096}, cgroups)
	testutil.AssertEqual(t, "the capacity", actual, messages.Resources{CPU: 1500, Mem: 1024})
}

func TestFreeMemoryIsLimitedByAncestorCgroups(t *testing.T) {
	formatBytes := func(mebibytes int64) string { return strconv.FormatInt(mebibytes*mib, 10) }
	for expected, files := range map[messages.MiB]map[string]string{
		4096: {
			"memory.max": "max", "memory.current": formatBytes(900),
			"own/memory.limit_in_bytes": "9223372036854771712", "own/memory.usage_in_bytes": formatBytes(9),
		},
		400: {
			"memory.max": formatBytes(1000), "memory.current": formatBytes(900),
			"memory.stat": "active_file " + formatBytes(100) + "\ninactive_file " + formatBytes(200),
		},
		150: {
			"own/memory.limit_in_bytes": formatBytes(1000), "own/memory.usage_in_bytes": formatBytes(900),
			"own/memory.stat": "inactive_file " + formatBytes(1) + "\ntotal_inactive_file " + formatBytes(50),
		},
		0: {"memory.max": formatBytes(1000), "memory.current": formatBytes(1001)},
	} {
		if actual := clampFreeMemoryToCgroups(4096, newMockCgroups(t, files)); actual != expected {
			t.Errorf("%v leaves %d MiB, expected %d", files, actual, expected)
		}
	}
}
