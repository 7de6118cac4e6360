package machine

import (
	"strings"
	"testing"
)

const (
	plainListing = "GPU 0: NVIDIA T4 (UUID: GPU-aa11)\nGPU 1: NVIDIA L4 (UUID: GPU-ab22)\nGPU 2: NVIDIA L4 (UUID: GPU-cc33)\n"
	migListing   = "GPU 0: NVIDIA A100 (UUID: GPU-8f00)\n" +
		"  MIG 3g.20gb     Device  0: (UUID: MIG-2c00)\n" +
		"  MIG 1g.5gb      Device  1: (UUID: MIG-3d00)\n" +
		"GPU 1: NVIDIA A100 (UUID: GPU-9a00)\n"
)

func TestVisibleGPUs(t *testing.T) {
	plainDevices, mig, deviceFiles := parseGPUList(plainListing), parseGPUList(migListing), make([]gpuDevice, 4)
	for _, test := range []struct {
		devices                  []gpuDevice
		visibleDevices, expected string
	}{
		{plainDevices, "", ""},
		{plainDevices, "2, 0", "2,0"},
		{plainDevices, "0,9,1", "0"},
		{plainDevices, "1,01", "1"},
		{plainDevices, "-1", ""},
		{plainDevices, "GPU-cc,0", "2,0"},
		{plainDevices, "1,GPU-ab22", "1"},
		{plainDevices, "GPU-a", ""},
		{plainDevices, "GPU-ff", ""},
		{mig, "1,0", "GPU-9a00,MIG-2c00,MIG-3d00"},
		{mig, "MIG-3d,GPU-8f00", "MIG-3d00"},
		{deviceFiles, "3,GPU-a,4", "3,GPU-a"},
		{nil, "5,1,5", "5,1"},
	} {
		if actual := strings.Join(selectVisibleGPUs(test.devices, test.visibleDevices), ","); actual != test.expected {
			t.Errorf("%q of %v selects %q; expected %q", test.visibleDevices, test.devices, actual, test.expected)
		}
	}
}

func TestEachMIGInstanceIsOneGPU(t *testing.T) {
	for listing, expected := range map[string]string{plainListing: "0,1,2", migListing: "MIG-2c00,MIG-3d00,GPU-9a00"} {
		if actual := strings.Join(listAllGPUs(parseGPUList(listing)), ","); actual != expected {
			t.Errorf("%q lists %q; expected %q", listing, actual, expected)
		}
	}
}
