package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxConcurrentCommands bounds the concurrent processes of one rule.
	maxConcurrentCommands = 16
	// maxPendingEvents bounds the events that are read beyond the oldest unfinished event.
	maxPendingEvents = 1000
	maxAttempts      = 3
	// maxLoggedOutputBytes bounds the output of a failed command that is logged.
	maxLoggedOutputBytes = 1000
)

// ruleWorker runs one rule's command for each matching event.
type ruleWorker struct {
	*dispatcher
	command []string
	timeout atomic.Int64
	// cursor is the sequence number up to which all events have been processed.
	cursor atomic.Uint64
	slots  chan struct{}
	stop   context.CancelFunc
}

func (d *dispatcher) startWorker(ctx context.Context, rule messages.Notify, cursor uint64) *ruleWorker {
	worker := &ruleWorker{dispatcher: d, command: rule.Command, slots: make(chan struct{}, maxConcurrentCommands)}
	worker.timeout.Store(int64(rule.Timeout))
	worker.cursor.Store(cursor)
	ctx, worker.stop = context.WithCancel(ctx)
	batches := make(chan []messages.Event)
	query := history.EventQuery{AfterSequence: cursor, Limit: maxPendingEvents, Match: func(e *messages.Event) bool {
		return slices.Contains(rule.EventKinds, e.Kind)
	}}
	d.goroutines.Go(func() { d.watchEvents(ctx, query, batches) })
	d.goroutines.Go(func() { worker.processEvents(ctx, batches) })
	return worker
}

func (worker *ruleWorker) processEvents(ctx context.Context, batches <-chan []messages.Event) {
	var pendingSequences []uint64
	isFinished, finishedSequences := map[uint64]bool{}, make(chan uint64, 2*maxPendingEvents)
	for {
		input := batches
		if len(pendingSequences) >= maxPendingEvents {
			input = nil
		}
		select {
		case <-ctx.Done():
			return
		case events := <-input:
			for _, event := range events {
				pendingSequences = append(pendingSequences, event.Sequence)
				worker.goroutines.Go(func() {
					if worker.deliverEvent(ctx, &event) {
						finishedSequences <- event.Sequence
					}
				})
			}
		case sequence := <-finishedSequences:
			isFinished[sequence] = true
			for len(pendingSequences) > 0 && isFinished[pendingSequences[0]] {
				delete(isFinished, pendingSequences[0])
				worker.cursor.Store(pendingSequences[0])
				pendingSequences = pendingSequences[1:]
			}
			select {
			case worker.cursorAdvanced <- struct{}{}:
			default:
			}
		}
	}
}

// deliverEvent reports whether event is processed: the command succeeded, or failed maxAttempts times.
func (worker *ruleWorker) deliverEvent(ctx context.Context, event *messages.Event) bool {
	for attempt, delay := 1, worker.RetryDelay; ; attempt, delay = attempt+1, 10*delay {
		err := worker.runCommand(ctx, event)
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		worker.Log.Warn("a notify command failed", "command", worker.command[0], "event", event.Sequence, "attempt",
			attempt, "max_attempts", maxAttempts, "error", err)
		if attempt == maxAttempts {
			return true
		}
		if !sleepWithContext(ctx, delay) {
			return false
		}
	}
}

func (worker *ruleWorker) runCommand(ctx context.Context, event *messages.Event) error {
	select {
	case worker.slots <- struct{}{}:
		defer func() { <-worker.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	input, err := json.Marshal(worker.buildPayload(ctx, event, false))
	if err != nil {
		return err
	}
	timeout := time.Duration(worker.timeout.Load())
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var output truncatingBuffer
	cmd := exec.CommandContext(ctx, worker.command[0], worker.command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(input, '\n')), &output, &output
	// The server's HEDDLE_ variables may contain secrets, such as the password in a NATS URL.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "HEDDLE_") })
	cmd.SysProcAttr = newProcessGroupAttributes()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	err = cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the command was killed after its timeout of %s", messages.FormatDuration(timeout))
	default:
		return fmt.Errorf("%w: %s", err, messages.Printable(string(bytes.TrimSpace(output))))
	}
}

// truncatingBuffer keeps the first maxLoggedOutputBytes bytes that are written to it.
type truncatingBuffer []byte

func (h *truncatingBuffer) Write(data []byte) (int, error) {
	*h = append(*h, data[:min(len(data), maxLoggedOutputBytes-len(*h))]...)
	return len(data), nil
}
