package policy

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// ParseConfig is set by TestMain in the external test package, because the parser may import this package.
var ParseConfig func(string) (*messages.Config, error)

// fixture drives an engine with applications that accept every proposal.
type fixture struct {
	*Engine
	t        testing.TB
	testApps []*testApp
}

type testApp struct {
	fixture *fixture
	id      messages.AppID
	report  messages.AppReport
	serial  messages.Serial
	levels  []messages.Locality
}

func newResources(mem messages.MiB, cores messages.Millicores) messages.Resources {
	return messages.Resources{Mem: mem, CPU: cores * messages.Core}
}

// gibibytes returns a memory-only amount, for tests in which cpu is not a constraint.
func gibibytes(amount messages.MiB) messages.Resources {
	return messages.Resources{Mem: amount * messages.GiB}
}

func newFixture(t testing.TB, yaml string, changes ...func(*messages.Config)) *fixture {
	t.Helper()
	settings, err := ParseConfig(yaml)
	if err != nil {
		t.Fatal(err)
	}
	for _, change := range changes {
		change(settings)
	}
	f := &fixture{Engine: New(Role{Planners: 1, Incarnation: 1}, settings), t: t}
	f.AdvanceClock(messages.Time(time.Hour))
	return f
}

// withCapacityDefaults applies the Capacity Scheduler's defaults to c.
func withCapacityDefaults(c *messages.Config) {
	c.Calculator = messages.ByMemory
	c.Reservations.Mode = messages.ReserveCapacity
	c.Locality.Mode = messages.LocalityByCapacity
	c.Allocation.Min = gibibytes(1)
	for i := range c.Queues {
		c.Queues[i].Order, c.Queues[i].MasterShare = messages.OrderCapacity, 0.1
	}
}

func withUserLimit(percent, factor float64) func(*messages.Config) {
	return forEachQueue(func(q *messages.Queue) { q.UserLimit = &messages.UserLimit{MinPercent: percent, Factor: factor} })
}

func forEachQueue(change func(*messages.Queue)) func(*messages.Config) {
	return func(c *messages.Config) {
		for i := range c.Queues[1:] {
			change(&c.Queues[i+1])
		}
	}
}

func (f *fixture) advanceClock(d time.Duration) { f.AdvanceClock(f.now.Add(d)) }

func (f *fixture) addNode(info messages.NodeInfo) {
	f.SetNode(&messages.NodeView{Info: info, State: messages.NodeReady, IsOpen: true, Generation: 1})
}

// addNodes adds count nodes, named n0 to n<count-1>.
func (f *fixture) addNodes(count int, capacity messages.Resources) {
	for i := range count {
		f.addNode(messages.NodeInfo{Name: messages.NodeName(fmt.Sprint("n", i)), Capacity: capacity})
	}
}

func (f *fixture) submitApp(queue messages.QueuePath, user messages.UserName, asks ...messages.Ask) *testApp {
	j := &testApp{fixture: f, id: messages.AppID(len(f.testApps) + 1)}
	j.report = messages.AppReport{
		IsFull: true, Asks: asks,
		Info: messages.AppInfo{Queue: queue.GetFullPath(), User: user, SubmitTime: f.now + messages.Time(j.id)},
	}
	f.testApps = append(f.testApps, j)
	j.sendReport()
	return j
}

func newAsk(count int32, size messages.Resources) messages.Ask {
	return messages.Ask{ContainerCount: count, Size: size}
}

func newKeyedAsk(key messages.AskKey, count int32, size messages.Resources) messages.Ask {
	return messages.Ask{Key: key, ContainerCount: count, Size: size}
}

func newMasterAsk(size messages.Resources) messages.Ask {
	return messages.Ask{Key: messages.MasterKey, ContainerCount: 1, Size: size, IsMaster: true}
}

func (j *testApp) sendReport() { j.fixture.ApplyReport(j.id, messages.Clone(&j.report)) }

