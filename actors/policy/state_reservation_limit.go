package policy

import (
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// reservationScope is a set of jobs whose node reservations in one partition have a common limit.
type reservationScope uint8

const (
	userScope reservationScope = iota
	queueScope
	partitionScope
)

// defaultReservationFractions contains the fraction of a partition's nodes that each scope may reserve, if the setting
// is auto and the leaf's policy is not one of YARN's.
var defaultReservationFractions = [...]float64{userScope: 0.1, queueScope: 0.25, partitionScope: 0.5}

// minStallAge is the minimum age at which a container without a time limit stalls a reservation.
const minStallAge = 30 * time.Second

// reservationLimit is the number of nodes that a scope has reserved, and the number that it may reserve.
type reservationLimit struct {
	scope                   reservationScope
	reservedCount, maxCount int
}

// countNodeReservation adds sign to the number of nodes that s and its user have reserved.
func (s *appState) countNodeReservation(sign int) {
	counts, user := s.getPartition().reservedNodeCountByUser, s.userState.user
	s.reservedNodeCount += sign
	counts[user] += sign
	if counts[user] == 0 {
		delete(counts, user)
	}
}

// countReservedNodes returns the number of node reservations in the given scope of s.
func (s *appState) countReservedNodes(scope reservationScope) int {
	switch scope {
	case userScope:
		return s.getPartition().reservedNodeCountByUser[s.userState.user]
	case queueScope:
		return s.getLeaf().reservedNodeCount
	}
	return s.getPartition().root.reservedNodeCount
}

// sharesScopeWith reports whether otherApp, which is in the same partition, belongs to the given scope of s.
func (s *appState) sharesScopeWith(otherApp *appState, scope reservationScope) bool {
	switch scope {
	case userScope:
		return s.userState.user == otherApp.userState.user
	case queueScope:
		return s.getLeaf() == otherApp.getLeaf()
	}
	return true
}

// getReservationFraction returns the fraction of the nodes that a scope of the leaf qs may reserve, or 0 if there is no
// limit.
func (qs *queueState) getReservationFraction(scope reservationScope) float64 {
	settings := &qs.partition.engine.config.Reservations
	fraction := [...]float64{settings.UserFraction, settings.QueueFraction, settings.TotalFraction}[scope]
	if fraction == 0 && qs.queue.sharesByUser() {
		return max(defaultReservationFractions[scope], settings.NodeFraction)
	}
	return fraction
}

// hasReservationLimits reports whether getReservationFraction is positive for any leaf of config.
func hasReservationLimits(config *messages.Config) bool {
	isFairShareLeaf := func(q messages.Queue) bool {
		return !q.IsParent && q.GetEffectiveOrder() == messages.OrderFairShare
	}
	settings := &config.Reservations
	return max(settings.UserFraction, settings.QueueFraction, settings.TotalFraction) > 0 ||
		slices.ContainsFunc(config.Queues, isFairShareLeaf)
}

// listReservationLimits returns the limits that prevent s from reserving another node, narrowest first.
func (s *appState) listReservationLimits() (reachedLimits []reservationLimit) {
	for scope := userScope; scope <= partitionScope; scope++ {
		if fraction := s.getLeaf().getReservationFraction(scope); fraction > 0 {
			maxCount := max(1, scaleNodeCount(len(s.getPartition().nodes), fraction))
			if reservedCount := s.countReservedNodes(scope); reservedCount >= maxCount {
				reachedLimits = append(reachedLimits, reservationLimit{scope, reservedCount, maxCount})
			}
		}
	}
	return reachedLimits
}

// scaleNodeCount returns fraction of nodeCount, rounded up.
func scaleNodeCount(nodeCount int, fraction float64) int {
	return int(math.Ceil(float64(nodeCount)*fraction - 1e-9))
}

// getStallTime returns the time from which c, which has no time limit, stalls a reservation whose wait began at
// waitStartTime. A container that started during the wait must first run for as long as the wait had lasted. The
// threshold therefore outgrows every finite run time, so stalls cannot starve the reservation's owner.
func (c *container) getStallTime(waitStartTime messages.Time) messages.Time {
	return max(c.GrantTime, waitStartTime).Add(max(minStallAge, c.GrantTime.Sub(waitStartTime)))
}

// isStalledSince reports whether res, whose wait began at waitStartTime, needs the resources of containers that may
// never end.
func (e *Engine) isStalledSince(res *reservation, waitStartTime messages.Time) bool {
	availableResources := res.node.getFreeResources()
	e.operationCount += uint64(len(res.node.containers))
	for _, c := range res.node.containers {
		if c.ExpectedEnd != 0 || c.isTerminating() || e.now < c.getStallTime(waitStartTime) {
			availableResources = availableResources.Add(c.Size)
		}
	}
	return !res.Size.Fits(availableResources)
}
