package application_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestListingBoundsNodesAndTasksResolveTheRest(t *testing.T) {
	const nodeCount = 40
	c := testkit.New(t)
	hosts := c.AddMany(nodeCount, testkit.Node("n").CPU(1))
	app := c.Submit(testkit.Job("wide").Tasks(nodeCount))
	listing := app.Summary().Listing
	testutil.AssertEqual(t, "the number of listed nodes", len(listing.Nodes), 32)
	testutil.AssertEqual(t, "the node count", listing.NodeCount, nodeCount)
	for _, host := range hosts {
		jobs := testkit.Query[*messages.AppList](c, messages.Apps, &messages.ListApps{Node: host.Name()})
		testutil.AssertEqual(t, "the number of candidate jobs", len(jobs.Apps), 1)
		tasks := testkit.Query[*messages.TaskList](c, app.ID.Address(), &messages.ListTasks{Node: host.Name()})
		testutil.AssertEqual(t, "the number of tasks on the node", len(tasks.Tasks), 1)
	}
	app.Exit(0, 0)
	testutil.AssertEqual(t, "the node count after an exit", app.Summary().Listing.NodeCount, nodeCount-1)
	app.ExitAll(0)
	testutil.AssertEqual(t, "the final node count", app.Wait(time.Minute).Listing.NodeCount, nodeCount)
}
