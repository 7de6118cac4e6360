package testkit

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// TriggerBuilder describes a trigger. Each method returns a modified copy.
type TriggerBuilder struct {
	spec messages.TriggerSpec
	job  JobBuilder
}

// Trigger describes a trigger with the name and owner of job. It requires Cron, Every or At.
func Trigger(job JobBuilder) TriggerBuilder {
	spec := job.Spec()
	return TriggerBuilder{job: job, spec: messages.TriggerSpec{Name: messages.TriggerName(spec.Name), Job: spec}}
}

func (b TriggerBuilder) withTiming(timing messages.Timing) TriggerBuilder {
	timing.Zone = b.spec.Timing.Zone
	return b.With(func(s *messages.TriggerSpec) { s.Timing = timing })
}

// With applies change to a copy of the trigger specification.
func (b TriggerBuilder) With(change func(*messages.TriggerSpec)) TriggerBuilder {
	b.spec = *messages.Clone(&b.spec)
	change(&b.spec)
	return b
}

// Cron sets --cron.
func (b TriggerBuilder) Cron(expression string) TriggerBuilder {
	return b.withTiming(messages.Timing{Cron: expression})
}

// Every sets --every.
func (b TriggerBuilder) Every(d time.Duration) TriggerBuilder {
	return b.withTiming(messages.Timing{Interval: d})
}

// At sets --at.
func (b TriggerBuilder) At(t time.Time) TriggerBuilder {
	return b.withTiming(messages.Timing{FireTime: messages.TimeOf(t)})
}

// Zone sets --tz.
func (b TriggerBuilder) Zone(name string) TriggerBuilder {
	return b.With(func(s *messages.TriggerSpec) { s.Timing.Zone = name })
}

// Overlap sets --overlap.
func (b TriggerBuilder) Overlap(policy messages.Overlap) TriggerBuilder {
	return b.With(func(s *messages.TriggerSpec) { s.Overlap = policy })
}

// Misfire sets --misfire.
func (b TriggerBuilder) Misfire(policy messages.Misfire) TriggerBuilder {
	return b.With(func(s *messages.TriggerSpec) { s.Misfire = policy })
}

// Deadline sets --deadline.
func (b TriggerBuilder) Deadline(d time.Duration) TriggerBuilder {
	return b.With(func(s *messages.TriggerSpec) { s.Deadline = d })
}

// LateAfter sets --late-after.
func (b TriggerBuilder) LateAfter(d time.Duration) TriggerBuilder {
	return b.With(func(s *messages.TriggerSpec) { s.LateThreshold = d })
}

// EveryNode sets --every-node.
func (b TriggerBuilder) EveryNode() TriggerBuilder {
	return b.With(func(s *messages.TriggerSpec) { s.RunsOnEveryNode = true })
}

// Keep sets --keep, the number of run records to retain.
func (b TriggerBuilder) Keep(records int) TriggerBuilder {
	return b.With(func(s *messages.TriggerSpec) { s.MaxEndedRuns = int32(records) })
}

// Schedule is a trigger that a Cluster accepted. Its methods act as the trigger's owner.
type Schedule struct {
	Name    messages.TriggerName
	owner   messages.Caller
	cluster *Cluster
}

func (c *Cluster) generateRequestKey() string {
	c.requestKeyCount++
	return fmt.Sprint("testkit-", c.requestKeyCount)
}

// Schedule creates the trigger that b describes, and fails the test if the cluster rejects it.
func (c *Cluster) Schedule(b TriggerBuilder) *Schedule {
	c.t.Helper()
	schedule, err := c.TrySchedule(b)
	c.requireNoError(err)
	return schedule
}

// TrySchedule creates the trigger that b describes. It returns an error if the cluster rejects it.
func (c *Cluster) TrySchedule(b TriggerBuilder) (*Schedule, error) {
	c.t.Helper()
	if b.job.err != nil {
		return nil, b.job.err
	}
	request := &messages.AddTriggers{
		Caller: b.job.submit.Caller, IdempotencyKey: c.generateRequestKey(), Drafts: []messages.TriggerDraft{{Spec: b.spec}},
	}
	if _, err := Try[*messages.TriggersAdded](c, messages.Triggers, request); err != nil {
		return nil, err
	}
	return &Schedule{Name: b.spec.Name, owner: request.Caller, cluster: c}, nil
}

// Triggers returns the data that `heddle trigger list` prints for an admin.
func (c *Cluster) Triggers() []messages.TriggerView {
	c.t.Helper()
	return Query[*messages.TriggerList](c, messages.Triggers, &messages.ListTriggers{Caller: adminCaller}).Triggers
}

// View returns the data that `heddle trigger show` prints.
func (s *Schedule) View() *messages.TriggerView {
	s.cluster.t.Helper()
	return Query[*messages.TriggerView](s.cluster, s.Name.Address(), &messages.ShowTrigger{Caller: s.owner})
}

// History returns the run records that `heddle trigger history` prints.
func (s *Schedule) History() []messages.Run {
	s.cluster.t.Helper()
	return Query[*messages.RunList](s.cluster, s.Name.Address(), &messages.ListRuns{Caller: s.owner}).Runs
}

// Jobs returns every job in the journal that a trigger with this name submitted, oldest first.
func (s *Schedule) Jobs() (jobs []*App) {
	for _, appRecord := range s.cluster.auditor.appsInOrder {
		if appRecord.spec.Trigger == s.Name {
			jobs = append(jobs, s.cluster.App(appRecord.id))
		}
	}
	return jobs
}

// Started returns every process that was started for Jobs.
func (s *Schedule) Started() (tasks []*Task) {
	for _, job := range s.Jobs() {
		tasks = append(tasks, job.Started()...)
	}
	return tasks
}

// Fire starts a run immediately, like `heddle trigger fire`.
func (s *Schedule) Fire() []messages.Run {
	s.cluster.t.Helper()
	request := &messages.FireTrigger{Caller: s.owner, IdempotencyKey: s.cluster.generateRequestKey()}
	return Query[*messages.RunList](s.cluster, s.Name.Address(), request).Runs
}

// Pause pauses the trigger, like `heddle trigger pause`.
func (s *Schedule) Pause() {
	s.cluster.t.Helper()
	s.cluster.requireNoError(s.cluster.Do(s.Name.Address(), &messages.PauseTrigger{Caller: s.owner, IsPaused: true}))
}

// Resume resumes the trigger, like `heddle trigger resume`.
func (s *Schedule) Resume() {
	s.cluster.t.Helper()
	s.cluster.requireNoError(s.cluster.Do(s.Name.Address(), &messages.PauseTrigger{Caller: s.owner}))
}

// Update replaces the trigger's specification. It returns an error if the request is rejected.
func (s *Schedule) Update(b TriggerBuilder) error {
	s.cluster.t.Helper()
	request := &messages.UpdateTrigger{Caller: s.owner, Draft: messages.TriggerDraft{Spec: b.spec}}
	_, err := Try[*messages.TriggerUpdated](s.cluster, s.Name.Address(), request)
	return err
}

// Delete deletes the trigger, like `heddle trigger delete`. It returns an error if the request is rejected.
func (s *Schedule) Delete() error {
	s.cluster.t.Helper()
	return s.cluster.Do(s.Name.Address(), &messages.DeleteTrigger{Caller: s.owner})
}
