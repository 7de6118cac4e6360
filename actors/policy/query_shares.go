package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// ListShares returns the fair-share state of the queue that query names, of its descendants and of their users.
func (e *Engine) ListShares(query *messages.GetShares) *messages.ShareList {
	e.refreshIndexes()
	p, releasePartition := e.acquirePartition(query.Partition)
	defer releasePartition()
	entitlements := p.computeAttainableShares((*queueState).mayUsePartition)
	for qs, share := range p.computeAttainableShares((*queueState).isActive) {
		if qs.isActive() {
			entitlements[qs] = share
		}
	}
	userMetersByQueue := map[messages.QueuePath][]*usageMeter{}
	for _, m := range e.listMeters() {
		if m.user != "" && m.partition == p.name && m.queue.IsWithin(query.Queue) {
			userMetersByQueue[m.queue] = append(userMetersByQueue[m.queue], m)
		}
	}
	list, ranks := &messages.ShareList{}, map[*queueState]int32{}
	p.root.walkSubtree(func(qs *queueState) {
		qs.rankChildren(ranks)
		if qs.queue.isUndeclared || !qs.queue.Path.IsWithin(query.Queue) {
			return
		}
		view := e.buildQueueShare(qs, entitlements[qs])
		view.Rank = ranks[qs]
		list.Shares = append(list.Shares, view)
		list.Shares = append(list.Shares, e.listUserShares(qs, view.EntitledShare, userMetersByQueue[qs.queue.Path])...)
	})
	return list
}

// rankChildren stores in ranks the position of each declared child of qs, by the ordering of qs.
func (qs *queueState) rankChildren(ranks map[*queueState]int32) {
	var children []*queueState
	for _, child := range qs.queue.children {
		if !child.isUndeclared {
			children = append(children, qs.partition.ensureQueueState(child))
		}
	}
	slices.SortFunc(children, func(a, b *queueState) int { return new(a.computeRank()).Compare(new(b.computeRank())) })
	for i, child := range children {
		ranks[child] = int32(i + 1)
	}
}

// buildShareView returns the fields that a queue and a user have in common.
func (e *Engine) buildShareView(p *partition, m *usageMeter, weight float64) messages.ShareView {
	return messages.ShareView{
		Queue: m.queue, User: m.user, Weight: weight, UsedResources: m.allocated,
		CurrentShare: getDominantRatio(m.allocated, p.total), DecayedShare: e.getDecayedShare(m, p),
		Standing: p.computeWeightedStanding(m.allocated, m, weight),
	}
}

func (e *Engine) buildQueueShare(qs *queueState, entitlement messages.Resources) messages.ShareView {
	view := e.buildShareView(qs.partition, qs.meter, qs.queue.Weight)
	view.EntitledShare = getDominantRatio(entitlement, qs.partition.total)
	if qs.parent != nil {
		view.Order = qs.parent.queue.GetEffectiveOrder()
	}
	if account := e.metering.budgets.accounts[budgetKey{queue: qs.queue.Path}]; account != nil {
		view.Budgets = []messages.BudgetStatus{e.getBudgetStatus(account)}
	}
	return view
}

// listUserShares returns, by rank, the users of userMeters who have jobs or usage in leaf, whose entitlement is
// leafShare.
func (e *Engine) listUserShares(leaf *queueState, leafShare float64, userMeters []*usageMeter) []messages.ShareView {
	var activeWeight float64
	var views []messages.ShareView
	isActive := func(user messages.UserName) bool {
		return leaf.users[user] != nil && leaf.users[user].activeAppCount > 0
	}
	for _, m := range userMeters {
		if leaf.users[m.user] == nil && !e.hasUsage(m) {
			continue
		}
		view := e.buildShareView(leaf.partition, m, (&userState{user: m.user, leaf: leaf}).getUserWeight())
		view.Order = leaf.queue.GetEffectiveOrder()
		for _, account := range m.budgets {
			if account.status.User != "" {
				view.Budgets = append(view.Budgets, e.getBudgetStatus(account))
			}
		}
		if isActive(m.user) {
			activeWeight += view.Weight
		}
		views = append(views, view)
	}
	for i := range views {
		view, totalWeight := &views[i], activeWeight
		if !isActive(view.User) {
			totalWeight += view.Weight
		}
		if totalWeight > 0 {
			view.EntitledShare = leafShare * view.Weight / totalWeight
		}
	}
	leaf.rankUsers(views)
	return views
}

// rankUsers sets the ranks of views, and sorts them by rank, with unranked users last. An ordering that does not
// share by user ranks each pending user by their first job.
func (qs *queueState) rankUsers(views []messages.ShareView) {
	if qs.queue.sharesByUser() {
		slices.SortStableFunc(views, func(a, b messages.ShareView) int { return cmp.Compare(a.Standing, b.Standing) })
		for i := range views {
			views[i].Rank = int32(i + 1)
		}
		return
	}
	ranks := map[messages.UserName]int32{}
	qs.pendingUsers.Scan(nil, func(us *userState) bool {
		ranks[us.user] = int32(len(ranks) + 1)
		return true
	})
	for i := range views {
		views[i].Rank = ranks[views[i].User]
	}
	slices.SortStableFunc(views, func(a, b messages.ShareView) int {
		return cmp.Or(compareBools(a.Rank == 0, b.Rank == 0), cmp.Compare(a.Rank, b.Rank))
	})
}
