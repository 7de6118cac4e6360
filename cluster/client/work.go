package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// maxActiveWork is the maximum number of concurrent Work items. It keeps the number of ask keys, including withdrawn
// asks and their replacements, within a master's limit of 1000.
const maxActiveWork = 300

// Work is a command that must succeed once.
type Work struct {
	// Key must be unique within the job and stable across master attempts, so that a retained worker is recognised.
	// Lower keys are scheduled first.
	Key       int32
	Command   []string
	Env       map[string]string
	Resources Resources
	Timeout   Duration
	// Near lists the preferred nodes, such as those that store the input.
	Near []string
	// Retries is the maximum number of additional attempts after a failure. Preemption, a drain and a lost node do not
	// count.
	Retries int
}

func (w Work) buildAsk() Ask {
	ask := Ask{
		Key: w.Key, Count: 1, Command: w.Command, Env: w.Env, Resources: w.Resources, Timeout: w.Timeout,
		Hosts: map[string]int32{},
	}
	for _, node := range w.Near {
		ask.Hosts[node] = 1
	}
	return ask
}

// WorkError reports that a Work item exhausted its Retries.
type WorkError struct {
	Work Work
	// Worker is the item's last attempt.
	Worker Task
}

func (e *WorkError) Error() string {
	reason, tail := string(e.Worker.Cause), ""
	if e.Worker.ExitCode != nil {
		reason += fmt.Sprintf(", code %d", *e.Worker.ExitCode)
	}
	if attempts := e.Worker.Tries; len(attempts) > 0 {
		tail = attempts[len(attempts)-1].Tail
	}
	return strings.TrimSpace(fmt.Sprintf("%q failed as task %d on %s (%s) %s\n%s",
		e.Work.Command, e.Worker.Index, e.Worker.Node, reason, e.Worker.Message, tail))
}

// Run blocks until every item in workItems has succeeded, and returns each item's successful worker. It requests
// replacements for preempted or lost workers, and reuses the running workers of an earlier master attempt. If an item
// exhausts its Retries, Run releases the other workers and returns a *WorkError.
func (m *Master) Run(ctx context.Context, workItems []Work) ([]Task, error) {
	keys := map[int32]bool{}
	for _, workItem := range workItems {
		if keys[workItem.Key] {
			return nil, fmt.Errorf("duplicate Work.Key %d; each key must be unique", workItem.Key)
		}
		keys[workItem.Key] = true
	}
	if !m.hasAllocated {
		if _, err := m.Next(ctx); err != nil {
			return nil, err
		}
	}
	b := &workBatch{Master: m, pendingWork: workItems, activeWork: map[int32]Work{}, failedWorkers: map[int32][]int32{}}
	for b.startPendingWork(); len(b.activeWork) > 0; b.startPendingWork() {
		allocation, err := m.Next(ctx)
		if err != nil {
			return nil, err
		}
		if err := b.handleEndedWorkers(allocation.Ended); err != nil {
			b.releaseActiveWork(ctx)
			return nil, err
		}
	}
	workers := make([]Task, len(workItems))
	for i, workItem := range workItems {
		workers[i] = m.succeededWorkers[workItem.Key]
	}
	return workers, nil
}

// workBatch is the state of one call to Run.
type workBatch struct {
	*Master
	pendingWork []Work
	activeWork  map[int32]Work
	// failedWorkers maps each key to the indices of its workers whose failures count against Retries.
	failedWorkers map[int32][]int32
}

func (b *workBatch) startPendingWork() {
	for ; len(b.pendingWork) > 0 && len(b.activeWork) < maxActiveWork; b.pendingWork = b.pendingWork[1:] {
		workItem := b.pendingWork[0]
		if _, isDone := b.succeededWorkers[workItem.Key]; !isDone {
			b.activeWork[workItem.Key] = workItem
			b.askUnlessRunning(workItem)
		}
	}
}

func (b *workBatch) askUnlessRunning(workItem Work) {
	for _, worker := range b.workers {
		if worker.Key == workItem.Key {
			return
		}
	}
	b.Ask(workItem.buildAsk())
}

func (b *workBatch) handleEndedWorkers(endedWorkers []Task) error {
	for _, worker := range endedWorkers {
		workItem, isActive := b.activeWork[worker.Key]
		if !isActive {
			continue
		}
		if _, isDone := b.succeededWorkers[workItem.Key]; isDone {
			delete(b.activeWork, workItem.Key)
			b.Withdraw(workItem.Key)
			continue
		}
		if worker.State == Failed && worker.Cause != CauseLost &&
			!slices.Contains(b.failedWorkers[workItem.Key], worker.Index) {
			b.failedWorkers[workItem.Key] = append(b.failedWorkers[workItem.Key], worker.Index)
		}
		if len(b.failedWorkers[workItem.Key]) > workItem.Retries {
			return &WorkError{workItem, worker}
		}
		b.askUnlessRunning(workItem)
	}
	return nil
}

func (b *workBatch) releaseActiveWork(ctx context.Context) {
	for key := range b.activeWork {
		b.Withdraw(key)
	}
	// The first call receives the grants that were in flight, and the second releases them.
	for range 2 {
		for _, worker := range b.Workers() {
			if _, isActive := b.activeWork[worker.Key]; isActive {
				b.Release(worker.Index)
			}
		}
		b.hasAllocated = false
		_, _ = b.Next(ctx) // After an error, the requests stay buffered for the next call.
	}
}
