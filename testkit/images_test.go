package testkit_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const testImage messages.ImageReference = "python:3"

func assertImageDigests(t *testing.T, tasks []*testkit.Task, expectedCount int, expected testkit.Image) {
	t.Helper()
	testutil.AssertEqual(t, "the number of started processes", len(tasks), expectedCount)
	for _, task := range tasks {
		container := &task.Container
		testutil.AssertEqual(t, "the digest of "+container.ID.String(), container.ImageDigest, expected.GetDigest())
	}
}

func assertWaitReason(t *testing.T, app *testkit.App, expected string) {
	t.Helper()
	if actual := fmt.Sprint(app.Why().Reasons); !strings.Contains(actual, expected) {
		t.Errorf("the reasons are %s, expected %q", actual, expected)
	}
}

func addNodeWithoutRuntime(c *testkit.Cluster, b testkit.NodeBuilder) {
	host := c.Add(b)
	host.Machine().SetImageFailure("runc is not installed")
	host.CrashAgent()
	host.RestartAgent()
	c.Advance(5 * time.Second)
}

func TestDigestSurvivesAMovedTagAFailoverAndARetry(t *testing.T) {
	c := testkit.New(t)
	c.AddMany(2, testkit.Node("n").CPU(1))
	firstImage, secondImage := testkit.Image{Version: 1}, testkit.Image{Version: 2}
	c.PushImage(testImage, firstImage)
	job := testkit.Job("array").Image(testImage).Tasks(6).Runs(10 * time.Second)
	app := c.Submit(job.Exits(1, 0))
	c.Advance(time.Second)
	c.PushImage(testImage, secondImage)
	c.RestartServer()
	testutil.AssertEqual(t, "the state", app.Wait(time.Hour).State, messages.Failed)
	testutil.RequireNoError(t, app.Retry())
	testutil.AssertEqual(t, "the state after the retry", app.Wait(time.Hour).State, messages.Succeeded)
	assertImageDigests(t, app.Started(), 12, firstImage)

	laterApp := c.Submit(job)
	laterApp.Wait(time.Hour)
	assertImageDigests(t, laterApp.Started(), 6, secondImage)
}

func TestNodesThatResolveDifferentDigestsRunTheFirst(t *testing.T) {
	c := testkit.New(t)
	c.AddMany(2, testkit.Node("n").CPU(1))
	version := 0
	// The tag moves after each status update, so no two nodes resolve the same digest.
	testkit.Watch(c, func(testkit.Sent[*messages.KeeperStatusUpdate]) bool {
		version++
		c.PushImage(testImage, testkit.Image{Version: version})
		return false
	})
	app := c.Submit(testkit.Job("gang").Image(testImage).Gang().Tasks(2).Runs(time.Second))
	testutil.AssertEqual(t, "the state", app.Wait(time.Minute).State, messages.Succeeded)
	tasks := app.Started()
	testutil.AssertEqual(t, "the second digest", tasks[1].Container.ImageDigest, tasks[0].Container.ImageDigest)
}

func TestPermanentImageErrorFailsTheJobOnce(t *testing.T) {
	c := testkit.New(t)
	host := c.Add(testkit.Node("n1").CPU(4))
	c.PushImage(testImage, testkit.Image{Failure: "the image does not exist"})
	summary := c.Submit(testkit.Job("array").Image(testImage).Tasks(1000).Retries(3)).Wait(time.Minute)
	testutil.AssertEqual(t, "the outcome", fmt.Sprintf("%s, %s: %s", summary.State, summary.Cause, summary.Message),
		"failed, image: the image does not exist")
	testutil.AssertEqual(t, "the task counts", summary.Counts, messages.Counts{Failed: 4, Cancelled: 996})
	testutil.AssertEqual(t, "the node's state", host.View().State, messages.NodeReady)
}

func TestImageJobsRunOnlyOnCapableNodes(t *testing.T) {
	c := testkit.New(t)
	addNodeWithoutRuntime(c, testkit.Node("plain").CPU(8))
	c.PushImage(testImage, testkit.Image{PullTime: time.Minute})
	app := c.Submit(testkit.Job("image").Image(testImage))
	assertWaitReason(t, app, "can run images (plain: runc is not installed)")

	c.Add(testkit.Node("capable").CPU(1))
	c.Advance(time.Second)
	const progress = "task 0 waits for the image python:3 on node capable: downloading, 0.0 of 100.0 MiB"
	assertWaitReason(t, app, progress)
	c.RestartServer()
	c.Advance(10 * time.Second)
	assertWaitReason(t, app, progress)
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "the number of running tasks", len(app.Running()), 1)
	testutil.AssertEqual(t, "the number of reasons after the pull", len(app.Why().Reasons), 0)
}

func TestWorkersPinEachOfTheirImages(t *testing.T) {
	c := testkit.New(t)
	c.Add(testkit.Node("n1").CPU(8))
	jobImage, workerImage := testkit.Image{Version: 1}, testkit.Image{Version: 2}
	c.PushImage(testImage, jobImage)
	c.PushImage("worker", workerImage)
	app := c.Submit(testkit.Job("master").Image(testImage).Master())
	c.Advance(time.Second)
	master := app.Master()
	master.Ask(0, testkit.Job("inherits"))
	master.Ask(1, testkit.Job("own").Image("worker"))
	c.Advance(time.Second)
	c.PushImage("worker", testkit.Image{Version: 3})
	master.Ask(2, testkit.Job("own").Image("worker"))
	c.Advance(time.Second)
	assertImageDigests(t, app.Started()[:2], 2, jobImage)
	assertImageDigests(t, app.Started()[2:], 2, workerImage)

	var request messages.Allocate
	for index := range messages.MaxJobImages - 1 {
		worker := testkit.Job("own").Image(messages.ImageReference(fmt.Sprint("image", index)))
		request.Asks = append(request.Asks, worker.Ask(messages.AskKey(index+3)))
	}
	if _, err := master.Allocate(request); err == nil || !strings.Contains(err.Error(), "101 distinct images") {
		t.Errorf("the error for too many images is %v", err)
	}
}

func TestLaunchWithAnImageOnANodeWithoutRuntimeIsAllocatedAgain(t *testing.T) {
	c := testkit.New(t)
	addNodeWithoutRuntime(c, testkit.Node("plain").CPU(8))
	app := c.Submit(testkit.Job("master").Master())
	master := app.Master()
	master.AskDeferred(0, testkit.Job("executor"), time.Minute)
	c.Advance(time.Second)
	worker := testkit.Job("executor").Image(testImage)
	testutil.RequireNoError(t, master.Launch(worker, 1))
	c.Add(testkit.Node("capable").CPU(1))
	c.Advance(5 * time.Second)
	testutil.RequireNoError(t, master.Launch(worker, 2))
	c.Advance(time.Second)
	testutil.AssertEqual(t, "the number of tasks on the capable node", len(c.Host("capable").Running()), 1)
}
