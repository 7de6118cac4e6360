package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// promotionAge is the time without a grant after which a job goes before the jobs of all users.
	promotionAge = 40 * time.Hour
	// A promotion is free within an equal share among the users with a long backlog, counted as at least minContenders.
	minContenders = 2
	// Any other promotion costs its user the time in which an equal share among the pending users would pay for it, and
	// at least minPromotionCost. A user whose debt exceeds maxPromotionDebt gets none, so a backlog gains no larger share.
	minPromotionCost = 24 * time.Hour
	maxPromotionCost = 365 * 24 * time.Hour
	maxPromotionDebt = 28 * 24 * time.Hour
)

// getPromotionTime returns the time from which s is overdue.
func (s *appState) getPromotionTime() messages.Time { return s.app.pendingSince.Add(promotionAge) }

// schedulePromotion makes the planner look for a job of us to promote no later than dueTime.
func (us *userState) schedulePromotion(dueTime messages.Time) {
	p := us.leaf.partition
	us.nextPromotionTime = min(cmp.Or(us.nextPromotionTime, dueTime), dueTime)
	p.nextPromotionTime = min(cmp.Or(p.nextPromotionTime, dueTime), dueTime)
}

// promotionShares holds the fractions of the partition by which one leaf's promotions are limited.
type promotionShares struct {
	// freeShare is an equal share among the users with a long backlog, and paidShare one among all pending users.
	freeShare, paidShare float64
}

// promoteOverdueApps promotes the overdue applications of the leaf qs, within each user's limits.
func (e *Engine) promoteOverdueApps(qs *queueState) {
	users, contenderCount := qs.listPendingUsers(), 0
	for _, us := range users {
		if us.hasLongBacklog() {
			contenderCount++
		}
	}
	standing := qs.computeScale()
	shares := promotionShares{standing / float64(max(minContenders, contenderCount)), standing / float64(len(users))}
	for _, us := range users {
		dueTime := us.nextPromotionTime
		us.nextPromotionTime = 0
		if dueTime != 0 && dueTime <= e.now {
			dueTime = e.promoteAppsOf(us, shares)
		}
		if dueTime != 0 {
			us.schedulePromotion(dueTime)
		}
	}
}

// promoteAppsOf promotes the overdue applications of us, oldest first. It returns the promotion time of the first one
// that it does not promote, or 0.
func (e *Engine) promoteAppsOf(us *userState, shares promotionShares) (nextDueTime messages.Time) {
	p := us.leaf.partition
	isBelowFreeShare := e.getDecayedShare(us.meter, p) < shares.freeShare
	if !isBelowFreeShare && !e.canPayForPromotion(us) {
		return e.now
	}
	// committedShare is the user's usage plus the next grants of their promoted applications.
	committedShare := getDominantRatio(us.usedResources, p.total)
	var candidates []*appState
	us.pendingApps.Scan(nil, func(s *appState) bool {
		if s.aging.isPromoted {
			committedShare += s.getNextGrantShare()
		} else if s.app.priority == 0 {
			candidates = append(candidates, s)
		}
		return true
	})
	slices.SortFunc(candidates, func(a, b *appState) int {
		return cmp.Or(cmp.Compare(a.app.pendingSince, b.app.pendingSince), cmp.Compare(a.app.id, b.app.id))
	})
	for _, s := range candidates {
		if s.getPromotionTime() > e.now {
			return s.getPromotionTime()
		}
		if !slices.ContainsFunc(s.asks, func(a *ask) bool { return a.isPending() && e.canEverRun(a) }) {
			continue // A change of the nodes reindexes s, which schedules its promotion again.
		}
		share := s.aging.share
		// The margin of one grant lets a wide job reserve while its predecessor runs.
		isFree := isBelowFreeShare && committedShare < shares.freeShare+share
		if !isFree && !e.canPayForPromotion(us) {
			return s.getPromotionTime()
		}
		if !isFree {
			cost := float64(cmp.Or(s.aging.timeLimit, us.meanRunTime)) * share / shares.paidShare
			s.aging.promotionCost = max(minPromotionCost, messages.Duration(min(cost, float64(maxPromotionCost))))
			us.meter.unusedPromotionCost += s.aging.promotionCost
			e.chargePromotion(us, s.aging.promotionCost)
		}
		s.aging.isPromoted, committedShare = true, committedShare+share
		e.markAppDirty(s)
	}
	return 0
}

func (e *Engine) canPayForPromotion(us *userState) bool {
	return us.meter.promotionsPaidTime.Sub(e.now) <= maxPromotionDebt
}

func (e *Engine) chargePromotion(us *userState, cost messages.Duration) {
	us.meter.promotionsPaidTime = max(us.meter.promotionsPaidTime, e.now).Add(cost)
}

func (s *appState) endPromotion() {
	if s.aging.isPromoted {
		s.userState.meter.unusedPromotionCost -= s.aging.promotionCost
		s.aging.isPromoted, s.aging.promotionCost = false, 0
	}
}

// getNextGrantShare returns the dominant share of the next grant of s, or 0 if no node can run it.
func (s *appState) getNextGrantShare() float64 {
	if !slices.ContainsFunc(s.asks, (*ask).isPending) {
		return 0
	}
	return s.aging.share
}
