package testkit

import (
	"math"

	"github.com/heddle-scheduler/heddle/messages"
)

// trackedUsage is the sum of a job's Usage records.
type trackedUsage struct {
	coreSeconds float64
	recordCount uint64
}

// applyUsage verifies that a job's Usage records are numbered consecutively and name its current queue.
func (a *auditor) applyUsage(app *trackedApp, usage *messages.Usage) {
	app.usage.coreSeconds += messages.SumUsage(usage.Spans, 0, messages.MaxUsageInterval).Core
	app.usage.recordCount++
	if usage.RecordCount != app.usage.recordCount || usage.Queue != app.queue {
		a.reportViolation("%s recorded usage number %d for %s, expected number %d for %s",
			app.id, usage.RecordCount, usage.Queue, app.usage.recordCount, app.queue)
	}
}

// checkRecordedUsage verifies that the history has all usage of an ended job exactly once.
func (a *auditor) checkRecordedUsage(app *trackedApp, summary *messages.AppSummary) {
	const relativeTolerance, absoluteTolerance = 1e-9, 1e-6
	expectedSeconds := summary.ResourceSeconds.Core
	if math.Abs(app.usage.coreSeconds-expectedSeconds) > relativeTolerance*expectedSeconds+absoluteTolerance {
		a.reportViolation("%s recorded %g core-seconds, but used %g", app.id, app.usage.coreSeconds, expectedSeconds)
	}
}
