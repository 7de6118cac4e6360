package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkExplain compares Explain with ListQueues, which visits every job once, on 20,000 full nodes with 100,000
// running and 100,000 pending jobs.
func BenchmarkExplain(b *testing.B) {
	const nodes, countPerNode = 20_000, 5
	f := newFixture(b, "")
	f.addNodes(nodes, gibibytes(countPerNode))
	var lastApp *testApp
	for i := range nodes * countPerNode {
		user := messages.UserName(fmt.Sprint("u", i%10))
		f.submitApp("default", user).addRunningContainers(messages.NodeName(fmt.Sprint("n", i%nodes)), 1, gibibytes(1))
		lastApp = f.submitApp("default", user, newAsk(1, gibibytes(1)))
	}
	f.planUntilIdle()
	b.Run("why", func(b *testing.B) {
		for b.Loop() {
			f.Explain(lastApp.id, nil)
		}
	})
	b.Run("queues", func(b *testing.B) {
		for b.Loop() {
			f.ListQueues("")
		}
	})
}

func TestPendingOrderInterleavesUsersAndPredecessorCountIsCapped(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(maxConsumerSearchNodes+1, gibibytes(1))
	occupant := f.submitApp("default", "u", newAsk(maxConsumerSearchNodes+1, gibibytes(1)))
	f.planUntilIdle()
	var jobs []*testApp
	for i := range maxCountedPredecessors + 2 {
		jobs = append(jobs, f.submitApp("default", messages.UserName(fmt.Sprint("u", i*i%7)), newAsk(1, gibibytes(1))))
	}
	f.planUntilIdle()
	index := 0
	for s := range f.partitions[0].root.iteratePendingApps() {
		testutil.AssertEqual(t, "the next pending application", s.app.id, jobs[index].id)
		index++
	}
	testutil.AssertEqual(t, "the pending application count", index, len(jobs))
	for position, expectedOrder := range map[int]string{
		1: "one waiting job comes before it (app-2)", maxCountedPredecessors: "10000 waiting jobs come before it " +
			"(app-2, app-3, app-4 and 9997 more)",
		maxCountedPredecessors + 1: "more than 10000 waiting jobs come before it (app-2 first)",
	} {
		reasons := jobs[position].getReasons()
		if !strings.HasPrefix(reasons["queue_order"], expectedOrder) ||
			!strings.Contains(reasons["no_room"], "the closest 100 are held by "+occupant.id.String()) {
			t.Errorf("the reasons at position %d are %q", position, reasons)
		}
	}
}

func TestDryRunPredictsAllocatedNodes(t *testing.T) {
	for _, placement := range []string{"spread", "pack"} {
		f := newFixture(t, "placement: "+placement)
		f.addNodes(3, gibibytes(8))
		f.submitApp("default", "u").addRunningContainers("n0", 2, gibibytes(1)).addRunningContainers("n1", 5,
			gibibytes(1)).addRunningContainers("n2", 1, gibibytes(1))
		f.planUntilIdle()
		predictedNodes := f.ExplainDryRun(&messages.JobSpec{Size: gibibytes(1)}).Nodes
		j := f.submitApp("default", "u", newAsk(1, gibibytes(1)))
		f.planUntilIdle()
		assertElements(t, "the nodes named under "+placement, predictedNodes, j.report.Containers[0].Node)
	}
}
