package policy

import (
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestAttainableSharesScaleOvercommittedMinimums(t *testing.T) {
	f := newFixture(t, `
queues:
  - {name: a, min: {mem: 90G}, queues: [{name: a1, min: {mem: 60G}}, {name: a2, min: {mem: 30G}}]}
  - {name: b, min: {mem: 30G}}`)
	f.addNodes(1, gibibytes(100))
	f.activateQueues("a.a1", "a.a2")
	testutil.AssertEqual(t, "the share of a alone", f.getQueueView("a").AttainableShare.Mem, 100*messages.GiB)
	f.activateQueues("b")
	for path, expectedGiB := range map[messages.QueuePath]messages.MiB{"a": 75, "a.a1": 50, "a.a2": 25, "b": 25} {
		view := f.getQueueView(path)
		testutil.AssertEqual(t, "the share of "+string(path), view.AttainableShare.Mem, expectedGiB*messages.GiB)
		testutil.AssertEqual(t, "the steady share of "+string(path), view.AttainableSteadyShare, view.AttainableShare)
	}
}
