//go:build linux && !race

package web_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestNodePageListsTasksAndControlsDrain(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 40)
	ctx, ann := t.Context(), newUserClient(t, admin, "ann")
	// The array has tasks on more nodes than a job's summary lists.
	arrayID := submitJob(t, ann, client.Job{Name: "sweep", Tasks: 300, MaxPerNode: 1})
	waitForCounts(t, admin, arrayID, client.Counts{Running: 40, Pending: 260})

	b.runSubtest("list each task with its job and user", func(_ *testing.T, b *browserTab) {
		b.openPage("/nodes/dev-40")
		b.waitForColumn("Job", string(arrayID))
		b.waitForColumn("Name", "sweep")
		b.waitForColumn("User", "ann")
		b.activateElement("a", "All jobs of this node")
		b.waitForColumn("Tasks done", "0 / 300")
	})

	b.runSubtest("paginate the tasks", func(t *testing.T, b *browserTab) {
		var otherNodes []string
		for number := range 39 {
			otherNodes = append(otherNodes, fmt.Sprintf("dev-%d", number+1))
		}
		smallSize := client.Resources{CPU: 0.01, MemMiB: 8}
		id := submitJob(t, admin, client.Job{Tasks: 51, AvoidHosts: otherNodes, Resources: smallSize})
		waitForCounts(t, admin, id, client.Counts{Running: 51})
		b.openPage("/nodes/dev-40")
		b.activateElement(".pager a", "Next page")
		b.waitForColumn("Task", "#49", "#50")
	})

	b.runSubtest("show a drain's deadline, and stop the tasks now", func(t *testing.T, b *browserTab) {
		testutil.RequireNoError(t, admin.Drain(ctx, "dev-40", client.Duration(49*time.Hour)))
		b.openPage("/nodes?state=draining")
		b.waitForElement("td", "deadline in 2d")
		b.activateElement("tbody a", "dev-40")
		b.waitForElement(".callout", "Drain deadline")
		b.confirmAction(".heading", "Stop tasks now")
		b.waitForElement(".heading .badge", "drained")
		b.waitForElement(".empty", "No task runs here")
	})

	b.runSubtest("tell a user who is not an admin why there is no button", func(_ *testing.T, b *browserTab) {
		b.signIn(ann)
		for _, path := range []string{"/nodes", "/nodes/dev-1"} {
			b.openPage("%s", path)
			b.waitForElement(".heading", "Only an admin can drain or resume a node, and ann is not one")
			b.waitForNoElement("button.action", "")
		}
		b.waitForColumn("User", "ann")
	})
}

func TestLostNodeListsEveryAffectedJobAndCanBeDrained(t *testing.T) {
	t.Parallel()
	b, site := openSite(t, testkit.SiteOptions{Agents: 1, ServerFlags: []string{"--node-timeout", "6s"}})
	// The last job has more tasks than the page has events.
	for _, taskCount := range []int32{1, 1, 1, 14} {
		job := client.Job{Tasks: taskCount, Resources: client.Resources{CPU: 0.1, MemMiB: 64}}
		waitForCounts(t, site.Client, submitJob(t, site.Client, job), client.Counts{Running: taskCount})
	}
	site.Agents[0].Kill()
	b.openPage("/nodes/node-1")
	b.waitForColumn("Tasks lost", "14", "1", "1", "1")
	b.waitForColumn("Job", "app-4", "app-3", "app-2", "app-1")

	b.activateElement(".heading button", "Drain")
	b.typeText("reason", "bad disk\r")
	b.waitForElement(".callout", "It is also drained (bad disk)")
	b.activateElement(".heading button", "Resume")
	b.waitForElement(".heading button", "Drain")
	testutil.AssertEqual(t, "draining", testutil.Must(site.Client.Node(t.Context(), "node-1")).IsDraining, false)
}
