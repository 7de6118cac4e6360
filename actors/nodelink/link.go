// Package nodelink is the server's end of each node's connection: its registration, its liveness and
// the containers expected on it. It is internal.
package nodelink

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// After maxLaunchFailures consecutive failed launches a node is quarantined. The duration doubles with each
	// quarantine.
	maxLaunchFailures = 3
	initialQuarantine = 30 * time.Second
	maxQuarantine     = 10 * time.Minute

	keeperUnresponsiveReason = "its keeper process does not respond"
)

// Link is the server's actor for one node.
type Link struct {
	cluster *actors.Cluster
	name    messages.NodeName
	record  messages.NodeRecord
	session session
	specs   sharedSpecs
	jobs    map[messages.AppID]*job
	// dirtyJobs are the jobs to reconcile at the next flush.
	dirtyJobs     []*job
	orphanedUsage messages.Resources
	closedReason  string
	lease         leaseState
	// uptime is Input.Uptime of the latest step.
	uptime messages.Duration
	// isKeeperUnresponsive and isVersionChecked describe the agent that sent the latest report.
	isKeeperUnresponsive, isVersionChecked bool
	// isSuspended is set from a restore until the cluster is resumed, as the node may have been removed after the backup.
	isSuspended bool

	launchFailureCount int
	lastLaunchError    string
	quarantineDuration messages.Duration
	quarantineEndTime  messages.Time
	isEvicting         bool

	publishedView viewState
	// isViewDue and isHeartbeatDue make the next flush send a NodeView and a NodeCommands, even if nothing has changed.
	isViewDue, isHeartbeatDue bool
}

// viewState is the part of a NodeView that changes without a journal record.
type viewState struct {
	state         messages.NodeState
	reason        string
	orphanedUsage messages.Resources
	// leaseExpires is set while lost tasks wait for a lease.
	leaseExpires messages.Time
	// drain is compared separately, because the state and reason of a lost or unhealthy node do not show it.
	drain drainSettings
}

type drainSettings struct {
	isEnabled bool
	deadline  messages.Time
	reason    string
}

// New returns the actor for address: a Link, or the Parent.
func New(cluster *actors.Cluster, address messages.Address) actors.Actor {
	if address.IsParent() {
		return &Parent{names: map[messages.NodeName]struct{}{}}
	}
	return &Link{cluster: cluster, name: messages.NodeName(address.Name), jobs: map[messages.AppID]*job{}}
}

// Apply replaces the whole NodeRecord, which is small.
func (l *Link) Apply(record messages.Message) {
	l.record, l.isViewDue = *record.(*messages.NodeRecord), true
}

// Checkpoint returns the NodeRecord.
func (l *Link) Checkpoint() messages.Message { return &l.record }

func (l *Link) updateRecord(effects *actors.Effects, change func(*messages.NodeRecord)) {
	newRecord := l.record
	change(&newRecord)
	effects.Record(l, &newRecord)
	l.markAllDirty()
}

func (l *Link) isRegistered() bool { return l.record.Generation != 0 }

// Step handles one message.
func (l *Link) Step(input actors.Input, effects *actors.Effects) {
	l.uptime = input.Uptime
	if l.record.IsRemoved && input.Sender.Kind == messages.KindClient {
		effects.Reply(input.Sender, newUnknownNodeError(l.name))
		return
	}
	switch m := input.Message.(type) {
	case *messages.Started:
		l.handleStarted(input.Now, m, effects)
	case *messages.ExtendLease:
		l.extendLease(input.Sender, effects)
	case *messages.Reactivated:
		l.isSuspended = false
	case *messages.ExpectedContainers:
		l.handleExpectedContainers(messages.AppID(input.Sender.ID), m)
	case *messages.NodeReport:
		l.handleReport(input.Now, m, effects)
		l.confirmSpecs(m)
	case *messages.PMIArrival:
		if l.jobs[m.Container.App] != nil {
			effects.Send(m.Container.App.Address(), m)
		}
	case *messages.FetchedSpecs:
		l.handleFetchedSpecs(messages.AppID(input.Sender.ID), m)
	case *messages.NodeSnapshot:
		l.handleSnapshot(input.Now, m, effects)
	case *messages.ReportRequest:
		l.isViewDue = true
		effects.Send(messages.Links, &messages.Done{})
	case *messages.Drain:
		l.handleDrain(input, m, effects)
	case *messages.Resume:
		l.launchFailureCount, l.quarantineDuration, l.quarantineEndTime, l.isEvicting = 0, 0, 0, false
		l.updateRecord(effects, func(r *messages.NodeRecord) {
			r.IsDraining, r.DrainDeadline, r.DrainReason = false, 0, ""
		})
		l.completeRequest(input, messages.Event{Kind: "node_resumed", RequestingUser: m.RequestingUser}, effects)
	case *messages.Relabel:
		l.handleRelabel(input, m, effects)
	case *messages.RemoveNode:
		l.beginRemoval(input, m, effects)
	case *messages.Wake:
		l.handleTick(input.Now, effects)
	}
	l.updateLeases(input.Now, effects)
	if l.record.IsRemoved && l.record.FormerLeaseDuration == 0 {
		l.retireActor(effects)
		return
	}
	l.processDeadlines(input.Now, effects)
}

