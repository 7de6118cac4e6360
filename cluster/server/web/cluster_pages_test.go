//go:build linux && !race

package web_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestQueuesPageShowsAttainableAndExactValues(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 65)
	// The default partition keeps 100 cores, and the partition big gets 160.
	for number := range 40 {
		testutil.RequireNoError(t, admin.Relabel(t.Context(), fmt.Sprintf("dev-%d", number+1), "big"))
	}
	applyConfig(t, admin, `
queues:
  - {name: a, weight: 1.25, min: {cpu: 90}, max: {cpu: 150.5, gpu: 0}}
  - {name: b, min: {cpu: 30}, accessible_partitions: []}`)
	for _, job := range []client.Job{
		{Queue: "a"}, {Queue: "b"}, {Queue: "b"}, {Queue: "a", Partition: "big"}, {Queue: "a", Partition: "big", Hold: true},
	} {
		submitJob(t, admin, job)
	}

	b.runSubtest("guarantees above the capacity are reduced", func(_ *testing.T, b *browserTab) {
		b.openPage("/queues")
		b.waitForColumn("Share", "100", "75", "25")
		b.waitForColumn("Guarantee", "100", "75 of 90 set", "25 of 30 set")
		b.waitForColumn("Jobs", "3", "1", "2")
	})

	b.runSubtest("a partition has its own job counts, and no maximum for a barred queue", func(_ *testing.T, b *browserTab) {
		b.openPage("/queues?partition=big")
		b.waitForColumn("Jobs", "2", "2", "–")
		b.waitForColumn("Maximum", "160", "150.5", "no access")
		b.waitForElement(".note", "weight 1.25")
		b.activateElement(".tabs button", "GPUs")
		b.waitForColumn("Maximum", "40", "0", "no access")
	})
}

func TestSharesBudgetsAndUsage(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 2)
	b.openPage("/shares")
	b.waitForElement(".empty", "No queue has a budget")
	b.openPage("/usage")
	b.waitForElement(".empty", "No task has run")

	applyConfig(t, admin, "queues: [{name: lab, budget: {cpu_hours: 1000}, user_budget: {cpu_hours: 250.5, period: week}}]")
	for user, taskCount := range map[string]int32{"ann": 6, "bob": 2} {
		job := client.Job{Queue: "lab", Tasks: taskCount, Tags: map[string]string{"team": "<i>" + user}}
		waitForCounts(t, admin, submitJob(t, newUserClient(t, admin, user), job), client.Counts{Running: taskCount})
	}

	b.runSubtest("standings and budgets", func(_ *testing.T, b *browserTab) {
		b.openPage("/shares")
		b.waitForColumn("User", "", "", "bob", "ann")
		b.waitForColumn("Entitlement", "100%", "100%", "50%", "50%")
		b.waitForColumn("Usage", "100%", "100%", "25%", "75%")
		b.waitForColumn("Rank", "", "1", "1", "2")
		b.waitForColumn("For", "the whole queue", "each user", "ann", "bob")
		b.waitForColumn("Period", "month", "week", "week", "week")
		b.waitForElement(".gauge", "of 250.5")
		b.waitForElement(".gauge", "of 1,000")
	})

	b.runSubtest("the usage report", func(_ *testing.T, b *browserTab) {
		b.openPage("/usage?tag=team")
		b.waitForElement("tbody tr", "ann<i>ann")
		b.waitForElement("tbody tr", "bob<i>bob")
		b.openPage("/usage")
		b.activateElement(".tabs button", "By queue")
		b.waitForColumn("Queue", "lab")
		b.waitUntil(`parseFloat(document.querySelector('td[data-label="Core hours"]').textContent) >= 0`)
	})
}

func TestReservationsAreOnATimeline(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 2)
	const day = 24 * time.Hour
	for _, request := range []client.ReservationRequest{
		{Name: "kernel", Start: time.Now().Add(75 * day), AllNodes: true, Maintenance: true, Reason: "<b>new</b>"},
		{Name: "course", Start: time.Now().Add(25 * day), Nodes: []string{"dev-2"}, For: "@students"},
	} {
		request.Duration = client.Duration(25 * day)
		testutil.Must(admin.CreateReservation(t.Context(), request))
	}
	b.openPage("/reservations")
	b.waitForColumn("For", "@students", "maintenance")
	b.waitForColumn("Nodes", "dev-2 (1)", "all nodes (2)")
	b.waitForColumn("Reason", "", "<b>new</b>")
	b.waitUntil(`[...document.querySelectorAll('.timeline i')].flatMap(({ style }) => [style.left, style.width])` +
		`.map((length) => Math.round(parseFloat(length))).join() === '25,25,75,25'`)
	b.activateElement("td a", "dev-2")
	b.waitForElement("dd", "course from")
}

func TestTriggerTimesNameTheirZone(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 0)
	for name, zone := range map[string]string{"default-zone": "", "london": "Europe/London"} {
		testutil.Must(newUserClient(t, admin, "bob").CreateTrigger(t.Context(), client.Trigger{
			Name: name, Cron: "0 12 14 7 *", TZ: zone, Job: client.Job{Command: sleepCommand},
		}))
	}
	// The admin's trigger of the same name must not replace bob's in a link.
	testutil.Must(admin.CreateTrigger(t.Context(), client.Trigger{
		Name: "london", Cron: "0 9 1 1 *", Job: client.Job{Command: sleepCommand},
	}))
	b.openPage("/triggers?owner=BO")
	b.waitForColumn("Schedule", "0 12 14 7 * (UTC)", "0 12 14 7 * (Europe/London)")
	b.waitForElement("td", "14:00:00 CEST")
	b.activateElement("tbody a", "london")
	b.waitForElement(".times time", "13:00:00 CEST")
	b.waitForElement(".times .note", "12:00:00 BST")
}

func TestTriggerLinksAndActionsNameTheOwner(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 0)
	bob := newUserClient(t, admin, "bob")
	trigger := client.Trigger{Name: "yearly", Cron: "0 12 14 7 *", Job: client.Job{Command: sleepCommand}}
	adminName := testutil.Must(admin.CreateTrigger(t.Context(), trigger)).Owner
	testutil.Must(bob.CreateTrigger(t.Context(), trigger))
	b.openPage("/triggers")
	b.activateElement("tbody a", "yearly")
	b.waitForElement("dd", adminName)
	b.waitUntil("decodeURIComponent(location.pathname) === %q", "/triggers/"+adminName+"/yearly")

	// The page still has the button of the deleted trigger, whose bare name now refers to bob's.
	testutil.RequireNoError(t, admin.DeleteTrigger(t.Context(), "yearly"))
	b.waitForToast(".heading button", "Unknown trigger")
	testutil.AssertEqual(t, "paused", *testutil.Must(bob.Trigger(t.Context(), "yearly")).Paused, false)
}

func TestTimestampInUserTextIsNotLocalized(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 1)
	const timestamp = "2030-07-14T12:00:00Z"
	b.openPage("/jobs/%s", submitJob(t, admin, client.Job{Name: timestamp}))
	b.waitForElement(".events li", timestamp)
	testutil.AssertEqual(t, "the message",
		b.evaluateScript[string](`import('/assets/0/format.js').then((format) => format.localizeTimes(%q))`,
			"at "+timestamp+": /data/"+timestamp+" is missing"),
		"at 14 Jul 2030, 14:00:00 CEST: /data/"+timestamp+" is missing")
}
