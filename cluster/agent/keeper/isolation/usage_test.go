//go:build linux

package isolation

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestPollingCountsAnonymousMemoryButNotMappedFiles(t *testing.T) {
	const size = 150 << 20
	path := filepath.Join(t.TempDir(), "weights")
	file, err := os.Create(path)
	testutil.RequireNoError(t, err)
	defer file.Close()
	var filesystem unix.Statfs_t
	testutil.RequireNoError(t, unix.Statfs(path, &filesystem))
	if filesystem.Type == unix.TMPFS_MAGIC {
		t.Skip("files in the temporary directory are shared memory")
	}
	testutil.RequireNoError(t, file.Truncate(size))
	measureMapping := func(fd, protection, flags int) MemoryUsage {
		mapping, err := unix.Mmap(fd, 0, size, protection, flags|unix.MAP_POPULATE)
		testutil.RequireNoError(t, err)
		defer func() { testutil.RequireNoError(t, unix.Munmap(mapping)) }()
		return measureProcesses([]process{{pid: os.Getpid()}}, Limits{Mem: 140}, false)
	}
	if usage := measureMapping(int(file.Fd()), unix.PROT_READ, unix.MAP_SHARED); usage.OOM != OOMNone || usage.Bytes >= size {
		t.Errorf("a mapped file is measured as %+v", usage)
	}
	for _, mapFlag := range []int{unix.MAP_PRIVATE, unix.MAP_SHARED} {
		if usage := measureMapping(-1, unix.PROT_READ|unix.PROT_WRITE,
			mapFlag|unix.MAP_ANONYMOUS); usage.OOM != OOMTaskLimit {
			t.Errorf("anonymous memory with flags %#x is measured as %+v", mapFlag, usage)
		}
	}
}