func (l *Link) handleStarted(now messages.Time, m *messages.Started, effects *actors.Effects) {
	l.isSuspended = l.cluster.CheckSuspension(l.name.Link(), effects)
	if m.CrashCount > 0 {
		// The request is needed only after a crash: at the start of a term, the applications report without a
		// LinkReportRequest.
		effects.Send(messages.Apps, &messages.LinkReportRequest{Node: l.name})
	}
	if l.isRegistered() {
		l.inheritLeases()
		l.publishView(now, effects)
		l.probeNode(effects)
	}
	effects.Send(messages.Links, &messages.Done{})
}

func (l *Link) processDeadlines(now messages.Time, effects *actors.Effects) {
	if l.quarantineEndTime != 0 && now >= l.quarantineEndTime {
		l.quarantineEndTime, l.launchFailureCount = 0, maxLaunchFailures-1
	}
	if l.quarantineEndTime != 0 {
		effects.WakeAt(l.quarantineEndTime)
	}
	if l.record.DrainDeadline != 0 && !l.isEvicting {
		l.isEvicting = now >= l.record.DrainDeadline
		if l.isEvicting {
			l.markAllDirty()
		} else {
			effects.WakeAt(l.record.DrainDeadline)
		}
	}
	if !l.record.IsLost || l.session.isOpening() || len(l.jobs) > 0 {
		effects.WakeAt(l.session.scheduleTick(now, l.getHeartbeatInterval()))
	}
}

func (l *Link) completeRequest(input actors.Input, event messages.Event, effects *actors.Effects) {
	l.emitEvent(input.Now, event, effects)
	l.publishView(input.Now, effects) // Publish before responding, so that the next node list includes the change.
	effects.Reply(input.Sender, nil)
}

func (l *Link) emitEvent(now messages.Time, event messages.Event, effects *actors.Effects) {
	event.Time, event.Node = now, l.name
	effects.EmitEvent(event)
}

func (l *Link) handleDrain(input actors.Input, m *messages.Drain, effects *actors.Effects) {
	if err := messages.CheckText("reason", m.Reason); err != nil {
		effects.Reply(input.Sender, err)
		return
	}
	event := messages.Event{Kind: "node_draining", RequestingUser: m.RequestingUser, Message: m.Reason}
	l.isEvicting = false
	l.updateRecord(effects, func(r *messages.NodeRecord) {
		r.IsDraining, r.DrainDeadline, r.DrainReason = true, 0, cmp.Or(m.Reason, r.DrainReason)
		if m.Deadline != messages.Never {
			r.DrainDeadline = input.Now.Add(m.Deadline)
			event.Message = strings.TrimPrefix(fmt.Sprintf("%s; tasks still running after %s are stopped",
				m.Reason, messages.FormatDuration(m.Deadline)), "; ")
		}
	})
	l.completeRequest(input, event, effects)
}

// describeDrain returns the NodeView.Reason of a node in state, which is NodeDraining or NodeDrained.
func (l *Link) describeDrain(state messages.NodeState) string {
	description := "it is " + string(state)
	if l.record.DrainReason != "" {
		description += ": " + l.record.DrainReason
	}
	if state == messages.NodeDraining && l.record.DrainDeadline != 0 {
		description += "; its tasks are stopped at " + l.record.DrainDeadline.String()
	}
	return description
}

