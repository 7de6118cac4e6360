package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// nodeRetryInterval is the delay before a step's request is resent to a node that did not respond.
	nodeRetryInterval = 100 * time.Millisecond
	// stepCleanupTimeout bounds the best-effort request with which RunStep finishes.
	stepCleanupTimeout = 2 * time.Second
)

// StepOptions describes the processes of a step, and connects them to the caller. RunStep never calls Output and OnExit
// concurrently, or after it has returned.
type StepOptions struct {
	StepProcess
	// Ranks lists the processes, in order of RankIndex.
	Ranks []Rank
	// Stdin is copied to each rank with AttachStdin, at the rate of the slowest. Nil is an empty input. Read is called
	// a second time only after the first data was consumed, and may still be blocked when RunStep returns.
	Stdin io.Reader
	// Output, unless nil, is called with the output that is not written to a file. A blocked call applies backpressure.
	Output func(StepOutput) error
	// OnExit, unless nil, is called once for each rank, after all its output.
	OnExit func(RankIndex, RankExit)
	// Signals are forwarded to the process group of every rank.
	Signals <-chan os.Signal
	// WindowSizes resizes the terminal of a step with Terminal.
	WindowSizes <-chan WindowSize

	// onStartAttempt, unless nil, is called after each launch request. isComplete is false if it will be repeated.
	onStartAttempt func(isComplete bool)
}

// StepOutput is a range of bytes that a rank wrote. It need not end at a line boundary.
type StepOutput struct {
	Rank     RankIndex
	IsStderr bool
	Data     []byte
}

// stepRun is the state of one RunStep call.
type stepRun struct {
	client  *Client
	step    Step
	options StepOptions
	targets []*stepTarget
	// startSignal is closed once every target has accepted the launch or has ended.
	startSignal chan struct{}
	// abortSignal receives a value when a rank has aborted the step's MPI job.
	abortSignal chan struct{}

	// mu serializes the callbacks, and guards exits. The Cause of a rank that has not ended is empty.
	mu    sync.Mutex
	exits []RankExit
}

// stepTarget is the part of a step that runs in one container.
type stepTarget struct {
	StepTarget
	task int32
	// offset is the position in the container's stream up to which output was delivered.
	offset int64
	// unreachableStartTime is the time of the first failed request after the container had ended.
	unreachableStartTime time.Time
	hasEnded             atomic.Bool
}

