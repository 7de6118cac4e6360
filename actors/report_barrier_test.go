package actors

import (
	"slices"
	"testing"
)

func TestReportBarrierRetriesOnlyAfterReportsStop(t *testing.T) {
	var barrier ReportBarrier[int]
	var effects Effects
	children := make([]int, 2*maxRetryBatchSize)
	for i := range children {
		children[i] = i
	}
	barrier.Begin(children, 0, &effects)
	for child := range 2 * maxRetryCount {
		barrier.RecordReport(child)
		if overdueChildren := barrier.ListOverdue(0, &effects); len(overdueChildren) > 0 {
			t.Fatalf("ListOverdue returned %d children while reports were arriving, expected 0", len(overdueChildren))
		}
	}
	for range maxRetryCount {
		barrier.RecordReport(0)
		overdueChildren := barrier.ListOverdue(0, &effects)
		if !slices.Equal(overdueChildren, children[2*maxRetryCount:][:maxRetryBatchSize]) || !barrier.Defer(Input{}) {
			t.Fatalf("ListOverdue returned %d children with %d pending, expected the first maxRetryBatchSize",
				len(overdueChildren), len(barrier.pendingChildren))
		}
	}
	barrier.ListOverdue(0, &effects)
	if barrier.Defer(Input{}) {
		t.Error("the barrier still defers inputs after maxRetryCount retries")
	}
}
