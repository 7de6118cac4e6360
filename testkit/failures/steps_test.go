//go:build linux

package failures

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startAllocation returns a step of a running allocation that has no command, and one task on each of taskCount nodes.
func (s siteFixture) startAllocation(taskCount int32) client.Step {
	ctx := s.newContext()
	job := s.buildShellJob("")
	job.Command, job.Allocation, job.Tasks, job.MaxPerNode = nil, true, taskCount, 1
	id := s.submitJob(job)
	go func() { _ = s.Client.KeepAllocation(ctx, id) }()
	testutil.Must(s.Client.WaitUntilStarted(ctx, id))
	return testutil.Must(s.Client.CreateStep(ctx, id, client.StepRequest{}))
}

func TestStepResumesAfterFailoverAndAgentRestart(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 2})
	step := s.startAllocation(2)
	input := make([]byte, 8<<20)
	_, err := io.ReadFull(rand.NewChaCha8([32]byte{}), input)
	testutil.RequireNoError(t, err)
	faults := []func(){
		func() { s.waitForLeader().Kill() },
		func() { testutil.RequireNoError(t, s.Agents[0].Restart()) },
	}
	ranks := []client.Rank{{Task: 0, AttachStdin: true}, {Task: 1, AttachStdin: true}, {Task: 1, AttachStdin: true}}
	outputs, faultCount := make([][]byte, len(ranks)), 0
	exits, err := s.Client.RunStep(s.newContext(), step, client.StepOptions{
		StepProcess: client.StepProcess{Command: []string{"sh", "-c", "cat; exit $HEDDLE_STEP_RANK"}},
		Ranks:       ranks, Stdin: bytes.NewReader(input),
		Output: func(output client.StepOutput) error {
			outputs[output.Rank] = append(outputs[output.Rank], output.Data...)
			if faultCount < len(faults) && len(outputs[0]) > (faultCount+1)<<20 {
				faults[faultCount]()
				faultCount++
			}
			return nil
		},
	})
	testutil.RequireNoError(t, err)
	for rank, exit := range exits {
		if !bytes.Equal(outputs[rank], input) || exit.Cause != client.CauseExit || int(exit.ExitCode) != rank {
			t.Errorf("rank %d wrote %d bytes and ended with %+v, expected the input", rank, len(outputs[rank]), exit)
		}
	}
	testutil.RequireNoError(t, s.Client.EndAllocation(s.newContext(), step.App, client.AllocationEnd{}))
	s.waitForFinalState(step.App, client.Succeeded)
}

func TestStepSurvivesAnOutageLongerThanTheRetryTimeout(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 1, Agents: 1})
	step := s.startAllocation(1)
	stepClient := testutil.Must(s.ClientOf(s.Servers[0]))
	stepClient.Patience = time.Nanosecond
	var restart sync.Once
	stepClient.OnRetry = func(error, time.Duration) {
		restart.Do(func() {
			if err := errors.Join(s.Servers[0].Start(), os.WriteFile(s.getPath("restarted"), nil, 0o600)); err != nil {
				t.Error(err)
			}
		})
	}
	exits, err := stepClient.RunStep(s.newContext(), step, client.StepOptions{
		StepProcess: client.StepProcess{Command: s.buildShellJob("echo started; await restarted; exit 3").Command},
		Ranks:       []client.Rank{{}},
		Output: func(client.StepOutput) error {
			s.Servers[0].Kill()
			return nil
		},
	})
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the exit code", exits[0].ExitCode, 3)
}

func TestTerminalLeavesRawModeDuringAnOutageAndResumes(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 1, Agents: 1})
	step := s.startAllocation(1)
	masterFD, slaveFD, err := attach.OpenTerminal(nil, &messages.WindowSize{Rows: 24, Columns: 80})
	testutil.RequireNoError(t, err)
	master, slave := os.NewFile(uintptr(masterFD), "master"), os.NewFile(uintptr(slaveFD), "slave")
	defer master.Close()
	defer slave.Close()
	waitForMode := func(isRaw bool) {
		testutil.WaitUntilNoError(t, func() error {
			if mode := testutil.Must(unix.IoctlGetTermios(slaveFD, unix.TCGETS)); (mode.Lflag&unix.ISIG == 0) != isRaw {
				return fmt.Errorf("the terminal's local flags are %#x; expected raw mode: %t", mode.Lflag, isRaw)
			}
			return nil
		})
	}
	terminalClient := testutil.Must(s.ClientOf(s.Servers[0]))
	terminalClient.Patience = time.Nanosecond
	exitCodes := make(chan int32, 1)
	go func() {
		exit, err := terminalClient.RunTerminal(s.newContext(), step, client.TerminalOptions{
			StepProcess: client.StepProcess{Command: []string{"sh", "-c", "read status; exit $status"}},
			Stdin:       slave, Stdout: io.Discard,
		})
		if err != nil {
			t.Error(err)
		}
		exitCodes <- exit.ExitCode
	}()
	waitForMode(true)
	s.Servers[0].Kill()
	waitForMode(false)
	testutil.RequireNoError(t, s.Servers[0].Start())
	testutil.Must(master.WriteString("3\n"))
	testutil.AssertEqual(t, "the exit code", <-exitCodes, 3)
	waitForMode(false)
}

func TestRankIsLostWithItsKeeper(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 1, Agents: 1})
	step := s.startAllocation(1)
	exits, err := s.Client.RunStep(s.newContext(), step, client.StepOptions{
		StepProcess: client.StepProcess{Command: []string{"sh", "-c", "echo started; sleep 600"}},
		Ranks:       []client.Rank{{}},
		Output: func(client.StepOutput) error {
			s.Agents[0].KillKeeper()
			return nil
		},
	})
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the cause", exits[0].Cause, client.CauseLost)
	s.waitForFinalState(step.App, client.Failed)
}

func BenchmarkShortStep(b *testing.B) {
	s := startSite(b, testkit.SiteOptions{Servers: 1, Agents: 1})
	id := s.startAllocation(1).App
	options := client.StepOptions{StepProcess: client.StepProcess{Command: []string{"true"}}, Ranks: []client.Rank{{}}}
	for b.Loop() {
		step := testutil.Must(s.Client.CreateStep(b.Context(), id, client.StepRequest{}))
		exits := testutil.Must(s.Client.RunStep(b.Context(), step, options))
		testutil.AssertEqual(b, "the exit code", exits[0].ExitCode, 0)
	}
}