// RunStep starts the ranks of step, and returns their exit statuses, in order of rank, once all have ended. It resumes
// from the last offset after a lost connection, an agent restart or a failover. A rank that cannot start, or whose node
// is lost, is reported in its RankExit. If RunStep returns an error, it has tried to kill the ranks.
//
// RunStep waits for the end of a server outage, regardless of Client.Patience.
func (c *Client) RunStep(ctx context.Context, step Step, options StepOptions) ([]RankExit, error) {
	run := &stepRun{
		client: c, step: step, options: options, startSignal: make(chan struct{}),
		abortSignal: make(chan struct{}, 1), exits: make([]RankExit, len(options.Ranks)),
	}
	if err := run.assignRanks(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(WithUnlimitedRetries(ctx))
	defer cancel(nil)
	go run.sendKeepalives(ctx)
	for _, forward := range []func(context.Context) error{run.forwardStdin, run.forwardSignals} {
		go func() {
			if err := forward(ctx); err != nil {
				cancel(err)
			}
		}()
	}
	err := run.startAndRead(ctx)
	cleanupCtx, cancelCleanup := context.WithTimeout(context.WithoutCancel(ctx), stepCleanupTimeout)
	defer cancelCleanup()
	if err != nil {
		// If the request fails, each node kills its ranks when it detaches the step.
		_, _ = c.SignalStep(cleanupCtx, step.App, step.Number, StepSignal{
			Containers: listStepContainers(run.targets), Signal: "SIGKILL",
		})
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	run.acknowledgeOutput(cleanupCtx)
	return run.exits, nil
}

// assignRanks groups the ranks by container.
func (r *stepRun) assignRanks() error {
	if len(r.options.Ranks) == 0 {
		return errors.New("StepOptions.Ranks is empty; list at least one rank")
	}
	containers := map[int32]StepContainer{}
	for _, task := range r.step.Tasks {
		containers[task.Index] = task.StepContainer
	}
	targetsByTask := map[int32]*stepTarget{}
	for index, rank := range r.options.Ranks {
		container, exists := containers[rank.Task]
		if !exists {
			return fmt.Errorf("rank %d is assigned to task %d, which is not in Step.Tasks", index, rank.Task)
		}
		target := targetsByTask[rank.Task]
		if target == nil {
			target = &stepTarget{task: rank.Task}
			target.StepContainer = container
			targetsByTask[rank.Task] = target
			r.targets = append(r.targets, target)
		}
		target.Ranks = append(target.Ranks, IndexedRank{RankIndex(index), rank})
	}
	return nil
}

// startAndRead starts all targets, and delivers their output until all have ended.
func (r *stepRun) startAndRead(ctx context.Context) error {
	if err := r.startTargets(ctx); err != nil {
		return err
	}
	return r.readTargets(ctx)
}

// startTargets repeats the launch request until each target has accepted it or has ended.
func (r *stepRun) startTargets(ctx context.Context) error {
	launch := StepLaunch{StepProcess: r.options.StepProcess}
	for _, target := range r.targets {
		launch.Targets = append(launch.Targets, target.StepTarget)
	}
	for {
		acks, err := r.client.StartStep(ctx, r.step.App, r.step.Number, launch)
		if err != nil {
			return err
		}
		isComplete := true
		for index, ack := range acks {
			target := r.targets[index]
			if ack.Error == nil || target.hasEnded.Load() {
				continue
			}
			if err := r.handleNodeError(ctx, target, ack.Error, CauseLaunchFailed); err != nil {
				return err
			}
			isComplete = isComplete && target.hasEnded.Load()
		}
		if r.options.onStartAttempt != nil {
			r.options.onStartAttempt(isComplete)
		}
		if isComplete {
			close(r.startSignal)
			return nil
		}
		if err := sleep(ctx, nodeRetryInterval); err != nil {
			return err
		}
	}
}

// handleNodeError ends the ranks of target unless a retry may succeed. A rejected request ends them with cause.
func (r *stepRun) handleNodeError(ctx context.Context, target *stepTarget, nodeError *Error, cause Cause) error {
	if !isTransientError(nodeError) {
		r.abandonTarget(target, cause, nodeError.Message)
		return nil
	}
	page, err := r.client.TaskPage(ctx, r.step.App, TaskQuery{From: target.task, Limit: 1})
	if err != nil || len(page.Tasks) == 0 {
		return err
	}
	attempts := page.Tasks[0].Tries
	index := slices.IndexFunc(attempts, func(attempt Try) bool { return attempt.Container == target.Container })
	if index >= 0 && attempts[index].Ended == nil {
		return nil
	}
	// The node of a container that ended normally may still buffer output, and be restarting its agent.
	mayHaveOutput := cause == CauseLost && index >= 0 && attempts[index].Cause != CauseLost
	target.unreachableStartTime = cmp.Or(target.unreachableStartTime, time.Now())
	outputTimeout := r.client.getOutageThreshold() // The node may never return.
	if !mayHaveOutput || time.Since(target.unreachableStartTime) > outputTimeout {
		message := fmt.Sprintf("task %d on node %s has ended or is lost", target.task, target.Node)
		if index >= 0 && attempts[index].Message != "" {
			message += ": " + attempts[index].Message
		}
		r.abandonTarget(target, cause, message)
	}
	return nil
}

// abandonTarget reports each rank of target that has not ended as failed.
func (r *stepRun) abandonTarget(target *stepTarget, cause Cause, message string) {
	target.hasEnded.Store(true)
	for _, rank := range target.Ranks {
		r.recordExit(rank.Index, RankExit{ExitCode: 1, Cause: cause, Message: message})
	}
}

func (r *stepRun) recordExit(rank RankIndex, exit RankExit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rank < 0 || int(rank) >= len(r.exits) || r.exits[rank].Cause != "" {
		return
	}
	r.exits[rank] = exit
	if exit.HasAbortedMPI && len(r.abortSignal) == 0 {
		r.abortSignal <- struct{}{}
	}
	if r.options.OnExit != nil {
		r.options.OnExit(rank, exit)
	}
}

// waitForStart blocks until every target has accepted the launch or has ended. It returns false if ctx is done first.
func (r *stepRun) waitForStart(ctx context.Context) bool {
	select {
	case <-r.startSignal:
		return true
	case <-ctx.Done():
		return false
	}
}

// removeEndedTargets returns a copy of targets without those that have ended.
func removeEndedTargets(targets []*stepTarget) []*stepTarget {
	return slices.DeleteFunc(slices.Clone(targets), func(target *stepTarget) bool { return target.hasEnded.Load() })
}

func listStepContainers(targets []*stepTarget) []StepContainer {
	containers := make([]StepContainer, len(targets))
	for index, target := range targets {
		containers[index] = target.StepContainer
	}
	return containers
}