func (j *testApp) setAsks(asks ...messages.Ask) {
	j.report.Asks = asks
	j.sendReport()
}

// addRunningContainers reports count containers of size on node, without a proposal.
func (j *testApp) addRunningContainers(node messages.NodeName, count int, size messages.Resources) *testApp {
	for range count {
		j.addContainer(messages.PlacedContainer{Node: node, Size: size})
	}
	j.sendReport()
	return j
}

func (j *testApp) addContainer(placedContainer messages.PlacedContainer) {
	j.serial++
	placedContainer.Serial, placedContainer.GrantTime = j.serial, j.fixture.now
	placedContainer.IsMaster = placedContainer.Key == messages.MasterKey
	j.report.Containers, j.report.Info.HasStarted = append(j.report.Containers, placedContainer), true
}

func (j *testApp) endContainers(matches func(messages.PlacedContainer) bool) {
	j.report.Containers = slices.DeleteFunc(j.report.Containers, matches)
	j.sendReport()
}

func (j *testApp) finish() {
	j.report = messages.AppReport{IsFinished: true}
	j.sendReport()
}

func (j *testApp) countRunningContainers() int { return len(j.report.Containers) }

func (j *testApp) getUsage() (sum messages.Resources) {
	for _, c := range j.report.Containers {
		sum = sum.Add(c.Size)
	}
	return sum
}

func (j *testApp) countContainers(matches func(messages.PlacedContainer) bool) (count int) {
	for _, c := range j.report.Containers {
		if matches(c) {
			count++
		}
	}
	return count
}

func isMarked(c messages.PlacedContainer) bool { return c.PreemptorId != 0 }

func isStopping(c messages.PlacedContainer) bool { return c.IsStopping }

func (j *testApp) acceptProposal(p *messages.Proposal) {
	for _, d := range p.Decisions {
		index := slices.IndexFunc(j.report.Reservations, func(res messages.Reservation) bool {
			return res.Key == d.Key && res.IsPartial == d.IsPartial &&
				(res.Node == d.ReplacedReservation || res.Node == d.Node && d.Action != messages.ActionGrant)
		})
		if index >= 0 && d.Action <= messages.ActionUnreserve {
			remainder := &j.report.Reservations[index].Size
			*remainder = remainder.ExcessOver(d.Size)
			if d.Action != messages.ActionGrant || !d.IsPartial || remainder.IsZero() {
				j.report.Reservations = slices.Delete(j.report.Reservations, index, index+1)
			}
		}
		switch d.Action {
		case messages.ActionGrant:
			j.acceptGrant(&d)
		case messages.ActionReserve:
			j.report.Reservations = append(j.report.Reservations, messages.Reservation{
				Key: d.Key, Node: d.Node, Size: d.Size, IsPartial: d.IsPartial,
			})
		case messages.ActionMark, messages.ActionUnmark, messages.ActionPreempt:
			c := j.findContainer(d.Container)
			c.PreemptorId, c.IsStopping = d.PreemptorId, d.Action == messages.ActionPreempt
			if !c.IsStopping {
				c.MarkTime = j.fixture.now
			}
		}
	}
	j.report.AckedSequences = []messages.SequenceID{p.PlannerSequence}
	j.sendReport()
}

func (j *testApp) findContainer(serial messages.Serial) *messages.PlacedContainer {
	return &j.report.Containers[slices.IndexFunc(j.report.Containers, func(c messages.PlacedContainer) bool {
		return c.Serial == serial
	})]
}

