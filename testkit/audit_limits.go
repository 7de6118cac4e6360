package testkit

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxProposalLatency is the assumed upper bound on the time from a queue's approval of a proposal to its commit. During
// this interval, a grant may use an earlier configuration, or ignore usage that has since moved into the queue.
const maxProposalLatency = 2 * time.Minute

// limitTracker contains the state from which the auditor computes each queue's maximum independently.
type limitTracker struct {
	trees      []queueTree
	exemptions []limitExemption
	// peakCapacity is the maximum capacity that each node has ever contributed to each partition.
	peakCapacity     map[messages.Partition]map[messages.NodeName]messages.Resources
	totals           map[messages.Partition]messages.Resources
	hadDrainDeadline map[messages.NodeName]bool
}

type queueTree struct {
	config          *messages.Config
	queues          map[messages.QueuePath]*messages.Queue
	replacementTime messages.Time
}

// limitExemption is resource usage that was added to a queue or a partition without a grant.
type limitExemption struct {
	exemptionTime messages.Time
	amount        messages.Resources
}

func newLimitTracker() limitTracker {
	return limitTracker{
		peakCapacity: map[messages.Partition]map[messages.NodeName]messages.Resources{},
		totals:       map[messages.Partition]messages.Resources{}, hadDrainDeadline: map[messages.NodeName]bool{},
	}
}

func (l *limitTracker) applyNodeRecord(node *messages.NodeRecord) {
	name, partition := node.Info.Name, node.Info.Partition
	if node.IsRelabelled {
		partition = node.Partition
	}
	if l.peakCapacity[partition] == nil {
		l.peakCapacity[partition] = map[messages.NodeName]messages.Resources{}
	}
	capacityIncrease := node.Info.Capacity.ExcessOver(l.peakCapacity[partition][name])
	l.peakCapacity[partition][name] = l.peakCapacity[partition][name].Add(capacityIncrease)
	l.totals[partition] = l.totals[partition].Add(capacityIncrease)
	l.hadDrainDeadline[name] = l.hadDrainDeadline[name] || node.DrainDeadline != 0
}

func (l *limitTracker) applyQueueTree(now messages.Time, tree *messages.QueueTree) {
	if len(l.trees) > 0 {
		l.trees[len(l.trees)-1].replacementTime = now
	}
	l.trees = append(l.trees, queueTree{config: &tree.DeclaredConfig, queues: map[messages.QueuePath]*messages.Queue{}})
	for _, queue := range slices.Concat(tree.DeclaredConfig.Queues, tree.CreatedQueues) {
		l.applyQueue(&queue)
	}
}

func (l *limitTracker) applyQueue(queue *messages.Queue) {
	l.trees[len(l.trees)-1].queues[queue.Path] = queue
}

func (l *limitTracker) addExemption(now messages.Time, amount messages.Resources) {
	l.exemptions = append(l.exemptions, limitExemption{now, amount})
}

func (l *limitTracker) pruneRecordsBefore(t messages.Time) {
	l.trees = slices.DeleteFunc(l.trees, func(tree queueTree) bool {
		return tree.replacementTime != 0 && tree.replacementTime < t
	})
	l.exemptions = slices.DeleteFunc(l.exemptions, func(e limitExemption) bool { return e.exemptionTime < t })
}

// computeMax returns the maximum of resource name for the queue at path, and for one user in that queue. total is the
// partition's capacity.
func (t queueTree) computeMax(
	path messages.QueuePath, partition messages.Partition, name messages.ResourceName, total float64,
) (queueMax, userMax float64) {
	queue := t.queues[path]
	if queue == nil || path == messages.RootQueue {
		return math.Inf(1), math.Inf(1)
	}
	resolveAmount := func(amount messages.Amount, base float64) float64 {
		value := math.Inf(1)
		for _, resource := range []messages.ResourceName{"", name} {
			for _, bound := range amount.Bounds {
				switch {
				case bound.Resource != resource:
				case !bound.IsPercent:
					value = float64(bound.Value)
				case bound.IsRelativeToCluster:
					value = total * bound.Percent / 100
				default:
					value = min(base, total) * bound.Percent / 100
				}
			}
		}
		return value
	}
	configuredMax := queue.Max
	for _, limits := range queue.Partitions {
		if limits.Partition == partition {
			configuredMax = limits.Max
		}
	}
	parentMax, _ := t.computeMax(path.Parent(), partition, name, total)
	queueMax = min(parentMax, resolveAmount(configuredMax, parentMax))
	return queueMax, resolveAmount(queue.UserMax, queueMax)
}

