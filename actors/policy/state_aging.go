package policy

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// The aging parameters of a leaf whose appSharing is userSharing. docs/fair-share.md explains them.
const (
	// agingInterval is the minimum interval between two updates of the ranks for elapsed time alone.
	agingInterval = 10 * time.Minute
	// unknownJobLength is the length of a job without a time limit whose user has no history.
	unknownJobLength = shortJobLength
)

// agingState is the part of an application's rank under userSharing that depends on its length and its wait.
type agingState struct {
	// timeLimit is the MaxRuntime of the first pending ask, or 0. penalty is its length penalty.
	timeLimit messages.Duration
	penalty   float64
	// period is the time for which shorter jobs may overtake the job. deadline is that long after the start of its wait,
	// and orders the jobs of one user.
	period   messages.Duration
	deadline messages.Time
	// share is the dominant share of the next grant.
	share float64
	// isPromoted is set from the promotion until the next grant.
	isPromoted bool
	// promotionCost is the part of userHistory.unusedPromotionCost that the promotion accounts for.
	promotionCost messages.Duration
	// isPrioritized is set while userState.prioritizedAppCount includes the application.
	isPrioritized bool
}

// computeAgingPeriod returns how long shorter jobs may overtake a job: the geometric mean of its length and
// longJobLength.
func computeAgingPeriod(length messages.Duration) messages.Duration {
	return messages.Duration(math.Sqrt(float64(min(length, longJobLength)) * float64(longJobLength)))
}

// recordAsksAppeared starts the wait of a, which had no asks. Time for which a job was held or waited for a dependency
// is no wait. A planner that is loading its state does not know that time, and counts from the submission.
func (e *Engine) recordAsksAppeared(a *app, isNewApp bool) {
	a.pendingSince = e.now
	isLoading := isNewApp && e.planNumber == 0
	if isLoading {
		a.pendingSince = min(a.info.SubmitTime, e.now) // The clock may have stepped back.
	}
	if a.waitStartTime == 0 || !a.info.HasStarted {
		a.waitStartTime = a.pendingSince
	}
}

// updateBudgetBlock excludes from the wait of a the time for which spent budgets block all its asks. The wait resumes
// and does not restart, because a budget that is spent daily would otherwise prevent every promotion.
func (e *Engine) updateBudgetBlock(a *app) {
	isWithinBudget := func(pendingAsk *ask) bool { return !pendingAsk.isOverBudget() }
	switch isBlocked := len(a.asks) > 0 && !slices.ContainsFunc(a.asks, isWithinBudget); {
	case isBlocked:
		a.budgetBlockTime = cmp.Or(a.budgetBlockTime, e.now)
	case a.budgetBlockTime != 0:
		blockedDuration := max(0, e.now.Sub(a.budgetBlockTime))
		a.pendingSince = min(a.pendingSince.Add(blockedDuration), e.now)
		a.waitStartTime = min(a.waitStartTime.Add(blockedDuration), e.now)
		a.budgetBlockTime = 0
	}
}

// recordProgress restarts the time to promotion of a, which has a container that was granted at grantTime.
func (a *app) recordProgress(grantTime messages.Time) {
	if grantTime > a.pendingSince {
		a.pendingSince = grantTime
		for _, s := range a.states {
			s.endPromotion()
		}
	}
}

// updateAging recomputes the aging state of s before it is indexed, or removed from the index.
func (s *appState) updateAging(isPending bool) {
	us, aging := s.userState, &s.aging
	if isPrioritized := isPending && s.app.ownPriority != 0; isPrioritized != aging.isPrioritized {
		aging.isPrioritized = isPrioritized
		if isPrioritized {
			us.prioritizedAppCount++
		} else {
			us.prioritizedAppCount--
		}
	}
	if !isPending {
		sharesByUser := us.leaf.queue.sharesByUser()
		if !sharesByUser {
			us.defaultLength = 0 // If the policy changes back, the user's backlog is measured anew.
		}
		if !sharesByUser || s.app.budgetBlockTime == 0 {
			s.endPromotion()
		}
		return
	}
	if us.pendingApps.IsEmpty() || us.defaultLength == 0 {
		us.defaultLength = cmp.Or(us.meter.runTimes.mean, unknownJobLength)
		us.backlogStartTime = s.app.pendingSince
	}
	us.backlogStartTime = min(us.backlogStartTime, s.app.pendingSince)
	index := slices.IndexFunc(s.asks, func(pendingAsk *ask) bool { return pendingAsk.ContainerCount > 0 })
	if timeLimit := s.asks[index].MaxRuntime; timeLimit != aging.timeLimit {
		aging.timeLimit, aging.penalty = timeLimit, computeLengthPenalty(timeLimit)
	}
	aging.period = computeAgingPeriod(cmp.Or(aging.timeLimit, us.defaultLength))
	aging.deadline = s.app.waitStartTime.Add(aging.period)
	aging.share = getDominantRatio(s.asks[index].getGrantSize(), s.getPartition().total)
	if !aging.isPromoted && s.app.priority == 0 {
		us.schedulePromotion(s.getPromotionTime())
	}
}

// getNextAgingDelay returns the delay after which a plan must run so that a job is promoted, or messages.Never.
func (e *Engine) getNextAgingDelay() messages.Duration {
	delay := messages.Never
	for _, p := range e.partitions {
		if p.nextPromotionTime != 0 && !p.root.pendingResources.IsZero() {
			delay = min(delay, max(0, max(p.nextPromotionTime, p.agingTime.Add(agingInterval)).Sub(e.now)))
		}
	}
	return delay
}

// applyElapsedTime updates the ranks in p that depend on time: it applies decay, ends penalties and promotes jobs. It
// visits only pending queues and users, once per agingInterval.
func (e *Engine) applyElapsedTime(p *partition) {
	if elapsed := e.now.Sub(p.agingTime); elapsed >= 0 && elapsed < agingInterval {
		return
	}
	p.agingTime, p.nextPromotionTime = e.now, 0
	e.refreshIndexes()
	e.ageQueue(p.root)
	e.refreshIndexes()
}

func (e *Engine) ageQueue(qs *queueState) {
	var pendingChildren []*queueState
	qs.pendingChildren.Scan(nil, func(child *queueState) bool {
		pendingChildren = append(pendingChildren, child)
		return true
	})
	for _, child := range pendingChildren {
		e.ageQueue(child)
	}
	if qs.queue.sharesByUser() && !qs.pendingUsers.IsEmpty() {
		e.promoteOverdueApps(qs)
		qs.rerankUsers()
	}
	qs.updateRank()
}
