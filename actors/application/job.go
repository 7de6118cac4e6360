package application

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// job is an application's durable state. Only Apply changes it.
type job struct {
	// state holds all durable fields except the tasks, the live containers and the workers' specs.
	state          messages.AppState
	tasks          taskTable
	liveContainers containerTable
	workerSpecs    workerSpecTable
	// sharedSpec caches the result of getJobSpec.
	sharedSpec messages.SharedSpec
	// tailBytes is the total size of the stored output tails of failed tasks.
	tailBytes int
	// isDirty is set by every record, and cleared by Flush.
	isDirty bool
}

func (j *job) getID() messages.AppID      { return j.state.Summary.ID }
func (j *job) getSpec() *messages.JobSpec { return &j.state.Spec }

// isActive reports whether the job may still start tasks.
func (j *job) isActive() bool { return j.state.ClosingRecord == nil && !j.hasEnded() }

// hasEnded reports whether the job and all its containers have ended.
func (j *job) hasEnded() bool { return j.state.Summary.State.IsEnded() }

// newState returns the initial state of an admitted job, as a pooled message.
func newState(id messages.AppID, now messages.Time, admitRequest *messages.Admit) *messages.AppState {
	spec := &admitRequest.Submit.Spec
	state := messages.Acquire[messages.AppState]()
	*state = messages.AppState{
		Summary: messages.AppSummary{
			ID: id, Name: spec.Name, User: spec.Process.User, Queue: spec.Queue, Priority: spec.Priority,
			State:  messages.Pending,
			Counts: messages.Counts{Pending: spec.TaskCount()}, SubmitTime: now, IdempotencyKey: spec.IdempotencyKey,
			Trigger: spec.Trigger, DueTime: spec.DueTime, Attempt: 1, HasMaster: spec.HasMaster, Tags: spec.Tags,
			IsUnmanaged: spec.IsUnmanaged, IsHeld: spec.IsHeld,
			IsPriorityAdministrative: spec.Priority != 0 && admitRequest.IsQueueAdministrator,
		},
		Spec: *spec, LastAccrualTime: now, LastUsageRecordTime: now,
		Allocation: admitRequest.Allocation, AwaitsSingleton: spec.IsSingleton,
	}
	if spec.BeginTime > now {
		state.Summary.BeginTime = spec.BeginTime
	}
	addDependencies(state)
	addImagePin(state, spec.Process.Image)
	state.UsesHostnames = spec.IsGang
	if spec.IsUnmanaged {
		state.Tasks = []messages.Task{{State: messages.Running, Key: messages.MasterKey, AttemptCount: 1}}
		state.Summary.State, state.Summary.StartTime = messages.Running, now
		state.Summary.Counts = messages.Counts{Running: 1}
	}
	return state
}

// Checkpoint returns the complete durable state.
func (j *job) Checkpoint() messages.Message { return j.buildSnapshot() }

func (j *job) buildSnapshot() *messages.AppState {
	state := j.state
	state.Tasks, state.LiveGrants = j.tasks.listByIndex(), make([]messages.Grant, 0, j.liveContainers.countContainers())
	state.WorkerSpecs, state.UnrecordedSpans = j.workerSpecs.listSpecs(), slices.Clone(state.UnrecordedSpans)
	state.ImagePins = slices.Clone(state.ImagePins)
	for _, c := range j.liveContainers.listContainers() {
		state.LiveGrants = append(state.LiveGrants, c.buildGrant())
	}
	return &state
}

func (j *job) loadCheckpoint(state *messages.AppState) {
	*j = job{state: *state}
	j.state.Tasks, j.state.LiveGrants, j.state.WorkerSpecs = nil, nil, nil
	j.loadUnrecordedUsage()
	j.workerSpecs.loadSpecs(state)
	j.tasks.loadTasks(state.Tasks, &j.state)
	for _, grant := range state.LiveGrants {
		j.liveContainers.addContainer(&grant, getLastAttempt(j.tasks.findTask(grant.Task)))
	}
	for i := range state.Tasks {
		for _, attempt := range state.Tasks[i].Attempts {
			if attempt.Result != nil {
				j.tailBytes += len(attempt.Result.OutputTail)
			}
		}
	}
}

