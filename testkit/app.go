package testkit

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors/application"
	"github.com/heddle-scheduler/heddle/messages"
)

// App is a job that a Cluster accepted.
type App struct {
	ID      messages.AppID
	cluster *Cluster
}

// Submit submits the job that b describes, and fails the test if the cluster rejects it.
func (c *Cluster) Submit(b JobBuilder) *App {
	c.t.Helper()
	app, err := c.TrySubmit(b)
	c.requireNoError(err)
	return app
}

// TrySubmit submits the job that b describes. It returns an error if the cluster rejects it.
func (c *Cluster) TrySubmit(b JobBuilder) (*App, error) {
	c.t.Helper()
	if b.err != nil {
		return nil, b.err
	}
	submitResponse, err := Try[*messages.Submitted](c, messages.Queues, c.buildSubmitRequest(b))
	if err != nil {
		return nil, err
	}
	return c.App(submitResponse.App), nil
}

func (c *Cluster) buildSubmitRequest(b JobBuilder) *messages.Submit {
	submit := *b.submit
	submit.Spec.IdempotencyKey = cmp.Or(submit.Spec.IdempotencyKey, c.generateRequestKey())
	return &submit
}

// App returns a handle for the job with the given id, such as a trigger's run.
func (c *Cluster) App(id messages.AppID) *App { return &App{ID: id, cluster: c} }

// Apps returns every job in the journal, oldest first.
func (c *Cluster) Apps() []*App {
	var apps []*App
	for _, appRecord := range c.auditor.appsInOrder {
		apps = append(apps, c.App(appRecord.id))
	}
	return apps
}

// getArchivedState returns the job's history entry, or nil while the job is live.
func (a *App) getArchivedState() *messages.AppState {
	if appRecord := a.cluster.auditor.apps[a.ID]; appRecord != nil {
		return appRecord.archivedState
	}
	return nil
}

// queryLiveApp sends request to the job's actor. isLive is false if the job has ended and is archived.
func queryLiveApp[A messages.Message](a *App, request messages.Message) (response A, isLive bool) {
	a.cluster.t.Helper()
	var err error
	if a.getArchivedState() == nil {
		response, err = Try[A](a.cluster, a.ID.Address(), request)
	}
	if a.getArchivedState() != nil {
		return response, false
	}
	a.cluster.requireNoError(err)
	return response, true
}

// Summary returns the data that `heddle app show` prints.
func (a *App) Summary() messages.AppSummary {
	a.cluster.t.Helper()
	if detail, isLive := queryLiveApp[*messages.AppDetail](a, &messages.ShowApp{}); isLive {
		return detail.Summary
	}
	return a.getArchivedState().Summary
}

// State returns Summary().State.
func (a *App) State() messages.State {
	a.cluster.t.Helper()
	return a.Summary().State
}

// Task returns the task with the given index, as listed by `heddle app tasks`.
func (a *App) Task(index int) messages.Task {
	a.cluster.t.Helper()
	query := &messages.ListTasks{StartIndex: messages.TaskIndex(index), Limit: 1}
	list, isLive := queryLiveApp[*messages.TaskList](a, query)
	if !isLive {
		list = application.ListArchivedTasks(a.getArchivedState(), a.getArchivedState(), query)
	}
	if len(list.Tasks) == 0 || list.Tasks[0].Index != query.StartIndex {
		a.cluster.t.Fatalf("%s has no task %d", a.ID, index)
	}
	return list.Tasks[0]
}

// Why returns the explanation that `heddle why` prints.
func (a *App) Why() *messages.Explanation {
	a.cluster.t.Helper()
	return Query[*messages.Explanation](a.cluster, a.ID.Address(), &messages.Explain{App: a.ID})
}

// Started returns every process that was started for the job, in start order.
func (a *App) Started() []*Task {
	if appRecord := a.cluster.auditor.apps[a.ID]; appRecord != nil {
		return slices.Clone(appRecord.startedTasks)
	}
	return nil
}

