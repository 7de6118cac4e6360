package client

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"
)

// masterRetryTimeout is a master's retry timeout. It is long so that the master survives a server outage, as its
// workers do.
const masterRetryTimeout = time.Hour

// Master is the application master's side of the allocate protocol. Ask, Release, Resize and Avoid buffer requests,
// and Next sends them and returns the updates. A lost response loses no update. Run implements this loop for a list of
// commands that must each succeed once. A Master is not safe for concurrent use.
type Master struct {
	client *Client
	id     AppID

	hasAllocated bool
	request      AllocateRequest
	asks         map[int32]Ask
	workers      map[int32]Task
	// succeededWorkers maps each ask key to a worker that succeeded.
	succeededWorkers map[int32]Task
}

// OpenMaster returns the Master of the current process, which Heddle must have started with `heddle submit --master`.
func OpenMaster() (*Master, error) {
	id := os.Getenv("HEDDLE_APP_ID")
	if id == "" || os.Getenv(ContextVariable) == "" {
		return nil, errors.New("HEDDLE_APP_ID or HEDDLE_CONTEXT is not set; start this application master " +
			"with `heddle run --master -- PROGRAM`")
	}
	c, err := Open("")
	if err != nil {
		return nil, err
	}
	c.Patience = masterRetryTimeout
	return c.Master(AppID(id)), nil
}

// Master returns the master of a job, such as one that was submitted as Unmanaged.
func (c *Client) Master(id AppID) *Master {
	return &Master{client: c, id: id, asks: map[int32]Ask{}, workers: map[int32]Task{}, succeededWorkers: map[int32]Task{}}
}

// App returns the ID of the master's job.
func (m *Master) App() AppID { return m.id }

// Client returns a client with the master's credential, which can read the job's tasks and their output.
func (m *Master) Client() *Client { return m.client }

// Ask replaces the ask with the same key. ask.Count excludes the workers that Next has already reported.
func (m *Master) Ask(ask Ask) { m.asks[ask.Key] = ask }

// Withdraw cancels the outstanding ask with key. Running workers are unaffected.
func (m *Master) Withdraw(key int32) { m.Ask(Ask{Key: key}) }

// Release stops the workers whose indices are in tasks.
func (m *Master) Release(tasks ...int32) { m.request.Releases = append(m.request.Releases, tasks...) }

// Resize changes a running worker's size; a zero amount leaves that resource unchanged.
func (m *Master) Resize(task int32, size Resources) {
	m.request.Resizes = append(m.request.Resizes, WorkerResize{task, size})
}

// Avoid replaces the list of nodes that are excluded from the placement of new workers.
func (m *Master) Avoid(nodes ...string) { m.request.Blacklist = append([]string{}, nodes...) }

// Register describes the master with the next call to Next.
func (m *Master) Register(registration Registration) { m.request.Registration = &registration }

// Launch starts containers that Next has reported in Allocation.Allocated.
func (m *Master) Launch(ctx context.Context, request LaunchRequest) error {
	return m.client.Launch(ctx, m.id, request)
}

// Workers returns the running workers as of the last call to Next, in index order.
func (m *Master) Workers() []Task {
	return slices.SortedFunc(maps.Values(m.workers), func(a, b Task) int { return int(a.Index - b.Index) })
}

// Next sends the buffered requests, and waits at most 5 seconds for updates. The first call does not wait, and reports
// the workers retained from an earlier attempt. Requests that the cluster rejects are discarded; after any other error
// the next call resends them.
func (m *Master) Next(ctx context.Context) (Allocation, error) {
	request := m.request
	request.Wait = m.hasAllocated
	for _, key := range slices.Sorted(maps.Keys(m.asks)) {
		request.Asks = append(request.Asks, m.asks[key])
	}
	allocation, err := m.client.Allocate(ctx, m.id, request)
	if code := CodeOf(err); err == nil || code == CodeInvalid || code == CodeLimit {
		m.request = AllocateRequest{Cursor: max(request.Cursor, allocation.Cursor)}
		clear(m.asks)
	}
	m.hasAllocated = m.hasAllocated || err == nil
	for _, worker := range allocation.Running {
		m.workers[worker.Index] = worker
	}
	for _, worker := range allocation.Ended {
		delete(m.workers, worker.Index)
		if worker.State == Succeeded {
			m.succeededWorkers[worker.Key] = worker
		}
	}
	return allocation, err
}

// Finish sets the job's final state, Succeeded or Failed. The job ends immediately if its master is unmanaged, and
// otherwise when the master exits.
func (m *Master) Finish(ctx context.Context, state State) error {
	_, err := m.client.Allocate(ctx, m.id, AllocateRequest{Cursor: m.request.Cursor, Finish: state})
	if err != nil {
		// err may be the rejection of a retry, after the first response was lost.
		if app, statusErr := m.client.AwaitChange(ctx, m.id, ""); statusErr == nil && app.State == state {
			return nil
		}
	}
	return err
}
