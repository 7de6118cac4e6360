package application_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const masterTimeoutMessage = "its master failed: no allocate request within its --master-timeout of 1m"

func TestMasterTimeoutFailsOneAttempt(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master().Attempts(2).MasterTimeout(time.Minute))
	for range 5 {
		c.Advance(50 * time.Second)
		app.Master().Poll()
	}
	testutil.AssertEqual(t, "the attempt of a responsive master", app.Summary().Attempt, 1)
	c.Advance(65 * time.Second)
	testutil.AssertEqual(t, "the attempt after a timeout", app.Summary().Attempt, 2)
	testutil.AssertEqual(t, "the final message", app.Wait(2*time.Minute).Message, masterTimeoutMessage)
	c.CheckAtRest()
}

func TestMasterTimeoutReleasesTheWorkersOfAnUnmanagedMaster(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Unmanaged().MasterTimeout(time.Minute))
	app.Master().Ask(1, Job("worker").Tasks(2))
	c.Advance(50 * time.Second)
	c.RestartServer()
	c.Advance(50 * time.Second)
	testutil.AssertEqual(t, "the processes, as a restart resets the timer", len(app.Running()), 2)
	summary := app.Wait(time.Minute)
	testutil.AssertEqual(t, "the final state", summary.State, messages.Failed)
	testutil.AssertEqual(t, "the final message", summary.Message, masterTimeoutMessage)
	c.CheckAtRest()
}

func TestFinalStateOverridesTheMastersExitCode(t *testing.T) {
	for state, exitCode := range map[messages.State]int{messages.Succeeded: 1, messages.Failed: 0} {
		c := New(t)
		c.Add(Node("n"))
		app := c.Submit(Job("master").Master().Attempts(2))
		master := app.Master()
		_, err := master.Allocate(messages.Allocate{FinalState: state, FinishMessage: "first line\n\tsecond line"})
		testutil.RequireNoError(t, err)
		c.RestartServer()
		testutil.AssertEqual(t, "the processes before the exit", len(app.Running()), 1)
		_, err = master.Allocate(messages.Allocate{Asks: []messages.WorkerAsk{Job("worker").Ask(1)}})
		testutil.AssertError(t, err, "cannot request containers")
		app.Exit(0, exitCode)
		summary := app.Wait(time.Minute)
		testutil.AssertEqual(t, "the final state", summary.State, state)
		testutil.AssertEqual(t, "the final message", summary.Message, "first line second line")
		testutil.AssertEqual(t, "the started processes", len(app.Started()), 1)
		if state == messages.Failed {
			testutil.RequireNoError(t, app.Retry())
			app.Exit(0, 0)
			testutil.AssertEqual(t, "the state after a retry", app.Wait(time.Minute).State, messages.Succeeded)
		}
	}
}

func TestExitWithoutRequiredFinishFailsTheAttempt(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master().Attempts(2))
	for range 2 {
		testutil.AssertEqual(t, "the registration of a new attempt", app.Summary().Registration, nil)
		_, err := app.Master().Allocate(messages.Allocate{Registration: &messages.MasterRegistration{RequiresFinish: true}})
		testutil.RequireNoError(t, err)
		app.Exit(0, 0)
		c.Advance(2 * time.Second)
	}
	testutil.AssertEqual(t, "the cause", app.Wait(time.Minute).Cause, messages.CauseUnfinished)
}

func TestRegistrationRejectsAURLThatIsNotHTTP(t *testing.T) {
	c := New(t)
	app := c.Submit(Job("master").Unmanaged())
	_, err := app.Master().Allocate(messages.Allocate{Registration: &messages.MasterRegistration{URL: "javascript://x/"}})
	testutil.AssertError(t, err, "not an http or https URL")
}
