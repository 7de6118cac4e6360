package actors

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// RetryInterval is how often an actor resends a request that has had no response.
	RetryInterval = time.Second
	// maxRetryCount is how many retries a ReportBarrier waits for a child that keeps crashing.
	maxRetryCount = 30
	// maxRetryBatchSize is the maximum number of children that ListOverdue returns at a time.
	maxRetryBatchSize = 1000
)

// ReportBarrier lets a parent defer the requests that it can serve only after every child has reported.
type ReportBarrier[K cmp.Ordered] struct {
	pendingChildren map[K]struct{}
	deferredInputs  []Input
	retryCount      int
	// hasProgress is set if a pending child has reported since the last Wake.
	hasProgress bool
}

// Begin marks children as pending, and sets the retry timer.
func (r *ReportBarrier[K]) Begin(children []K, now messages.Time, effects *Effects) {
	r.pendingChildren, r.retryCount = make(map[K]struct{}, len(children)), 0
	for _, child := range children {
		r.pendingChildren[child] = struct{}{}
	}
	effects.WakeAt(now.Add(RetryInterval))
}

// RecordReport removes child from the pending set.
func (r *ReportBarrier[K]) RecordReport(child K) {
	if _, isPending := r.pendingChildren[child]; isPending {
		delete(r.pendingChildren, child)
		r.hasProgress = true
	}
}

// Defer stores the input for Resume and returns true if any child is pending. Otherwise it returns false.
func (r *ReportBarrier[K]) Defer(input Input) bool {
	if len(r.pendingChildren) > 0 {
		r.deferredInputs = append(r.deferredInputs, input.Clone())
	}
	return len(r.pendingChildren) > 0
}

// ListOverdue is called on a Wake, and returns the pending children whose request should be resent. It returns none
// while reports are still arriving, because retries would delay the first reports of children that are only slow.
func (r *ReportBarrier[K]) ListOverdue(now messages.Time, effects *Effects) (overdueChildren []K) {
	switch {
	case r.hasProgress:
		r.hasProgress = false
	case r.retryCount >= maxRetryCount:
		r.pendingChildren = nil
	default:
		r.retryCount++
		overdueChildren = SortedKeys(r.pendingChildren)
	}
	if len(r.pendingChildren) > 0 {
		effects.WakeAt(now.Add(RetryInterval))
	}
	return overdueChildren[:min(len(overdueChildren), maxRetryBatchSize)]
}

// Resume passes the deferred inputs to parent.Step, once no child is pending.
func (r *ReportBarrier[K]) Resume(parent Actor, now messages.Time, effects *Effects) {
	if len(r.pendingChildren) > 0 {
		return
	}
	deferredInputs := r.deferredInputs
	r.deferredInputs = nil
	for _, input := range deferredInputs {
		input.Now = now
		parent.Step(input, effects)
	}
}

// SortedKeys returns the keys of m in ascending order. Actors iterate over maps with it, so that runs are
// deterministic.
func SortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
