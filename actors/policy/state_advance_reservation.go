package policy

import (
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// A task without a time limit starts on a reserved node only if the advance reservation begins at least this much
// later. The lead time is longer for a task that an eviction would fail.
const (
	requeueableLeadTime    = 10 * time.Minute
	nonRequeueableLeadTime = 24 * time.Hour
)

// maxIndexedTime is the latest time that the duration component of a node's bounds can represent.
const maxIndexedTime = messages.Time((math.MaxUint32 - 1) * time.Second)

// advanceReservation excludes all jobs but its own from a set of nodes during an interval.
type advanceReservation = messages.AdvanceReservation

// advanceReservationState contains the advance reservations. Between two of their start or end times an ask can only
// lose nodes, so blocked and infeasible asks are reconsidered only at those times.
type advanceReservationState struct {
	set messages.AdvanceReservationSet
	// unexpired points into set, and is sorted by start time.
	unexpired []*advanceReservation
	// refreshTime is the wall time at which unexpired was computed, and nextBoundary the next start or end time, or 0.
	refreshTime, nextBoundary messages.Time
	// nextEviction is the wall time of the next search for containers to evict, or 0.
	nextEviction messages.Time
}

// SetAdvanceReservations replaces the advance reservations.
func (e *Engine) SetAdvanceReservations(set *messages.AdvanceReservationSet) {
	if len(set.Reservations)+len(e.advance.set.Reservations) > 0 {
		e.advance.set = *set
		e.refreshAdvanceReservations()
	}
}

// crossReservationBoundaries applies the starts and ends of advance reservations that the wall clock has crossed.
func (e *Engine) crossReservationBoundaries() {
	s := &e.advance
	if len(s.set.Reservations) > 0 && (e.now < s.refreshTime || s.nextBoundary != 0 && e.now >= s.nextBoundary) {
		e.refreshAdvanceReservations()
	}
}

func (e *Engine) refreshAdvanceReservations() {
	s := &e.advance
	s.unexpired, s.refreshTime, s.nextBoundary, s.nextEviction = nil, e.now, 0, 0
	for i := range s.set.Reservations {
		r := &s.set.Reservations[i]
		if r.EndTime > e.now {
			s.unexpired = append(s.unexpired, r)
			s.nextBoundary = getEarlierTime(s.nextBoundary, r.EndTime)
		}
		if r.StartTime > e.now {
			s.nextBoundary = getEarlierTime(s.nextBoundary, r.StartTime)
		}
	}
	for _, n := range e.nodes {
		e.assignAdvanceReservations(n)
	}
	for _, p := range e.partitions {
		p.needsRebuild, p.nextReview = true, 0
		for _, n := range p.nodes {
			e.markNodeDirty(n, true)
		}
	}
	e.preemption.hasStateChanged = true
}

// getEarlierTime returns the minimum of a and b, in which 0 means never.
func getEarlierTime(a, b messages.Time) messages.Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// assignAdvanceReservations recomputes n.advanceReservations. The caller must mark n dirty.
func (e *Engine) assignAdvanceReservations(n *node) {
	n.advanceReservations = nil
	for _, r := range e.advance.unexpired {
		if r.Covers(n.getName(), n.partition.name) {
			n.advanceReservations = append(n.advanceReservations, r)
		}
	}
	if n.advanceReservations != nil {
		for _, c := range n.containers {
			e.scheduleEviction(c)
		}
	}
}

func (e *Engine) scheduleEviction(c *container) {
	if r := c.findEvictingReservation(); r != nil {
		e.advance.nextEviction = getEarlierTime(e.advance.nextEviction, r.StartTime)
	}
}

// findEvictingReservation returns the first advance reservation whose start stops c if c still runs, or nil.
func (c *container) findEvictingReservation() *advanceReservation {
	if c.IsStopping {
		return nil
	}
	return c.node.findExcludingReservation(c.appState.app, 0, infiniteTime)
}

// findExcludingReservation returns the first advance reservation of n that overlaps the interval from startTime to
// endTime and does not belong to a, or nil.
func (n *node) findExcludingReservation(a *app, startTime, endTime messages.Time) *advanceReservation {
	for _, r := range n.advanceReservations {
		if r.StartTime < endTime && startTime < r.EndTime && !a.belongsTo(r) {
			return r
		}
	}
	return nil
}

func (a *app) belongsTo(r *advanceReservation) bool {
	return a.info.AdvanceReservation != nil && *a.info.AdvanceReservation == r.Key
}

// findOwnReservation returns the element of reservations to which a belongs, or nil.
func (a *app) findOwnReservation(reservations []*advanceReservation) *advanceReservation {
	if index := slices.IndexFunc(reservations, a.belongsTo); index >= 0 {
		return reservations[index]
	}
	return nil
}

// getLeadTime returns the minimum interval from a grant for a to the start of another job's advance reservation.
func (a *ask) getLeadTime() messages.Duration {
	switch {
	case a.ResizedSerial != 0:
		return 1 // A resize does not change the container's end time.
	case a.MaxRuntime > 0:
		return a.MaxRuntime
	case a.getApp().info.FailsOnEviction:
		return nonRequeueableLeadTime
	}
	return requeueableLeadTime
}

// needsOwnReservation reports whether a may start only within the advance reservation of its job.
func (a *ask) needsOwnReservation() bool {
	return a.getApp().info.AdvanceReservation != nil && a.ResizedSerial == 0
}

// isRestrictedOn reports whether canStartAt can be false for n.
func (a *ask) isRestrictedOn(n *node) bool {
	return (n.advanceReservations != nil || a.needsOwnReservation()) && !a.ignoresAdvanceReservations
}

// canStartAt reports whether the advance reservations allow a grant for a on n at startTime.
func (a *ask) canStartAt(n *node, startTime messages.Time) bool {
	if !a.isRestrictedOn(n) {
		return true
	}
	if a.needsOwnReservation() {
		r := a.getApp().findOwnReservation(n.advanceReservations)
		if r == nil || startTime < r.StartTime || startTime >= r.EndTime {
			return false
		}
	}
	return n.findExcludingReservation(a.getApp(), startTime, startTime.Add(a.getLeadTime())) == nil
}

// canStartWhenReady reports whether the advance reservations allow a grant once the resources of res are free.
func (e *Engine) canStartWhenReady(res *reservation) bool {
	if !res.ask.isRestrictedOn(res.node) {
		return true
	}
	readyTime, _ := e.estimateReadyTime(res.node, res.Size)
	return res.ask.canStartAt(res.node, readyTime)
}

// exclusionKey is equal for asks that the advance reservations exclude from the same nodes.
type exclusionKey struct {
	leadTime    messages.Duration
	reservation messages.AdvanceReservationKey
}

func (a *ask) getExclusionKey() (key exclusionKey) {
	if a.getEngine().advance.unexpired != nil {
		key.leadTime = a.getLeadTime()
	}
	if reservation := a.getApp().info.AdvanceReservation; reservation != nil {
		key.reservation = *reservation
	}
	return key
}

// The duration components of the indexes let a search skip excluded nodes and asks. That of a node's bounds is the
// interval from its first advance reservation to maxIndexedTime, or 0. That of an ask's bound is its lead time.

func (n *node) addReservationStart(bounds *treap.BoundSet) {
	for kind, bound := range bounds {
		if bound != treap.EmptyBound {
			bounds[kind] = bound.WithDuration(maxIndexedTime.Sub(n.advanceReservations[0].StartTime))
		}
	}
}

// getIndexedLeadTime returns the duration component of a's bound while advance reservations exist.
func (a *ask) getIndexedLeadTime() messages.Duration {
	if a.getApp().info.AdvanceReservation != nil {
		return 0
	}
	return a.getLeadTime()
}

// limitLeadTime lowers the duration of freeBound, a filter for asks, to the time until n's first advance reservation.
func (e *Engine) limitLeadTime(freeBound *treap.Bound, n *node) {
	if n.advanceReservations != nil {
		freeBound.LowerTo(new(treap.MaxBound.WithDuration(n.advanceReservations[0].StartTime.Sub(e.now))))
	}
}

// scanAroundReservations scans the nodes that match sizeBound and that the advance reservations may allow. An ask
// without a time limit, and a search for a node to reserve, visit the nodes without an advance reservation first.
func (s *nodeSearch) scanAroundReservations(sizeBound treap.Bound, visitNode func(*node) bool) {
	pendingAsk, e := s.ask, s.partition.engine
	if pendingAsk.ignoresAdvanceReservations || pendingAsk.getApp().info.AdvanceReservation != nil {
		s.scanIndex(sizeBound.WithUnboundedDuration(), visitNode)
		return
	}
	allowedBound := sizeBound.WithDuration(maxIndexedTime.Sub(e.now.Add(pendingAsk.getLeadTime())))
	if pendingAsk.MaxRuntime > 0 && s.boundKind != boundReservable {
		s.scanIndex(allowedBound, visitNode)
	} else if s.scanIndex(sizeBound, visitNode) {
		s.scanIndex(allowedBound, func(n *node) bool { return n.advanceReservations == nil || visitNode(n) })
	}
}

// listOwnNodes returns the only nodes that a can use, if its job's advance reservation is inactive or lists a small
// part of p. Visiting them is then cheaper than a scan of the index.
func (a *ask) listOwnNodes(p *partition) (nodes []*node, isComplete bool) {
	const minNodesPerListedNode = 8
	if !a.needsOwnReservation() || a.ignoresAdvanceReservations {
		return nil, false
	}
	r := a.getApp().findOwnReservation(p.engine.advance.unexpired)
	if r == nil || r.StartTime > p.engine.now {
		return nil, true
	}
	if len(r.Nodes) == 0 || len(r.Nodes)*minNodesPerListedNode > len(p.nodes) {
		return nil, false
	}
	for _, name := range r.Nodes {
		nodes = append(nodes, p.engine.nodes[name])
	}
	return nodes, true
}

// checkExtension returns a rejection if maxRuntime, where 0 means no limit, lengthens one of containers and lets it
// overlap another job's advance reservation.
func checkExtension(containers []*container, maxRuntime messages.Duration) *messages.Failure {
	for _, c := range containers {
		r, endTime := c.findEvictingReservation(), infiniteTime
		if maxRuntime > 0 {
			endTime = c.GrantTime.Add(maxRuntime)
		}
		if r != nil && c.ExpectedEnd != 0 && endTime > max(c.ExpectedEnd, r.StartTime) {
			return messages.Fail(messages.CodeConflict, "the new time limit would overlap %s on node %s; "+
				"choose a limit that ends, with the grace period, before it begins", r.Describe(), c.Node)
		}
	}
	return nil
}
