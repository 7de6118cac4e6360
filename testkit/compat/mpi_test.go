//go:build compat

package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// mpiUser runs scripts in a directory that the nodes share. It contains testdata/allreduce.c, compiled to the programs
// mpich and openmpi.
type mpiUser struct {
	*user
	directory string
}

func startMPISite(t *testing.T, serverCount int) *mpiUser {
	s := startServers(t, "queues: [default]", testkit.SiteOptions{Servers: serverCount})
	s.startNodes()
	u := &mpiUser{user: s.addUser("alice"), directory: s.createDirectory("shared", 0o777)}
	for _, library := range []string{"mpich", "openmpi"} {
		program := filepath.Join(u.directory, library)
		output, err := exec.Command("mpicc."+library, "-o", program, "testdata/allreduce.c").CombinedOutput()
		if err != nil {
			t.Fatalf("cannot compile with mpicc.%s: %v\n%s", library, err, output)
		}
		testutil.RequireNoError(t, os.Chmod(program, 0o755))
	}
	u.runScript(u.enterDirectory("heddle slurm install bin"))
	return u
}

func (u *mpiUser) enterDirectory(scriptText string) string {
	return fmt.Sprintf("cd %q && PATH=$PWD/bin:$PATH && %s", u.directory, scriptText)
}

// assertAllreduce runs a script that must print the result of four ranks, two on each node.
func (u *mpiUser) assertAllreduce(scriptText string) {
	u.t.Helper()
	assertRankLines(u.t, u.runScript(u.enterDirectory(scriptText)))
}

func assertRankLines(t *testing.T, output string) {
	t.Helper()
	for rank := range 4 {
		testutil.AssertContains(t, output, fmt.Sprintf("rank %d of 4: sum=30 local=2\n", rank))
	}
}

func (u *mpiUser) assertFailure(scriptText string, expectedTexts ...string) {
	u.t.Helper()
	testutil.AssertContains(u.t, u.runFailingScript(u.enterDirectory(scriptText)), expectedTexts...)
}

const runGang = "heddle run --gang --tasks 4 --max-per-node 2 --cpu 0.5 -- "

func TestMPIGang(t *testing.T) {
	u := startMPISite(t, 1)
	u.assertAllreduce(runGang + "./mpich")
	u.assertFailure(runGang+"./mpich abort", "rank 1 aborted the MPI job with code 7")
	u.assertFailure(runGang+"./mpich exit", "rank 1 exited with code 0 without calling MPI_Finalize")
	u.assertFailure(runGang+"./openmpi", "start it with mpirun")
	for _, command := range []string{"mpirun.mpich -n 2 ./mpich", "mpirun.openmpi --oversubscribe -n 2 ./openmpi"} {
		output := u.runScript(u.enterDirectory("heddle run --gang --tasks 2 --max-per-node 1 -- " + command))
		testutil.AssertEqual(t, "the results of "+command, strings.Count(output, " of 2: sum=5 local=2\n"), 4)
	}
	output := u.runScript(u.enterDirectory(runGang + `sh -c 'getent hosts $(cat "$HEDDLE_GANG_HOSTFILE")'`))
	for _, agent := range u.Agents {
		testutil.AssertContains(t, output, agent.Machine().IP())
	}
}

func TestMPIBarrierSurvivesAFailover(t *testing.T) {
	u := startMPISite(t, 3)
	const member = `[ $PMI_RANK != 3 ] || until [ -e proceed ]; do sleep 0.1; done; ` +
		`touch started-$PMI_RANK; exec ./mpich`
	gang := u.startScript(u.enterDirectory(runGang + "sh -c '" + member + "'"))
	u.waitUntilNoError(func() error {
		if paths := testutil.Must(filepath.Glob(filepath.Join(u.directory, "started-*"))); len(paths) < 3 {
			return fmt.Errorf("%d ranks have started, expected 3", len(paths))
		}
		return nil
	})
	testutil.Must(u.Leader(t.Context())).Kill()
	u.writeFile("shared/proceed", "")
	assertRankLines(t, gang.waitForSuccess())
}

// buildBatchCommand returns a script that runs command in a job of four tasks on two nodes, and prints its output.
func buildBatchCommand(command string) string {
	return "sbatch --wait -N2 --ntasks-per-node 2 -o batch.out --wrap '" + command + "'; " +
		"status=$?; cat batch.out; exit $status"
}

func TestMPIUnderSlurmCommands(t *testing.T) {
	u := startMPISite(t, 1)
	const runStep = "srun -N2 -n4 "
	u.assertAllreduce(runStep + "./mpich")
	u.assertFailure(runStep+"./mpich abort", "aborted the MPI job with code 7")
	u.assertFailure(runStep+"./mpich exit", "without calling MPI_Finalize")
	u.assertFailure(runStep+"./openmpi", "start it with mpirun")
	output := u.runScript(u.enterDirectory(runStep + "--mpi=none ./mpich"))
	testutil.AssertEqual(t, "the singletons under --mpi=none", strings.Count(output, "rank 0 of 1"), 4)
	for _, command := range []string{"srun --mpi=pmi2 ./mpich", "mpirun.mpich ./mpich", "mpirun.openmpi ./openmpi"} {
		u.assertAllreduce(buildBatchCommand(command))
	}
}

func TestMPILaunchersUseHostNamesThatDifferFromNodeNames(t *testing.T) {
	u := startMPISite(t, 1)
	for _, agent := range u.Agents {
		testutil.RequireNoError(t, agent.Stop(t.Context()))
		agent.Args = append(agent.Args, "--hostname", agent.Machine().IP())
		testutil.RequireNoError(t, agent.Start())
		u.waitUntilNoError(func() error {
			node, err := u.Client.Node(t.Context(), agent.Name)
			if err == nil && node.Hostname != agent.Machine().IP() {
				err = fmt.Errorf("%s has the host name %s", agent.Name, node.Hostname)
			}
			return err
		})
	}
	for _, command := range []string{"mpirun.mpich ./mpich", "mpirun.openmpi ./openmpi"} {
		u.assertAllreduce(buildBatchCommand(command))
	}
	const printHosts = "scontrol show hostnames; srun -n1 -N1 -w $SLURMD_NODENAME printenv SLURMD_NODENAME"
	for _, scriptText := range []string{buildBatchCommand(printHosts), "salloc -N2 scontrol show hostnames"} {
		testutil.AssertContains(t, u.runScript(u.enterDirectory(scriptText)),
			u.Agents[0].Machine().IP(), u.Agents[1].Machine().IP())
	}
}