// Running returns the job's running processes, oldest first.
func (a *App) Running() []*Task {
	return slices.DeleteFunc(a.Started(), func(t *Task) bool { return t.Result != nil })
}

// Used returns the total size of the job's running processes.
func (a *App) Used() messages.Resources { return sumSizes(a.Running()) }

// Process returns the newest running process of the task with the given index.
func (a *App) Process(index int) *Task {
	a.cluster.t.Helper()
	for _, task := range slices.Backward(a.Running()) {
		if int(task.Container.Task) == index {
			return task
		}
	}
	a.cluster.t.Fatalf("task %d of %s has no running process", index, a.ID)
	return nil
}

// Exit makes the process of the task with the given index exit with code.
func (a *App) Exit(index, code int) {
	a.cluster.t.Helper()
	a.Process(index).Exit(int32(code))
	a.cluster.RunUntilIdle()
}

// ExitAll makes all running processes of the job exit with code at the same virtual time.
func (a *App) ExitAll(code int) {
	a.cluster.t.Helper()
	for _, task := range a.Running() {
		task.Exit(int32(code))
	}
	a.cluster.RunUntilIdle()
}

// Wait advances the clock until the job has ended, and fails the test if the job does not end within limit.
func (a *App) Wait(limit time.Duration) messages.AppSummary {
	a.cluster.t.Helper()
	if !a.cluster.runUntil(a.cluster.simulator.Now().Add(limit), func() bool { return a.getArchivedState() != nil }) {
		a.cluster.t.Fatalf("%s did not end within %s: %s\n%s", a.ID, limit, new(a.Summary()), a.Why())
	}
	summary := a.getArchivedState().Summary
	a.cluster.RunUntilIdle()
	return summary
}

// Cancel cancels the job, like `heddle cancel`. It returns an error if the request is rejected.
func (a *App) Cancel() error {
	return a.cluster.Do(a.ID.Address(), &messages.Cancel{RequestingUser: Admin})
}

// Retry retries the job, like `heddle app retry`. It returns an error if the request is rejected.
func (a *App) Retry() error { return a.RetryTasks(messages.RetryScope{}) }

// RetryTasks is Retry with the options --task and --hold.
func (a *App) RetryTasks(scope messages.RetryScope) error {
	if state := a.getArchivedState(); state != nil {
		return a.cluster.Do(messages.Queues, &messages.RetryArchivedApp{RequestingUser: Admin, State: *state, Scope: scope})
	}
	return a.cluster.Do(a.ID.Address(), &messages.Retry{RequestingUser: Admin, Scope: scope})
}

// SetPriority changes the job's priority, like `heddle app priority`. It returns an error if the request is rejected.
func (a *App) SetPriority(priority messages.Priority) error {
	return a.cluster.Do(a.ID.Address(), &messages.SetPriority{
		RequestingUser: Admin, Priority: priority, AdministeredQueue: a.Summary().Queue,
	})
}

// Move moves the job to queue, like `heddle app move`. It returns an error if the request is rejected.
func (a *App) Move(queue messages.QueuePath) error {
	return a.cluster.Do(messages.Queues, &messages.Move{Caller: adminCaller, App: a.ID, Queue: queue})
}

// Resize resizes the task with the given index, like `heddle app resize`. Resources that are zero in size are
// unchanged. It returns an error if the request is rejected.
func (a *App) Resize(index int, size messages.Resources) error {
	return a.cluster.Do(a.ID.Address(), &messages.Resize{RequestingUser: Admin, Task: messages.TaskIndex(index), Size: size})
}

// Master sends the requests of one attempt of a job's application master, and stores its cursor.
type Master struct {
	Attempt messages.Attempt
	Cursor  uint64
	// Workers maps each worker's index to its last reported status.
	Workers map[messages.TaskIndex]messages.Task
	app     *App
}

