package machine

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

// nvidiaMajor is the registered major number of /dev/nvidiaN, whose minor number is N.
const nvidiaMajor = 195

// driverReport is the part of the output of nvidia-smi -q -x that identifies device files.
type driverReport struct {
	GPUs []reportedGPU `xml:"gpu"`
}

type reportedGPU struct {
	UUID string `xml:"uuid"`
	// Minor is "N/A" on a system without device files.
	Minor string `xml:"minor_number"`
	// Instances is in the order of nvidia-smi -L.
	Instances []struct {
		GPUInstance     string `xml:"gpu_instance_id"`
		ComputeInstance string `xml:"compute_instance_id"`
	} `xml:"mig_devices>mig_device"`
}

// deviceCatalog contains the information from which the device numbers of GPUs are derived.
type deviceCatalog struct {
	report driverReport
	// fileNumbers contains the numbers of the files /dev/nvidiaN, in ascending order.
	fileNumbers []messages.DeviceNumber
	// capabilityMinors and driverMajors are the contents of the kernel's tables, with lines of two fields.
	capabilityMinors, driverMajors string
}

// listGPUFileNumbers returns the numbers of the character devices /dev/nvidiaN, in ascending order.
func listGPUFileNumbers() (numbers []messages.DeviceNumber) {
	paths, _ := filepath.Glob(gpuFilePattern) // Glob fails only for a malformed pattern.
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			number := uint64(info.Sys().(*syscall.Stat_t).Rdev) //nolint:unconvert // The type depends on the system.
			numbers = append(numbers, messages.DeviceNumber{Major: unix.Major(number), Minor: unix.Minor(number)})
		}
	}
	slices.SortFunc(numbers, func(a, b messages.DeviceNumber) int { return cmp.Compare(a.Minor, b.Minor) })
	return numbers
}

// ListGPUFiles returns one unnamed device with the numbers of all GPU device files, or nil if there is none.
func ListGPUFiles() []messages.GPUDevice {
	if numbers := listGPUFileNumbers(); len(numbers) > 0 {
		return []messages.GPUDevice{{DeviceNumbers: numbers}}
	}
	return nil
}

func readDeviceCatalog(hasDriverTool bool) deviceCatalog {
	capabilityMinors, _ := os.ReadFile("/proc/driver/nvidia-caps/mig-minors") // Only a driver with MIG has the file.
	driverMajors, _ := os.ReadFile("/proc/devices")
	catalog := deviceCatalog{
		fileNumbers: listGPUFileNumbers(), capabilityMinors: string(capabilityMinors), driverMajors: string(driverMajors),
	}
	if hasDriverTool {
		// Without a report, listDevices uses the device files.
		output, _ := runDriverTool("-q", "-x")
		_ = xml.Unmarshal(output, &catalog.report)
	}
	return catalog
}

// listDevices returns the GPUs and MIG instances of devices, or nil if the device number of a GPU is unknown.
func (c *deviceCatalog) listDevices(devices []gpuDevice) (result []messages.GPUDevice) {
	for index, device := range devices {
		gpu := c.findReportedGPU(device.uuid)
		number := messages.DeviceNumber{Major: nvidiaMajor}
		if minor, err := strconv.ParseUint(gpu.Minor, 10, 32); err == nil {
			number.Minor = uint32(minor)
		} else if len(c.fileNumbers) == len(devices) {
			// The order may differ from the driver's, but each task can still open exactly as many GPUs as it has.
			number = c.fileNumbers[index]
		} else {
			return nil
		}
		for nameIndex, name := range listGPUNames(devices, index) {
			entry := messages.GPUDevice{Name: name, UUID: device.uuid, DeviceNumbers: []messages.DeviceNumber{number}}
			if len(device.migUUIDs) > 0 {
				entry.UUID = name
			}
			if len(device.migUUIDs) > 0 && len(gpu.Instances) == len(device.migUUIDs) {
				instance := gpu.Instances[nameIndex]
				prefix := fmt.Sprintf("gpu%d/gi%s/", number.Minor, instance.GPUInstance)
				entry.DeviceNumbers = slices.Concat(entry.DeviceNumbers, c.findCapability(prefix+"access"),
					c.findCapability(prefix+"ci"+instance.ComputeInstance+"/access"))
			}
			result = append(result, entry)
		}
	}
	return result
}

func (c *deviceCatalog) findReportedGPU(uuid string) reportedGPU {
	for _, gpu := range c.report.GPUs {
		if gpu.UUID == uuid {
			return gpu
		}
	}
	return reportedGPU{}
}

// findCapability returns the number of the file in /dev/nvidia-caps that grants the MIG capability name, if it exists.
func (c *deviceCatalog) findCapability(name string) []messages.DeviceNumber {
	major, hasMajor := findTableNumber(c.driverMajors, "nvidia-caps")
	minor, hasMinor := findTableNumber(c.capabilityMinors, name)
	if !hasMajor || !hasMinor {
		return nil
	}
	return []messages.DeviceNumber{{Major: major, Minor: minor}}
}

// findTableNumber returns the number in the line of table that consists of name and a number, in either order.
func findTableNumber(table, name string) (number uint32, found bool) {
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if index := slices.Index(fields, name); index >= 0 && len(fields) == 2 {
			value, err := strconv.ParseUint(fields[1-index], 10, 32)
			return uint32(value), err == nil
		}
	}
	return 0, false
}
