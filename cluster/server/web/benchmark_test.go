//go:build linux && !race

package web_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	benchmarkNodeCount = 20_000
	// benchmarkJobCount is four running jobs and one waiting job for each node.
	benchmarkJobCount  = 5 * benchmarkNodeCount
	benchmarkUserCount = 20
)

// measurePaintTime resolves to the milliseconds from the navigation to the first frame after the page has rendered.
const measurePaintTime = `(async () => {
	do await new Promise(requestAnimationFrame); while (!document.querySelector('main h1'));
	await new Promise(requestAnimationFrame);
	return performance.now();
})()`

// BenchmarkPageLoad reports the median time from navigation to the painted page, as in docs/web.md. Run it with
// -benchtime 5x.
func BenchmarkPageLoad(b *testing.B) {
	tab := openTab(b)
	admin, _ := startCluster(b, benchmarkNodeCount)
	ctx := b.Context()
	applyConfig(b, admin, "queues: [{name: default, budget: {cpu_hours: 1e9}, user_budget: {cpu_hours: 1e9}}]")
	batch := slices.Repeat([]client.Job{{Command: sleepCommand}}, client.MaxBatchJobs)
	for i := range benchmarkJobCount / len(batch) {
		testutil.Must(newUserClient(b, admin, fmt.Sprintf("user%d", i%benchmarkUserCount)).SubmitBatch(ctx, batch))
	}
	expectedCounts := client.Counts{Running: 4 * benchmarkNodeCount, Pending: benchmarkNodeCount}
	testutil.WaitUntil(b, "the nodes are full", func() bool { return testutil.Must(admin.Status(ctx)).Jobs == expectedCounts })
	testutil.Must(admin.CreateReservation(ctx, client.ReservationRequest{
		Name: "kernel", Start: time.Now().Add(48 * time.Hour), Duration: client.Duration(time.Hour),
		AllNodes: true, Maintenance: true,
	}))
	tab.signIn(admin)

	for _, page := range [][2]string{
		{"overview", "/"}, {"queues", "/queues"}, {"nodes", "/nodes"}, {"node", "/nodes/dev-1"}, {"jobs", "/jobs"},
		{"job", "/jobs/app-1"}, {"search-without-match", "/jobs?search=none"}, {"jobs-of-node", "/jobs?node=dev-1"},
		{"shares", "/shares"}, {"usage", "/usage"}, {"reservations", "/reservations"}, {"servers", "/servers"},
	} {
		b.Run(page[0], func(b *testing.B) {
			pageTab := &browserTab{b, tab.ctx, tab.baseURL}
			var milliseconds []float64
			for b.Loop() {
				pageTab.openURL(tab.baseURL + page[1])
				milliseconds = append(milliseconds, pageTab.evaluateScript[float64](measurePaintTime))
			}
			pageTab.waitForNoElement("h1", "Nothing to show")
			slices.Sort(milliseconds)
			b.ReportMetric(milliseconds[len(milliseconds)/2], "median-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}
