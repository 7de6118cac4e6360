package nodelink

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// extensionWindow is the period after an ExtendLease in which a link grants long leases. If the server is still active
// at the end of the period, the announced outage did not happen.
const extensionWindow = 30 * time.Second

// leaseState tracks until when tasks may execute on the node. Its times are on the server's uptime clock.
//
// A keeper's lease counts from its request. The link receives the request later than that, so the time
// of receipt plus the granted duration and a margin is an upper bound on the expiry. A task is reported
// lost only after that bound, unless its own keeper reports that it has ended.
type leaseState struct {
	// request is the keeper's latest lease request in this session. Each NodeCommands message grants it.
	request messages.LeaseRequest
	// isRequestStale is set from a tick until the next request. An unsolicited report, or a report for an older keeper,
	// contains no lease request and therefore cannot replace a heartbeat.
	isRequestStale bool
	// expiry bounds the lease of the current history's keeper, and formerExpiry bounds the leases of earlier histories.
	expiry, formerExpiry messages.Duration
	// isResumeGranted is set once this session has sent a stop command for every unexpected container.
	isResumeGranted bool
	// extensionDeadline is non-zero while long leases are granted, and extensionWaiters await the keeper's confirmation.
	extensionDeadline messages.Duration
	extensionWaiters  []messages.Address
}

// inheritLeases assumes that an earlier incarnation or leader granted the recorded leases at the latest possible time.
func (l *Link) inheritLeases() {
	bound := l.record.LeaseDuration
	if bound != 0 && l.record.LeaseCluster != l.cluster.Epoch.Cluster {
		// The cluster was restored, and the original may have granted a long lease after the backup.
		bound = max(bound, l.cluster.LongLease)
	}
	if bound != 0 {
		l.lease.expiry = l.uptime + messages.MaxLeaderOverlap + bound
	}
	if l.record.FormerLeaseDuration != 0 {
		l.lease.formerExpiry = l.uptime + messages.MaxLeaderOverlap + l.record.FormerLeaseDuration
	}
}

// getLeaseBound returns the duration of the leases that the link grants now, with their margin.
func (l *Link) getLeaseBound() messages.Duration {
	if l.lease.extensionDeadline != 0 {
		return max(l.cluster.LongLease, l.cluster.NodeTimeout)
	}
	return l.cluster.NodeTimeout
}

// acceptLeaseRequest handles a request from the current session. Each grant replaces the keeper's
// lease, so the request's remainder supersedes any bound from before the session.
func (l *Link) acceptLeaseRequest(request messages.LeaseRequest, effects *actors.Effects) {
	if !request.IsSet() {
		return
	}
	l.lease.request, l.lease.isRequestStale = request, false
	l.setLeaseBound(max(l.getLeaseBound(), request.RemainingDuration+messages.LeaseMargin(l.cluster.NodeTimeout)), effects)
	if request.RemainingDuration > l.cluster.NodeTimeout {
		l.respondToExtensionWaiters(effects)
	}
}

// setLeaseBound journals a longer bound before any lease grant that depends on the bound is sent.
func (l *Link) setLeaseBound(bound messages.Duration, effects *actors.Effects) {
	l.lease.expiry = l.uptime + bound
	isLonger := bound > l.record.LeaseDuration
	isBackToNormal := bound == l.cluster.NodeTimeout && bound < l.record.LeaseDuration
	if isLonger || isBackToNormal || l.record.LeaseCluster != l.cluster.Epoch.Cluster {
		l.updateRecord(effects, func(r *messages.NodeRecord) {
			r.LeaseDuration, r.LeaseCluster = bound, l.cluster.Epoch.Cluster
		})
	}
}

// buildLeaseGrant returns the grant for the next NodeCommands message, or the zero value if the node uses no leases.
func (l *Link) buildLeaseGrant() messages.LeaseGrant {
	if !l.lease.request.IsSet() {
		return messages.LeaseGrant{}
	}
	return messages.LeaseGrant{
		RequestTime: l.lease.request.RequestTime,
		Duration:    l.getLeaseBound() - messages.LeaseMargin(l.cluster.NodeTimeout),
		MayResume:   l.lease.isResumeGranted,
	}
}

