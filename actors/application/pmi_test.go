package application_test

import (
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // It shortens the builder chains.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func startMPIGang(t *testing.T) (*Cluster, *App, *Probe[*messages.PMIBarrierResult]) {
	c := New(t)
	c.AddMany(2, Node("n"))
	results := Watch(c, func(Sent[*messages.PMIBarrierResult]) bool { return true })
	return c, c.Submit(Job("mpi").Gang().Tasks(2).MaxPerNode(1).Retries(1)), results
}

func arriveAtBarrier(c *Cluster, task *Task, barrier messages.BarrierNumber) {
	c.ArriveAtBarrier(task, barrier)
	c.RunUntilIdle()
}

func TestBarrierSurvivesAFailoverAndTheExitOfAReleasedRank(t *testing.T) {
	c, app, results := startMPIGang(t)
	arriveAtBarrier(c, app.Process(0), 1)
	c.RestartServer()
	arriveAtBarrier(c, app.Process(1), 1)
	testutil.AssertEqual(t, "the results before the repeated arrival", len(results.Seen), 0)
	arriveAtBarrier(c, app.Process(0), 1)
	testutil.AssertEqual(t, "the results", len(results.Seen), 2)

	app.Exit(0, 0)
	c.RestartServer()
	arriveAtBarrier(c, app.Process(1), 1)
	testutil.AssertEqual(t, "the entries of the repeated result", len(results.Seen[2].Message.Barrier.Entries), 2)
	arriveAtBarrier(c, app.Process(1), 2)
	testutil.AssertEqual(t, "the next barrier's failure", results.Seen[3].Message.Failure, "rank 0 has exited")
}

func TestBarrierIgnoresAnEarlierAttempt(t *testing.T) {
	c, app, results := startMPIGang(t)
	formerMember := app.Process(0)
	arriveAtBarrier(c, formerMember, 1)
	app.Exit(1, 1)
	c.Advance(5 * time.Second)
	arriveAtBarrier(c, formerMember, 1)
	arriveAtBarrier(c, app.Process(1), 1)
	testutil.AssertEqual(t, "the results without the new rank 0", len(results.Seen), 0)
	arriveAtBarrier(c, app.Process(0), 1)
	testutil.AssertEqual(t, "the results", len(results.Seen), 2)
}

func TestGangHostsAreHostnames(t *testing.T) {
	for _, testCase := range []struct{ hostnameA, hostnameB, expected string }{
		{"a.example.org", "", "a.example.org,b"},
		{"127.0.0.1", "127.0.0.2", "127.0.0.1,127.0.0.2"},
		{"127.0.0.1", "192.0.2.1", "a,192.0.2.1"},
	} {
		c := New(t)
		c.Add(Node("a").Hostname(testCase.hostnameA))
		c.Add(Node("b").Hostname(testCase.hostnameB))
		env := c.Submit(Job("gang").Gang().Tasks(2).MaxPerNode(1)).Process(0).Process.Env
		if !slices.Contains(env, "HEDDLE_GANG_HOSTS="+testCase.expected) ||
			!slices.Contains(env, "HEDDLE_GANG_NODES=a,b") {
			t.Errorf("the environment is %q, expected the hosts %s", env, testCase.expected)
		}
	}
}
