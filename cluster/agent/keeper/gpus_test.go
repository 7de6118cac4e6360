//go:build linux

package keeper

import (
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestGPUIsAssignedExclusively(t *testing.T) {
	t.Parallel()
	f := newFixture(t, Settings{RunsAsSelf: true, GPUs: []string{"1"}})
	buildStart := func(script string, index int32) messages.Start {
		command := f.buildShellStart(script)
		command.GPUs, command.Process.Env = []int32{index}, []string{"CUDA_DEVICE_ORDER=FASTEST_FIRST"}
		return command
	}
	gpuOwner := f.startTask(buildStart("echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; echo $$ >>pids; "+waitScript, 0))
	f.waitForPIDs(1)
	if result := f.waitForResult(f.startTask(buildStart("true", 1))); !result.IsNodeFault {
		t.Errorf("a task for which no GPU is free ended as %v; expected a node fault", result)
	}

	f.close()
	f.options.GPUs = []string{"0", "1"}
	f.open()
	if devices := f.runToSuccess(buildStart("echo $CUDA_VISIBLE_DEVICES", 1)); devices != "0\n" {
		t.Errorf("after the agent's restart the second task has GPU %q; expected 0", devices)
	}
	f.writeFile("go", "", 0o644)
	stdout, _ := f.readAllOutput(gpuOwner)
	testutil.AssertContains(f, stdout, "1 PCI_BUS_ID\n")
}