// checkLimits verifies the queue and user maximums after a grant has increased container c by added.
func (a *auditor) checkLimits(app *trackedApp, c *trackedContainer, addedSize messages.Resources) {
	const tolerance = 1e-3
	l := &a.limits
	l.pruneRecordsBefore(a.getCurrentTime().Add(-maxProposalLatency))
	for path := app.queue; path != messages.RootQueue && !c.IsBorrowed; path = path.Parent() {
		for name := range addedSize.All() {
			var queueLimit, userLimit float64
			for _, tree := range l.trees {
				if tree.queues[path] != nil {
					queueMax, userMax := tree.computeMax(path, c.Partition, name, float64(l.totals[c.Partition].Get(name)))
					queueLimit, userLimit = max(queueLimit, queueMax), max(userLimit, userMax)
				}
			}
			if math.IsInf(min(queueLimit, userLimit), 1) {
				continue
			}
			queueUsage, userUsage := a.sumUsage(path, c.Partition, app.user)
			for _, e := range l.exemptions {
				queueUsage, userUsage = queueUsage.Sub(e.amount), userUsage.Sub(e.amount)
			}
			if float64(queueUsage.Get(name)) > queueLimit+tolerance || float64(userUsage.Get(name)) > userLimit+tolerance {
				a.reportViolation("%s raises the usage of queue %s to %s and of its user %s to %s; the %s limit is %g, and %g per user",
					c.id, path, queueUsage, app.user, userUsage, name, queueLimit, userLimit)
			}
		}
	}
}

func (a *auditor) sumUsage(
	path messages.QueuePath, partition messages.Partition, user messages.UserName,
) (queueUsage, userUsage messages.Resources) {
	for _, app := range a.appsInOrder {
		if app.liveCount > 0 && app.queue.IsWithin(path) {
			queueUsage = queueUsage.Add(app.allocatedResources[partition])
			if app.user == user {
				userUsage = userUsage.Add(app.allocatedResources[partition])
			}
		}
	}
	return queueUsage, userUsage
}

// CheckAccounts fails the test unless each queue's usage equals the total size of its live containers in the journal.
func (c *Cluster) CheckAccounts() {
	c.t.Helper()
	c.RunUntilIdle()
	liveUsage := map[messages.QueuePath]messages.Resources{}
	for _, app := range c.auditor.appsInOrder {
		for _, container := range app.containers {
			holdsAllocation := container.result == nil && !container.isWaiting
			for path := app.queue; holdsAllocation && path != messages.RootQueue; path = path.Parent() {
				liveUsage[path] = liveUsage[path].Add(container.Size)
			}
		}
	}
	for _, address := range c.simulator.Addresses() {
		if path := messages.QueuePath(address.Name); address.Kind == messages.KindQueue && !address.IsParent() {
			if c.Charged(path) != liveUsage[path] {
				c.t.Fatalf("queue %s records usage %s, but its live containers total %s",
					path, c.Charged(path), liveUsage[path])
			}
			delete(liveUsage, path)
		}
	}
	if len(liveUsage) > 0 {
		c.t.Fatalf("jobs have live containers in queues %v, which do not exist", slices.Sorted(maps.Keys(liveUsage)))
	}
}

// CheckAtRest fails the test unless every job has ended and leaked nothing: no process, queue usage, reservation or
// actor, and no keeper record on a node that is in the cluster.
func (c *Cluster) CheckAtRest() {
	c.t.Helper()
	c.CheckAccounts()
	for _, app := range c.auditor.appsInOrder {
		if app.archivedState == nil {
			c.t.Fatalf("%s has not ended: %s\n%s", app.id, new(c.App(app.id).Summary()), c.App(app.id).Why())
		}
		if c.simulator.Actor(app.id.Address()) != nil || c.simulator.Records(app.id.Address()) != nil {
			c.t.Fatalf("%s has ended, but its actor or journal records remain", app.id)
		}
	}
	for _, host := range c.hosts {
		node := c.auditor.nodes[host.Name()]
		isConnected := node != nil && !node.IsLost && host.machine.AgentUp()
		if isConnected && len(host.machine.Records()) > 0 {
			c.t.Fatalf("the keeper of %s still has records %v, expected none", host.Name(), host.machine.Records())
		}
	}
	for index := range max(1, c.options.Planners) {
		c.checkPlannerIdle(messages.PlannerAt(index))
	}
}

func (c *Cluster) checkPlannerIdle(planner messages.Address) {
	c.t.Helper()
	for _, node := range Query[*messages.NodeList](c, planner, &messages.ListNodes{}).Nodes {
		if !node.UsedResources.IsZero() || !node.ReservedResources.IsZero() || !node.OrphanedResources.IsZero() ||
			node.ContainerCount != 0 {
			c.t.Fatalf("all jobs have ended, but %s reports usage on node %s", planner, &node)
		}
	}
	for _, partition := range slices.Sorted(maps.Keys(c.auditor.limits.totals)) {
		list, err := Try[*messages.QueueList](c, planner, &messages.ListQueues{Partition: partition})
		if err != nil {
			continue // The partition no longer has a node.
		}
		for _, q := range list.Queues {
			hasResources := !q.UsedResources.IsZero() || !q.ReservedResources.IsZero() ||
				!q.PendingResources.IsZero() || !q.MasterUsage.IsZero()
			if hasResources || q.RunningApps != 0 || q.PendingApps != 0 || q.ContainerCount != 0 {
				c.t.Fatalf("all jobs have ended, but %s reports usage in queue %s", planner, &q)
			}
		}
	}
}
