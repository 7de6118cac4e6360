package replay

import (
	"fmt"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	fifoConfig       = "queues: [{name: default, policy: fifo}]\n"
	fairConfig       = "queues: [{name: default, policy: fair}]\n"
	noBackfillConfig = fifoConfig + "reservations: {backfill: false}"
	noDelayConfig    = fairConfig + "locality: {host: off, rack: off}"
)

func newCluster(count int, cores messages.Millicores) Cluster {
	return Cluster{Nodes: count, NodesPerRack: 20, Size: messages.Resources{CPU: cores * messages.Core, Mem: 16 * messages.GiB}}
}

func parseWorkload(t testing.TB, traceText string) *trace.Workload {
	t.Helper()
	workload, err := trace.Read(strings.NewReader(traceText))
	testutil.RequireNoError(t, err)
	return workload
}

// loadPublicTrace returns the first jobCount jobs of the public trace with name.
func loadPublicTrace(t testing.TB, name string, jobCount int) *trace.Workload {
	t.Helper()
	if testing.Short() {
		t.Skip("replaying a public trace is too slow for -short")
	}
	data := testutil.Must(os.ReadFile(testutil.GetDataPath(t, "traces/"+name)))
	workload := parseWorkload(t, string(data))
	workload.Jobs = workload.Jobs[:min(jobCount, len(workload.Jobs))]
	return workload
}

func runReplay(t testing.TB, workload *trace.Workload, cluster Cluster, yaml string) *Report {
	t.Helper()
	settings, err := config.Parse(yaml)
	testutil.RequireNoError(t, err)
	report, err := Run(t.Context(), workload, cluster, settings, func(int) {})
	testutil.RequireNoError(t, err)
	return report
}

func formatSWF(rows ...[4]int) (traceText string) {
	for i, row := range rows {
		submit, runSeconds, cores, queue := row[0], row[1], row[2], row[3]
		traceText += fmt.Sprintf("%d %d 0 %d %d -1 -1 %[4]d %[3]d -1 1 1 1 -1 %[5]d 1 -1 -1\n", i+1, submit, runSeconds,
			cores, queue)
	}
	return traceText
}

func TestSmallReplayMetricsAreExact(t *testing.T) {
	// The second job is a gang on both nodes. The third job is backfilled while the first job runs, and ends before the
	// gang's earliest start time.
	workload := parseWorkload(t, formatSWF([4]int{0, 100, 2, -1}, [4]int{10, 100, 4, -1}, [4]int{20, 50, 2, -1}, [4]int{30, 1, 5, -1}))
	backfillReport := runReplay(t, workload, newCluster(2, 2), fifoConfig)
	noBackfillReport := runReplay(t, workload, newCluster(2, 2), noBackfillConfig)
	actual := []float64{backfillReport.MakespanSeconds, backfillReport.Utilisation,
		backfillReport.WaitMean, backfillReport.WaitP50, backfillReport.WaitP95,
		noBackfillReport.MakespanSeconds, noBackfillReport.WaitMean}
	if expected := []float64{200, 700.0 / 800, 30, 0, 90, 250, 90}; fmt.Sprintf("%.6f", actual) != fmt.Sprintf("%.6f", expected) {
		t.Errorf("the metrics are %v, expected %v", actual, expected)
	}
	testutil.AssertEqual(t, "the job count", backfillReport.Jobs, 4)
	testutil.AssertEqual(t, "the finished job count", backfillReport.FinishedCount, 3)
	testutil.AssertEqual(t, "the unfinished job", backfillReport.UnfinishedJobs[0].Row, "job 4")
	testutil.AssertContains(t, backfillReport.UnfinishedJobs[0].Reason, "the gang needs 3 tasks")
}

func TestPreemptedTaskIsRerunAndCountedInItsQueue(t *testing.T) {
	const yaml = "preemption: {grace: 5s}\nqueues: [queue1, {name: queue2, min: 50%, min_timeout: 10s}, default]"
	for _, inputText := range []string{
		formatSWF([4]int{0, 1000, 1, 1}, [4]int{0, 1000, 1, 1}, [4]int{100, 50, 1, 2}),
		`{"job.start.ms": 0, "job.queue.name": "queue1", "job.tasks": [{"count": 2, "duration.ms": 1e6, "container.host": "a"}]}
		 {"job.start.ms": 1e5, "job.queue.name": "queue2", "job.tasks": [{"duration.ms": 5e4}]}`,
	} {
		report := runReplay(t, parseWorkload(t, inputText), newCluster(1, 2), yaml)
		testutil.AssertEqual(t, "the finished job count", report.FinishedCount, report.Jobs)
		testutil.AssertEqual(t, "the preemption count of queue1", report.Queues[0].Preemptions, 1)
		testutil.AssertEqual(t, "the mean wait of queue2", int(report.Queues[1].WaitMean), 15)
		testutil.AssertEqual(t, "the makespan", int(report.MakespanSeconds), 1165)
	}
}

