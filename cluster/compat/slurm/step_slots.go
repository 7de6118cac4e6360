package slurm

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	slotFileName = "slots"
	// minSlotPollInterval and maxSlotPollInterval bound the delay before a step checks again for free slots.
	minSlotPollInterval, maxSlotPollInterval = 10 * time.Millisecond, 250 * time.Millisecond
	// slotsPerRange exceeds the number of CPUs and of GPUs of any node.
	slotsPerRange = 1 << 24
	// rangesPerNode exceeds the number of kinds of resources of any job.
	rangesPerNode = 1 << 12
)

// slotFile divides an allocation among concurrent srun processes. Each unit of a resource is one byte of the file,
// which a process locks while its step uses it. The kernel releases the locks when the process exits, for any reason.
// The lock on byte 0 serializes the processes that select slots.
type slotFile struct{ file *os.File }

func getCPURange(position int) int64 { return (int64(position)*rangesPerNode + 1) * slotsPerRange }
func getGPURange(position int) int64 { return getCPURange(position) + slotsPerRange }

// getCustomRange returns the offset of the custom resource name, on a node where the job has capacity.
func getCustomRange(position int, capacity nodeCapacity, name string) int64 {
	index := slices.Index(slices.Sorted(maps.Keys(capacity.customAmounts)), name)
	return getGPURange(position) + int64(index+1)*slotsPerRange
}

// reserveSlots waits until demand fits in the slots that no other step has locked, and locks them until the returned
// file is closed.
func reserveSlots(
	ctx context.Context, directory string, demand *stepDemand, capacities []nodeCapacity,
) ([]stepNode, *os.File, error) {
	file, err := os.OpenFile(filepath.Join(directory, slotFileName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	for interval := minSlotPollInterval; ; interval = min(2*interval, maxSlotPollInterval) {
		layout, err := slotFile{file}.tryReserve(demand, capacities)
		if err == nil && layout != nil {
			return layout, file, nil
		}
		if err == nil {
			select {
			case <-time.After(interval):
				continue
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		return nil, nil, errors.Join(err, file.Close())
	}
}

// tryReserve returns nil if demand does not fit now.
func (f slotFile) tryReserve(demand *stepDemand, capacities []nodeCapacity) ([]stepNode, error) {
	if err := f.setLock(unix.F_SETLKW, unix.F_WRLCK, 0, 1); err != nil {
		return nil, err
	}
	freeCapacities := make([]nodeCapacity, len(capacities))
	for _, position := range demand.positions {
		capacity := capacities[position]
		freeCapacities[position] = nodeCapacity{
			len(f.lockFreeSlots(getCPURange(position), capacity.cpuCount, capacity.cpuCount)),
			len(f.lockFreeSlots(getGPURange(position), capacity.gpuCount, capacity.gpuCount)),
			f.lockCustomSlots(position, capacity, demand.customResources),
		}
	}
	if err := f.setLock(unix.F_SETLK, unix.F_UNLCK, 1, 0); err != nil {
		return nil, err
	}
	layout := demand.computeLayout(freeCapacities)
	for index := range layout {
		node := &layout[index]
		capacity := capacities[node.position]
		f.lockFreeSlots(getCPURange(node.position), capacity.cpuCount, demand.countCPUs(len(node.ranks)))
		f.lockCustomSlots(node.position, capacity, demand.customResources)
		gpuCount := demand.countGPUs(len(node.ranks))
		node.gpuPositions = f.lockFreeSlots(getGPURange(node.position), capacity.gpuCount, gpuCount)
	}
	return layout, f.setLock(unix.F_SETLK, unix.F_UNLCK, 0, 1)
}

// lockCustomSlots locks at most amounts of the custom resources of one node, and returns the amounts that it locked.
func (f slotFile) lockCustomSlots(position int, capacity nodeCapacity, amounts map[string]int64) map[string]int64 {
	lockedAmounts := map[string]int64{}
	for name, amount := range amounts {
		offset := getCustomRange(position, capacity, name)
		lockedAmounts[name] = int64(len(f.lockFreeSlots(offset, int(capacity.customAmounts[name]), int(amount))))
	}
	return lockedAmounts
}

// lockFreeSlots locks at most limit of the slotCount slots that begin at offset, and returns their indices.
func (f slotFile) lockFreeSlots(offset int64, slotCount, limit int) []int {
	var indices []int
	for index := 0; index < slotCount && len(indices) < limit; index++ {
		if f.setLock(unix.F_SETLK, unix.F_WRLCK, offset+int64(index), 1) == nil {
			indices = append(indices, index)
		}
	}
	return indices
}

// setLock changes the lock on length bytes at offset. A zero length extends to the end of the file.
func (f slotFile) setLock(operation int, lockType int16, offset, length int64) error {
	for {
		err := unix.FcntlFlock(f.file.Fd(), operation, &unix.Flock_t{Type: lockType, Start: offset, Len: length})
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
