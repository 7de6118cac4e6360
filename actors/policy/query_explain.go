package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxListedNames is the maximum number of jobs or nodes that one reason lists.
	maxListedNames = 3
	// maxExplainedAsks is the maximum number of one application's asks that are explained.
	maxExplainedAsks = 8
	// maxCountedPredecessors and maxConsumerSearchNodes limit the cost of an explanation, which blocks the planner.
	maxCountedPredecessors, maxConsumerSearchNodes = 10_000, 100
)

// explainer collects every reason for which one application is pending.
type explainer struct {
	*Engine
	app         *app
	explanation messages.Explanation
	// reasonCount counts all reasons, including the duplicates that explanation omits.
	reasonCount int
	// startableCount is the number of tasks that can start immediately.
	startableCount int64
}

func (x *explainer) addReason(code messages.ReasonCode, format string, args ...any) {
	reason := messages.Reason{Code: code, Message: fmt.Sprintf(format, args...)}
	x.reasonCount++
	if !slices.Contains(x.explanation.Reasons, reason) {
		x.explanation.Reasons = append(x.explanation.Reasons, reason)
	}
}

// Explain returns the result of ListPendingReasons, with the estimated start time of application id.
func (e *Engine) Explain(id messages.AppID, appReasons []messages.Reason) *messages.Explanation {
	explanation := e.ListPendingReasons(id, appReasons)
	if pendingAsks := e.apps[id].listUnsatisfiedAsks(); len(pendingAsks) > 0 {
		explanation.EstimatedStart = e.postponeForBudgets(pendingAsks[0], e.estimateStart(pendingAsks[0]))
	}
	return explanation
}

// listUnsatisfiedAsks returns the asks of a that request containers. a may be nil.
func (a *app) listUnsatisfiedAsks() []*ask {
	if a == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.asks), func(pendingAsk *ask) bool { return pendingAsk.ContainerCount == 0 })
}

// ListPendingReasons returns the reasons for which application id is pending, appended to appReasons, which the
// application supplies.
func (e *Engine) ListPendingReasons(id messages.AppID, appReasons []messages.Reason) *messages.Explanation {
	x := explainer{Engine: e, app: e.apps[id], explanation: messages.Explanation{Reasons: appReasons}}
	if x.app == nil {
		return &x.explanation
	}
	primaryState := e.getPrimaryAppState(x.app)
	e.refreshIndexes()
	p := primaryState.getPartition()
	x.explanation.ClusterPercent = 100 * p.computeScalarShare(primaryState.usedResources)
	if guarantee := p.computeScalarShare(primaryState.getLeaf().bounds.Min); guarantee > 0 {
		x.explanation.QueuePercent = 100 * p.computeScalarShare(primaryState.usedResources) / guarantee
	}
	pendingAsks := x.app.listUnsatisfiedAsks()
	for _, pendingAsk := range pendingAsks[:min(len(pendingAsks), maxExplainedAsks)] {
		x.explainAsk(pendingAsk)
	}
	hasGrants := func(proposal *pendingProposal) bool { return len(proposal.containers) > 0 }
	if len(x.explanation.Reasons) == 0 && slices.ContainsFunc(x.app.pendingProposals, hasGrants) {
		x.addReason("starting", "capacity is available, and the job is about to be placed")
	}
	return &x.explanation
}