func TestReducesFollowMapsAndReplayIsDeterministic(t *testing.T) {
	workload := parseWorkload(t, "big 0 0 4e10 4e9 0\nsmall 3 3 1e6 0 0\nmiddling 5 2 2e9 1e9 1e9")
	report := runReplay(t, workload, newCluster(30, 2), fairConfig)
	if secondReport := runReplay(t, workload, newCluster(30, 2), fairConfig); !reflect.DeepEqual(report, secondReport) {
		t.Errorf("two replays differ:\n%+v\n%+v", report, secondReport)
	}
	if largeJob := (&jobState{Job: &workload.Jobs[0]}); report.FinishedCount != 3 ||
		report.MakespanSeconds < largeJob.getIdealRunTime().Seconds() {
		t.Errorf("the report is %+v", report)
	}
}

func TestPageEscapesNamesAndIsSelfContained(t *testing.T) {
	report := runReplay(t, parseWorkload(t, formatSWF([4]int{0, 100, 1, -1})), newCluster(1, 1), "")
	report.Config = "<script>"
	var page strings.Builder
	testutil.RequireNoError(t, WritePage(&page, "<img src=x>", newCluster(1, 1), []*Report{report}))
	pageHTML := page.String()
	for _, forbiddenText := range []string{"<script", "<img", "://", "NaN"} {
		testutil.AssertEqual(t, "the count of "+forbiddenText, strings.Count(pageHTML, forbiddenText), 0)
	}
	testutil.AssertEqual(t, "the polyline count", strings.Count(pageHTML, "<polyline"), 2)
}

func TestBackfillReducesWaitTimeOnHPC2N(t *testing.T) {
	t.Parallel()
	workload := loadPublicTrace(t, "hpc2n.swf", 700)
	backfillReport := runReplay(t, workload, newCluster(120, 2), fifoConfig)
	noBackfillReport := runReplay(t, workload, newCluster(120, 2), noBackfillConfig)
	if backfillReport.FinishedCount != 700 || backfillReport.WaitMean >= noBackfillReport.WaitMean {
		t.Errorf("%d jobs finished; the mean wait is %.0f s with backfill and %.0f s without",
			backfillReport.FinishedCount, backfillReport.WaitMean, noBackfillReport.WaitMean)
	}
}

func TestFairShareReducesSlowdownOnHPC2NAndDRFIsUnchanged(t *testing.T) {
	t.Parallel()
	workload := loadPublicTrace(t, "hpc2n.swf", 3145)
	const releasedWaitMean, maxSlowdown = 3524.717, 12
	waitMean := runReplay(t, workload, newCluster(120, 2), "policy: drf").WaitMean
	if math.Abs(waitMean-releasedWaitMean) > 0.001 {
		t.Errorf("the mean wait under drf is %.3f s, expected %.3f s as in the first release", waitMean, releasedWaitMean)
	}
	if slowdown := runReplay(t, workload, newCluster(120, 2), "").SlowdownMean; slowdown > maxSlowdown {
		t.Errorf("the mean slowdown under the default policy is %.1f, expected at most %d", slowdown, maxSlowdown)
	}
}

func TestFairAndDelaySchedulingImproveFacebookTrace(t *testing.T) {
	t.Parallel()
	workload, cluster := loadPublicTrace(t, "FB-2009_samples_24_times_1hr_0.tsv", 100), newCluster(12, 1)
	fifoReport := runReplay(t, workload, cluster, fifoConfig)
	fairReport := runReplay(t, workload, cluster, fairConfig)
	noDelayReport := runReplay(t, workload, cluster, noDelayConfig)
	testutil.AssertEqual(t, "the finished job count", fairReport.FinishedCount, 100)
	if fairReport.SmallJobMeanResponseSeconds >= fifoReport.SmallJobMeanResponseSeconds ||
		*fairReport.HostLocality <= *noDelayReport.HostLocality {
		t.Errorf("under fifo, fair and fair without delay:\n%v", BuildTable([]*Report{fifoReport, fairReport, noDelayReport}))
	}
}

func TestJobExceedingTimeLimitIsUnfinished(t *testing.T) {
	report := runReplay(t, parseWorkload(t, `{"job.start.ms": 0, "job.tasks": [{"duration.ms": 9000}]}`), newCluster(1, 1), "max_timeout: 5s")
	if report.FinishedCount != 0 || !strings.Contains(report.UnfinishedJobs[0].Reason, "time limit of 5s") {
		t.Errorf("the report is %+v", report)
	}
}

func TestRejectedJobReportsReasonFromTraceQueue(t *testing.T) {
	workload := parseWorkload(t, `{"job.start.ms": 0, "job.queue.name": "small",
		 "job.tasks": [{"duration.ms": 9000, "container.memory-mb": 2048}]}`)
	report := runReplay(t, workload, newCluster(1, 1), "queues: [{name: small, max: {mem: 1G}}]")
	if report.FinishedCount != 0 || !strings.Contains(report.UnfinishedJobs[0].Reason, "root.small") {
		t.Errorf("the report is %+v", report)
	}
}
