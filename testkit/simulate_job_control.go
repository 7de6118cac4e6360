package testkit

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// addJobControl randomly adds job control settings to b, and reports whether the job may fail because of them.
func (s *simulation) addJobControl(b JobBuilder) (_ JobBuilder, mayFail bool) {
	spec := b.Spec()
	hasIndependentTasks := !spec.IsGang && !spec.HasMaster
	if hasIndependentTasks && len(spec.Commands) == 0 && s.drawOneIn(3) {
		firstIndex, step := s.Int32N(3), 1+s.Int32N(2)
		b = b.Array(fmt.Sprintf("%d-%d:%d", firstIndex, firstIndex+(spec.TaskCount()-1)*step, step))
	}
	for hasIndependentTasks && s.drawOneIn(5) {
		if prerequisite := s.pickRecentJob(); prerequisite != nil {
			b, mayFail = b.AfterEach(s.App(prerequisite.id)), true
		}
	}
	switch s.IntN(16) {
	case 0:
		b = b.Hold()
	case 1:
		b = b.Begin(s.Now().Add(s.drawDuration(8 * time.Second)))
	case 2:
		b, mayFail = b.NoRequeue(), true
	case 5, 6:
		b = b.Singleton().With(func(spec *messages.JobSpec) { spec.Name = "singleton" })
	case 3, 4:
		// The whole of n1, or of several nodes, exceeds some generated limits.
		needsFirstNode := spec.Size.GPU > 0 || !spec.Size.CustomAmounts.IsZero() || len(spec.RequiredLabels) > 0
		if hasIndependentTasks && !needsFirstNode && spec.Partition == "" {
			b = b.Exclusive()
		}
	}
	return b, mayFail
}

// controlJob holds, releases, requeues or partly cancels a recent job.
func (s *simulation) controlJob() {
	job := s.pickRecentJob()
	if job == nil {
		return
	}
	tasks := messages.NewIndexList([]messages.TaskIndex{messages.TaskIndex(s.IntN(3)), messages.TaskIndex(s.IntN(8))})
	switch s.IntN(3) {
	case 0:
		s.simulator.Request(job.id.Address(), &messages.SetHold{RequestingUser: Admin, IsHeld: !s.drawOneIn(3)}, nil)
	case 1:
		job.mayFail = true
		s.simulator.Request(job.id.Address(), &messages.CancelTasks{RequestingUser: Admin, Tasks: tasks}, nil)
	default:
		// The exit code of a simulated task depends on its attempt number, which a requeue advances.
		job.mayFail = job.mayFail || s.auditor.apps[job.id].spec.MaxRetries > 0
		request := &messages.Requeue{RequestingUser: Admin, Tasks: pickItem(s, tasks, nil)}
		request.RequestID = messages.RequestID(s.Uint64())
		s.simulator.Request(job.id.Address(), request, nil)
		s.simulator.After(s.drawDuration(2*time.Second), func() { s.simulator.Request(job.id.Address(), request, nil) })
	}
}

// releaseHeldJobs periodically releases all held jobs. A retry that is in transit can restore a held job later.
func (s *simulation) releaseHeldJobs() {
	for _, app := range s.auditor.appsInOrder {
		if app.control.isHeld && app.archivedState == nil {
			s.simulator.Request(app.id.Address(), &messages.SetHold{RequestingUser: Admin}, nil)
		}
	}
	s.simulator.After(5*time.Second, s.releaseHeldJobs)
}
