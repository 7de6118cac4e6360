package policy

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// An application whose proposals are rejected is skipped with exponential backoff, so that a stale view cannot cause a
// busy loop.
const (
	initialBackoff = 2 * time.Millisecond
	maxBackoff     = time.Second
)

// app is one application (a job).
type app struct {
	id    messages.AppID
	info  messages.AppInfo
	queue *queue
	// ownPriority is the effective priority, after max_priority and the queue's IgnorePriority. priority is the part of
	// it that counts against other users: under userSharing it is 0 unless an administrator of the queue set it.
	priority, ownPriority messages.Priority
	// waitStartTime is the wall time at which the job became startable, and pendingSince the later of its last grant
	// and the last time at which it had no asks.
	waitStartTime, pendingSince messages.Time
	// budgetBlockTime is the wall time since which spent budgets have blocked all of the job's asks, or 0.
	budgetBlockTime messages.Time
	// sampledGrantTime is the grant time of the last container that recordRunTime counted.
	sampledGrantTime messages.Time
	avoidedNodes     map[messages.NodeName]struct{}

	states []*appState
	// asks is sorted by Key.
	asks         []*ask
	containers   btree.Map[messages.Serial, *container]
	reservations []*reservation

	// pendingProposals lists the unacknowledged proposals, oldest first. The last element may be the draft.
	pendingProposals []*pendingProposal
	draft            *pendingProposal

	// isRunnable is set while the application has a slot under the limits on running applications. admissionEntry is
	// non-nil while the application waits for a slot.
	isRunnable     bool
	admissionEntry *treap.Entry[*app]
	slot           slotState
	backoff        messages.Duration
	backoffEndTime messages.Time

	// timeLimitChange is nil unless the latest report has a TimeLimitRequest.
	timeLimitChange *timeLimitChange
}

// compareSeniority orders applications by descending priority, then submission time, then id.
func compareSeniority(a, b *app) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.info.SubmitTime, b.info.SubmitTime),
		cmp.Compare(a.id, b.id))
}

// hasPriorityOver reports whether priorities alone put a before otherApp.
func (a *app) hasPriorityOver(otherApp *app) bool {
	return a.priority > otherApp.priority ||
		a.priority == otherApp.priority && a.info.User == otherApp.info.User && a.ownPriority > otherApp.ownPriority
}

// getOwnTier returns the tier that priorities give a among the applications of its user in its queue.
func (a *app) getOwnTier() int64 {
	switch priority := int64(a.priority); {
	case priority > 0:
		return -tierQueuePriorityOffset - priority
	case priority < 0:
		return tierQueuePriorityOffset - priority
	}
	return -int64(a.ownPriority)
}

func (e *Engine) isBackingOff(a *app) bool { return a.backoffEndTime > e.monotonicNow }

// resumeApp unblocks a's asks, and queues its reserved nodes for a new offer.
func (e *Engine) resumeApp(a *app) {
	for _, pendingAsk := range a.asks {
		e.unblockAsk(pendingAsk)
		e.markAppDirty(pendingAsk.appState)
	}
	for _, res := range a.reservations {
		res.node.markChanged()
	}
}

func (e *Engine) updatePriority(a *app) {
	ownPriority := min(a.info.Priority, e.config.MaxPriority)
	if a.queue.IgnorePriority {
		ownPriority = 0
	}
	priority := ownPriority
	if a.queue.sharesByUser() && !a.info.IsPriorityAdministrative {
		priority = 0
	}
	if priority == a.priority && ownPriority == a.ownPriority {
		return
	}
	wasQueued := a.admissionEntry != nil
	e.dequeueApp(a)
	a.priority, a.ownPriority = priority, ownPriority
	if wasQueued {
		e.updateAdmission(a)
	}
}

// moveToQueue moves a and its usage to the target queue. A nil target detaches a from its queue.
func (e *Engine) moveToQueue(a *app, target *queue) {
	if a.queue == target {
		return
	}
	e.setRunnable(a, false)
	for q := a.queue; q != nil; q = q.parent {
		q.appCount--
	}
	for q := target; q != nil; q = q.parent {
		q.appCount++
	}
	a.queue = target
	for _, s := range a.states {
		us, p := s.userState, s.getPartition()
		s.endPromotion()
		s.propagateTotals(usageTotals{}, &treap.EmptyBoundSet)
		e.addAllocation(us.meter, s.usedResources.Times(-1))
		us.appCount--
		if us.appCount == 0 {
			delete(us.leaf.users, us.user)
		}
		s.userState, s.isDirty = nil, false
		if target == nil {
			delete(p.apps, s)
		} else {
			e.attachAppState(s, p)
		}
	}
}

// hasContainers reports whether a has a reported or a proposed container.
func (a *app) hasContainers() bool {
	return slices.ContainsFunc(a.states, func(s *appState) bool { return s.containerCount > 0 })
}

// appState is the state of one application in one partition.
type appState struct {
	treap.Entry[*appState]
	app       *app
	userState *userState
	// asks is sorted by Key.
	asks                                      []*ask
	usedResources, reservedResources, masters messages.Resources
	containerCount                            int64
	reservedNodeCount                         int
	// propagatedTotals is the contribution that the user's and the queues' totals currently include.
	propagatedTotals usageTotals
	isDirty          bool
	aging            agingState

	belowShareStartTime, nextVictimSearch messages.Time
	terminatingResources                  messages.Resources
}