// Apply applies one journal record.
func (j *job) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.AppState:
		j.loadCheckpoint(m)
	case *messages.Granted:
		j.accrueUsage(m.Time)
		j.applyGranted(m)
		j.updateSummary(m.Time)
	case *messages.GrantsUpdated:
		j.accrueUsage(m.Time)
		j.applyGrantsUpdated(m)
		j.updateSummary(m.Time)
	case *messages.Ended:
		j.accrueUsage(m.Time)
		for i := range m.Results {
			j.applyResult(m.Time, &m.Results[i])
		}
		j.updateSummary(m.Time)
	case *messages.Closing:
		j.applyClosing(m)
		j.updateSummary(m.Time)
	case *messages.Reopened:
		j.applyReopened(&m.Scope)
		j.updateSummary(m.Time)
	case *messages.CancelTasks:
		j.applyCancelTasks(m)
		j.updateSummary(m.Time)
	case *messages.TaskOutcomes:
		j.applyTaskOutcomes(m)
		j.updateSummary(m.Time)
	case *messages.Requeue:
		j.applyRequeue(m)
	case *messages.SetHold:
		j.state.Summary.IsHeld = m.IsHeld
	case *messages.SingletonReleased:
		j.state.AwaitsSingleton = false
	case *messages.BeginReached:
		j.state.Summary.BeginTime = 0
	case *messages.Reserved:
		j.setReservations(m.Reservations)
	case *messages.AsksUpdated:
		j.applyAsksUpdated(m)
	case *messages.WorkersLaunched:
		j.applyWorkersLaunched(m)
	case *messages.MasterRegistration:
		j.state.Summary.Registration = m
	case *messages.MasterFinished:
		j.applyMasterFinished(m)
	case *messages.TimeLimitChanged:
		j.applyTimeLimitChanged(m)
	case *messages.PMIBarrier:
		j.applyPMIBarrier(m)
	case *messages.ImagePin:
		j.applyImagePin(m)
	case *messages.SignalAccepted:
		j.applySignalAccepted(m)
	case *messages.QueueChanged:
		j.state.Summary.Queue, j.state.Summary.Priority = m.Queue, m.Priority
		j.state.Summary.IsPriorityAdministrative = m.IsPriorityAdministrative
	case *messages.Unblocked:
		j.state.PendingDependencies = slices.DeleteFunc(j.state.PendingDependencies, func(d messages.Dependency) bool {
			return d.App == m.App
		})
	case *messages.StepRecorded:
		j.applyStepRecorded(m)
		return // No report depends on the steps.
	case *messages.StartAnnounced:
		j.state.HasAnnouncedStart = true
		return
	case *messages.UsageRecorded:
		j.applyUsageRecorded(m)
	case *messages.UsageSkipped:
		j.applyUsageSkipped(m)
	case *messages.OutageEnd:
		j.applyOutageEnd(m)
	}
	j.isDirty = true
}

func (j *job) applyGranted(m *messages.Granted) {
	j.tasks.preallocateTasks(len(m.Grants))
	if j.getSpec().IsGang {
		j.sharedSpec = messages.SharedSpec{} // The cached spec lists the hosts of the previous attempt.
		if j.state.UsesHostnames {
			j.state.GangHostnames = m.Hostnames
		}
	}
	var firstAttempts []messages.TaskAttempt // One allocation backs all first attempts, which live as long as the job.
	for i, grant := range m.Grants {
		id := messages.ContainerID{Cluster: m.Cluster, App: j.getID(), Serial: grant.Serial}
		j.state.LastSerial = grant.Serial
		task := j.tasks.acquireTask(grant.Task, grant.Key)
		task.AttemptCount++
		attempt := messages.TaskAttempt{
			Container: id, Node: grant.Node, Attempt: task.AttemptCount,
			Locality: grant.Locality, Size: grant.Size, GrantTime: m.Time,
		}
		if j.isWorker(grant.Task) {
			attempt.Attempt = j.state.Summary.Attempt
			j.state.ChangedTaskIndices = append(j.state.ChangedTaskIndices, grant.Task)
			ask := j.findWorkerAsk(grant.Key)
			ask.Ask.Consume(grant.Node, grant.Rack, grant.Locality, 1)
			grant.ProcessOverride, grant.WorkerDigest = nil, j.workerSpecs.acquireAskSpec(j.getID(), ask)
		}
		c := j.liveContainers.addContainer(&grant, &attempt)
		attempt.Node = c.Node // An equal string, whose memory the node's containers share.
		if task.Attempts == nil {
			if len(firstAttempts) == 0 {
				firstAttempts = make([]messages.TaskAttempt, len(m.Grants)-i)
			}
			task.Attempts, firstAttempts = firstAttempts[:0:1], firstAttempts[1:]
		}
		task.Attempts = append(task.Attempts[max(0, len(task.Attempts)+1-maxRetainedAttempts):], attempt)
		if grant.DesiredState == messages.DesiredRunning && !c.isWaiting {
			j.markRunning(m.Time, c)
		}
	}
}

