//go:build linux && !race

package web_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestJobFilters(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 2)
	applyConfig(t, admin, "queues: [{name: default}, {name: etl}, {name: etl2}]")
	for _, job := range [][3]string{{"bob", "default", "dev-1"}, {"bobby", "etl", "dev-2"}, {"ann", "etl2", "dev-2"}} {
		id := submitJob(t, newUserClient(t, admin, job[0]), client.Job{Queue: job[1], AvoidHosts: job[2:]})
		waitForCounts(t, admin, id, client.Counts{Running: 1})
	}

	b.runSubtest("each typed prefix of a queue narrows the list", func(_ *testing.T, b *browserTab) {
		b.openPage("/jobs?state=running")
		b.typeText("queue", "d")
		for _, prefix := range []string{"d", "de", "def", "defa", "defau", "defaul", "default"} {
			b.typeText("queue", prefix)
			b.waitUntil(`location.search === '?state=running&queue=%s' && !document.querySelector('[aria-busy]')`, prefix)
			b.waitForColumn("Queue", "default")
			b.waitUntil(`document.activeElement.name === 'queue'`)
		}
		b.typeText("queue", "ETL")
		b.waitForColumn("Queue", "etl2", "etl")
		b.typeText("queue", "root.etl")
		b.waitForColumn("Queue", "etl")
	})

	b.runSubtest("a part of a user's name matches in any case, and a link only that user", func(_ *testing.T, b *browserTab) {
		for _, search := range []string{"Bob", "bo"} {
			b.openPage("/jobs")
			b.typeText("user", search)
			b.waitForColumn("User", "bobby", "bob")
		}
		b.activateElement(`td a[title="bob"]`, "")
		b.waitForColumn("User", "bob")
	})

	b.runSubtest("filter by node", func(_ *testing.T, b *browserTab) {
		b.openPage("/nodes/dev-1")
		b.activateElement("a", "All jobs of this node")
		b.waitForColumn("Job", "app-3", "app-2")
		b.typeText("node", "dev-2")
		b.waitForColumn("Job", "app-1")
	})

	b.runSubtest("a rejected request keeps the page, the filters and the focus", func(_ *testing.T, b *browserTab) {
		b.openPage("/usage?range=all")
		b.typeText("tag", "a,b")
		b.waitForElement("#connection-error", "The data may be stale")
		b.waitUntil(`document.activeElement.value === 'a,b' && location.search.includes('range=all')`)
		b.typeText("tag", "team")
		b.waitForNoElement("#connection-error", "")
		b.waitForElement("th", "Tag team")
	})

	b.runSubtest("a trailing slash opens the page, and an unknown path is not JSON", func(_ *testing.T, b *browserTab) {
		b.openURL(b.baseURL + "/jobs/app-2/?task=0")
		b.waitForElement(".heading", "app-2")
		b.waitUntil(`location.pathname + location.search === '/jobs/app-2?task=0'`)
		b.openURL(b.baseURL + "/job/app-2")
		b.waitForElement(".notice a", "Go to the overview")
	})
}

func TestNextPageScrollsToItsTop(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 110)
	testutil.Must(admin.SubmitBatch(t.Context(), slices.Repeat([]client.Job{{Command: sleepCommand}}, 110)))
	for path, firstRow := range map[string]string{"/jobs": "app-60", "/nodes": "dev-51"} {
		b.openPage("%s", path)
		b.activateElement(".pager a", "Next page")
		b.waitUntil(`((row) => row.cells[0].textContent === %q && row.getBoundingClientRect().top > 0 && `+
			`row.getBoundingClientRect().top < 300)(document.querySelector('tbody tr'))`, firstRow)
	}
}

func TestLongNamesFitOnDesktopAndPhone(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 2)
	longName := strings.Repeat("w", 90)
	applyConfig(t, admin, fmt.Sprintf("queues: [{name: %s, budget: {cpu_hours: 10}}]", longName[:60]))
	job := client.Job{Name: longName, Queue: longName[:60], Tasks: 12, Command: []string{"echo", longName}}
	id := submitJob(t, admin, job)
	waitForCounts(t, admin, id, client.Counts{Running: 8, Pending: 4})
	testutil.Must(admin.CreateTrigger(t.Context(), client.Trigger{Name: longName[:60], Cron: "0 12 14 7 *", Job: job}))
	testutil.Must(admin.CreateReservation(t.Context(), client.ReservationRequest{
		Name: longName[:60], Start: time.Now().Add(48 * time.Hour), Duration: client.Duration(time.Hour),
		AllNodes: true, Maintenance: true, Reason: longName,
	}))
	for _, path := range []string{
		"/", "/jobs", "/jobs/" + string(id), "/triggers", "/triggers/" + longName[:60], "/queues", "/shares", "/usage",
		"/nodes", "/nodes/dev-1", "/reservations", "/servers",
	} {
		b.openPage("%s", path)
		b.waitForElement("main .card", "")
		for _, width := range []int64{375, 1024, 1280} {
			b.runAction(chromedp.EmulateViewport(width, 800))
			b.waitUntil(`innerWidth === %d && [document.documentElement, ...document.querySelectorAll('.scroll')]`+
				`.every((e) => e.scrollWidth <= e.clientWidth)`, width)
		}
	}
}
