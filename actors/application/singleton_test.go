package application_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestSingletonsRunOneAtATimeAcrossRestarts(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(8))
	firstApp := c.Submit(Job("sync"))
	cancelledApp, secondApp := c.Submit(Job("sync").Singleton()), c.Submit(Job("sync").Singleton())
	lastApp := c.Submit(Job("sync").Singleton())
	for _, unrelatedJob := range []JobBuilder{Job("other"), Job("sync").User("bob")} {
		testutil.AssertEqual(t, "the tasks of an unrelated job", len(c.Submit(unrelatedJob.Singleton()).Running()), 1)
	}
	testutil.RequireNoError(t, cancelledApp.Cancel())
	c.Panic(messages.Apps)
	c.RestartServer()
	testutil.AssertContains(t, secondApp.Why().Reasons[0].Message, "--singleton")
	testutil.AssertEqual(t, "the tasks of the second job", len(secondApp.Running()), 0)
	firstApp.Exit(0, 1)
	firstApp.Wait(time.Minute)
	testutil.AssertEqual(t, "the tasks of the second job", len(secondApp.Running()), 1)
	testutil.AssertEqual(t, "the tasks of the last job", len(lastApp.Running()), 0)
	testutil.AssertError(t, cancelledApp.Retry(), "the later job app-4")
	secondApp.Exit(0, 0)
	secondApp.Wait(time.Minute)
	lastApp.Exit(0, 0)
	lastApp.Wait(time.Minute)

	testutil.RequireNoError(t, firstApp.Retry())
	testutil.RequireNoError(t, cancelledApp.Retry())
	testutil.AssertEqual(t, "the tasks of the retried job", len(cancelledApp.Running()), 0)
	firstApp.Exit(0, 0)
	firstApp.Wait(time.Minute)
	testutil.AssertEqual(t, "the tasks of the retried job", len(cancelledApp.Running()), 1)
}
