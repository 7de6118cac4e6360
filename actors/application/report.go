package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// dueReports lists the reports that the next Flush must send even if no record was written.
type dueReports struct {
	// needsQueueUsage schedules a UsageReport, and hasRestarted sets its Restarted field.
	needsQueueUsage, hasRestarted bool
	// needsPlannerReport schedules an AppReport, and needsFullReport makes it list all containers.
	needsPlannerReport, needsFullReport bool
	needsSummary                        bool
	// shouldResendStatuses makes the links resend every container status.
	shouldResendStatuses bool
	// hasRejectedGrant and releasedCount notify the planners of grants that a queue or a node did not accept.
	hasRejectedGrant bool
	releasedCount    int32
	// startableCount is the number of startable tasks at the last flush. The count also changes without a record, when
	// a back-off ends.
	startableCount int32
	// outageEnds lets the planners stop metering these containers at their end times.
	outageEnds []messages.OutageEnd
}

// runState is the part of a job's summary that its trigger tracks.
type runState struct {
	state          messages.State
	node           messages.NodeName
	rejectingNodes string
}

// Flush reports to the links, the queue, the planners and the parent, in that order, so that each recipient is notified
// of freed capacity only after the preceding recipients.
func (a *App) Flush(now messages.Time, effects *actors.Effects) {
	pendingReports := a.pendingReports
	a.pendingReports = dueReports{startableCount: a.tasks.countStartableTasks()}
	a.sendExpectedContainers(pendingReports.shouldResendStatuses, effects)
	if a.isDirty || pendingReports.needsQueueUsage {
		a.sendQueueUsage(pendingReports.hasRestarted, effects)
	}
	if a.isDirty || pendingReports.needsPlannerReport || pendingReports.startableCount != a.pendingReports.startableCount {
		asks := a.buildAsks()
		a.releaseStaleReservations(asks, effects)
		a.sendPlannerReport(asks, &pendingReports, effects)
	}
	if (a.isDirty || pendingReports.needsSummary) && (!a.cluster.OmitsLiveSummaries || a.hasEnded()) {
		a.sendSummary(now, effects)
	}
	a.isDirty = false
	a.sendTaskOutcomes(effects)
	a.respondToWatchers(now, effects)
	a.respondToMaster(now, effects)
	a.forwardExplainRequests(now, effects)
	if a.hasEnded() {
		effects.WakeAt(now.Add(actors.RetryInterval))
	} else if a.liveContainers.countContainers() > 0 {
		effects.WakeAt(max(a.getUsageRecordDeadline(), now.Add(actors.RetryInterval)))
	}
}

func (a *App) sendExpectedContainers(shouldResendStatuses bool, effects *actors.Effects) {
	var process *messages.Process
	message := messages.ExpectedContainers{ResendStatuses: shouldResendStatuses}
	for _, h := range a.liveContainers.dirtyNodes {
		message.Containers, message.Process = message.Containers[:0], nil
		message.SequenceNumber, message.EndedContainers = h.sequenceNumber+1, h.endedIDs
		if h.sentCount == 0 {
			message.SequenceNumber, message.EndedContainers = 0, nil
		}
		unsentContainers := h.containers[h.sentCount:]
		h.isDirty, h.sentCount, h.endedIDs, h.sequenceNumber = false, len(h.containers), nil, message.SequenceNumber
		for _, c := range unsentContainers {
			message.Containers = append(message.Containers, messages.Container{
				ID: c.id, Task: c.Task, Attempt: c.attempt, Size: c.Size, Revision: c.Revision,
				NodeGeneration: c.NodeGeneration, Partition: c.Partition, IsNewlyGranted: c.isNewlyGranted,
				DesiredState: c.DesiredState, StopCause: c.StopCause, StopGracePeriod: c.StopGracePeriod,
				JobSpec: a.getJobSpec().Key, WorkerSpec: a.workerSpecs.getKey(c.WorkerDigest),
				CommandSpec: a.workerSpecs.getKey(c.CommandDigest), TimeLimit: a.getChangedTimeLimit(), Chain: c.Chain,
				ImageDigest: a.getImageDigest(c),
			})
			c.isNewlyGranted = false
			// A gang member or a launched worker was accepted while it was held, and so may not have started.
			if c.isAccepted && !a.getSpec().IsGang && c.CommandDigest == 0 {
				continue
			}
			if process == nil {
				process = a.buildProcess()
			}
			message.Process = process
			a.setTaskFields(&message.Containers[len(message.Containers)-1], c)
		}
		effects.Send(h.node.Link(), &message)
		if len(h.containers) == 0 {
			delete(a.liveContainers.containersByNode, h.node)
		}
	}
	a.liveContainers.dirtyNodes = nil
}

// buildProcess returns the process of the job's tasks, without the fields that are in its shared spec.
func (a *App) buildProcess() *messages.Process {
	process := a.buildInlineProcess()
	process.IsLeaseExempt = a.getSpec().IsLeaseExempt()
	return &process
}

