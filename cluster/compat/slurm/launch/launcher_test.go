package launch

import (
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestSelectGPUsNarrowsVisibleDevices(t *testing.T) {
	for positions, expectedDevices := range map[string]string{"": "4,6,7", "1": "6", "0,2": "4,7"} {
		l := Launcher{Environment: Environment{gpuVariable: "4,6,7"}}
		l.Environment.SetUnlessEmpty(GPUPositionsVariable, positions)
		l.selectGPUs()
		testutil.AssertEqual(t, gpuVariable, l.Environment[gpuVariable], expectedDevices)
		testutil.AssertEqual(t, "SLURM_STEP_GPUS", l.Environment["SLURM_STEP_GPUS"], expectedDevices)
	}
}
