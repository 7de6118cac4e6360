package slurm

import (
	"bytes"
	"errors"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// directLaunchText is in the error of an Open MPI program that srun has started. That error recommends rebuilding Open
// MPI with Slurm's libraries, which does not help here.
const directLaunchText = `direct launched using "srun"`

var errOpenMPINeedsMpirun = errors.New("srun cannot connect the ranks of an Open MPI program: start it with mpirun")

func hasDirectLaunchError(output client.StepOutput) bool {
	return output.IsStderr && bytes.Contains(output.Data, []byte(directLaunchText))
}
