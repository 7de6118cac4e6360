package testkit

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// SetTimeout changes the job's time limit, like `heddle app update`. It returns an error if the request is rejected.
func (a *App) SetTimeout(timeout time.Duration) error {
	a.cluster.t.Helper()
	queue := a.Summary().Queue
	command := &messages.SetTimeLimit{RequestingUser: Admin, Timeout: timeout, Queue: queue}
	config := Query[*messages.Config](a.cluster, messages.Queues, &messages.GetConfig{})
	if chain := config.GetChain(queue); chain != nil {
		command.MaxTimeout = chain[len(chain)-1].MaxTimeout
	}
	return a.cluster.Do(a.ID.Address(), command)
}

func (app *trackedApp) getTimeLimit() messages.Duration {
	return cmp.Or(app.spec.Process.Timeout, messages.Never)
}

func (app *trackedApp) applyTimeLimitChanged(m *messages.TimeLimitChanged) {
	app.hasChangedTimeLimit = true
	for _, c := range app.containers {
		if c.result == nil {
			c.formerTimeLimits = append(c.formerTimeLimits, app.getTimeLimit())
		}
	}
	app.spec.Process.Timeout = m.Timeout
}

// checkTimeLimit verifies that task runs under a limit that its job has had since the grant, and that it is not stopped
// before that limit.
func (a *auditor) checkTimeLimit(app *trackedApp, c *trackedContainer, task *Task) {
	switch limit := task.GetTimeLimit(); {
	case app.spec.HasMaster || c.result != nil:
	case limit != app.getTimeLimit() && !slices.Contains(c.formerTimeLimits, limit):
		a.reportViolation("%s has a time limit of %s, but the journal has %s", c.id, limit, app.getTimeLimit())
	case task.Stopping == messages.CauseTimeout && task.GetRunTime() < limit:
		a.reportViolation("%s timed out after %s, but its time limit is %s", c.id, task.GetRunTime(), limit)
	}
}

// checkTimeLimitsConverged verifies that each running task has its job's current limit soon after faults have stopped.
func (s *simulation) checkTimeLimitsConverged() {
	s.Await(time.Minute, func() bool { return !slices.ContainsFunc(s.Running(), s.auditor.hasStaleTimeLimit) })
}

func (a *auditor) hasStaleTimeLimit(task *Task) bool {
	app := a.apps[task.Container.ID.App]
	return app != nil && !app.spec.HasMaster && task.Stopping == 0 && task.GetTimeLimit() != app.getTimeLimit()
}

// changeTimeLimit requests a random time limit for a recent job.
func (s *simulation) changeTimeLimit() {
	s.sendToRecentJob(func(job *simulatedJob) messages.Message {
		timeout := pickItem(s, time.Second, 5*time.Second, 40*time.Second, messages.Never)
		job.mayFail = job.mayFail || timeout != messages.Never
		command := &messages.SetTimeLimit{RequestingUser: Admin, Timeout: timeout}
		if app := s.auditor.apps[job.id]; app != nil {
			command.Queue = app.queue
		}
		return command
	})
}
