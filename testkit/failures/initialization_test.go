//go:build linux

package failures

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestSlurmCommandsSkipInitializationOfUnusedPackages(t *testing.T) {
	markParallelUnlessShort(t)
	binary, commandDirectory := testutil.Must(testkit.FindBinary()), t.TempDir()
	testutil.RequireNoError(t, exec.Command(binary, "slurm", "install", commandDirectory).Run())
	variables := testutil.Must(launch.Spec{IsStep: true}.Encode(launch.Environment{
		"PATH": commandDirectory + ":/usr/bin:/bin", "GODEBUG": "inittrace=1",
	}))
	for command, skippedPackages := range map[string][]string{
		"sbatch --version": {"github.com/nats-io/nats-server/v2/server", "github.com/asynkron/protoactor-go/actor"},
		"launch true":      {"net", "regexp", "google.golang.org/protobuf/proto"},
	} {
		cmd := exec.Command(binary, strings.Fields("slurm "+command)...)
		cmd.Env = launch.Environment(variables).ListEntries()
		trace := string(testutil.Must(cmd.CombinedOutput()))
		testutil.AssertContains(t, trace, "init os @")
		for _, name := range skippedPackages {
			testutil.AssertEqual(t, command+" initializes "+name, strings.Contains(trace, "init "+name+" @"), false)
		}
	}
}
