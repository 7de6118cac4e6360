package policy

// explainExceededLimits reports the maximums that pendingAsk exceeds even if its queues and its user use nothing else.
func (x *explainer) explainExceededLimits(pendingAsk *ask) {
	us, requiredSize := pendingAsk.appState.userState, pendingAsk.getGrantSize()
	for qs := us.leaf; qs != nil; qs = qs.parent {
		if shortfall := getShortfall(requiredSize, qs.effectiveMax); qs.hasMax && !shortfall.IsZero() {
			x.addReason("queue_limit", "the job requests %s at once, but the maximum of queue %s is %s on this "+
				"cluster; reduce the request, move the job, or raise the queue's max",
				formatResources(requiredSize, shortfall), qs.queue.Path, formatResources(qs.bounds.Max, shortfall))
		}
		if shortfall := getShortfall(requiredSize, qs.effectiveUserMax); qs.hasUserMax && !shortfall.IsZero() {
			x.addReason("user_limit", "the job requests %s at once, but the user_max of queue %s is %s on this "+
				"cluster; reduce the request, or move the job", formatResources(requiredSize, shortfall), qs.queue.Path,
				formatResources(qs.bounds.UserMax, shortfall))
		}
	}
	if pendingAsk.exceedsUserLimitCap() {
		x.addReason("user_limit", "the gang needs %s at once, and the user_limit of queue %s allows one user "+
			"%s plus one task; lower --tasks, move the job, or raise user_limit.factor",
			requiredSize, us.leaf.queue.Path, us.applyUserWeight(us.leaf.getUserLimitCap()))
	}
}