func (x *explainer) explainAsk(pendingAsk *ask) {
	previousReasonCount := x.reasonCount
	p := pendingAsk.appState.getPartition()
	x.explainBudgets(pendingAsk)
	x.explainRunningLimits()
	if unrestrictedAsk := pendingAsk.copyUnrestricted(); !x.isFeasible(unrestrictedAsk, p) {
		x.explainNoNode(unrestrictedAsk, p)
		x.explainAbsentNodes(unrestrictedAsk, p)
		return
	}
	if !x.isFeasible(pendingAsk, p) {
		x.explainAdvanceReservations(pendingAsk)
		x.explainAbsentNodes(pendingAsk.copyUnrestricted(), p)
		return
	}
	x.explainLimits(pendingAsk)
	x.explainNodes(pendingAsk, p)
	x.explainReservations(pendingAsk)
	if x.reasonCount > previousReasonCount {
		x.explainAdvanceReservations(pendingAsk)
		x.explanation.Nodes = nil
	} else if x.app.id != dryRunAppID {
		x.addReason("starting", "capacity is available, and the job is about to be placed")
	} else if x.startableCount < int64(pendingAsk.ContainerCount) {
		x.addReason("partly", "capacity is available for %d of its %d tasks now; the others would wait",
			x.startableCount, pendingAsk.ContainerCount)
	}
	if pendingAsk.IsMaster && x.reasonCount > previousReasonCount {
		qs := pendingAsk.appState.getLeaf()
		x.addReason("master", "its master (%s) has not started. In %s (total %s), queue %s has min %.0f%%, "+
			"usage %.0f%% and max %.0f%%",
			pendingAsk.Size, p.name.Describe(), p.total, qs.queue.Path, 100*p.computeScalarShare(qs.bounds.Min),
			100*p.computeScalarShare(qs.getUsage()), 100*p.computeScalarShare(qs.bounds.Max))
	}
}

func (x *explainer) explainRunningLimits() {
	a := x.app
	if a.isRunnable {
		return
	}
	for _, reachedLimit := range x.listReachedLimits(admissionKey{a.queue, a.info.User}) {
		runningConsumers, unstartedConsumers := &topConsumers{}, &topConsumers{}
		x.operationCount += uint64(len(x.apps))
		for _, otherApp := range x.apps {
			switch {
			case !otherApp.isRunnable || !reachedLimit.contains(otherApp):
			case otherApp.info.HasStarted:
				runningConsumers.addApp(otherApp, messages.Resources{})
			default:
				unstartedConsumers.addApp(otherApp, messages.Resources{})
			}
		}
		consumers := runningConsumers.String()
		if unstartedConsumers.count > 0 {
			consumers += fmt.Sprintf("; %d more admitted and waiting for resources: %s", unstartedConsumers.count,
				unstartedConsumers)
		}
		switch {
		case reachedLimit.limit == 0:
			x.addReason("running_limit",
				"the limit on running jobs is 0 for %s in queue %s; raise it, or move the job", a.info.User, a.queue.Path)
		case reachedLimit.queue == nil:
			x.addReason("running_limit", "user %s runs %d jobs, and the cluster-wide limit for that user is %d "+
				"(%s); the job can start when one ends", a.info.User, runningConsumers.count, reachedLimit.limit, consumers)
		case reachedLimit.isPerUser:
			x.addReason("running_limit", "user %s runs %d jobs in queue %s, whose max_running_apps_per_user is %d "+
				"(%s); the job can start when one ends", a.info.User, runningConsumers.count, reachedLimit.queue.Path,
				reachedLimit.limit, consumers)
		default:
			x.addReason("running_limit", "queue %s runs %d jobs, and its max_running_apps is %d (%s); "+
				"the job can start when one ends",
				reachedLimit.queue.Path, runningConsumers.count, reachedLimit.limit, consumers)
		}
	}
}

// topConsumers counts applications, and retains the maxListedNames with the highest usage.
type topConsumers struct {
	consumers []consumer
	count     int
}

type consumer struct {
	app           *app
	usedResources messages.Resources
}

func (t *topConsumers) addApp(a *app, usage messages.Resources) {
	t.count++
	index, _ := slices.BinarySearchFunc(t.consumers, consumer{a, usage}, func(p, q consumer) int {
		return cmp.Or(cmp.Compare(q.usedResources.GPU, p.usedResources.GPU),
			cmp.Compare(q.usedResources.CPU, p.usedResources.CPU),
			cmp.Compare(q.usedResources.Mem, p.usedResources.Mem), cmp.Compare(p.app.id, q.app.id))
	})
	if index < maxListedNames {
		t.consumers = slices.Insert(t.consumers[:min(len(t.consumers), maxListedNames-1)], index, consumer{a, usage})
	}
}