// Master returns a mock application master for the job's current attempt.
func (a *App) Master() *Master {
	a.cluster.t.Helper()
	return &Master{Attempt: max(1, a.Summary().Attempt), Workers: map[messages.TaskIndex]messages.Task{}, app: a}
}

// Allocate sends request with Attempt and Cursor filled in. It returns an error if the request is rejected.
func (m *Master) Allocate(request messages.Allocate) (*messages.Allocation, error) {
	m.app.cluster.t.Helper()
	request.Attempt, request.Cursor = m.Attempt, m.Cursor
	response, err := Try[*messages.Allocation](m.app.cluster, m.app.ID.Address(), &request)
	if err == nil {
		m.Cursor = response.Cursor
		for _, task := range response.ChangedTasks {
			m.Workers[task.Index] = task
		}
	}
	return response, err
}

func (m *Master) mustAllocate(request messages.Allocate) *messages.Allocation {
	m.app.cluster.t.Helper()
	response, err := m.Allocate(request)
	m.app.cluster.requireNoError(err)
	return response
}

// Poll fetches the worker status updates since Cursor.
func (m *Master) Poll() *messages.Allocation { return m.mustAllocate(messages.Allocate{}) }

// Ask replaces the ask with the given key by an ask for the tasks that workers describes, and then polls.
func (m *Master) Ask(key messages.AskKey, workers JobBuilder) *messages.Allocation {
	m.app.cluster.t.Helper()
	m.app.cluster.requireNoError(workers.err)
	m.mustAllocate(messages.Allocate{Asks: []messages.WorkerAsk{workers.Ask(key)}})
	return m.Poll()
}

// AskDeferred is like Ask, but the containers have no process until Launch, and expire after launchTimeout.
func (m *Master) AskDeferred(key messages.AskKey, workers JobBuilder, launchTimeout time.Duration) *messages.Allocation {
	m.app.cluster.t.Helper()
	m.app.cluster.requireNoError(workers.err)
	ask := workers.Ask(key)
	ask.Command, ask.Env, ask.Image, ask.LaunchTimeout = nil, nil, nil, launchTimeout
	m.mustAllocate(messages.Allocate{Asks: []messages.WorkerAsk{ask}})
	return m.Poll()
}

// Launch starts the command and environment of process in the allocated containers of workers. It returns an error if
// the request is rejected.
func (m *Master) Launch(process JobBuilder, workers ...messages.TaskIndex) error {
	spec := process.Spec()
	return m.app.cluster.Do(m.app.ID.Address(), &messages.LaunchWorkers{
		Attempt: m.Attempt, Tasks: workers, Command: spec.Process.Command, Env: spec.Process.Env,
		Image: spec.Process.Image,
	})
}

// Release releases the containers of the workers with the given indexes.
func (m *Master) Release(workers ...messages.TaskIndex) *messages.Allocation {
	return m.mustAllocate(messages.Allocate{Releases: workers})
}

// Ask converts the job's tasks to an application master's ask with the given key.
func (b JobBuilder) Ask(key messages.AskKey) messages.WorkerAsk {
	spec := b.Spec()
	ask := messages.Ask{
		Key: key, Size: spec.Size, ContainerCount: spec.TaskCount(), IsStrict: spec.HasStrictLocality,
		ImplyRacks: !spec.HasStrictLocality,
		Partition:  spec.Partition, RequiredLabels: spec.RequiredLabels, MaxPerNode: spec.MaxPerNode,
	}
	for _, host := range spec.PreferredHosts {
		ask.Hosts = append(ask.Hosts, messages.LocalityPreference{Name: string(host), ContainerCount: ask.ContainerCount})
	}
	for _, rack := range spec.PreferredRacks {
		ask.Racks = append(ask.Racks, messages.LocalityPreference{Name: string(rack), ContainerCount: ask.ContainerCount})
	}
	return messages.WorkerAsk{
		Ask: ask, Command: spec.Process.Command, Env: spec.Process.Env, Timeout: spec.Process.Timeout,
		Image: spec.Process.Image,
	}
}