// setTaskFields sets the fields of expected that are specific to the task of c: its shell command or its master token.
func (a *App) setTaskFields(expected *messages.Container, c *container) {
	a.setAllocationFields(expected, c)
	switch spec := a.getSpec(); {
	case a.isWorker(c.Task):
	case len(spec.Commands) > 0:
		expected.ShellCommand = a.getShellCommand(c.Task)
	case spec.HasMaster:
		expected.Attempt = a.state.Summary.Attempt
		if a.cluster.MasterToken != nil {
			expected.MasterToken = a.cluster.MasterToken(a.getID(), expected.Attempt)
		}
	}
}

func (a *App) sendQueueUsage(hasRestarted bool, effects *actors.Effects) {
	report := messages.UsageReport{AckedSequence: a.queueAck, HasRestarted: hasRestarted}
	for _, usage := range a.liveContainers.usageByPartition {
		report.Usage = append(report.Usage, messages.UserUsage{
			User: a.state.Summary.User, Partition: usage.Partition, Amount: usage.Amount,
		})
	}
	effects.Send(a.state.Summary.Queue.Address(), &report)
}

func (a *App) sendPlannerReport(asks []messages.Ask, pendingReports *dueReports, effects *actors.Effects) {
	summary, spec := &a.state.Summary, a.getSpec()
	report := messages.Acquire[messages.AppReport]()
	defer messages.Release(report)
	*report = messages.AppReport{
		Containers: report.Containers,
		IsFull:     pendingReports.needsFullReport, IsFinished: a.hasEnded(), Asks: asks, Reservations: a.state.Reservations,
		AckedSequences: a.plannerAcks, HasRejection: pendingReports.hasRejectedGrant,
		LimiterRejectionCount: pendingReports.releasedCount,
		Info: messages.AppInfo{
			Name: summary.Name, User: summary.User, Queue: summary.Queue, Priority: summary.Priority,
			SubmitTime: summary.SubmitTime, Attempt: summary.Attempt, Partition: spec.Partition,
			IsPriorityAdministrative: summary.IsPriorityAdministrative,
			AdvanceReservation:       spec.AdvanceReservation, FailsOnEviction: spec.FailsOnEviction(),
			HasStarted: summary.StartTime != 0 ||
				a.liveContainers.countContainers() > 0, HasMaster: spec.HasMaster, IsGang: spec.IsGang,
			AvoidedNodes: slices.Concat(spec.AvoidedHosts, a.state.Blacklist, a.state.ExcludedNodes),
			HasBacklog: spec.MaxParallel > 0 && getJobWaitReason(&a.state) == "" &&
				a.tasks.countStartableTasks() > a.countRequestedTasks(),
		},
	}
	report.TimeLimitRequest = a.getTimeLimitRequest()
	report.OutageEnds = pendingReports.outageEnds
	changedContainers := a.liveContainers.unreportedContainers
	if pendingReports.needsFullReport {
		changedContainers = a.liveContainers.listContainers()
	} else {
		report.EndedSerials = a.liveContainers.endedSerials
	}
	report.Containers = slices.Grow(report.Containers, len(changedContainers))
	for _, c := range changedContainers {
		if c.isUnreported || pendingReports.needsFullReport && !c.isWaiting {
			c.isUnreported = false
			report.Containers = append(report.Containers, a.buildPlacedContainer(c))
		}
	}
	a.liveContainers.unreportedContainers, a.liveContainers.endedSerials = nil, nil
	a.cluster.SendToPlanners(effects, report)
}

func (a *App) buildPlacedContainer(c *container) messages.PlacedContainer {
	placedContainer := messages.PlacedContainer{
		Serial: c.Serial, Key: c.Key, Node: c.Node, Size: c.Size, GrantTime: c.grantTime,
		IsMaster:   c.Key == messages.MasterKey,
		IsBorrowed: c.IsBorrowed, PreemptorId: c.PreemptorId, MarkTime: c.MarkTime,
		IsStopping: c.DesiredState == messages.DesiredStopped,
	}
	limit := a.getSpec().Process.MaxRuntime()
	if worker := a.workerSpecs.liveSpecs[c.WorkerDigest]; worker != nil {
		limit = a.computeWorkerTimeLimit(worker.Process.Timeout)
	}
	if limit > 0 {
		placedContainer.ExpectedEnd = c.grantTime.Add(limit)
	}
	return placedContainer
}

func (a *App) sendSummary(now messages.Time, effects *actors.Effects) {
	summary := a.buildSummary(now)
	a.addSucceededTasks(summary)
	summary.UnrecordedUsage = a.getUnrecordedUsage()
	effects.Send(messages.Apps, summary)
	summary.UnrecordedUsage = nil
	if summary.Trigger == "" {
		return
	}
	run := runState{state: summary.State, node: summary.Node}
	for _, node := range summary.RejectingNodes {
		run.rejectingNodes += string(node) + ","
	}
	if run != a.sentRunState {
		a.sentRunState = run
		effects.Send(summary.Trigger.Address(), summary)
	}
}

func (a *App) buildSummary(now messages.Time) *messages.AppSummary {
	summary := a.state.Summary
	summary.ResourceSeconds.Accrue(summary.UsedResources, max(0, now.Sub(a.state.LastAccrualTime)))
	if !a.hasEnded() {
		summary.Listing = a.buildLiveListing()
	} else if summary.Listing == nil {
		summary.Listing = a.buildFinalListing() // The first release's checkpoint has none.
	}
	return &summary
}
