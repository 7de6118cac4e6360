// Package machine measures the machine that an agent runs on. It is internal.
package machine

import (
	"fmt"
	"runtime"

	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/heddle-scheduler/heddle/messages"
)

const mib = 1 << 20

// ReadCapacity returns the CPU and memory that this process may use.
func ReadCapacity() (messages.Resources, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return messages.Resources{}, fmt.Errorf("cannot read the machine's total memory (%w); set it with --mem", err)
	}
	capacity := messages.Resources{
		CPU: messages.Millicores(runtime.NumCPU()) * messages.Core,
		Mem: messages.MiB(memory.Total / mib),
	}
	return clampCapacityToCgroups(capacity, ReadOwnCgroups()), nil
}

// ReadMetrics returns the memory that is free for this process and its children, and the load average of the last
// minute.
func ReadMetrics() (*messages.MachineMetrics, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return nil, fmt.Errorf("cannot read the free memory: %w", err)
	}
	average, err := load.Avg()
	if err != nil {
		return nil, fmt.Errorf("cannot read the load average: %w", err)
	}
	freeMemory := clampFreeMemoryToCgroups(messages.MiB(memory.Available/mib), ReadOwnCgroups())
	return &messages.MachineMetrics{FreeMem: freeMemory, Load: average.Load1}, nil
}