func (t *topConsumers) String() string {
	names := make([]string, len(t.consumers))
	for i, entry := range t.consumers {
		names[i] = fmt.Sprintf("%s of %s", entry.app.id, entry.app.info.User)
		if !entry.usedResources.IsZero() {
			names[i] += fmt.Sprintf(" in %s with %s", entry.app.queue.Path, entry.usedResources)
		}
	}
	return formatNames(names, t.count)
}

func formatNames[N ~string](firstNames []N, count int) string {
	names := make([]string, min(len(firstNames), maxListedNames))
	for i := range names {
		names[i] = string(firstNames[i])
	}
	if count > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), count-len(names))
	}
	return cmp.Or(strings.Join(names, ", "), "nobody")
}

// formatQueueConsumers lists the applications below qs that use a resource in shortfall. An empty user matches all users.
func (x *explainer) formatQueueConsumers(qs *queueState, user messages.UserName, shortfall messages.Resources) string {
	var consumers topConsumers
	x.operationCount += uint64(len(qs.partition.apps))
	for s := range qs.partition.apps {
		if !s.usedResources.Min(shortfall).IsZero() && s.getLeaf().isWithin(qs) && (user == "" || s.userState.user == user) {
			consumers.addApp(s.app, s.usedResources)
		}
	}
	return consumers.String()
}

// formatResources formats the resources of amount that selector names.
func formatResources(amount, selector messages.Resources) string {
	var parts []string
	for name := range selector.All() {
		parts = append(parts, string(name)+"="+messages.FormatAmount(name, amount.Get(name)))
	}
	return strings.Join(parts, " ")
}

func (x *explainer) explainLimits(pendingAsk *ask) {
	us, requiredSize := pendingAsk.appState.userState, pendingAsk.getGrantSize()
	leaf, p, user := us.leaf, us.leaf.partition, us.user
	if !leaf.queue.MayUse(p.name) {
		x.addReason("partition",
			"queue %s has no access to %s; move the job, or change the queue's accessible_partitions",
			leaf.queue.Path, p.name.Describe())
	}
	x.explainExceededLimits(pendingAsk)
	for qs := leaf; qs != nil; qs = qs.parent {
		isWithinMax := qs.hasMax && getShortfall(requiredSize, qs.effectiveMax).IsZero()
		if shortfall := getShortfall(requiredSize, qs.effectiveMax.Sub(qs.getUsage())); isWithinMax && !shortfall.IsZero() {
			x.addReason("queue_limit", "queue %s uses %s of its maximum %s, and the job requests %s more; "+
				"held by %s. It can start when %s is released there, or the queue's max is raised",
				qs.queue.Path, formatResources(qs.getUsage(), shortfall), formatResources(qs.bounds.Max, shortfall),
				formatResources(requiredSize, shortfall), x.formatQueueConsumers(qs, "", shortfall), shortfall)
		}
		if !qs.hasUserMax || !getShortfall(requiredSize, qs.effectiveUserMax).IsZero() {
			continue
		}
		if usage := qs.getUserUsage(user); !requiredSize.Fits(qs.effectiveUserMax.Sub(usage)) {
			shortfall := getShortfall(requiredSize, qs.effectiveUserMax.Sub(usage))
			x.addReason("user_limit", "user %s uses %s in queue %s, whose user_max is %s, "+
				"and the job requests %s more; held by %s. It can start when %s is released",
				user, formatResources(usage, shortfall), qs.queue.Path, formatResources(qs.bounds.UserMax, shortfall),
				formatResources(requiredSize, shortfall), x.formatQueueConsumers(qs, user, shortfall), shortfall)
		}
	}
	shortfall := requiredSize.ExcessOver(p.total.ExcessOver(p.root.getUsage()))
	if x.countsReservationsAsUsage() && !shortfall.IsZero() && requiredSize.Fits(p.total.Sub(p.root.usedResources)) {
		x.addReason("reserved", "%s has %s in use and %s reserved for pending tasks; the job can start when %s is released",
			p.name.Describe(), formatResources(p.root.usedResources, shortfall),
			formatResources(p.root.reservedResources, shortfall), shortfall)
	}
	x.explainUserLimit(pendingAsk)
	if blockingApp := leaf.findBlockingApp(pendingAsk.appState); blockingApp != nil &&
		blockingApp.isBefore(pendingAsk.appState) {
		x.addReason("queue_order",
			"%s is first in queue %s, and blocks later jobs until it fits under the queue's max",
			blockingApp.app.id, leaf.queue.Path)
	} else if leaf.findBlockingApp(nil) == pendingAsk.appState {
		if firstAsk := pendingAsk.appState.asks[slices.IndexFunc(pendingAsk.appState.asks,
			(*ask).isEligible)]; firstAsk != pendingAsk {
			x.addReason("queue_order", "its own request for %s is first in queue %s, and blocks its other requests "+
				"until it fits under the queue's max", firstAsk.getGrantSize(), leaf.queue.Path)
		}
	}
	if qs := pendingAsk.findReservedQueue(requiredSize); qs != nil {
		x.explainQueueReservation(quota{queueState: qs}, "its max")
	}
	if qs := pendingAsk.findReservedUserQuota(requiredSize); qs != nil {
		x.explainQueueReservation(quota{qs, user}, "the user_max of "+string(user))
	}
	if pendingAsk.IsMaster {
		x.explainMasterLimit(pendingAsk)
	}
}

