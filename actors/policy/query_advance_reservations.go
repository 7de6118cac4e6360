package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxOverlappingApps is the maximum length of AdvanceReservationView.OverlappingApps.
const maxOverlappingApps = 20

// ListAdvanceReservations returns the advance reservations that have not ended, with the tasks that each would stop.
func (e *Engine) ListAdvanceReservations() *messages.AdvanceReservationViews {
	list := &messages.AdvanceReservationViews{Views: make([]messages.AdvanceReservationView, len(e.advance.unexpired))}
	views := map[*advanceReservation]*messages.AdvanceReservationView{}
	overlappingApps := map[*advanceReservation]map[messages.AppID]struct{}{}
	for i, r := range e.advance.unexpired {
		list.Views[i].Reservation = *r
		views[r], overlappingApps[r] = &list.Views[i], map[messages.AppID]struct{}{}
	}
	for _, n := range e.nodes {
		if n.status == nodeUnknown {
			continue
		}
		for _, r := range n.advanceReservations {
			views[r].NodeCount++
		}
		for _, c := range n.containers {
			if r := c.findEvictingReservation(); r != nil && cmp.Or(c.ExpectedEnd, infiniteTime) > r.StartTime {
				views[r].OverlappingTaskCount++
				overlappingApps[r][c.appState.app.id] = struct{}{}
			}
		}
	}
	for r, view := range views {
		ids := actors.SortedKeys(overlappingApps[r])
		view.OverlappingApps = ids[:min(len(ids), maxOverlappingApps)]
	}
	return list
}

// listAdvanceReservations returns the value of NodeView.AdvanceReservations.
func (n *node) listAdvanceReservations() (reservations []messages.AdvanceReservation) {
	for _, r := range n.advanceReservations {
		reservations = append(reservations, messages.AdvanceReservation{
			Key: r.Key, StartTime: r.StartTime, EndTime: r.EndTime, Reason: r.Reason,
		})
	}
	return reservations
}

// copyUnrestricted returns a copy of a that ignores the advance reservations, for a query.
func (a *ask) copyUnrestricted() *ask {
	unrestrictedAsk := *a
	unrestrictedAsk.ignoresAdvanceReservations = true
	return &unrestrictedAsk
}

// explainAdvanceReservations reports the advance reservations that exclude pendingAsk from otherwise eligible nodes.
func (x *explainer) explainAdvanceReservations(pendingAsk *ask) {
	a := pendingAsk.getApp()
	if x.advance.unexpired == nil && !pendingAsk.needsOwnReservation() {
		return
	}
	unrestrictedAsk, ownReservation := pendingAsk.copyUnrestricted(), a.findOwnReservation(x.advance.unexpired)
	excludedNodes, ownNodeCount := map[*advanceReservation][]*node{}, 0
	for _, n := range x.listOwnAndLentNodes(pendingAsk) {
		isOwnNode := slices.Contains(n.advanceReservations, ownReservation)
		isEligible := unrestrictedAsk.matchesNode(n) && pendingAsk.getLocalityOn(n) != 0
		if !isEligible || pendingAsk.needsOwnReservation() && !isOwnNode {
			continue
		}
		ownNodeCount++
		if r := n.findExcludingReservation(a, x.now, x.now.Add(pendingAsk.getLeadTime())); r != nil {
			excludedNodes[r] = append(excludedNodes[r], n)
		}
	}
	if pendingAsk.needsOwnReservation() {
		x.explainOwnReservation(ownReservation, ownNodeCount)
	}
	for _, r := range x.advance.unexpired {
		if nodes := excludedNodes[r]; nodes != nil {
			x.addReason(messages.ReasonAdvanceReservation, "%s covers %s%s", r.Describe(), formatNodeNames(nodes),
				x.formatTimeLimitAdvice(pendingAsk, r))
		}
	}
}

// listOwnAndLentNodes returns the nodes of pendingAsk's partition, and of the partitions from which it may borrow.
func (e *Engine) listOwnAndLentNodes(pendingAsk *ask) (nodes []*node) {
	canBorrow := e.hasLender(pendingAsk)
	for _, p := range e.partitions {
		if p == pendingAsk.appState.getPartition() || canBorrow && e.isLending(p) {
			nodes = append(nodes, p.nodes...)
		}
	}
	return nodes
}

// explainOwnReservation describes the job's reservation r, which is nil if it no longer exists.
func (x *explainer) explainOwnReservation(r *advanceReservation, eligibleNodeCount int) {
	switch {
	case r == nil:
		x.addReason(messages.ReasonAdvanceReservation, "the job's reservation %s has ended or was deleted; "+
			"cancel the job and submit it without --reservation, or ask an admin to create the reservation again",
			x.app.info.AdvanceReservation.Name)
	case r.StartTime > x.now && eligibleNodeCount > 0:
		x.addReason(messages.ReasonAdvanceReservation, "the job waits for the start of its %s", r.Describe())
	default:
		x.addReason(messages.ReasonAdvanceReservation, "the job may use only its %s, in which %d nodes in service "+
			"match its size, partition and constraints", r.Describe(), eligibleNodeCount)
	}
}

func (x *explainer) formatTimeLimitAdvice(pendingAsk *ask, r *advanceReservation) string {
	if r.StartTime <= x.now {
		return ""
	}
	cause := "; the job's time limit would overlap it"
	if pendingAsk.MaxRuntime == 0 {
		cause = "; the job has no time limit, so it does not start there in the last " +
			messages.FormatDuration(pendingAsk.getLeadTime())
	}
	return cause + ". A task whose --timeout and --grace add up to less than " +
		formatRoundedDuration(r.StartTime.Sub(x.now)) + " can start before it"
}

// scheduleBoundaries adds an event without a node for each future start and end of an advance reservation.
func (f *forecastSimulation) scheduleBoundaries(reservations []*advanceReservation) {
	for _, r := range reservations {
		if r.StartTime > f.now {
			f.scheduleRelease(releaseEvent{releaseTime: r.StartTime})
		}
		f.scheduleRelease(releaseEvent{releaseTime: r.EndTime})
	}
}

// limitToEviction returns releaseTime, where 0 means never, or the earlier time at which an advance reservation stops
// a container of a that runs on n at the simulated time.
func (f *forecastSimulation) limitToEviction(releaseTime messages.Time, a *app, n *node) messages.Time {
	if r := n.findExcludingReservation(a, f.now, infiniteTime); r != nil {
		return getEarlierTime(releaseTime, max(f.now, r.StartTime))
	}
	return releaseTime
}
