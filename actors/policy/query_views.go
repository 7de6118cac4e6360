package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// ListNodes returns the nodes that query selects, sorted by name.
func (e *Engine) ListNodes(query *messages.ListNodes) *messages.NodeList {
	list := &messages.NodeList{}
	candidates := []*node{e.nodes[query.Name]}
	if query.Name == "" {
		candidates = e.getSortedNodes()
	}
	for _, n := range candidates {
		if n == nil || n.status == nodeUnknown || !query.Matches(&n.view) {
			continue
		}
		list.TotalCount++
		switch {
		case list.HasMore || n.getName() <= query.AfterName:
		case query.Limit > 0 && len(list.Nodes) == int(query.Limit):
			list.HasMore = true
		default:
			list.Nodes = append(list.Nodes, n.buildView())
		}
	}
	if query.Name != "" && len(list.Nodes) > 0 {
		list.Apps = candidates[0].listApps()
	}
	return list
}

func (e *Engine) getSortedNodes() []*node {
	if e.sortedNodes == nil {
		e.sortedNodes = slices.SortedFunc(maps.Values(e.nodes), func(a, b *node) int {
			e.operationCount++
			return cmp.Compare(a.getName(), b.getName())
		})
	}
	return e.sortedNodes
}

// listApps returns the sorted ids of the applications that have containers on n.
func (n *node) listApps() []messages.AppID {
	ids := make([]messages.AppID, len(n.containers))
	for i, c := range n.containers {
		ids[i] = c.appState.app.id
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (n *node) buildView() messages.NodeView {
	view := n.view
	view.AdvanceReservations = n.listAdvanceReservations()
	// Clamp Used to the capacity, because it includes grants that the node is about to reject.
	view.UsedResources, view.ContainerCount = n.usedResources.Add(view.OrphanedResources).Min(n.getCapacity()),
		int32(len(n.containers))
	for _, res := range n.reservations {
		view.ReservedResources = view.ReservedResources.Add(res.Size)
	}
	return view
}

// ListQueues returns the state of the queues in the named partition, in preorder.
func (e *Engine) ListQueues(partitionName messages.Partition) *messages.QueueList {
	e.refreshIndexes()
	list := &messages.QueueList{}
	for _, p := range e.partitions {
		if len(p.nodes) > 0 || p.name == "" {
			list.Partitions = append(list.Partitions, p.name)
		}
	}
	p, releasePartition := e.acquirePartition(partitionName)
	defer releasePartition()
	list.TotalResources = p.total
	p.computeSteadyShares()
	views := e.buildQueueViews(p)
	attainableShares := p.computeAttainableShares((*queueState).isActive)
	attainableSteadyShares := p.computeAttainableShares((*queueState).mayUsePartition)
	p.root.walkSubtree(func(qs *queueState) {
		q, view := qs.queue, views[qs.queue]
		if q.isUndeclared {
			return
		}
		view.Path, view.IsLeaf, view.Order, view.Weight = q.Path, !q.IsParent && len(q.children) == 0, q.GetEffectiveOrder(), q.Weight
		for ancestor := q; ancestor != nil; ancestor = ancestor.parent {
			view.IsClosed = view.IsClosed || ancestor.IsClosed
		}
		view.UsedResources = qs.usedResources
		view.MasterUsage = qs.masters
		view.Share = qs.getFairShare()
		view.SteadyShare = qs.steadyShare
		view.AttainableShare, view.AttainableSteadyShare = attainableShares[qs], attainableSteadyShares[qs]
		view.Min = qs.bounds.Min
		view.Max = qs.bounds.Max
		list.Queues = append(list.Queues, *view)
	})
	return list
}

// acquirePartition returns the named partition for a query. If it had to be created, releasePartition removes it.
func (e *Engine) acquirePartition(name messages.Partition) (_ *partition, releasePartition func()) {
	exists := slices.ContainsFunc(e.partitions, func(p *partition) bool { return p.name == name })
	p := e.ensurePartition(name)
	return p, func() {
		if !exists {
			e.removePartition(p)
		}
	}
}

func (e *Engine) buildQueueViews(p *partition) map[*queue]*messages.QueueView {
	views := make(map[*queue]*messages.QueueView, len(e.queues))
	for _, q := range e.queues {
		views[q] = &messages.QueueView{IsBarred: q != e.root && !q.MayUse(p.name)}
	}
	for _, a := range e.apps {
		view := views[a.queue]
		isInPartition := a.info.Partition == p.name
		for _, s := range a.states {
			if s.getPartition() != p {
				continue
			}
			isInPartition = isInPartition || s.containerCount > 0 || len(s.asks) > 0
			view.ContainerCount += int32(s.containerCount)
			for _, pendingAsk := range s.asks {
				if pendingAsk.ContainerCount > 0 {
					askTotal := pendingAsk.Size.Times(int64(pendingAsk.ContainerCount))
					view.PendingResources = view.PendingResources.Add(askTotal).Map(clampPendingAmount)
					view.PendingTasks += int64(pendingAsk.ContainerCount)
				}
			}
		}
		totalCount, partitionCount := &view.PendingApps, &view.PartitionPendingApps
		if a.info.HasStarted {
			totalCount, partitionCount = &view.RunningApps, &view.PartitionRunningApps
		}
		*totalCount++
		if isInPartition {
			*partitionCount++
		}
	}
	for res := range p.reservations {
		view := views[res.ask.getApp().queue]
		view.ReservedResources, view.ReservationCount = view.ReservedResources.Add(res.Size), view.ReservationCount+1
	}
	aggregateViews(e.root, views)
	e.addBudgetViews(views)
	return views
}

// aggregateViews adds the counts of q's descendants to its view, recursively.
func aggregateViews(q *queue, views map[*queue]*messages.QueueView) {
	view := views[q]
	for _, child := range q.children {
		aggregateViews(child, views)
		descendant := views[child]
		view.PendingResources, view.PendingTasks = view.PendingResources.Add(descendant.PendingResources),
			view.PendingTasks+descendant.PendingTasks
		view.ReservedResources, view.ReservationCount = view.ReservedResources.Add(descendant.ReservedResources),
			view.ReservationCount+descendant.ReservationCount
		view.RunningApps += descendant.RunningApps
		view.PendingApps += descendant.PendingApps
		view.PartitionRunningApps += descendant.PartitionRunningApps
		view.PartitionPendingApps += descendant.PartitionPendingApps
		view.IsBarred = view.IsBarred && descendant.IsBarred
		view.ContainerCount += descendant.ContainerCount
	}
}

// AddQueueUsers sets the users and the master limit of each leaf in list, which ListQueues returned for the named
// partition.
func (e *Engine) AddQueueUsers(list *messages.QueueList, partitionName messages.Partition) {
	for _, p := range e.partitions {
		if p.name != partitionName {
			continue
		}
		runningCounts, pendingCounts := map[*userState]int32{}, map[*userState]int32{}
		for s := range p.apps {
			switch {
			case s != s.app.states[0]: // Count each application in one partition, so that the sum is correct.
			case s.app.info.HasStarted:
				runningCounts[s.userState]++
			default:
				pendingCounts[s.userState]++
			}
		}
		for i := range list.Queues {
			view := &list.Queues[i]
			if !view.IsLeaf {
				continue
			}
			leaf := p.ensureQueueState(e.queues[view.Path])
			view.MasterLimit = leaf.bounds.Max
			if limit, hasLimit := leaf.getMasterLimit(); hasLimit {
				view.MasterLimit = limit
			}
			for _, user := range actors.SortedKeys(leaf.users) {
				us := leaf.users[user]
				view.Users = append(view.Users, messages.QueueUserView{
					User: user, UsedResources: us.usedResources, MasterUsage: us.masters,
					Limit: us.getEffectiveLimit(), Weight: us.getUserWeight(),
					RunningApps: runningCounts[us], PendingApps: pendingCounts[us],
					HasPendingTasks: !us.pendingResources.IsZero(),
				})
			}
		}
	}
}

func (us *userState) getEffectiveLimit() messages.Resources {
	limit := us.leaf.bounds.Max
	for qs := us.leaf; qs != nil; qs = qs.parent {
		limit = limit.Min(qs.bounds.UserMax)
	}
	if userLimit, hasLimit := us.getUserLimitPerResource(); hasLimit {
		limit = limit.Min(userLimit)
	}
	return limit
}

// BuildSnapshot returns the view as reports, from which RestoreEngine builds another engine.
func (e *Engine) BuildSnapshot() *messages.Snapshot {
	snapshot := &messages.Snapshot{Nodes: e.ListNodes(&messages.ListNodes{}).Nodes, Apps: actors.SortedKeys(e.apps)}
	snapshot.Ledger = *e.buildLedger(e.listMeters())
	snapshot.AdvanceReservations = e.advance.set
	for _, id := range snapshot.Apps {
		a := e.apps[id]
		report := messages.AppReport{IsFull: true, Info: a.info}
		for _, pendingAsk := range a.asks {
			report.Asks = append(report.Asks, pendingAsk.Ask)
		}
		for _, res := range a.reservations {
			report.Reservations = append(report.Reservations, res.Reservation)
		}
		for _, c := range a.listContainers() {
			report.Containers = append(report.Containers, c.PlacedContainer)
		}
		snapshot.Reports = append(snapshot.Reports, report)
	}
	return snapshot
}

// GetCounters returns the counters accumulated since the engine was created.
func (e *Engine) GetCounters() *messages.SchedulerCounters { return &e.counters }
