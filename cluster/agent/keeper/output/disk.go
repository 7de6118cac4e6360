package output

import (
	"errors"
	"syscall"
)

// The store reserves 1/reserveDivisor of its file system, up to maxReserveBlocks and maxReserveFiles. maxReserveBlocks
// exceeds the free space that a server on the same disk needs to accept jobs.
const (
	reserveDivisor   = 8
	maxReserveBlocks = 256 << 20 / blockSize
	maxReserveFiles  = 4096
	// freeToUsedRatio lowers the reserve to this multiple of the store's own usage, so that a disk that
	// other data has nearly filled still accepts small logs.
	freeToUsedRatio = 4
)

// diskSpace is the state of a file system in resourceBlocks and resourceFiles. A total of zero means no limit.
type diskSpace struct{ freeSpace, total usage }

func measureDisk(directory string) (diskSpace, error) {
	var status syscall.Statfs_t
	err := syscall.Statfs(directory, &status)
	scale := float64(status.Bsize) / blockSize
	const unlimitedCount = 1 << 60
	return diskSpace{
		freeSpace: usage{
			resourceBlocks: int64(float64(status.Bavail) * scale),
			resourceFiles:  int64(min(status.Ffree, unlimitedCount)),
		},
		total: usage{
			resourceBlocks: int64(float64(status.Blocks) * scale),
			resourceFiles:  int64(min(status.Files, unlimitedCount)),
		},
	}, err
}

// measureShortage returns the amount that must be freed to preserve the reserve after addedUsage is stored.
func (s *Store) measureShortage(addedUsage usage) (shortage usage) {
	disk, err := s.measureDisk(s.dir)
	if err != nil {
		return shortage // The subsequent write reports the error.
	}
	maxReserve := usage{resourceBlocks: maxReserveBlocks, resourceFiles: maxReserveFiles}
	for kind := range resourceCount {
		if disk.total[kind] > 0 {
			reserve := min(disk.total[kind]/reserveDivisor, maxReserve[kind], freeToUsedRatio*s.diskUsage[kind])
			shortage[kind] = max(0, reserve+addedUsage[kind]-disk.freeSpace[kind])
		}
	}
	return shortage
}

// IsDiskFull reports whether err means that a file system or a disk quota has no space left.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
