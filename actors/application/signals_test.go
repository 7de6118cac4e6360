package application_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // It shortens the builder chains.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestRetriedSignalSelectsNoLaterAttempt(t *testing.T) {
	c := New(t)
	c.Add(Node("n").CPU(3))
	app := c.Submit(Job("array").Tasks(4).Retries(1))
	sendSignal := func(id messages.SignalRequestID, tasks string) (*messages.SignalRecipients, error) {
		request := messages.SignalRequest{ID: id, Signal: "USR1", Target: messages.SignalAll}
		return Try[*messages.SignalRecipients](c, app.ID.Address(),
			&messages.SignalTasks{Request: request, Tasks: tasks})
	}
	_, err := sendSignal("a", "3")
	testutil.AssertError(t, err, "no selected task")
	_, err = sendSignal("a", "x")
	testutil.AssertError(t, err, "not a task index")
	testutil.AssertEqual(t, "the recipients", len(testutil.Must(sendSignal("b", "1-3")).Recipients[0].Containers), 2)

	app.Exit(1, 1)
	c.RestartServer()
	c.Advance(10 * time.Second)
	containers := testutil.Must(sendSignal("b", "1-3")).Recipients[0].Containers
	testutil.AssertEqual(t, "the retry's recipients", len(containers), 1)
	testutil.AssertEqual(t, "the retry's recipient", containers[0], app.Process(2).Container.ID)
	eventCount := 0
	for _, event := range c.Events() {
		if event.Kind == "signalled" {
			eventCount++
		}
	}
	testutil.AssertEqual(t, "the events", eventCount, 1)
}