func (x *explainer) explainQueueReservation(q quota, quotaName string) {
	owner := q.getOwner()
	x.addReason("queue_order", "queue %s reserves capacity under %s for %s, which requests %s and was "+
		"overtaken by smaller tasks; the reservation ends when that job starts, or in %s at most",
		q.queue.Path, quotaName, owner.getApp().id, owner.getGrantSize(),
		formatRoundedDuration(owner.getReservationUnder(q).deadline.Sub(x.monotonicNow)))
}

func (x *explainer) explainUserLimit(pendingAsk *ask) {
	us, requiredSize := pendingAsk.appState.userState, pendingAsk.getGrantSize()
	leaf, p := us.leaf, us.leaf.partition
	switch limit, _ := us.getUserLimit(); {
	case pendingAsk.exceedsUserLimitCap(): // explainExceededLimits reports it.
	case !us.isUnderUserLimit(messages.Resources{}):
		x.addReason("user_limit", "user %s uses %s in queue %s, which exceeds the current user_limit of %s; "+
			"held by %s. The job can start when usage falls to the limit",
			us.user, us.getCountedUsage(p), leaf.queue.Path, limit, x.formatQueueConsumers(leaf, us.user, p.total))
	case !pendingAsk.fitsUserLimit(requiredSize, messages.Resources{}):
		x.addReason("user_limit", "the gang needs %s at once, user %s uses %s in queue %s, "+
			"and its user_limit now allows %s plus one task; it can start when "+
			" that user's usage falls, or fewer users have pending tasks",
			requiredSize, us.user, us.getCountedUsage(p), leaf.queue.Path,
			us.getUserLimitAfter(requiredSize.ExcessOver(pendingAsk.Size)))
	}
}

func (x *explainer) explainMasterLimit(pendingAsk *ask) {
	us := pendingAsk.appState.userState
	qs := us.leaf
	limit, _ := qs.getMasterLimit()
	switch userLimit := us.getUserMasterLimit(limit); {
	case pendingAsk.awaitsMasterAdmission() && qs.fitsMaster(pendingAsk.Size, limit) && !us.fitsMaster(pendingAsk.Size, userLimit):
		x.addReason("master_limit", "the masters of %s in queue %s use %s of the per-user master limit %s, "+
			"and this master requests %s; it can start when one of them ends",
			us.user, qs.queue.Path, us.getMasterUsage(), userLimit, pendingAsk.Size)
	case pendingAsk.awaitsMasterAdmission() && !qs.fitsMaster(pendingAsk.Size, limit) || !qs.allowsMaster(pendingAsk.Size):
		x.addReason("master_limit", "masters in queue %s use %s of the master limit %s, "+
			"and this master requests %s; wait for another master to end, reduce the request, "+
			"or raise the queue's master_share",
			qs.queue.Path, qs.masters, limit, pendingAsk.Size)
	}
}

func formatRoundedDuration(d messages.Duration) string {
	return messages.FormatDuration(max(d, 0).Round(100 * time.Millisecond))
}
