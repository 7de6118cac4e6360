package failures

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func newReservationCluster(t *testing.T, nodeCount int, options ...testkit.Option) *testkit.Cluster {
	c := testkit.New(t, append(options, testkit.NodeTimeout(time.Hour))...)
	for i := range nodeCount {
		c.Add(testkit.Node(messages.NodeName(fmt.Sprint("n", i+1))).CPU(4).Mem("8G"))
	}
	return c
}

func requireReservationSuccess(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertErrorMentions(t *testing.T, err error, expectedText string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expectedText) {
		t.Fatalf("the error is %v; expected one that contains %q", err, expectedText)
	}
}

func assertWaitsForReservation(t *testing.T, app *testkit.App, expectedText string) {
	t.Helper()
	reasons := app.Why().Reasons
	isExpected := func(r messages.Reason) bool { return strings.Contains(r.Message, expectedText) }
	if len(app.Running()) > 0 || !slices.ContainsFunc(reasons, isExpected) {
		t.Fatalf("%s runs %d tasks, with the reasons %v; expected %q", app.ID, len(app.Running()), reasons, expectedText)
	}
}

func TestMaintenanceStartsOnEmptyNodesWhenAllJobsHaveLimits(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 1))
		c := newReservationCluster(t, 4, testkit.Seed(seed), testkit.Planners(1+int(seed%3)))
		requireReservationSuccess(t, c.Reserve("kernel", "", time.Hour, 10*time.Minute))
		startTime := c.Now().Add(time.Hour)
		var apps []*testkit.App
		for range 25 {
			limit := time.Duration(1+random.IntN(70)) * time.Minute
			job := testkit.Job("job").CPU(float64(1 + random.IntN(4))).Timeout(limit).Runs(limit - time.Second)
			apps = append(apps, c.Submit([]testkit.JobBuilder{job, job.Tasks(2).Gang(), job.Exclusive()}[random.IntN(3)]))
			c.Advance(time.Duration(random.IntN(130)) * time.Second)
		}
		c.Advance(startTime.Sub(c.Now()) - time.Millisecond)
		isSucceeded := func(app *testkit.App) bool { return app.State() == messages.Succeeded }
		testutil.AssertEqual(t, "whether a job ran before the window", slices.ContainsFunc(apps, isSucceeded), true)
		testutil.AssertEqual(t, "the tasks at the start", len(c.Running()), 0)
		c.Advance(9 * time.Minute)
		testutil.AssertEqual(t, "the tasks during the window", len(c.Running()), 0)
		for _, app := range apps {
			testutil.AssertEqual(t, "the final state", app.Wait(48*time.Hour).State, messages.Succeeded)
			testutil.AssertEqual(t, "the attempts", app.Task(0).AttemptCount, 1)
		}
	}
}

func TestReservationSurvivesRestartsAndDelaysOnlyLongJobs(t *testing.T) {
	c := newReservationCluster(t, 1)
	requireReservationSuccess(t, c.Reserve("kernel", "", time.Hour, time.Hour))
	endTime := c.Now().Add(2 * time.Hour)
	longJob := c.Submit(testkit.Job("long").CPU(4).Timeout(time.Hour))
	for _, disrupt := range []func(){
		func() { c.Panic(messages.PlannerAt(0)) },
		func() { c.CrashServer(); c.RestartServer() },
		func() { requireReservationSuccess(t, c.Apply("queues: [{name: default}]")) },
		func() { c.RestoreBackup(); c.ResumeCluster() },
	} {
		disrupt()
		c.Advance(time.Minute)
		assertWaitsForReservation(t, longJob, "reservation kernel (maintenance)")
	}
	testutil.AssertEqual(t, "the estimated start", longJob.Why().EstimatedStart, messages.TimeOf(endTime))
	shortJob := c.Submit(testkit.Job("short").Timeout(10 * time.Minute))
	testutil.AssertEqual(t, "the short job's tasks", len(shortJob.Running()), 1)
	assertErrorMentions(t, shortJob.SetTimeout(time.Hour), "would overlap reservation kernel")
	requireReservationSuccess(t, shortJob.SetTimeout(20*time.Minute))
	assertErrorMentions(t, c.Reserve("second", "ann", time.Hour, time.Hour, "n1"), "overlaps reservation kernel")
	c.Advance(endTime.Sub(c.Now()) + time.Second)
	testutil.AssertEqual(t, "the long job's tasks", len(longJob.Running()), 1)
	assertErrorMentions(t, c.DeleteReservation("kernel"), "unknown reservation")
}

