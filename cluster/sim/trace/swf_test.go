package trace

import (
	"fmt"
	"slices"
	"testing"
)

func TestSWFStatusAndUsedMemory(t *testing.T) {
	workload := parseTrace(t, `; Preemption: Double
1 0 0 100 2 -1 524288 2 -1 -1 1 1 1 -1 -1 -1 -1 -1
1 0 0 60 2 -1 524288 2 -1 -1 2 1 1 -1 -1 -1 -1 -1
1 -1 5 40 2 -1 524288 2 -1 -1 3 1 1 -1 -1 -1 -1 -1
2 10 0 30 1 -1 524288 1 -1 2097152 2 1 1 -1 -1 -1 -1 -1
2 -1 5 20 1 -1 524288 1 -1 2097152 4 1 1 -1 -1 -1 -1 -1
3 20 9 0 -1 -1 -1 4 -1 -1 5 1 1 -1 -1 -1 -1 -1
4 30 0 7 4 -1 -1 4 -1 -1 5 1 1 -1 -1 -1 -1 -1
`)
	var actual []string
	for _, job := range workload.Jobs {
		actual = append(actual, fmt.Sprint(job.Name, " at ", job.Submit, ": ", job.Stages[0].Size, " for ", job.Stages[0].Tasks[0].RunTime))
	}
	expected := []string{"1 at 0s: cpu=2 mem=1G for 1m40s", "2 at 10s: cpu=1 mem=2G for 50s", "4 at 30s: cpu=4 mem=4M for 7s"}
	if !slices.Equal(actual, expected) {
		t.Errorf("the jobs are %q, expected %q", actual, expected)
	}
	expectedSkips := []SkippedRow{{"line 7", "the job was cancelled before it started (status 5, run time 0 s)"}}
	if !slices.Equal(workload.Skips, expectedSkips) {
		t.Errorf("the skipped rows are %v, expected %v", workload.Skips, expectedSkips)
	}
}
