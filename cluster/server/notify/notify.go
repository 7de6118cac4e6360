// Package notify delivers events at least once: to the configuration's notify commands, and to the channels that the
// owner of a job or a trigger has subscribed. It is internal.
package notify

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	configApplied messages.EventKind = "config_applied"
	askTimeout                       = 10 * time.Second
	// saveInterval is the minimum time between cursor saves. It bounds the events that are redelivered after a crash.
	saveInterval      = 200 * time.Millisecond
	defaultRetryDelay = time.Second
)

// Options are the dependencies and settings of Run.
type Options struct {
	// Ask sends a request to an actor and waits for the response.
	Ask     func(context.Context, messages.Address, messages.Message) (messages.Message, error)
	History *history.Store
	Output  OutputReader
	Log     hclog.Logger
	// RetryDelay is the delay before the first retry of a failed operation. Zero selects one second.
	RetryDelay time.Duration
}

// dispatcher runs one ruleWorker for each rule, and persists their cursors.
type dispatcher struct {
	Options
	configSequence uint64
	workers        map[string]*ruleWorker
	// cursorAdvanced is signalled when a worker's cursor advances.
	cursorAdvanced chan struct{}
	goroutines     sync.WaitGroup
}

// Run delivers events until ctx is cancelled, which must happen when the server's term ends. It returns once
// no command is running. The next term repeats the commands that were interrupted.
func Run(ctx context.Context, options Options) {
	if options.RetryDelay == 0 {
		options.RetryDelay = defaultRetryDelay
	}
	d := &dispatcher{Options: options, workers: map[string]*ruleWorker{}, cursorAdvanced: make(chan struct{}, 1)}
	defer d.goroutines.Wait()
	d.goroutines.Go(func() { newChannelDispatcher(d).enqueueEvents(ctx) })
	storedProgress := askWithRetry[*messages.NotifyProgress](ctx, d, messages.Notifier, &messages.GetNotifyProgress{})
	if storedProgress == nil {
		return
	}
	lastSequence, _ := d.History.GetLastEventSequence() // After an error, watchEvents starts at an earlier event.
	d.configSequence = max(storedProgress.ConfigSequenceNumber, lastSequence)
	d.reconcileWorkers(ctx, storedProgress.ConfigSequenceNumber, storedProgress.Cursors)
	changes, changeQuery := make(chan []messages.Event), newConfigChangeQuery(d.configSequence)
	d.goroutines.Go(func() { d.watchEvents(ctx, changeQuery, changes) })
	for {
		select {
		case <-ctx.Done():
			return
		case configEvents := <-changes:
			d.reconcileWorkers(ctx, d.configSequence, nil)
			d.configSequence = configEvents[len(configEvents)-1].Sequence
		case <-d.cursorAdvanced:
		}
		askWithRetry[*messages.Done](ctx, d, messages.Notifier, d.getProgress())
		sleepWithContext(ctx, saveInterval)
	}
}

func newConfigChangeQuery(sequence uint64) history.EventQuery {
	return history.EventQuery{AfterSequence: sequence, Substring: string(configApplied),
		Match: func(e *messages.Event) bool { return e.Kind == configApplied }}
}

// watchEvents sends each batch of events that match query to batches, until ctx is cancelled.
func (d *dispatcher) watchEvents(ctx context.Context, query history.EventQuery, batches chan<- []messages.Event) {
	for ctx.Err() == nil {
		events, err := d.History.WaitForEvents(ctx, query)
		if err != nil {
			d.logErrorAfterBackoff(ctx, "cannot read the events", err)
			continue
		}
		query.AfterSequence = events[len(events)-1].Sequence
		select {
		case batches <- events:
		case <-ctx.Done():
		}
	}
}

// reconcileWorkers starts and stops workers to match the configuration. A rule without a cursor starts at the first
// configuration change after afterSequence, which may be the change that added the rule.
func (d *dispatcher) reconcileWorkers(ctx context.Context, afterSequence uint64, cursors []messages.NotifyCursor) {
	config := d.getConfig(ctx)
	if config == nil {
		return
	}
	// Compute the start sequence lazily: only a new rule requires it, and the query may scan the whole history.
	getStartSequence := sync.OnceValue(func() uint64 {
		query := newConfigChangeQuery(afterSequence)
		query.Limit = 1
		if oldestEvents, _ := d.History.ListEvents(query); len(oldestEvents) > 0 {
			return oldestEvents[0].Sequence
		}
		return afterSequence
	})
	previousWorkers := d.workers
	d.workers = map[string]*ruleWorker{}
	for _, rule := range config.NotifyRules {
		key := fmt.Sprintf("%.12x",
			sha256.Sum256(fmt.Appendf(nil, "%q %q", rule.Command, slices.Sorted(slices.Values(rule.EventKinds)))))
		worker := previousWorkers[key]
		if d.workers[key] != nil {
			continue
		}
		delete(previousWorkers, key)
		if worker == nil {
			if index := slices.IndexFunc(cursors, func(c messages.NotifyCursor) bool { return c.Rule == key }); index >= 0 {
				worker = d.startWorker(ctx, rule, cursors[index].LastSequenceNumber)
			} else {
				worker = d.startWorker(ctx, rule, getStartSequence())
			}
		}
		worker.timeout.Store(int64(rule.Timeout))
		d.workers[key] = worker
	}
	for _, removedWorker := range previousWorkers {
		removedWorker.stop()
	}
}

// getConfig returns the current configuration, or nil if ctx is cancelled first.
func (d *dispatcher) getConfig(ctx context.Context) *messages.Config {
	return askWithRetry[*messages.Config](ctx, d, messages.Queues, &messages.GetConfig{})
}

func (d *dispatcher) getProgress() *messages.NotifyProgress {
	progress := &messages.NotifyProgress{ConfigSequenceNumber: d.configSequence}
	for key, worker := range d.workers {
		progress.Cursors = append(progress.Cursors,
			messages.NotifyCursor{Rule: key, LastSequenceNumber: worker.cursor.Load()})
	}
	return progress
}

// askWithRetry retries request until it gets a response. It returns nil if ctx is cancelled first.
func askWithRetry[Response messages.Message](
	ctx context.Context, d *dispatcher, recipient messages.Address, request messages.Message,
) (response Response) {
	for ctx.Err() == nil {
		attemptContext, cancel := context.WithTimeout(ctx, askTimeout)
		reply, err := d.Ask(attemptContext, recipient, request)
		cancel()
		if response, expected := reply.(Response); expected && err == nil {
			return response
		}
		d.logErrorAfterBackoff(ctx, recipient.String()+" did not respond", err)
	}
	return response
}

func (d *dispatcher) logErrorAfterBackoff(ctx context.Context, message string, err error) {
	if sleepWithContext(ctx, d.RetryDelay) {
		d.Log.Warn(message, "error", err)
	}
}

// sleepWithContext waits for d, and reports whether ctx is still active.
func sleepWithContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
