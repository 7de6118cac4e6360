package testkit

import (
	"math"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// A user_limit moves with the usage and demand that the planner sees, which lag behind the journal. The auditor checks
// each proposal that reaches an application against an upper bound of every limit that the planner can have computed:
// it counts only demand that has lasted maxProposalLatency, and all usage that has existed in that interval.

var (
	appReportTag = (&messages.AppReport{}).MessageTag()
	proposalTag  = (&messages.Proposal{}).MessageTag()
)

// trackedDemand is what the planner knows of one job, according to the messages between them.
type trackedDemand struct {
	// Since waitStartTime the job has reported pending tasks in queue and partition, and has had no grant proposed.
	// waitStartTime is 0 if it has no such tasks.
	waitStartTime messages.Time
	queue         messages.QueuePath
	partition     messages.Partition
	// proposedResources is the size of all grants and reservations that were ever proposed.
	proposedResources messages.Resources
}

func (l *limitTracker) hasUserLimit() bool {
	for _, tree := range l.trees {
		for _, queue := range tree.queues {
			if queue.UserLimit != nil {
				return true
			}
		}
	}
	return false
}

// checkPlannerMessage tracks the jobs' demand, and checks the proposals that the queues have approved.
func (a *auditor) checkPlannerMessage(envelope *messages.Envelope) {
	switch sender := envelope.Sender; {
	case envelope.Tag == appReportTag && sender.Kind == messages.KindApp:
		if app := a.apps[messages.AppID(sender.ID)]; app != nil {
			a.trackDemand(&app.demand, envelope)
		}
	case envelope.Tag == proposalTag:
		proposal := mustDecode[*messages.Proposal](envelope.Tag, envelope.Body)
		app := a.apps[proposal.App]
		if app != nil && sender.Kind == messages.KindPlanner {
			app.demand.addProposal(proposal)
		}
		if app != nil && envelope.Recipient.Kind == messages.KindApp {
			a.checkUserLimit(app, proposal)
		}
	}
}

func (a *auditor) trackDemand(demand *trackedDemand, envelope *messages.Envelope) {
	if !a.limits.hasUserLimit() {
		demand.waitStartTime = 0
		return
	}
	report := mustDecode[*messages.AppReport](envelope.Tag, envelope.Body)
	index := slices.IndexFunc(report.Asks, func(ask messages.Ask) bool {
		return ask.ContainerCount > 0 && !ask.IsMaster && !ask.IsGang
	})
	switch {
	case index < 0:
		demand.waitStartTime = 0
	case demand.waitStartTime == 0 || demand.queue != report.Info.Queue ||
		demand.partition != report.Asks[index].Partition:
		demand.waitStartTime = a.getCurrentTime()
		demand.queue, demand.partition = report.Info.Queue, report.Asks[index].Partition
	}
}

func (demand *trackedDemand) addProposal(proposal *messages.Proposal) {
	for _, d := range proposal.Decisions {
		if d.Action == messages.ActionGrant || d.Action == messages.ActionReserve {
			demand.proposedResources = demand.proposedResources.Add(d.Size)
		}
		if d.Action == messages.ActionGrant {
			demand.waitStartTime = 0
		}
	}
}

// checkUserLimit verifies that the user of app is within the user_limit before each grant of proposal.
func (a *auditor) checkUserLimit(app *trackedApp, proposal *messages.Proposal) {
	const tolerance = 1e-6
	l := &a.limits
	l.pruneRecordsBefore(a.getCurrentTime().Add(-maxProposalLatency))
	if len(proposal.Decisions) == 0 || len(l.exemptions) > 0 || !l.hasUserLimit() {
		return
	}
	grantedResources := map[messages.Partition]messages.Resources{}
	for _, d := range proposal.Decisions {
		if d.Action != messages.ActionGrant || d.IsBorrowed {
			continue
		}
		_, usage := a.sumUsage(proposal.Queue, d.Partition, app.user)
		usage = usage.Add(grantedResources[d.Partition])
		grantedResources[d.Partition] = grantedResources[d.Partition].Add(d.Size)
		isAllowedBy := func(tree queueTree) bool {
			if queue := tree.queues[proposal.Queue]; queue == nil || queue.UserLimit == nil {
				return true
			}
			model := userLimitModel{auditor: a, tree: tree, proposal: proposal, partition: d.Partition}
			model.total, _ = messages.FindPartitionAmount(proposal.Totals, d.Partition)
			share := model.computeShare(usage)
			return share <= model.computeLimit(share)+tolerance
		}
		// A grant that consumes a reservation passed the limit when the reservation was made.
		if d.ReplacedReservation == "" && !slices.ContainsFunc(l.trees, isAllowedBy) {
			a.reportViolation("%s is offered %s while its user %s uses %s, which exceeds the user_limit of queue %s",
				app.id, d.Size, app.user, usage, proposal.Queue)
		}
	}
}

// userLimitModel computes the user_limit for one proposal under one configuration, as a share of the partition.
type userLimitModel struct {
	*auditor
	tree      queueTree
	proposal  *messages.Proposal
	partition messages.Partition
	total     messages.Resources
}

func (m *userLimitModel) computeShare(amount messages.Resources) (share float64) {
	for name, total := range m.total.All() {
		if name == messages.Mem || m.tree.config.Calculator != messages.ByMemory {
			share = max(share, float64(amount.Get(name))/float64(total))
		}
	}
	return share
}

func (m *userLimitModel) getWeight(user messages.UserName) float64 {
	for _, entry := range m.tree.queues[m.proposal.Queue].UserLimit.Weights {
		if entry.User == user {
			return entry.Weight
		}
	}
	return 1
}

func (m *userLimitModel) listQueueChain() (chain []messages.Queue) {
	for path := m.proposal.Queue; m.tree.queues[path] != nil; path = path.Parent() {
		chain = append(chain, *m.tree.queues[path])
	}
	slices.Reverse(chain)
	return chain
}

// computeLimit returns an upper bound of the limit of the proposal's user, whose usage is ownShare.
func (m *userLimitModel) computeLimit(ownShare float64) float64 {
	settings, chain := m.tree.queues[m.proposal.Queue].UserLimit, m.listQueueChain()
	bounds := messages.ResolveBounds(chain, m.partition, m.total)
	step := m.computeShare(m.tree.config.Allocation.Min.Max(messages.Resources{CPU: 1, Mem: 1}))
	guarantee, limit := max(m.computeShare(bounds.Min), step), math.Inf(1)
	if settings.Factor >= 0 && !bounds.Min.IsZero() {
		limit = guarantee * settings.Factor
	}
	// A gang may exceed an equal share, and several planners each see only a part of the proposed usage.
	if !m.proposal.IsGang && m.cluster.options.Planners <= 1 && !m.limitsRunningApps(chain) {
		activeShare, activeWeight, queueShare := ownShare, m.getWeight(m.proposal.User), ownShare
		for _, otherUser := range m.listOtherUsers() {
			queueShare += otherUser.maxShare
			// A user who may be active raises the equal share at most by their usage, with none of their weight.
			activeShare += otherUser.maxShare
			if otherUser.isActive {
				activeWeight += m.getWeight(otherUser.name)
			}
		}
		minShare := max(guarantee, queueShare+2*step) * settings.MinPercent / 100
		limit = min(limit, max((activeShare+step)/activeWeight, minShare))
	}
	// The planner rounds up twice, each time by at most step.
	return (limit + 2*step) * m.getWeight(m.proposal.User)
}

// limitsRunningApps reports whether a job of the queue can lack a slot, in which case its tasks are no demand.
func (m *userLimitModel) limitsRunningApps(chain []messages.Queue) bool {
	return m.tree.config.UserMaxRunningApps >= 0 || len(m.tree.config.Users) > 0 ||
		slices.ContainsFunc(chain, func(queue messages.Queue) bool {
			return queue.MaxRunningApps >= 0 || queue.MaxRunningAppsPerUser >= 0
		})
}

// competingUser is another user of the proposal's queue.
type competingUser struct {
	name messages.UserName
	// maxShare is an upper bound of the usage that the planner counts for the user.
	maxShare float64
	// isActive is set if the planner certainly knows of pending tasks of the user.
	isActive bool
}

func (m *userLimitModel) listOtherUsers() (users []competingUser) {
	windowStart := m.getCurrentTime().Add(-maxProposalLatency)
	for _, app := range m.appsInOrder {
		hasLeft := app.archivedState != nil && app.archivedState.Summary.EndTime < windowStart
		if app.user == m.proposal.User || app.queue != m.proposal.Queue || hasLeft {
			continue
		}
		index := slices.IndexFunc(users, func(user competingUser) bool { return user.name == app.user })
		if index < 0 {
			index, users = len(users), append(users, competingUser{name: app.user})
		}
		demand, maxUsage := &app.demand, app.demand.proposedResources
		for _, c := range app.containers {
			// proposedResources excludes the successors of a chain, so the chain's first container is not subtracted.
			if c.result != nil && c.releaseTime < windowStart && c.Chain == 0 {
				maxUsage = maxUsage.Sub(c.Size)
			}
		}
		users[index].maxShare += m.computeShare(maxUsage.Max(app.allocatedResources[m.partition]))
		users[index].isActive = users[index].isActive || demand.waitStartTime != 0 &&
			demand.waitStartTime < windowStart && demand.queue == app.queue && demand.partition == m.partition
	}
	return users
}
