// Package application implements the actor of each job, which owns the desired state of its containers, and the parent
// of these actors, which owns job ids and idempotency keys. It is internal.
package application

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// gangAcceptTimeout is how long a gang waits for all its nodes to accept their containers.
const gangAcceptTimeout = 30 * time.Second

// App is the actor of one job: its durable state, and its pending reports and requests.
type App struct {
	job
	cluster *actors.Cluster

	// queueAck is the sequence id of the last proposal received from the queue, and plannerAcks stores the same for
	// each planner.
	queueAck       messages.SequenceID
	plannerAcks    []messages.SequenceID
	pendingReports dueReports
	// sentRunState is the part of the summary that was last sent to the job's trigger.
	sentRunState runState
	// startTime is the time at which this incarnation started. The outage before it began at outageStart or later.
	startTime, outageStart messages.Time
	// isSuspended is set from a restore until the cluster is resumed. A suspended job has no asks.
	isSuspended bool
	// masterDeadline is the time by which the running master must send its next request. It is not durable, so a server
	// outage does not count toward JobSpec.MasterTimeout.
	masterDeadline messages.Time
	// timeLimitUpdate is nil unless a change of the time limit waits for its review.
	timeLimitUpdate      *timeLimitUpdate
	lastTimeLimitRequest messages.SequenceID
	// clientDeadline is the same for JobSpec.ClientTimeout.
	clientDeadline  messages.Time
	pendingBarriers map[messages.PMIGroupID]*pendingBarrier
	chainEstimator  chainEstimator

	// dependentIDs contains the jobs that have sent WatchTasks.
	dependentIDs map[messages.AppID]struct{}

	watchers         []watcher
	pendingAllocates []pendingAllocate
	explainRequests  []explainRequest
	// deferredRequests are the requests that only the parent can serve, after this actor has retired.
	deferredRequests []actors.Input
}

// New returns the actor for address: an App, or the Parent.
func New(cluster *actors.Cluster, address messages.Address) actors.Actor {
	if address.IsParent() {
		return newParent(cluster)
	}
	return &App{cluster: cluster, plannerAcks: make([]messages.SequenceID, cluster.PlannerCount)}
}

// Step handles one message.
func (a *App) Step(input actors.Input, effects *actors.Effects) {
	hadEnded := a.hasEnded()
	switch m := input.Message.(type) {
	case *messages.Proposal:
		a.handleProposal(input, m, effects)
	case *messages.ContainerStatusUpdate:
		a.handleStatusUpdate(input.Now, m, effects)
	case *messages.ExpectedContainersRequest:
		a.liveContainers.markForResend(messages.NodeName(input.Sender.Name))
	case *messages.TimeLimitReview:
		a.handleTimeLimitReview(input.Now, m, effects)
	case *messages.PMIArrival:
		a.handlePMIArrival(input, m, effects)
	case *messages.FetchSpecs:
		a.sendSpecs(input.Sender, m, effects)
	case *messages.UsageRequest:
		a.acknowledgeQueue(m.Queue, m.Sequence, effects)
	case *messages.ReportRequest:
		a.handleReportRequest(effects)
	case *messages.LinkReportRequest:
		a.handleLinkReportRequest(m.Node)
	case *messages.PlannerReportRequest:
		a.pendingReports.needsPlannerReport, a.pendingReports.needsFullReport, a.pendingReports.needsSummary = true,
			true, true
	case *messages.Started:
		a.handleStarted(input.Now, m, effects)
	case *messages.Reactivated:
		a.isSuspended = false
		a.pendingReports.needsPlannerReport = true
	case *messages.Finished:
		a.handleFinished(input.Now, m, effects)
	case *messages.SingletonReleased:
		a.handleSingletonReleased(m, effects)
	case *messages.WatchTasks:
		a.handleWatchTasks(input.Sender, effects)
	case *messages.TaskOutcomes:
		a.handleTaskOutcomes(input.Now, m, effects)
	case *messages.Wake:
		a.pendingReports.needsSummary = a.pendingReports.needsSummary || a.hasEnded()
		a.recordPeriodicUsage(input.Now, effects)
	default:
		a.handleUserRequest(input, effects)
	}
	a.processDeadlines(input.Now, effects)
	a.announceStart(input.Now, effects)
	if a.hasEnded() && !hadEnded {
		a.archiveJob(effects)
		a.finishTimeLimitUpdate(newEndedError(a.getID()), effects)
	}
}

func (a *App) handleStarted(now messages.Time, m *messages.Started, effects *actors.Effects) {
	// The queue needs no usage report from a job that has no containers and has not lost a proposal in a crash.
	a.pendingReports = dueReports{
		needsQueueUsage: m.CrashCount > 0 || a.liveContainers.countContainers() > 0,
		hasRestarted:    true, needsPlannerReport: true, needsFullReport: true, needsSummary: true,
		shouldResendStatuses: true,
	}
	a.isDirty, a.startTime = false, now
	a.skipUsageSinceBackup(effects)
	a.outageStart = a.state.LastAccrualTime
	a.lastTimeLimitRequest.Incarnation = m.Incarnation
	a.isSuspended = a.cluster.CheckSuspension(a.getID().Address(), effects)
	a.liveContainers.markAllForResend()
	a.watchDependencies(effects)
	if m.CrashCount > 0 {
		effects.Send(messages.Apps, &messages.TaskWatchersLost{App: a.getID()})
	}
	if m.CrashCount >= actors.CrashLimit && a.isActive() {
		reason := "internal error: the job's actor kept crashing: " + messages.Printable(m.PanicMessage)
		effects.Record(a, &messages.Closing{Time: now, State: messages.Failed, Cause: messages.CauseLost, Message: reason})
	}
}