// updateResumeGrant lets frozen tasks resume once every job with a live container has reported its expected
// containers.
func (l *Link) updateResumeGrant() {
	if l.lease.isResumeGranted || !l.lease.request.IsSet() || !l.session.isSynced() {
		return
	}
	for _, j := range l.jobs {
		if !j.isReported && j.hasContainer((*containerEntry).isLiveOnNode) {
			return
		}
	}
	l.lease.isResumeGranted, l.isHeartbeatDue = true, true
}

// extendLease grants a long lease to a node that is reachable. An unresponsive node has probably failed, and a long
// lease would only delay the requeue of its tasks.
func (l *Link) extendLease(requester messages.Address, effects *actors.Effects) {
	if !l.lease.request.IsSet() || !l.session.isSynced() || l.session.isUnresponsive() {
		effects.Reply(requester, nil)
		return
	}
	l.lease.extensionDeadline = l.uptime + extensionWindow
	l.lease.extensionWaiters = append(l.lease.extensionWaiters, requester)
	l.setLeaseBound(max(l.getLeaseBound(), l.lease.expiry-l.uptime), effects)
	l.isHeartbeatDue = true
}

func (l *Link) respondToExtensionWaiters(effects *actors.Effects) {
	for _, requester := range l.lease.extensionWaiters {
		effects.Reply(requester, nil)
	}
	l.lease.extensionWaiters = nil
}

// supersedeLease is called when a keeper with another history registers under the node's name. The previous keeper may
// still run tasks elsewhere, unless the new keeper reports that the previous keeper ended in the same directory.
func (l *Link) supersedeLease(record *messages.NodeRecord, endedHistories []messages.KeeperHistory) {
	if !slices.Contains(endedHistories, record.History) {
		l.lease.formerExpiry = max(l.lease.formerExpiry, l.lease.expiry)
	}
	l.lease.expiry = 0
	record.LeaseDuration, record.FormerLeaseDuration = 0, max(0, l.lease.formerExpiry-l.uptime)
}

// updateLeases applies the expiries that are due, and sets the timer for the next expiry.
func (l *Link) updateLeases(now messages.Time, effects *actors.Effects) {
	isDue := func(deadline messages.Duration) bool {
		if l.uptime < deadline {
			effects.WakeAt(now.Add(deadline - l.uptime))
		}
		return l.uptime >= deadline
	}
	if l.lease.extensionDeadline != 0 && isDue(l.lease.extensionDeadline) {
		l.lease.extensionDeadline = 0
		l.respondToExtensionWaiters(effects)
		// A new session invalidates the long grants in flight, which later requests would not account for.
		if l.session.isSynced() {
			l.beginSession(now, l.session.instance, effects)
		}
	}
	if l.record.IsLost && l.record.LeaseDuration != 0 && isDue(l.lease.expiry) {
		l.updateRecord(effects, func(r *messages.NodeRecord) {
			r.LeaseDuration, r.Generation = 0, computeNextGeneration(r.Generation, now)
		})
	}
	if l.record.FormerLeaseDuration != 0 && isDue(l.lease.formerExpiry) {
		l.updateRecord(effects, func(r *messages.NodeRecord) { r.FormerLeaseDuration = 0 })
	}
}

// isSuperseded reports whether the container may have been reported to its job as lost, or belongs to a cluster from
// before a restore. Such a container must never start or resume.
func (l *Link) isSuperseded(entry *containerEntry) bool {
	return entry.sharedFields.NodeGeneration != l.record.Generation || entry.id.Cluster != l.cluster.Epoch.Cluster
}

// isLossWithheld reports whether the container may still execute under the lease of an earlier history.
func (l *Link) isLossWithheld(entry *containerEntry) bool {
	return l.record.FormerLeaseDuration != 0 && entry.result != nil && entry.result.Cause == messages.CauseLost &&
		l.isSuperseded(entry)
}

// getPendingLeaseExpiry returns the wall-clock time, to the second, until which lost tasks wait for a lease, or zero.
func (l *Link) getPendingLeaseExpiry(now messages.Time) messages.Time {
	var expiry messages.Duration
	if l.record.IsLost && l.record.LeaseDuration != 0 && len(l.jobs) > 0 {
		expiry = l.lease.expiry
	}
	if l.record.FormerLeaseDuration != 0 && l.hasContainer(l.isLossWithheld) {
		expiry = max(expiry, l.lease.formerExpiry)
	}
	if expiry == 0 {
		return 0
	}
	return messages.TimeOf(now.Add(expiry - l.uptime).Std().Round(time.Second))
}