func (l *Link) handleRelabel(input actors.Input, m *messages.Relabel, effects *actors.Effects) {
	if err := messages.CheckPartition(m.Partition); err != nil {
		effects.Reply(input.Sender, err)
		return
	}
	l.updateRecord(effects, func(r *messages.NodeRecord) { r.IsRelabelled, r.Partition = true, m.Partition })
	l.completeRequest(input, messages.Event{Kind: "node_relabelled", RequestingUser: m.RequestingUser, Message: "now in " +
		m.Partition.Describe()}, effects)
}

func (l *Link) getPartition() messages.Partition {
	if l.record.IsRelabelled {
		return l.record.Partition
	}
	return l.record.Info.Partition
}

func (l *Link) recordLaunchResult(now messages.Time, status *messages.ContainerStatus, effects *actors.Effects) {
	switch result := status.Result; {
	case result != nil && result.IsNodeFault:
		l.launchFailureCount++
		l.lastLaunchError = result.Message
	case result != nil && !result.IsRejected || status.Phase == messages.PhaseRunning && status.Image == nil:
		l.launchFailureCount, l.quarantineDuration = 0, 0
	}
	if l.launchFailureCount >= maxLaunchFailures && l.quarantineEndTime == 0 {
		l.quarantineDuration = min(maxQuarantine, max(initialQuarantine, 2*l.quarantineDuration))
		l.quarantineEndTime = now.Add(l.quarantineDuration)
		l.emitEvent(now, messages.Event{Kind: "node_unhealthy", Message: l.computeView().reason}, effects)
	}
}

func (l *Link) computeView() viewState {
	view := viewState{state: messages.NodeReady, orphanedUsage: l.orphanedUsage}
	switch {
	case l.record.IsLost && l.isKeeperUnresponsive:
		view.state, view.reason = messages.NodeLost, keeperUnresponsiveReason
	case l.record.IsLost:
		view.state, view.reason = messages.NodeLost, "its agent has not been heard from"
	case l.isKeeperUnresponsive:
		view.state, view.reason = messages.NodeUnhealthy, keeperUnresponsiveReason
	case l.record.IsDraining && l.mayHaveLiveContainers():
		view.state, view.reason = messages.NodeDraining, l.describeDrain(messages.NodeDraining)
	case l.record.IsDraining:
		view.state, view.reason = messages.NodeDrained, l.describeDrain(messages.NodeDrained)
	case l.isSuspended:
		view.reason = actors.SuspensionMessage
	case l.quarantineEndTime != 0:
		view.state = messages.NodeUnhealthy
		view.reason = fmt.Sprintf("quarantined until %s, because launches keep failing: %s", l.quarantineEndTime,
			l.lastLaunchError)
	case !l.session.isSynced() || l.session.isUnresponsive():
		view.reason = "waiting to hear from its agent"
	default:
		view.reason = l.closedReason
	}
	return view
}

func (l *Link) publishView(now messages.Time, effects *actors.Effects) {
	view := l.computeView()
	view.leaseExpires = l.getPendingLeaseExpiry(now)
	view.drain = drainSettings{l.record.IsDraining, l.record.DrainDeadline, l.record.DrainReason}
	if !l.isRegistered() || view == l.publishedView && !l.isViewDue {
		return
	}
	l.publishedView, l.isViewDue = view, false
	if l.record.IsRemoved {
		l.cluster.SendToPlanners(effects, l.buildRemovedView())
		return
	}
	info := l.record.Info
	info.Partition = l.getPartition()
	l.cluster.SendToPlanners(effects, &messages.NodeView{
		Info: info, State: view.state, Generation: l.record.Generation,
		Reason: messages.Printable(view.reason), IsOpen: view.reason == "",
		OrphanedResources: view.orphanedUsage, LeaseExpiryTime: view.leaseExpires,
		IsDraining: view.drain.isEnabled, DrainDeadline: view.drain.deadline, DrainReason: view.drain.reason,
	})
}

// computeNextGeneration returns a generation greater than all earlier ones, including those of a removed node with the
// same name.
func computeNextGeneration(lastGeneration messages.NodeGeneration, now messages.Time) messages.NodeGeneration {
	return max(lastGeneration+1, messages.NodeGeneration(now))
}