// handleReportRequest schedules every report again. A parent that restarts sends the request, because the restart
// discards its watchers and can drop a LinkReportRequest or a PlannerReportRequest.
func (a *App) handleReportRequest(effects *actors.Effects) {
	a.liveContainers.markAllForResend()
	a.pendingReports.shouldResendStatuses, a.pendingReports.needsPlannerReport = true, true
	a.pendingReports.needsFullReport, a.pendingReports.needsSummary = true, true
	a.watchDependencies(effects)
}

// handleLinkReportRequest schedules the full list of expected containers for node, or for all nodes if node is empty.
func (a *App) handleLinkReportRequest(node messages.NodeName) {
	if node == "" {
		a.liveContainers.markAllForResend()
	} else if a.liveContainers.countOnNode(node) > 0 {
		a.liveContainers.markForResend(node)
		a.pendingReports.shouldResendStatuses = true
	}
}

func (a *App) watchDependencies(effects *actors.Effects) {
	for _, dependency := range a.state.PendingDependencies {
		effects.Send(messages.Apps, &messages.Watch{App: dependency.App})
	}
	if a.state.AwaitsSingleton {
		effects.Send(messages.Apps, &messages.WatchSingleton{App: a.getID()})
	}
	a.watchPrerequisites(effects)
}

func (a *App) handleFinished(now messages.Time, m *messages.Finished, effects *actors.Effects) {
	if m.App == a.getID() {
		if a.hasEnded() {
			a.retireActor(now, effects)
		}
		return
	}
	isDependency := false
	for _, dependency := range a.state.PendingDependencies {
		if dependency.App != m.App || !a.isActive() {
			continue
		}
		isDependency = true
		if !dependency.IsSatisfiedBy(m.State) {
			reason := "its dependency " + dependency.DescribeViolation()
			effects.Record(a, &messages.Closing{
				Time: now, State: messages.Cancelled, Cause: messages.CauseDependency, Message: reason,
			})
		}
	}
	if isDependency && a.isActive() {
		effects.Record(a, &messages.Unblocked{App: m.App})
	}
}

// processDeadlines handles the deadlines that have passed, and requests a Wake for the others.
func (a *App) processDeadlines(now messages.Time, effects *actors.Effects) {
	if !a.isActive() {
		return
	}
	if nextRetryTime := a.tasks.promoteDelayedTasks(now); nextRetryTime != 0 {
		effects.WakeAt(nextRetryTime)
	}
	a.processBeginTime(now, effects)
	if deadline := a.getSpec().StartDeadline; deadline != 0 && a.state.Summary.StartTime == 0 &&
		a.liveContainers.countContainers() == 0 {
		if now < deadline {
			effects.WakeAt(deadline)
		} else {
			reason := fmt.Sprintf("it could not start by its deadline, %s", deadline)
			effects.Record(a, &messages.Closing{
				Time: now, State: messages.Cancelled, Cause: messages.CauseCancelled, Message: reason, IsExpired: true,
			})
		}
	}
	if a.getSpec().IsGang {
		a.processHeldGang(now, effects)
	}
	a.expireUnlaunchedContainers(now, effects)
	if a.getSpec().IsClientAllocation() && a.isActive() {
		a.enforceClientTimeout(now, effects)
	}
	if a.getSpec().MasterTimeout > 0 {
		a.enforceMasterTimeout(now, effects)
	}
}

// processHeldGang starts a held gang once every node has accepted its containers, and stops the containers after
// gangAcceptTimeout.
func (a *App) processHeldGang(now messages.Time, effects *actors.Effects) {
	if a.liveContainers.heldCount == 0 || a.state.IsGangRestarting {
		return
	}
	deadline := a.liveContainers.findContainer(a.state.LastSerial).grantTime.Add(gangAcceptTimeout)
	switch {
	case a.liveContainers.unacceptedCount == 0:
		a.updateGrants(now, a.liveContainers.listContainers(), effects, func(g *messages.Grant) {
			g.DesiredState = messages.DesiredRunning
		})
	case now >= deadline:
		a.updateGrants(now, a.liveContainers.listContainers(), effects, func(g *messages.Grant) {
			g.DesiredState, g.StopCause = messages.DesiredStopped, messages.CauseCancelled
		})
	default:
		effects.WakeAt(deadline)
	}
}

func (a *App) updateGrants(
	now messages.Time, containers []*container, effects *actors.Effects, change func(*messages.Grant),
) {
	grantUpdate := messages.GrantsUpdated{Time: now, Grants: make([]messages.Grant, len(containers))}
	for i, c := range containers {
		grantUpdate.Grants[i] = c.buildGrant()
		change(&grantUpdate.Grants[i])
	}
	if len(containers) > 0 {
		effects.Record(a, &grantUpdate)
	}
}

// archiveJob writes the job to the history in the commit that ends it, so it is written exactly once.
func (a *App) archiveJob(effects *actors.Effects) {
	summary := &a.state.Summary
	a.recordUsage(summary.EndTime, effects)
	effects.Archive(a.buildSnapshot())
	a.emitEvent(summary.EndTime, a.buildEndEvent(), effects)
}

// retireActor stops the actor. It is called after the parent has recorded the job's end.
func (a *App) retireActor(now messages.Time, effects *actors.Effects) {
	a.Flush(now, effects)
	for _, input := range a.deferredRequests {
		effects.SendAs(input.Sender, input.Recipient, input.Message)
	}
	effects.Retire()
}

func (a *App) emitEvent(now messages.Time, event messages.Event, effects *actors.Effects) {
	summary := &a.state.Summary
	event.Time, event.App, event.Owner = now, summary.ID, summary.User
	event.Queue, event.Trigger = summary.Queue, summary.Trigger
	effects.EmitEvent(event)
}