func (j *job) markRunning(now messages.Time, c *container) {
	j.tasks.setState(c.Task, messages.Running)
	summary := &j.state.Summary
	summary.StartTime = cmp.Or(summary.StartTime, now)
	if j.tasks.isFirstTask(c.Task) {
		summary.Node = c.Node
	}
}

func (j *job) applyGrantsUpdated(m *messages.GrantsUpdated) {
	if m.EvictionReason != "" {
		j.state.EvictionReason = m.EvictionReason
	}
	for _, grant := range m.Grants {
		c := j.liveContainers.findContainer(grant.Serial)
		if c.DesiredState == messages.DesiredHeld && grant.DesiredState == messages.DesiredRunning {
			j.markRunning(m.Time, c)
		}
		if grant.Size != c.Size {
			getLastAttempt(j.tasks.findTask(c.Task)).Size = grant.Size
			j.logWorkerChange(c.Task)
		}
		grant.WorkerDigest = c.WorkerDigest // The records of the first release have no digest.
		j.liveContainers.updateContainer(c, grant)
	}
}

func (j *job) setReservations(reservations []messages.Reservation) {
	summary := &j.state.Summary
	j.state.Reservations = reservations
	summary.ReservedResources, summary.ReservationCount = messages.Resources{}, int32(len(reservations))
	for _, reservation := range reservations {
		summary.ReservedResources = summary.ReservedResources.Add(reservation.Size)
	}
}

// setStopped sets the desired state of grant to stopped, and withdraws its pending resize.
func setStopped(grant *messages.Grant, cause messages.Cause, gracePeriod messages.Duration) {
	grant.DesiredState, grant.StopCause, grant.StopGracePeriod = messages.DesiredStopped, cause, gracePeriod
	grant.RequestedSize = messages.Resources{}
}

func (j *job) stopAllContainers(cause messages.Cause) {
	for _, c := range j.liveContainers.listContainers() {
		if grant := c.buildGrant(); grant.DesiredState != messages.DesiredStopped {
			setStopped(&grant, cause, j.getSpec().Process.GracePeriod)
			j.liveContainers.updateContainer(c, grant)
		}
	}
}

func (j *job) applyClosing(m *messages.Closing) {
	j.state.ClosingRecord, j.state.Asks = m, nil
	if m.Cause != messages.CauseExit {
		j.state.Summary.MasterOutcome = 0 // A cancellation overrides the final state that the master has set.
	}
	j.setReservations(nil)
	j.stopAllContainers(messages.CauseCancelled)
	j.tasks.cancelPendingTasks()
	if j.getSpec().IsUnmanaged {
		j.tasks.setState(0, m.State)
	}
}

// updateSummary derives the job's state from the states of its tasks.
func (j *job) updateSummary(now messages.Time) {
	summary := &j.state.Summary
	counts := summary.Counts
	summary.UsedResources = j.liveContainers.usedResources
	j.state.IsGangRestarting = j.state.IsGangRestarting && j.liveContainers.countContainers() > 0
	if j.liveContainers.countContainers() == 0 {
		j.state.PMIBarriers = nil
	}
	switch closingState := j.state.ClosingRecord; {
	case j.liveContainers.countContainers() == 0 && closingState != nil:
		summary.State, summary.Cause = closingState.State, closingState.Cause
		summary.Message, summary.IsExpired, summary.CancellingUser = closingState.Message, closingState.IsExpired,
			closingState.CancellingUser
	case counts.Pending+counts.Running == 0 && j.liveContainers.countContainers() == 0:
		j.setOutcome()
		j.setReservations(nil)
	case counts.Running > 0 || counts.Succeeded+counts.Failed > 0 && !j.getSpec().HasMaster:
		summary.State = messages.Running
	default:
		summary.State = messages.Pending
	}
	j.updateIdleTime(now)
	if j.hasEnded() {
		summary.EndTime = now
		summary.Listing = j.buildFinalListing()
	}
}

// updateIdleTime opens or closes the interval in which a job that has started runs no task.
func (j *job) updateIdleTime(now messages.Time) {
	summary := &j.state.Summary
	isIdle := summary.Counts.Running == 0 && !j.hasEnded()
	switch {
	case summary.StartTime == 0:
		summary.IdleStartTime, summary.IdleDuration = 0, 0
	case isIdle && summary.IdleStartTime == 0:
		summary.IdleStartTime = now
	case !isIdle && summary.IdleStartTime != 0:
		summary.IdleDuration += max(0, now.Sub(summary.IdleStartTime))
		summary.IdleStartTime = 0
	}
}
