package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

var errStepTimeLimit = errors.New("the step was cancelled due to its time limit")

// runRanks runs the step until all its tasks have ended, and returns the highest exit status.
func (s *step) runRanks(ctx context.Context, process client.StepProcess) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ranks := s.listRanks()
	streams, err := s.openStreams(ranks)
	defer func() { _ = streams.closeFiles() }() // Only an earlier error skips the checked call below.
	if err != nil {
		return err
	}
	signals := make(chan os.Signal)
	go relaySignals(ctx, subscribeToSignals(), signals, cancel)
	scheduleTermination := func(delay time.Duration, cause error) {
		if waitForDelay(ctx, delay) {
			s.call.printError(cause)
			terminateRanks(ctx, signals)
		}
	}
	if s.timeLimit > 0 {
		go scheduleTermination(s.timeLimit, errStepTimeLimit)
	}
	var firstExit, firstFailure sync.Once
	needsMpirun := false
	exits, err := s.call.client.RunStep(ctx, s.handle, client.StepOptions{
		StepProcess: process, Ranks: mapSlice(ranks, func(rank stepRank) client.Rank { return rank.Rank }),
		Stdin: streams.stdin, Signals: signals,
		Output: func(output client.StepOutput) error {
			needsMpirun = needsMpirun || hasDirectLaunchError(output)
			return streams.writeOutput(output)
		},
		OnExit: func(rank client.RankIndex, exit client.RankExit) {
			streams.flushRank(rank)
			if s.exitWaitTimeout > 0 {
				firstExit.Do(func() {
					go scheduleTermination(s.exitWaitTimeout, fmt.Errorf("the first task exited %s ago", s.exitWaitTimeout))
				})
			}
			if s.killsOnBadExit && exit.ExitCode != 0 {
				firstFailure.Do(func() { go terminateRanks(ctx, signals) })
			}
		},
	})
	if errors.Is(err, syscall.EPIPE) {
		return statusError{status: signalExitBase + int(syscall.SIGPIPE)}
	}
	if err != nil {
		return err
	}
	if needsMpirun {
		s.call.printError(errOpenMPINeedsMpirun)
	}
	return cmp.Or(s.reportExits(ranks, exits), streams.commitStdin(exits), streams.closeFiles())
}

func subscribeToSignals() <-chan os.Signal {
	// Subscribing to SIGPIPE turns it into a write error, after which the tasks are killed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 8)
	for _, number := range []os.Signal{
		os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
	} {
		if !signal.Ignored(number) {
			signal.Notify(signals, number)
		}
	}
	return signals
}

// relaySignals copies signals from source to destination. It replaces a second SIGINT with SIGKILL, and calls
// cancel after killTimeout, because no signal is delivered during a server outage.
func relaySignals(
	ctx context.Context, source <-chan os.Signal, destination chan<- os.Signal, cancel context.CancelCauseFunc,
) {
	const killTimeout = 5 * time.Second
	for wasInterrupted := false; ; {
		select {
		case <-ctx.Done():
			return
		case number := <-source:
			if number == os.Interrupt && wasInterrupted {
				number = os.Kill
				time.AfterFunc(killTimeout, func() { cancel(errors.New("interrupted before the tasks had exited")) })
			}
			wasInterrupted = wasInterrupted || number == os.Interrupt
			sendSignal(ctx, destination, number)
		}
	}
}

func sendSignal(ctx context.Context, signals chan<- os.Signal, number os.Signal) {
	select {
	case signals <- number:
	case <-ctx.Done():
	}
}

// terminateRanks sends SIGTERM, and SIGKILL after killWait.
func terminateRanks(ctx context.Context, signals chan<- os.Signal) {
	sendSignal(ctx, signals, syscall.SIGTERM)
	if waitForDelay(ctx, killWait) {
		sendSignal(ctx, signals, os.Kill)
	}
}

// waitForDelay returns false if ctx is done before delay has elapsed.
func waitForDelay(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
		return false
	}
}

// reportExits prints a line for each node and kind of failure, and returns the highest exit status.
func (s *step) reportExits(ranks []stepRank, exits []client.RankExit) error {
	type failure struct{ node, description string }
	var failures []failure
	ranksByFailure := map[failure][]int{}
	status := 0
	for rank, exit := range exits {
		// A task that was stopped with its job has not completed, even if its signal handler exits with 0.
		if exit.ExitCode == 0 && exit.Cause == client.CauseExit {
			continue
		}
		status = max(status, int(exit.ExitCode), exitFailed)
		key := failure{ranks[rank].identity.Node, describeExit(exit)}
		if !slices.Contains(failures, key) {
			failures = append(failures, key)
		}
		ranksByFailure[key] = append(ranksByFailure[key], rank)
	}
	for _, key := range failures {
		noun := map[bool]string{true: "task", false: "tasks"}[len(ranksByFailure[key]) == 1]
		s.call.printError(fmt.Errorf("%s: %s %s: %s",
			key.node, noun, syntax.FormatIndices(ranksByFailure[key]), key.description))
	}
	if status == 0 {
		return nil
	}
	return statusError{status: status}
}

func describeExit(exit client.RankExit) string {
	switch exit.Cause {
	case client.CauseExit:
		if exit.HasAbortedMPI && exit.Message != "" {
			return fmt.Sprintf("Exited with exit code %d: %s", exit.ExitCode, exit.Message)
		}
		return fmt.Sprintf("Exited with exit code %d", exit.ExitCode)
	case client.CauseSignal:
		description := syscall.Signal(exit.ExitCode - signalExitBase).String()
		return strings.ToUpper(description[:1]) + description[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%s: %s", exit.Cause, exit.Message), ": ")
}
