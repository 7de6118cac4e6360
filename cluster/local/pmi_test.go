//go:build linux

package local_test

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// rankModeVariable makes TestRankProcess run as a rank. Its value selects what rank 1 does.
const rankModeVariable = "TEST_RANK_MODE"

// TestRankProcess is the program of the other tests' ranks. It sums a value of every rank through PMI.
func TestRankProcess(t *testing.T) {
	mode := os.Getenv(rankModeVariable)
	if mode == "" {
		t.Skip("runs only as a rank")
	}
	readNumber := func(name string) int { return testutil.Must(strconv.Atoi(os.Getenv(name))) }
	rank, rankCount := readNumber("PMI_RANK"), readNumber("PMI_SIZE")
	socket := os.NewFile(uintptr(readNumber("PMI_FD")), "PMI")
	reader := bufio.NewReader(socket)
	sendRequest := func(format string, args ...any) (value string) {
		testutil.Must(fmt.Fprintf(socket, format+"\n", args...))
		response := testutil.Must(reader.ReadString('\n'))
		testutil.AssertContains(t, response, "rc=0")
		_, value, _ = strings.Cut(strings.TrimSpace(response), "value=")
		return value
	}
	if rank == 1 && mode == "exit before init" {
		return
	}
	sendRequest("cmd=init pmi_version=1 pmi_subversion=1")
	sendRequest("cmd=put kvsname=k key=square-%d value=%d", rank, (rank+1)*(rank+1))
	sendRequest("cmd=barrier_in")
	switch {
	case rank == 1 && mode == "abort":
		sendRequest("cmd=abort exitcode=7")
	case rank == 1 && mode == "exit without finalize":
		return
	case mode != "finish":
		_, err := reader.ReadByte() // Blocks until the rank is stopped, as a receive from rank 1 would.
		t.Fatalf("the read returned with error %v", err)
	}
	sum := 0
	for peer := range rankCount {
		sum += testutil.Must(strconv.Atoi(sendRequest("cmd=get kvsname=k key=square-%d", peer)))
	}
	sendRequest("cmd=barrier_in")
	sendRequest("cmd=finalize")
	fmt.Printf("rank %d of %d: sum=%d\n", rank, rankCount, sum)
}

func buildRankProcess(mode string) (command []string, env map[string]string) {
	command = []string{testutil.Must(os.Executable()), "-test.run=^TestRankProcess$"}
	return command, map[string]string{rankModeVariable: mode}
}

// rankFailures maps a mode of TestRankProcess to the expected message.
var rankFailures = map[string]string{
	"abort":                 "rank 1 aborted the MPI job with code 7",
	"exit without finalize": "rank 1 exited with code 0 without calling MPI_Finalize",
	"exit before init":      "has exited",
}

func assertSums(t *testing.T, output string) {
	t.Helper()
	for rank := range 4 {
		testutil.AssertContains(t, output, fmt.Sprintf("rank %d of 4: sum=30\n", rank))
	}
}

func TestGangIsOneMPIJob(t *testing.T) {
	t.Parallel()
	c := startCluster(t, local.Options{Nodes: 2}).Client
	outputPath := filepath.Join(t.TempDir(), "output")
	runGang := func(mode string) client.App {
		job := client.Job{Gang: true, Tasks: 4, MaxPerNode: 2, Output: outputPath}
		job.Command, job.Env = buildRankProcess(mode)
		return testutil.Must(c.Wait(t.Context(), testutil.Must(c.Submit(t.Context(), job)).ID))
	}
	testutil.AssertEqual(t, "the state", runGang("finish").State, client.Succeeded)
	assertSums(t, string(testutil.Must(os.ReadFile(outputPath))))
	for mode, expectedMessage := range rankFailures {
		app := runGang(mode)
		testutil.AssertEqual(t, "the state after "+mode, app.State, client.Failed)
		testutil.AssertContains(t, app.Message, expectedMessage)
	}
}

func TestStepIsOneMPIJob(t *testing.T) {
	t.Parallel()
	c := startCluster(t, local.Options{Nodes: 2}).Client
	job := client.Job{Command: []string{"sleep", "1000"}, Gang: true, Tasks: 2, MaxPerNode: 1}
	id := testutil.Must(c.Submit(t.Context(), job)).ID
	testutil.WaitUntil(t, "the gang runs", func() bool {
		return testutil.Must(c.App(t.Context(), id)).Counts.Running == 2
	})
	runStep := func(mode string) (output, exitMessages string) {
		options := client.StepOptions{
			Ranks: []client.Rank{{Task: 0}, {Task: 1}, {Task: 0}, {Task: 0}},
			Output: func(chunk client.StepOutput) error {
				output += string(chunk.Data)
				return nil
			},
		}
		options.Command, options.Env = buildRankProcess(mode)
		step := testutil.Must(c.CreateStep(t.Context(), id, client.StepRequest{}))
		for _, exit := range testutil.Must(c.RunStep(t.Context(), step, options)) {
			exitMessages += exit.Message
		}
		return output, exitMessages
	}
	for mode, expectedMessage := range rankFailures {
		_, exitMessages := runStep(mode)
		testutil.AssertContains(t, exitMessages, expectedMessage)
	}
	output, exitMessages := runStep("finish")
	assertSums(t, output)
	testutil.AssertEqual(t, "the exit messages", exitMessages, "")
}

func TestGangMembersHaveDistinctLoopbackHosts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, local.Options{Nodes: 2}).Client
	outputPath := filepath.Join(t.TempDir(), "output")
	const script = `echo $HEDDLE_NODE $HEDDLE_HOSTNAME $(sort "$HEDDLE_GANG_HOSTFILE")`
	job := client.Job{Command: []string{"sh", "-c", script}, Gang: true, Tasks: 2, MaxPerNode: 1, Output: outputPath}
	testutil.Must(c.Wait(t.Context(), testutil.Must(c.Submit(t.Context(), job)).ID))
	testutil.AssertContains(t, string(testutil.Must(os.ReadFile(outputPath))),
		"dev-1 127.0.0.1 127.0.0.1 127.0.0.2\n", "dev-2 127.0.0.2 127.0.0.1 127.0.0.2\n")
}
