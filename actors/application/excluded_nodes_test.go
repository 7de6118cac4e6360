package application_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTaskThatLeftFilesFailsAndExcludesItsNode(t *testing.T) {
	c := New(t)
	c.Add(Node("n1"))
	app := c.Submit(Job("array").Tasks(4).MaxParallel(1).Retries(3).Runs(time.Second).LeavesFilesOn("n1"))
	c.Advance(time.Minute)
	c.RestartServer()
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "the counts", app.Summary().Counts, messages.Counts{Pending: 3, Failed: 1})
	testutil.AssertEqual(t, "the number of starts", len(app.Started()), 1)
	isMissingDirectory := func(reason messages.Reason) bool { return reason.Code == "missing_directory" }
	if reasons := app.Why().Reasons; !slices.ContainsFunc(reasons, isMissingDirectory) {
		t.Errorf("the reasons are %v; expected missing_directory", reasons)
	}

	testutil.AssertEqual(t, "the error of the retry", app.Retry(), nil)
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "the number of starts after a retry", len(app.Started()), 2)

	c.Add(Node("n2"))
	summary := app.Wait(time.Minute)
	testutil.AssertEqual(t, "the final counts", summary.Counts, messages.Counts{Succeeded: 3, Failed: 1})
	testutil.AssertEqual(t, "the cause", summary.Cause, messages.CauseMissingDirectory)
	c.CheckAtRest()
}

func TestPreemptedTaskThatLeftFilesDoesNotRunAgain(t *testing.T) {
	c := New(t, Config("preemption: {grace: 1s}\nqueues: [{name: guaranteed, min: 100%, min_timeout: 0s}, borrower]"))
	c.Add(Node("n1").CPU(1))
	app := c.Submit(Job("victim").Queue("borrower").LeavesFilesOn("n1"))
	c.Submit(Job("preemptor").Queue("guaranteed").Runs(time.Second))
	summary := app.Wait(time.Minute)
	if summary.State != messages.Failed || summary.Cause != messages.CausePreempted || !strings.Contains(summary.Message, "kept in") {
		t.Errorf("the job ended as %v; expected a failure that names the kept directory", &summary)
	}
}

func TestGangFailsIfStoppedMemberLeftFiles(t *testing.T) {
	c := New(t)
	c.Add(Node("n1"))
	c.Add(Node("n2"))
	app := c.Submit(Job("gang").Gang().Tasks(2).MaxPerNode(1).Retries(3).LeavesFilesOn("n1"))
	secondNodeTaskIndex := slices.IndexFunc(app.Running(), func(task *Task) bool { return task.Machine.Info().Name == "n2" })
	app.Running()[secondNodeTaskIndex].Exit(1)
	summary := app.Wait(time.Minute)
	if summary.State != messages.Failed || !strings.Contains(summary.Message, "kept in") {
		t.Errorf("the gang ended as %v; expected a failure that names the kept directory", &summary)
	}
	testutil.AssertEqual(t, "the number of starts", len(app.Started()), 2)
	c.CheckAtRest()
}

func TestWorkerThatLeftFilesExcludesItsNode(t *testing.T) {
	c := New(t)
	c.Add(Node("n1"))
	app := c.Submit(Job("master").Master().Attempts(3).LeavesFilesOn("n1"))
	master := app.Master()
	master.Ask(1, Job("worker"))
	app.Exit(1, 0)
	testutil.AssertEqual(t, "the state of the worker", app.Task(1).State, messages.Failed)
	master.Ask(2, Job("worker"))
	testutil.AssertEqual(t, "the number of starts", len(app.Started()), 2)
	app.Exit(0, 0)
	testutil.AssertEqual(t, "the cause of the job's end", app.Wait(time.Minute).Cause, messages.CauseMissingDirectory)
	testutil.AssertEqual(t, "the attempts of the master", app.Task(0).AttemptCount, 1)
}
