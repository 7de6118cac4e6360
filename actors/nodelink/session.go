package nodelink

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxHeartbeatInterval = 3 * time.Second
	// A node that has missed maxMissedHeartbeats heartbeats receives no new containers, and another agent may register
	// under its name.
	maxMissedHeartbeats = 3
	// A duplicate agent is rejected once the current agent has sent this many reports since the duplicate appeared.
	requiredHeartbeatCount = 2
)

// sessionState is the state of the handshake between a link and its node.
//
// From any state, beginSession sends a Sync and enters sessionOpening, and the loss or removal of the node enters
// sessionClosed. In either opening state, the node's snapshot enters sessionSynced. Without a snapshot, the first tick
// enters sessionOpeningOverdue and the second sessionClosed.
type sessionState int

const (
	// sessionClosed means that no handshake is in progress. The link probes a node that is not lost at each tick.
	sessionClosed sessionState = iota
	// sessionOpening means that the link has sent a Sync since the last tick, and is waiting for the node's snapshot.
	sessionOpening
	// sessionOpeningOverdue means that the snapshot did not arrive before a tick. The handshake times out at the next
	// tick.
	sessionOpeningOverdue
	// sessionSynced means that the link has applied the snapshot, and exchanges numbered commands and reports.
	sessionSynced
)

// session holds the state and sequence numbers of the exchange between a link and one incarnation of its node.
type session struct {
	id                         messages.Session
	instance                   messages.Incarnation
	state                      sessionState
	sentNumber, receivedNumber uint64
	// batchesSinceTick counts the NodeCommands since the last tick that were not plain heartbeats. The response to such
	// a batch makes a heartbeat unnecessary.
	batchesSinceTick int

	// ticksSinceReport counts ticks instead of time, so that a clock step or a server pause does not time the node out.
	ticksSinceReport int
	nextTick         messages.Time

	// duplicateInstance is another agent that uses the node's name. reportsSinceDuplicate counts the current agent's
	// reports since duplicateInstance was detected.
	duplicateInstance     messages.Incarnation
	reportsSinceDuplicate int
}

func (s *session) isOpening() bool {
	return s.state == sessionOpening || s.state == sessionOpeningOverdue
}

func (s *session) isSynced() bool { return s.state == sessionSynced }

func (s *session) isUnresponsive() bool { return s.ticksSinceReport >= maxMissedHeartbeats }

func (s *session) scheduleTick(now messages.Time, interval messages.Duration) messages.Time {
	if tickDeadline := now.Add(interval); s.nextTick == 0 || s.nextTick > tickDeadline {
		// Aligned ticks wake an idle server once for many links, and let the transport batch their messages.
		s.nextTick = tickDeadline - tickDeadline%messages.Time(interval/8)
	}
	return s.nextTick
}

func (l *Link) getHeartbeatInterval() messages.Duration {
	return min(maxHeartbeatInterval, l.cluster.NodeTimeout/6)
}

// probeNode sends a Sync without an instance, to which any agent with the node's name responds with a NodeReport.
func (l *Link) probeNode(effects *actors.Effects) {
	effects.Send(l.name.Address(), &messages.Sync{Epoch: l.cluster.Epoch})
}

// beginSession starts a new session with instance. It is the only recovery from a sequence gap, a reconnect, a restart
// of either end or a new epoch.
func (l *Link) beginSession(now messages.Time, instance messages.Incarnation, effects *actors.Effects) {
	s := &l.session
	s.id = max(s.id+1, messages.Session(now))
	s.instance, s.state = instance, sessionOpening
	l.lease.request, l.lease.isResumeGranted = messages.LeaseRequest{}, false
	effects.Send(l.name.Address(), &messages.Sync{
		Epoch: l.cluster.Epoch, Session: s.id, Instance: instance, HeartbeatInterval: l.getHeartbeatInterval(),
		Features: messages.AllFeatures,
	})
}

func (l *Link) handleReport(now messages.Time, m *messages.NodeReport, effects *actors.Effects) {
	s := &l.session
	isSameInstance := m.Instance == s.instance
	if !isSameInstance && m.History != l.record.History && l.isRegistered() && !l.record.IsLost && !s.isUnresponsive() {
		l.handleDuplicateAgent(m.Instance, effects)
		return
	}
	l.isKeeperUnresponsive = m.IsKeeperUnresponsive
	if !m.IsKeeperUnresponsive {
		s.ticksSinceReport = 0
	}
	s.reportsSinceDuplicate++
	isCurrentSession := isSameInstance && m.Epoch == l.cluster.Epoch && m.Session == s.id
	if m.Epoch == l.cluster.Epoch {
		s.id = max(s.id, m.Session)
	}
	switch {
	case isSameInstance && s.isOpening() && !isCurrentSession:
		// The node sent the report before it received the Sync.
	case isSameInstance && s.isSynced() && m.SequenceNumber != 0 &&
		(!isCurrentSession || m.SequenceNumber <= s.receivedNumber):
		// The report is stale or a duplicate.
	case isCurrentSession && s.isSynced() && m.SequenceNumber == s.receivedNumber+1:
		s.receivedNumber, l.closedReason = m.SequenceNumber, m.CloseReason
		l.acceptLeaseRequest(m.Lease, effects)
		for i := range m.Statuses {
			l.recordLaunchResult(now, &m.Statuses[i], effects)
			l.applyStatus(&m.Statuses[i])
		}
	default:
		l.beginSession(now, m.Instance, effects)
	}
}

