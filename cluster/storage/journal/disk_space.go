package journal

import (
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// JetStream stops permanently when a write fails, so the journal avoids filling the disk. Below minFreeBytesForNewWork
// new work is rejected, which leaves space to record the results of running tasks. Below minFreeBytesForCommit all
// commits wait.
const (
	minFreeBytesForNewWork = 64 << 20
	minFreeBytesForCommit  = 16 << 20
)

func getFreeBytes(dir string) (int64, error) {
	var disk syscall.Statfs_t
	err := syscall.Statfs(dir, &disk)
	return int64(float64(disk.Bavail) * float64(disk.Bsize)), err
}

// CheckFreeSpace returns an error unless the data directory has at least requiredBytes of free space.
func (r *Replica) CheckFreeSpace(requiredBytes int64) error {
	freeBytes, err := r.tuning.getFreeBytes(r.options.Dir)
	if err != nil {
		return messages.Fail(messages.CodeUnavailable, "the server cannot use its data directory %s: %v", r.options.Dir, err)
	}
	if freeBytes < requiredBytes {
		return messages.Fail(messages.CodeLimit,
			"the disk of server %s is full: %s has %d MiB free and needs %d MiB; "+
				"scheduling resumes automatically once space is freed",
			r.options.Address, r.options.Dir, freeBytes>>20, max(requiredBytes, minFreeBytesForNewWork)>>20)
	}
	return nil
}

// getMinFreeBytesToLead returns the free space needed to begin a term. For two leases after the latest commit, a
// replicated server needs minFreeBytesForNewWork, which prioritizes servers that can accept new work.
func (r *Replica) getMinFreeBytesToLead() int64 {
	if r.options.IsSingleServer || time.Since(r.lastCommitTime) > 2*r.tuning.lease {
		return minFreeBytesForCommit
	}
	return minFreeBytesForNewWork
}

// HasFreeSpace reports whether the disk has enough free space to accept new work.
func (r *Replica) HasFreeSpace() bool { return r.CheckFreeSpace(minFreeBytesForNewWork) == nil }
