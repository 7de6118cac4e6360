package machine

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestMostConstrainedPoolExcludesReclaimableMemory(t *testing.T) {
	machinePool := MemoryPool{Total: 10_000, AvailableBytes: 5000}
	for name, test := range map[string]struct {
		files    map[string]string
		expected MemoryPool
	}{
		"no limit": {map[string]string{"memory.max": "max\n", "memory.current": "900\n"}, machinePool},
		"a limit that the machine reaches first": {
			map[string]string{"memory.max": "9000\n", "memory.current": "900\n"}, machinePool,
		},
		"version 2": {map[string]string{
			"memory.max": "1000\n", "memory.current": "990\n",
			"memory.stat": "anon 400\nactive_file 100\ninactive_file 200\nslab_reclaimable 250\n",
		}, MemoryPool{Total: 1000, AvailableBytes: 560}},
		"version 1": {map[string]string{
			"memory.limit_in_bytes": "1000\n", "memory.usage_in_bytes": "990\n", "memory.kmem.usage_in_bytes": "250\n",
			"memory.stat": "inactive_file 10\ntotal_active_file 100\ntotal_inactive_file 200\n",
		}, MemoryPool{Total: 1000, AvailableBytes: 560}},
	} {
		parent := t.TempDir()
		testutil.RequireNoError(t, os.Mkdir(filepath.Join(parent, "agent"), 0o700))
		test.files["cgroup.procs"], test.files["agent/cgroup.procs"] = "", ""
		for path, fileContent := range test.files {
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(parent, path), []byte(fileContent), 0o600))
		}
		actual := findMostConstrainedPool(machinePool, Cgroups{UnifiedController: filepath.Join(parent, "agent")})
		if actual != test.expected {
			t.Errorf("%s: the pool is %+v, expected %+v", name, actual, test.expected)
		}
	}
}