// handleDuplicateAgent handles an agent with the node's name but another keeper history: either a second machine, or
// the same machine after a reboot or the loss of its data directory. Only in the first case does the current agent
// keep reporting.
func (l *Link) handleDuplicateAgent(instance messages.Incarnation, effects *actors.Effects) {
	s := &l.session
	if s.duplicateInstance != instance {
		s.duplicateInstance, s.reportsSinceDuplicate = instance, 0
	}
	if s.reportsSinceDuplicate < requiredHeartbeatCount {
		l.isHeartbeatDue = true
		return
	}
	effects.Send(l.name.Address(), &messages.Rejected{Instance: instance, Message: fmt.Sprintf(
		"another agent is running as node %q; "+
			"start this one with a different --name and an empty --data-dir, or stop the other agent first", l.name)})
}

func (l *Link) handleSnapshot(now messages.Time, m *messages.NodeSnapshot, effects *actors.Effects) {
	s := &l.session
	if !s.isOpening() || m.Instance != s.instance || m.Epoch != l.cluster.Epoch || m.Session != s.id {
		return
	}
	m.Info.Name = l.name
	if err := m.Info.Check(); err != nil {
		effects.Send(l.name.Address(), &messages.Rejected{Instance: m.Instance, Message: err.Error()})
		return
	}
	s.state, s.sentNumber, s.receivedNumber, s.ticksSinceReport = sessionSynced, 0, 0, 0
	l.closedReason, l.isKeeperUnresponsive = m.CloseReason, false
	l.checkVersion(now, &m.Info, effects)
	l.registerNode(now, m, effects)
	l.acceptLeaseRequest(m.Lease, effects)
	l.replaceStatuses(m.Statuses)
}

func (l *Link) registerNode(now messages.Time, m *messages.NodeSnapshot, effects *actors.Effects) {
	if changes := DescribeInfoChanges(&l.record.Info, &m.Info); changes != "" && l.isRegistered() && !l.record.IsRemoved {
		l.emitEvent(now, messages.Event{Kind: "node_changed", Message: changes}, effects)
	}
	event := messages.Event{Kind: "node_joined", Message: "with " + m.Info.Capacity.String()}
	switch {
	case !l.isRegistered() || l.record.IsRemoved:
	case l.record.IsLost:
		event.Kind = "node_returned"
	case m.History != l.record.History:
		event.Kind, event.Message = "node_returned", "after a reboot or with a new data directory; its previous tasks are lost"
	default:
		if string(messages.Encode(&m.Info)) != string(messages.Encode(&l.record.Info)) {
			l.updateRecord(effects, func(r *messages.NodeRecord) { r.Info = m.Info })
		}
		return
	}
	l.updateRecord(effects, func(r *messages.NodeRecord) {
		// A keeper that reconnects before its lease expires retains its tasks, because no task has been reported lost.
		if m.History != r.History || r.LeaseDuration == 0 {
			r.Generation = computeNextGeneration(r.Generation, now)
			l.supersedeLease(r, m.EndedHistories)
		}
		r.Info, r.History, r.IsLost, r.IsRemoved = m.Info, m.History, false, false
	})
	l.emitEvent(now, event, effects)
}

// checkVersion emits an event if the agent's version differs from the server's, once for each term and agent version.
func (l *Link) checkVersion(now messages.Time, info *messages.NodeInfo, effects *actors.Effects) {
	isRepeat := l.isVersionChecked && info.Version == l.record.Info.Version
	l.isVersionChecked = true
	if isRepeat || info.Version == l.cluster.Version {
		return
	}
	l.emitEvent(now, messages.Event{Kind: "node_version_mismatch",
		Message: info.DescribeVersionMismatch(l.cluster.Version)}, effects)
}

func (l *Link) handleTick(now messages.Time, effects *actors.Effects) {
	s := &l.session
	if now < s.nextTick {
		return
	}
	s.nextTick = 0
	l.resendUnacknowledgedMessages(effects)
	if l.record.IsLost && !s.isOpening() {
		return
	}
	hasTimedOut := messages.Duration(s.ticksSinceReport)*l.getHeartbeatInterval() >= l.cluster.NodeTimeout
	hasRecentResponse := s.batchesSinceTick > 0 && s.ticksSinceReport == 0 && !l.lease.isRequestStale
	s.ticksSinceReport, s.batchesSinceTick = s.ticksSinceReport+1, 0
	l.lease.isRequestStale = l.lease.request.IsSet()
	switch {
	case hasTimedOut && !l.isRegistered():
		l.rejectRemovedNode(effects)
		l.updateRecord(effects, func(r *messages.NodeRecord) { r.IsRemoved = true })
	case hasTimedOut:
		l.markLost(now, effects)
	case s.isSynced():
		l.isHeartbeatDue = l.isHeartbeatDue || !hasRecentResponse
	case s.state == sessionOpening:
		s.state = sessionOpeningOverdue
	default:
		s.state = sessionClosed
		l.probeNode(effects)
	}
}

func (l *Link) markLost(now messages.Time, effects *actors.Effects) {
	l.session.state = sessionClosed
	if l.record.IsLost {
		return
	}
	l.updateRecord(effects, func(r *messages.NodeRecord) {
		r.IsLost = true
		// A new generation marks the node's containers as lost. While a lease is valid, updateLeases defers the new
		// generation until the lease expires.
		if r.LeaseDuration == 0 || l.uptime >= l.lease.expiry {
			r.LeaseDuration, r.Generation = 0, computeNextGeneration(r.Generation, now)
		}
	})
	l.replaceStatuses(nil)
	message := "not heard from for " + messages.FormatDuration(l.cluster.NodeTimeout)
	if l.isKeeperUnresponsive {
		message = keeperUnresponsiveReason
	}
	if expiry := l.getPendingLeaseExpiry(now); expiry != 0 {
		message += "; its tasks are lost when its lease expires at " + expiry.String()
	}
	l.emitEvent(now, messages.Event{Kind: messages.EventNodeLost, Message: message}, effects)
}
