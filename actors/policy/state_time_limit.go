package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// timeLimitChange is a change of an application's time limit that the application has not recorded yet. From its
// approval on, the view assumes the longer of the old and the new limit, so that no decision relies on the shorter one.
// The application's next report without the request lists all containers, and replaces that assumption.
type timeLimitChange struct {
	review     messages.TimeLimitReview
	isReviewed bool
}

// setTimeLimitRequest stores the request of a's latest report, which may be nil.
func (a *app) setTimeLimitRequest(request *messages.TimeLimitRequest) {
	switch {
	case request == nil:
		a.timeLimitChange = nil
	case a.timeLimitChange == nil || a.timeLimitChange.review.Request != *request:
		a.timeLimitChange = &timeLimitChange{review: messages.TimeLimitReview{Request: *request}}
	}
}

// getApprovedRequest returns a's request if it is approved and not yet recorded, and otherwise nil.
func (a *app) getApprovedRequest() *messages.TimeLimitRequest {
	if change := a.timeLimitChange; change != nil && change.isReviewed && change.review.Rejection == nil {
		return &change.review.Request
	}
	return nil
}

// extendExpectedEnd raises c.ExpectedEnd to the end under maxRuntime. Zero means no limit in both.
func (c *container) extendExpectedEnd(maxRuntime messages.Duration) {
	if maxRuntime == 0 {
		c.ExpectedEnd = 0
	} else if c.ExpectedEnd != 0 {
		c.ExpectedEnd = max(c.ExpectedEnd, c.GrantTime.Add(maxRuntime))
	}
}

// extendAskLimit returns reportedAsk with a limit of at least maxRuntime. Zero means no limit in both.
func extendAskLimit(reportedAsk messages.Ask, maxRuntime messages.Duration) *messages.Ask {
	if reportedAsk.MaxRuntime != 0 && (maxRuntime == 0 || maxRuntime > reportedAsk.MaxRuntime) {
		reportedAsk.MaxRuntime = maxRuntime
	}
	return &reportedAsk
}

// ReviewTimeLimit approves or rejects the TimeLimitRequest in the latest report of application id. It returns nil if
// that report has none. A repeated call returns the same review.
func (e *Engine) ReviewTimeLimit(id messages.AppID) *messages.TimeLimitReview {
	a := e.apps[id]
	if a == nil || a.timeLimitChange == nil {
		return nil
	}
	if change := a.timeLimitChange; !change.isReviewed {
		change.review.Rejection = e.tryExtendTimeLimit(a, change.review.Request.MaxRuntime)
		change.isReviewed = true
	}
	return &a.timeLimitChange.review
}

// tryExtendTimeLimit applies maxRuntime to a's containers and asks. It changes nothing if it returns a rejection.
func (e *Engine) tryExtendTimeLimit(a *app, maxRuntime messages.Duration) *messages.Failure {
	e.refreshIndexes()
	containers := a.listContainers()
	for _, f := range a.pendingProposals {
		containers = append(containers, f.containers...)
	}
	if rejection := checkExtension(containers, maxRuntime); rejection != nil {
		return rejection
	}
	var nodes []*node
	for _, c := range containers {
		if c.node.isPresent() && !c.node.view.Info.CanUpdateTimeLimits() {
			return messages.Fail(messages.CodeConflict, "node %s cannot change the time limit of a running task, "+
				"because its agent or one of its keepers has an older version; retry after the upgrade", c.Node)
		}
		nodes = append(nodes, c.node)
	}
	for _, res := range a.reservations {
		nodes = append(nodes, res.node)
	}
	guarantees := e.listStartGuarantees(nodes, a)
	undoExtension := extendForTrial(containers, a.asks, maxRuntime)
	rejection := e.checkStartGuarantees(guarantees)
	undoExtension()
	if rejection != nil {
		return rejection
	}
	for _, c := range containers {
		c.extendExpectedEnd(maxRuntime)
	}
	for _, pendingAsk := range a.asks {
		e.applyAsk(a, extendAskLimit(pendingAsk.Ask, maxRuntime))
		e.markAppDirty(pendingAsk.appState)
	}
	for _, n := range nodes {
		e.markNodeDirty(n, false)
	}
	return nil
}

// extendForTrial applies maxRuntime without updating any index. The caller must call undoExtension before it reads one.
func extendForTrial(containers []*container, asks []*ask, maxRuntime messages.Duration) (undoExtension func()) {
	previousEnds, previousLimits := make([]messages.Time, len(containers)), make([]messages.Duration, len(asks))
	for i, c := range containers {
		previousEnds[i] = c.ExpectedEnd
		c.extendExpectedEnd(maxRuntime)
	}
	for i, pendingAsk := range asks {
		previousLimits[i] = pendingAsk.MaxRuntime
		pendingAsk.MaxRuntime = extendAskLimit(pendingAsk.Ask, maxRuntime).MaxRuntime
	}
	return func() {
		for i, c := range containers {
			c.ExpectedEnd = previousEnds[i]
		}
		for i, pendingAsk := range asks {
			pendingAsk.MaxRuntime = previousLimits[i]
		}
	}
}

// startGuarantee is the time by which time limits guarantee that the owner of a reservation starts.
type startGuarantee struct {
	reservation *reservation
	latestStart messages.Time
}

// listStartGuarantees returns the guarantees on nodes, except those of excludedApp.
func (e *Engine) listStartGuarantees(nodes []*node, excludedApp *app) (guarantees []startGuarantee) {
	isVisited := map[*node]bool{}
	for _, n := range nodes {
		if isVisited[n] {
			continue
		}
		isVisited[n] = true
		for _, res := range n.reservations {
			if readyTime, isGuaranteed := e.estimateStartTime(res); isGuaranteed && res.ask.getApp() != excludedApp {
				guarantees = append(guarantees, startGuarantee{res, max(readyTime, e.getLatestStart(res))})
			}
		}
	}
	return guarantees
}

// checkStartGuarantees returns a rejection if the view no longer satisfies one of guarantees.
func (e *Engine) checkStartGuarantees(guarantees []startGuarantee) *messages.Failure {
	index := slices.IndexFunc(guarantees, func(guarantee startGuarantee) bool {
		readyTime, isGuaranteed := e.estimateStartTime(guarantee.reservation)
		return !isGuaranteed || readyTime > guarantee.latestStart
	})
	if index < 0 {
		return nil
	}
	res := guarantees[index].reservation
	return messages.Fail(messages.CodeConflict,
		"the new time limit would delay %s, which has a reservation on node %s "+
			"and starts by %s; choose a limit that ends, with the grace period, before that time",
		res.ask.getApp().id, res.Node, guarantees[index].latestStart)
}