func (e *Engine) ensureAppState(a *app, p *partition) *appState {
	for _, s := range a.states {
		if s.getPartition() == p {
			return s
		}
	}
	s := &appState{app: a}
	s.Item, a.states = s, append(a.states, s)
	e.attachAppState(s, p)
	return s
}

func (e *Engine) attachAppState(s *appState, p *partition) {
	s.userState = p.ensureQueueState(s.app.queue).ensureUserState(s.app.info.User)
	s.userState.appCount++
	e.addAllocation(s.userState.meter, s.usedResources)
	p.apps[s] = struct{}{}
	e.markAppDirty(s)
}

func (s *appState) getLeaf() *queueState { return s.userState.leaf }

func (s *appState) getPartition() *partition { return s.userState.leaf.partition }

func (s *appState) getWeight() float64 {
	if s.getLeaf().queue.HasSizeBasedWeight {
		return max(1, getSizeBasedWeight(s.propagatedTotals.usedResources.Add(s.propagatedTotals.pendingResources)))
	}
	return 1
}

// getSizeBasedWeight returns a weight that grows logarithmically with the memory in demand.
func getSizeBasedWeight(demand messages.Resources) float64 { return math.Log2(1 + float64(demand.Mem)) }

func (s *appState) computeRank() treap.Rank {
	rank := s.getLeaf().queue.ordering.rankApp(s)
	rank.Tier, rank.SubmitTime, rank.Ordinal = s.app.getOwnTier(), s.app.info.SubmitTime, uint64(s.app.id)
	switch {
	case !s.getLeaf().queue.sharesByUser():
	case s.getSharedTier() == tierPromoted:
		return s.getLeafRank()
	default:
		rank.SubmitTime = s.aging.deadline
	}
	return rank
}

// markAppDirty records that the totals or the index entry of s are stale, for refreshIndexes.
func (e *Engine) markAppDirty(s *appState) {
	if !s.isDirty && s.userState != nil {
		s.isDirty = true
		e.dirtyApps = append(e.dirtyApps, s)
	}
}

// maxPending caps one application's pending amount, so that the sum over all applications cannot overflow.
const maxPending = 1 << 44

func clampPendingAmount(amount int64) int64 { return min(amount, maxPending) }

// recomputeTotals recomputes the totals and ask bounds of s, and propagates them.
func (s *appState) recomputeTotals() {
	newTotals, bounds := usageTotals{usedResources: s.usedResources, reservedResources: s.reservedResources,
		reservedNodeCount: s.reservedNodeCount, masters: s.masters}, treap.EmptyBoundSet
	for _, pendingAsk := range s.asks {
		if pendingAsk.ContainerCount > 0 && s.app.isRunnable && !pendingAsk.awaitsMasterAdmission() &&
			!pendingAsk.exceedsUserLimitCap() && !pendingAsk.isOverBudget() {
			askTotal := pendingAsk.Size.Times(int64(pendingAsk.ContainerCount))
			newTotals.pendingResources = newTotals.pendingResources.Add(askTotal)
			if pendingAsk.IsMaster {
				newTotals.admittedMasters = pendingAsk.Size
			}
			pendingAsk.addToBounds(&bounds)
		}
	}
	if p := newTotals.pendingResources; p.CPU > maxPending || p.Mem > maxPending || p.GPU > maxPending ||
		!p.CustomAmounts.IsZero() {
		newTotals.pendingResources = p.Map(clampPendingAmount)
	}
	s.propagateTotals(newTotals, &bounds)
}

// propagateTotals replaces the contribution of s to its user and queues by newTotals, and updates their index entries.
func (s *appState) propagateTotals(newTotals usageTotals, bounds *treap.BoundSet) {
	oldTotals, us := s.propagatedTotals, s.userState
	leaf := us.leaf
	s.propagatedTotals = newTotals
	if !newTotals.usedResources.IsZero() || !newTotals.pendingResources.IsZero() {
		s.propagatedTotals.activeAppCount, s.propagatedTotals.weight = 1, int64(1000*s.getWeight())
	}
	sharesByUser := leaf.queue.sharesByUser()
	s.updateAging(sharesByUser && !newTotals.pendingResources.IsZero())
	if newTotals.pendingResources.IsZero() {
		us.pendingApps.Remove(&s.Entry)
		s.belowShareStartTime = 0
	} else {
		us.pendingApps.Upsert(&s.Entry, s.computeRank(), bounds)
	}
	us.replaceContribution(&oldTotals, &s.propagatedTotals)
	if sharesByUser || us.activeWeight != 0 {
		us.updateStanding()
	}
	us.updateIndexEntry()
	us.updateActiveUserTotals()
	p := leaf.partition
	for qs := leaf; qs != nil; qs = qs.parent {
		wasActive := qs.activeAppCount > 0
		qs.replaceContribution(&oldTotals, &s.propagatedTotals)
		p.areSharesStale = p.areSharesStale || wasActive != (qs.activeAppCount > 0)
		qs.updateRank()
	}
	if sharesByUser && oldTotals.usedResources != newTotals.usedResources {
		leaf.updateScale()
	}
	p.limitsChanged = p.limitsChanged || oldTotals != s.propagatedTotals
}
