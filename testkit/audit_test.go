package testkit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// Injected messages make the cluster violate its invariants, to verify that the auditor detects each violation.
func TestAuditorDetectsInvariantViolations(t *testing.T) {
	type fixture struct {
		*Cluster
		host      *Host
		app       *App
		container messages.Container
		proposal  *messages.Proposal
	}
	sendToKeeper := func(s fixture, commands *messages.KeeperCommands) {
		s.Inject(s.host.Name().Address(), s.host.Name().Keeper(), commands)
	}
	sendResultToApp := func(result messages.Result) func(fixture) {
		return func(s fixture) {
			status := messages.ContainerStatus{ID: s.container.ID, Phase: messages.PhaseEnded, Result: &result}
			update := &messages.ContainerStatusUpdate{Node: s.host.Name(), Statuses: []messages.ContainerStatus{status}}
			s.Inject(s.host.Name().Link(), s.app.ID.Address(), update)
		}
	}
	for expectedMessage, injectViolation := range map[string]func(fixture){
		"started a second process": func(s fixture) {
			s.app.Exit(0, 0)
			sendToKeeper(s, &messages.KeeperCommands{Starts: []messages.Start{{Container: s.container}}})
		},
		"has no such grant": func(s fixture) {
			s.container.ID.Serial = 99
			sendToKeeper(s, &messages.KeeperCommands{Starts: []messages.Start{{Container: s.container}}})
		},
		"exceeds its capacity": func(s fixture) {
			resize := messages.ContainerStatus{ID: s.container.ID, Revision: 1, Size: messages.Resources{CPU: 9000}}
			sendToKeeper(s, &messages.KeeperCommands{Resizes: []messages.ContainerStatus{resize}})
		},
		"no journal record requests that": func(s fixture) {
			sendToKeeper(s, &messages.KeeperCommands{Stops: []messages.Stop{{ID: s.container.ID, Cause: messages.CausePreempted}}})
		},
		"its process has not ended": sendResultToApp(messages.Result{Cause: messages.CauseExit}),
		"its process was started": sendResultToApp(messages.Result{IsRejected: true,
			Message: "no free capacity"}),
		"its node had no failure":                sendResultToApp(messages.Result{Cause: messages.CauseLost}),
		"raises the usage of queue root.default": func(s fixture) { s.Inject(messages.PlannerAt(0), s.app.ID.Address(), s.proposal) },
		"records usage cpu=2": func(s fixture) {
			usage := messages.UserUsage{User: Admin, Amount: messages.Resources{CPU: messages.Core}}
			report := &messages.UsageReport{Usage: []messages.UserUsage{usage}}
			s.Inject(messages.AppID(9).Address(), messages.DefaultQueue.Address(), report)
			s.CheckAccounts()
		},
		"was never recorded": func(s fixture) {
			s.Submit(Job("run").With(func(spec *messages.JobSpec) { spec.Trigger = "nightly" }))
		},
		"has not ended:": func(s fixture) { s.CheckAtRest() },
	} {
		t.Run(expectedMessage, func(t *testing.T) {
			c := New(nil, Config("queues: [{name: default, max: {cpu: 1}}]"))
			host, proposals := c.Add(Node("n1")), Watch[*messages.Proposal](c, nil)
			app := c.Submit(Job("a").Tasks(2))
			defer func() { testutil.AssertContains(t, fmt.Sprint(recover()), expectedMessage) }()
			injectViolation(fixture{c, host, app, app.Process(0).Container, proposals.Seen[0].Message})
		})
	}
}

func TestAuditorDetectsGrantAboveUserLimit(t *testing.T) {
	for name, userLimit := range map[string]string{"factor": "{factor: 0.3}", "equal share": "{min_percent: 25}"} {
		t.Run(name, func(t *testing.T) {
			cluster := New(nil, Config("queues: [{name: default, min: 100%, user_limit: "+userLimit+"}]"))
			cluster.Add(Node("n1").CPU(8))
			proposals := Watch[*messages.Proposal](cluster, nil)
			cluster.Submit(Job("waiting").As("bob").Require("disk", "missing"))
			cluster.Advance(3 * time.Minute)
			app := cluster.Submit(Job("a").As("ann").Tasks(8))
			testutil.AssertEqual(t, "the running task count", len(app.Running()), 3)
			defer func() {
				testutil.AssertContains(t, fmt.Sprint(recover()), "exceeds the user_limit of queue root.default")
			}()
			cluster.Inject(messages.PlannerAt(0), app.ID.Address(), proposals.Seen[0].Message)
		})
	}
}
