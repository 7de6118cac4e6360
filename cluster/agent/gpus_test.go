package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestGPUCapacityMatchesDetectedDevices(t *testing.T) {
	const unsetValue = "unset"
	directory := t.TempDir()
	script := "#!/bin/sh\nfor i in 0 1 2; do echo \"GPU $i: NVIDIA T4 (UUID: GPU-$i)\"; done\n"
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(directory, "nvidia-smi"), []byte(script), 0o755))
	t.Setenv("PATH", directory)
	for _, test := range []struct {
		visibleDevices string
		gpuFlag        int64
		nodeCount      int
		expected       string
	}{
		{unsetValue, -1, 1, "3[0 1 2]"},
		{unsetValue, 2, 1, "2[0 1]"},
		{unsetValue, 5, 1, "3[0 1 2]"},
		{"1", 3, 1, "1[1]"},
		{"", 3, 1, "0[]"},
		{unsetValue, -1, 2, "2[0 2]1[1]"},
	} {
		t.Setenv("CUDA_VISIBLE_DEVICES", test.visibleDevices)
		if test.visibleDevices == unsetValue {
			os.Unsetenv("CUDA_VISIBLE_DEVICES")
		}
		var description Description
		if test.gpuFlag >= 0 {
			description.Amounts = map[messages.ResourceName]int64{messages.GPU: test.gpuFlag}
		}
		nodes := make([]node.Settings, test.nodeCount)
		for index := range nodes {
			nodes[index].Info.Name = messages.NodeName(fmt.Sprint("n", index))
		}
		names, _ := description.AssignGPUs(nodes, hclog.NewNullLogger())
		actual := ""
		for _, settings := range nodes {
			actual += fmt.Sprintf("%d%v", settings.Info.Capacity.GPU, names[settings.Info.Name])
		}
		testutil.AssertEqual(t, fmt.Sprintf("the GPU assignment for %+v", test), actual, test.expected)
	}
}
