//go:build linux

package keeper

import (
	"os"

	"golang.org/x/sys/unix"
)

// spareSuffix is the suffix of a spare file: an empty, preallocated file that replaceFile renames over the original.
const spareSuffix = ".new"

// preallocate reserves the first size bytes of file without changing its length, so that writes to that range succeed
// on a full disk. Errors (no free space, or no file system support) are ignored; the writes may then fail.
func preallocate(file *os.File, size int) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(size))
}

// openSpareFile opens the spare file of path, and truncates it only if it is not empty, to preserve preallocated space.
func openSpareFile(path string) (*os.File, error) {
	flags := os.O_WRONLY | os.O_CREATE
	if info, err := os.Stat(path + spareSuffix); err == nil && info.Size() > 0 {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path+spareSuffix, flags, 0o600)
}

// prepareSpareFile reserves size bytes for the next replaceFile of path.
func prepareSpareFile(path string, size int) {
	if spareFile, err := openSpareFile(path); err == nil {
		preallocate(spareFile, size)
		spareFile.Close()
	}
}
