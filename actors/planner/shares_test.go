package planner_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestSharesListEntitlementUsageAndRank(t *testing.T) {
	c := New(t, NodeTimeout(10*time.Minute),
		Config("usage_half_life: 1h\nqueues: [{name: a, weight: 3, policy: fairshare}, {name: b, policy: fifo}]"))
	c.Add(Node("n").CPU(8).Mem("64G"))
	c.Submit(Job("past").Queue("a").User("ann").Tasks(8).Runs(time.Hour)).Wait(2 * time.Hour)
	c.Submit(Job("large").Queue("a").User("bob").Tasks(5))
	c.Submit(Job("small").Queue("a").User("eve").Tasks(1))
	c.Submit(Job("running").Queue("b").User("ann").Tasks(2))
	c.Submit(Job("pending").Queue("b").User("zoe"))
	expected := []string{
		"root : entitled 1.000, current 1.000, decayed 0.500, rank 0",
		"root.a : entitled 0.750, current 0.750, decayed 0.500, rank 1",
		"root.a eve: entitled 0.375, current 0.125, decayed 0.000, rank 1",
		"root.a bob: entitled 0.375, current 0.625, decayed 0.000, rank 2",
		"root.a ann: entitled 0.250, current 0.000, decayed 0.500, rank 3",
		"root.b : entitled 0.250, current 0.250, decayed 0.000, rank 2",
		"root.b zoe: entitled 0.125, current 0.000, decayed 0.000, rank 1",
		"root.b ann: entitled 0.125, current 0.250, decayed 0.000, rank 0",
	}
	var actual []string
	for _, share := range listShares(c, 0, "") {
		actual = append(actual, fmt.Sprintf("%s %s: entitled %.3f, current %.3f, decayed %.3f, rank %d",
			share.Queue, share.User, share.EntitledShare, share.CurrentShare, share.DecayedShare, share.Rank))
	}
	if difference := cmp.Diff(expected, actual); difference != "" {
		t.Errorf("the shares differ (-expected +actual):\n%s", difference)
	}
	subtree := Query[*messages.ShareList](c, messages.PlannerAt(0), &messages.GetShares{Queue: "root.b"})
	testutil.AssertEqual(t, "the entry count of root.b", len(subtree.Shares), 3)
}