func (j *testApp) acceptGrant(d *messages.Decision) {
	askIndex := slices.IndexFunc(j.report.Asks, func(reportedAsk messages.Ask) bool { return reportedAsk.Key == d.Key })
	request := &j.report.Asks[askIndex]
	if request.ContainerCount == 0 {
		j.fixture.t.Fatalf("%s was granted more containers than it requested", j.id)
	}
	request.Consume(d.Node, d.Rack, d.Locality, 1)
	j.levels = append(j.levels, d.Locality)
	if request.ResizedSerial != 0 {
		j.findContainer(request.ResizedSerial).Size = j.findContainer(request.ResizedSerial).Size.Add(d.Size)
		return
	}
	placedContainer := messages.PlacedContainer{Key: d.Key, Node: d.Node, Size: d.Size, IsBorrowed: d.IsBorrowed}
	if request.MaxRuntime > 0 {
		placedContainer.ExpectedEnd = j.fixture.now.Add(request.MaxRuntime)
	}
	j.addContainer(placedContainer)
}

func (f *fixture) deliverProposals(dispatches []Dispatch) {
	for i := range dispatches {
		f.testApps[dispatches[i].Proposal.App-1].acceptProposal(dispatches[i].Proposal)
	}
}

// sendHeartbeats makes one decision for each of nodes, because YARN's test cases are written as heartbeats. Plan
// selects the node to reserve; here the first ask reserves the offered node, by the same rules.
func (f *fixture) sendHeartbeats(nodes ...messages.NodeName) {
	for _, name := range nodes {
		f.beginPlan()
		f.runAdmitPhase()
		if n := f.nodes[name]; len(n.reservations) > 0 || !n.isOpen() || n.OwnBounds[boundFree] == treap.EmptyBound {
			f.offerNode(n)
		} else {
			f.grantOrReserve(n)
		}
		f.refreshIndexes()
		f.deliverProposals(f.finalizeProposals())
	}
}

func (f *fixture) grantOrReserve(n *node) {
	var c grantPlan
	var fits bool
	search := askSearch{acceptsAsk: func(pendingAsk *ask) bool {
		c, fits = f.evaluateNode(pendingAsk, n)
		return fits || c.ask != nil && c.source == nil && !pendingAsk.IsGang &&
			!pendingAsk.getSizeOn(n).Fits(n.getFreeResources()) && f.canReserve(pendingAsk, n, c.level)
	}}
	switch {
	case search.findFirstAsk(n.partition.root, newOfferFilter(treap.NewBound(n.getCapacity()), treap.AllGroups)) == nil:
	case fits:
		f.executeGrant(&c, n)
	default:
		f.reserveNode(c.ask, n, c.level)
	}
}

func (f *fixture) repeatHeartbeat(node messages.NodeName, times int) {
	f.sendHeartbeats(slices.Repeat([]messages.NodeName{node}, times)...)
}

// planUntilIdle calls Plan and delivers its proposals until Plan returns no proposal.
func (f *fixture) planUntilIdle() {
	f.t.Helper()
	for range 1000 {
		dispatches, delay := f.Plan()
		f.deliverProposals(dispatches)
		if len(dispatches) == 0 && delay > 0 {
			return
		}
	}
	f.t.Fatal("Plan still makes proposals after 1000 calls")
}

func (f *fixture) getQueueViewIn(name messages.Partition, path messages.QueuePath) messages.QueueView {
	queues := f.ListQueues(name).Queues
	return queues[slices.IndexFunc(queues, func(q messages.QueueView) bool { return q.Path == path.GetFullPath() })]
}

func (f *fixture) getQueueView(path messages.QueuePath) messages.QueueView {
	return f.getQueueViewIn("", path)
}

func (j *testApp) getAsk(key messages.AskKey) *ask { return j.fixture.apps[j.id].findAsk(key) }

func (j *testApp) getReasons() map[messages.ReasonCode]string {
	reasons := map[messages.ReasonCode]string{}
	for _, reason := range j.fixture.Explain(j.id, nil).Reasons {
		reasons[reason.Code] += reason.Message
	}
	return reasons
}

func assertElements[T comparable](t *testing.T, description string, actual []T, expected ...T) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Errorf("%s are %v, expected %v", description, actual, expected)
	}
}
