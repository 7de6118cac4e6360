package testkit

import (
	"cmp"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Array sets --array, such as "1-9:2,20".
func (b JobBuilder) Array(indices string) JobBuilder {
	array, err := messages.ParseIndexList(indices)
	b.err = cmp.Or(b.err, err)
	return b.With(func(s *messages.JobSpec) { s.Array, s.RequestedTaskCount = array, int32(array.Count()) })
}

// AfterEach adds an --after-each dependency on app.
func (b JobBuilder) AfterEach(app *App) JobBuilder {
	return b.With(func(s *messages.JobSpec) {
		s.Dependencies = append(s.Dependencies, messages.Dependency{App: app.ID, IsPerTask: true})
	})
}

// AfterFailure adds an --after-failure dependency on app.
func (b JobBuilder) AfterFailure(app *App) JobBuilder {
	return b.With(func(s *messages.JobSpec) {
		s.Dependencies = append(s.Dependencies, messages.Dependency{App: app.ID, RequiresFailure: true})
	})
}

// Singleton sets --singleton.
func (b JobBuilder) Singleton() JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.IsSingleton = true })
}

// Hold sets --hold.
func (b JobBuilder) Hold() JobBuilder { return b.With(func(s *messages.JobSpec) { s.IsHeld = true }) }

// Begin sets --begin.
func (b JobBuilder) Begin(beginTime time.Time) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.BeginTime = messages.TimeOf(beginTime) })
}

// Exclusive sets --exclusive.
func (b JobBuilder) Exclusive() JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.IsExclusive = true })
}

// NoRequeue sets --no-requeue.
func (b JobBuilder) NoRequeue() JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.IsRequeueDisabled = true })
}

// Hold holds the job, like `heddle app hold`. It returns an error if the request is rejected.
func (a *App) Hold() error {
	return a.cluster.Do(a.ID.Address(), &messages.SetHold{RequestingUser: Admin, IsHeld: true})
}

// Release releases the job, like `heddle app release`. It returns an error if the request is rejected.
func (a *App) Release() error {
	return a.cluster.Do(a.ID.Address(), &messages.SetHold{RequestingUser: Admin})
}

// CancelTasks cancels the tasks with indices, like `heddle cancel --task`. It returns an error if the request is
// rejected.
func (a *App) CancelTasks(indices ...messages.TaskIndex) error {
	return a.cluster.Do(a.ID.Address(), &messages.CancelTasks{RequestingUser: Admin, Tasks: messages.NewIndexList(indices)})
}

// Requeue requeues the tasks with indices, or all if there are none, like `heddle app requeue`. It returns an error if
// the request is rejected.
func (a *App) Requeue(indices ...messages.TaskIndex) error {
	return a.cluster.Do(a.ID.Address(), &messages.Requeue{RequestingUser: Admin, Tasks: messages.NewIndexList(indices)})
}
