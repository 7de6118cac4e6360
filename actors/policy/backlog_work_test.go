package policy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func formatUser(index int) messages.UserName { return messages.UserName(fmt.Sprint("user", index)) }

// backlogLoad builds a backlog whose size is proportional to scale, and returns a function that ends one job.
type backlogLoad func(t testing.TB, scale int) (f *fixture, endJob func())

// newMixedSizeLoad returns a load in which the first job of each user does not fit in the core that an end frees.
func newMixedSizeLoad(policy string) backlogLoad {
	return func(t testing.TB, userCount int) (*fixture, func()) {
		f := newFixture(t, "reservations: {mode: off}\nqueues: [{name: default, policy: "+policy+"}]")
		f.addNodes(1, cores(100))
		f.submitAndPlan("default", "service", newAsk(1, cores(99)))
		for index := range 2 * userCount {
			request := messages.Ask{ContainerCount: 1, Size: cores(2), MaxRuntime: time.Hour}
			if index >= userCount {
				request.Size, request.MaxRuntime = cores(1), 9*time.Hour
			}
			f.submitApp("default", formatUser(index%userCount), request)
		}
		f.planUntilIdle()
		return f, func() {
			f.testApps[f.nodes["n0"].containers[1].appState.app.id-1].finish()
			f.planUntilIdle()
			testutil.AssertEqual(t, "the container count", len(f.nodes["n0"].containers), 2)
		}
	}
}

// newQuotaLoad returns a load in which gangs wait for the quota that setting specifies, and another queue's jobs end.
func newQuotaLoad(setting string) backlogLoad {
	return func(t testing.TB, jobCount int) (*fixture, func()) {
		f := newFixture(t, "reservations: {mode: off}\nqueues: [default, {name: full, "+setting+": {cpu: 5}}]")
		f.addNodes(1, cores(16))
		for range jobCount {
			f.submitApp("full", "u", messages.Ask{ContainerCount: 2, Size: cores(1), IsGang: true})
		}
		f.planUntilIdle()
		f.submitAndPlan("full", "u", newAsk(1, cores(1)))
		return f, func() {
			j := f.submitAndPlan("default", "other", newAsk(1, cores(1)))
			testutil.AssertEqual(t, "the unrelated job's task count", j.countRunningContainers(), 1)
			j.finish()
			f.planUntilIdle()
		}
	}
}

var backlogLoads = []struct {
	name  string
	build backlogLoad
}{
	{"users-fairshare", newMixedSizeLoad("fairshare")}, {"users-fifo", newMixedSizeLoad("fifo")},
	{"max", newQuotaLoad("max")}, {"user_max", newQuotaLoad("user_max")},
}

// newEndSequence returns a function that ends 50 jobs of load.
func newEndSequence(t testing.TB, load backlogLoad, scale int) (f *fixture, endJobs func()) {
	f, endJob := load(t, scale)
	endJob() // The first long search builds the index.
	return f, func() {
		for range 50 {
			endJob()
		}
	}
}

func TestWorkAtJobEndIsIndependentOfBacklog(t *testing.T) {
	for _, load := range backlogLoads {
		t.Run(load.name, func(t *testing.T) {
			countWork := func(scale int) uint64 {
				f, endJobs := newEndSequence(t, load.build, scale)
				return f.countOperations(endJobs)
			}
			assertWorkRatio(t, countWork(200), countWork(2000), 1.5)
		})
	}
}

// BenchmarkJobEndBehindBacklog compares the planning after a job's end behind 10,000 users or gangs, and behind 1,000.
func BenchmarkJobEndBehindBacklog(b *testing.B) {
	for _, load := range backlogLoads {
		b.Run(load.name, func(b *testing.B) {
			for b.Loop() {
				_, endSmall := newEndSequence(b, load.build, 1000)
				_, endLarge := newEndSequence(b, load.build, 10_000)
				medians := testutil.MeasureAlternately(9, endSmall, endLarge)
				b.ReportMetric(medians[1], "large-ms")
				b.ReportMetric(medians[1]/medians[0], "ratio")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// replayRandomLoad returns the reports of all jobs after random submissions and ends by 40 users.
func replayRandomLoad(t *testing.T, yaml string, seed uint64, minIndexedVisitCount int) []messages.AppReport {
	f, random := newFixture(t, yaml), rand.New(rand.NewPCG(seed, 0))
	f.minIndexedVisitCount = minIndexedVisitCount
	f.addNodes(6, newResources(16*messages.GiB, 8))
	var reports []messages.AppReport
	for step := range 400 {
		request := messages.Ask{
			ContainerCount: 1 + random.Int32N(3), IsGang: random.IntN(8) == 0,
			Size:       newResources(messages.GiB<<random.IntN(4), 1<<random.IntN(4)),
			MaxRuntime: time.Duration(random.IntN(9)) * time.Hour,
		}
		j := f.submitApp("default", formatUser(random.IntN(40)), request)
		if random.IntN(8) == 0 {
			j.report.Info.Priority = 1
			j.sendReport()
		}
		if n := f.nodes[messages.NodeName(fmt.Sprint("n", random.IntN(6)))]; step > 100 && len(n.containers) > 0 {
			endedJob := f.testApps[n.containers[0].appState.app.id-1]
			reports = append(reports, endedJob.report)
			endedJob.finish()
		}
		f.advanceClock(time.Duration(random.IntN(900)) * time.Second)
		f.planUntilIdle()
	}
	for _, j := range f.testApps {
		reports = append(reports, j.report)
	}
	return reports
}

func TestLeafIndexChangesNoDecision(t *testing.T) {
	for seed, settings := range []string{
		"policy: fairshare", "policy: fairshare, user_max: {cpu: 8}", "policy: fifo", "policy: drf, max: {cpu: 40}",
	} {
		yaml := "max_priority: 1\nqueues: [{name: default, " + settings + "}]"
		expected := replayRandomLoad(t, yaml, uint64(seed), math.MaxInt)
		if !reflect.DeepEqual(replayRandomLoad(t, yaml, uint64(seed), 2), expected) {
			t.Errorf("with %s, the index changes the containers or reservations", settings)
		}
	}
}

func TestNodesAreSortedOnceForAllPages(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(100, cores(1))
	query := &messages.ListNodes{Limit: 10}
	f.ListNodes(query)
	query.AfterName = "n98"
	testutil.AssertEqual(t, "a later page's work", f.countOperations(func() { f.ListNodes(query) }), 0)
	f.addNode(messages.NodeInfo{Name: "n980", Capacity: cores(1)})
	page := f.ListNodes(query)
	assertElements(t, "the names", []messages.NodeName{page.Nodes[0].Info.Name, page.Nodes[1].Info.Name}, "n980", "n99")
}
