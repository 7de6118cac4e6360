package policy

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const backlogCoresPerNode = 8

// backlogShape describes one-hour, one-core tasks that wait for the nodes with the label pool=busy.
type backlogShape struct {
	name string
	// tasksPerJob is the size of each pending job, or 0 for a single array.
	tasksPerJob int
	isGang      bool
	// idlePool, if set, adds as many idle nodes, which the tasks cannot use for that reason.
	idlePool idlePoolCause
}

type idlePoolCause int

const (
	idleByLabel idlePoolCause = iota + 1
	idleByQueueMax
	idleByMaintenance
)

var backlogShapes = []backlogShape{
	{name: "array"},
	{name: "one-task jobs", tasksPerJob: 1},
	{name: "gangs", tasksPerJob: 2 * backlogCoresPerNode, isGang: true},
	{name: "label", tasksPerJob: 4, idlePool: idleByLabel},
	{name: "queue max", tasksPerJob: 4, idlePool: idleByQueueMax},
	{name: "maintenance", tasksPerJob: 4, idlePool: idleByMaintenance},
}

// newBacklog fills nodeCount nodes, and queues taskCount further tasks. It returns the job behind them, and the time at
// which that job starts.
func newBacklog(t testing.TB, shape backlogShape, nodeCount, taskCount int) (*testApp, messages.Time) {
	slotCount, queueMax := nodeCount*backlogCoresPerNode, ""
	if shape.idlePool == idleByQueueMax {
		queueMax = fmt.Sprintf(", max: {cpu: %d}", slotCount)
	}
	f := newFixture(t, "reservations: {mode: off}\nqueues: [{name: default, policy: fifo"+queueMax+"}]")
	task := messages.Ask{Size: cores(1), MaxRuntime: time.Hour}
	maintenance := messages.AdvanceReservation{StartTime: f.now.Add(time.Minute), EndTime: f.now.Add(1000 * time.Hour)}
	runningJob := f.submitApp("default", "u")
	capacity, endTime := cores(backlogCoresPerNode), f.now.Add(time.Hour)
	for i := range nodeCount {
		idleName, busyName := messages.NodeName(fmt.Sprint("idle", i)), messages.NodeName(fmt.Sprint("busy", i))
		if shape.idlePool != 0 {
			f.addNode(messages.NodeInfo{Name: idleName, Capacity: capacity, Labels: newLabels("pool", "idle")})
			maintenance.Nodes = append(maintenance.Nodes, idleName)
		}
		f.addNode(messages.NodeInfo{Name: busyName, Capacity: capacity, Labels: newLabels("pool", "busy")})
		for range backlogCoresPerNode {
			runningJob.addContainer(messages.PlacedContainer{Node: busyName, Size: task.Size, ExpectedEnd: endTime})
		}
	}
	runningJob.sendReport()
	switch shape.idlePool {
	case idleByLabel:
		task.RequiredLabels = newLabels("pool", "busy")
	case idleByMaintenance:
		slices.Sort(maintenance.Nodes)
		reservations := []messages.AdvanceReservation{maintenance}
		f.SetAdvanceReservations(&messages.AdvanceReservationSet{Reservations: reservations})
	}
	job := task
	job.ContainerCount, job.IsGang = int32(taskCount), shape.isGang
	if shape.tasksPerJob > 0 {
		job.ContainerCount = int32(shape.tasksPerJob)
	}
	for range taskCount / int(job.ContainerCount) {
		f.submitApp("default", "u", job)
	}
	task.ContainerCount = 1
	return f.submitAndPlan("default", "u", task), f.now.Add(time.Duration(1+taskCount/slotCount) * time.Hour)
}

func assertStartEstimate(t testing.TB, j *testApp, expected messages.Time) {
	t.Helper()
	testutil.AssertEqual(t, "the estimated start", j.fixture.Explain(j.id, nil).EstimatedStart, expected)
}

func TestEstimateWorkIsIndependentOfNodeCount(t *testing.T) {
	const taskCount = 4800
	for _, shape := range backlogShapes {
		t.Run(shape.name, func(t *testing.T) {
			countEstimateOperations := func(nodeCount int) uint64 {
				j, expectedStart := newBacklog(t, shape, nodeCount, taskCount)
				return j.fixture.countOperations(func() { assertStartEstimate(t, j, expectedStart) })
			}
			// The ratio allows for the depth of the index, and for one visit of each node.
			assertWorkRatio(t, countEstimateOperations(20), countEstimateOperations(200), 2)
		})
	}
}

func TestEstimateBehindLargeArray(t *testing.T) {
	for _, taskCount := range []int{103_999, 104_000} { // The last task of the 13th round, and the first of the 14th.
		j, expectedStart := newBacklog(t, backlogShapes[0], 1000, taskCount)
		operationCount := j.fixture.countOperations(func() { assertStartEstimate(t, j, expectedStart) })
		assertWorkRatio(t, uint64(taskCount), operationCount, 4)
	}
}

func TestPendingReasonsWorkIsIndependentOfTaskCount(t *testing.T) {
	countReasonOperations := func(taskCount int) uint64 {
		j, _ := newBacklog(t, backlogShapes[0], 100, taskCount)
		return j.fixture.countOperations(func() { j.fixture.ListPendingReasons(j.id, nil) })
	}
	assertWorkRatio(t, countReasonOperations(100), countReasonOperations(100_000), 1)
}

// BenchmarkExplainBehindBacklog measures one explanation, with its start estimate, behind 100,000 tasks on 1,000 nodes.
func BenchmarkExplainBehindBacklog(b *testing.B) {
	for _, shape := range backlogShapes {
		b.Run(shape.name, func(b *testing.B) {
			j, expectedStart := newBacklog(b, shape, 1000, 100_000)
			var operationCount uint64
			for b.Loop() {
				operationCount = j.fixture.countOperations(func() { assertStartEstimate(b, j, expectedStart) })
			}
			b.ReportMetric(float64(operationCount), "operations")
		})
	}
}