func TestJobWithoutLimitPrefersOtherNodesAndIsRequeued(t *testing.T) {
	c := newReservationCluster(t, 2)
	requireReservationSuccess(t, c.Reserve("disk", "", time.Hour, time.Hour, "n1"))
	firstJob := c.Submit(testkit.Job("first").Tasks(4))
	testutil.AssertEqual(t, "the tasks on n1", len(c.Host("n1").Running()), 0)
	assertWaitsForReservation(t, c.Submit(testkit.Job("fragile").NoRequeue()), "in the last 1d")
	secondJob := c.Submit(testkit.Job("second"))
	testutil.AssertEqual(t, "the second job's tasks", len(secondJob.Running()), 1)
	c.Advance(61 * time.Minute)
	testutil.AssertEqual(t, "the first job's tasks", len(firstJob.Running()), 4)
	assertWaitsForReservation(t, secondJob, "covers n1")
	result := secondJob.Task(0).Attempts[0].Result
	if result.Cause != messages.CauseDrained || !strings.Contains(result.Message, "reservation disk") {
		t.Fatalf("the first attempt has the result %v", result)
	}
	requireReservationSuccess(t, c.DeleteReservation("disk"))
	testutil.AssertEqual(t, "the second job's tasks after the deletion", len(secondJob.Running()), 1)
}

func TestReservationAdmitsOnlyItsHoldersJobs(t *testing.T) {
	c := newReservationCluster(t, 1)
	requireReservationSuccess(t, c.Reserve("course", "@students", time.Hour, time.Hour))
	job := testkit.Job("lab").CPU(4).Tasks(3).Reservation("course")
	_, err := c.TrySubmit(job.User("bob"))
	assertErrorMentions(t, err, "bob may not use")
	app := c.Submit(job.User("ann", "students"))
	assertWaitsForReservation(t, app, "waits for the start")
	c.Advance(61 * time.Minute)
	otherJob := c.Submit(testkit.Job("other").Timeout(time.Minute))
	c.Add(testkit.Node("late").CPU(4).Mem("8G"))
	testutil.AssertEqual(t, "the tasks in the reservation", len(app.Running()), 2)
	assertWaitsForReservation(t, otherJob, "reservation course")
	c.Advance(time.Hour)
	testutil.AssertEqual(t, "the tasks after the end", len(app.Running()), 2)
	app.ExitAll(0)
	assertWaitsForReservation(t, app, "has ended or was deleted")
}

func TestJobDoesNotReserveNodeThatItCannotUseInTime(t *testing.T) {
	for _, job := range []testkit.JobBuilder{testkit.Job("large").CPU(4), testkit.Job("gang").Tasks(4).Gang()} {
		c := newReservationCluster(t, 1)
		requireReservationSuccess(t, c.Reserve("kernel", "", time.Hour, time.Hour))
		c.Submit(testkit.Job("running").Timeout(30 * time.Minute))
		c.Submit(job.Timeout(45 * time.Minute))
		testutil.AssertEqual(t, "the reserved resources", c.Host("n1").View().ReservedResources, messages.Resources{})
		smallJob := c.Submit(testkit.Job("small").Timeout(50 * time.Minute))
		testutil.AssertEqual(t, "the small job's tasks", len(smallJob.Running()), 1)
	}
}
