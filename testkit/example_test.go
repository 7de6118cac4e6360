package testkit_test

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
)

// In a test, pass the *testing.T to New instead of nil.
func Example() {
	c := testkit.New(nil)
	c.Add(testkit.Node("n1").GPUs(4))
	trainingJob := c.Submit(testkit.Job("train").Tasks(3).GPUs(2).Runs(time.Hour))
	fmt.Println(len(trainingJob.Running()), "running")

	startTime := c.Now()
	fmt.Println(trainingJob.Wait(24*time.Hour).State, "after", c.Now().Sub(startTime))
	c.CheckAtRest()
	// Output:
	// 2 running
	// succeeded after 2h0m0s
}

// Test a configuration before applying it to a real cluster.
func ExampleConfig() {
	c := testkit.New(nil, testkit.Config(`
queues:
  - {name: etl, min: 75%, min_timeout: 30s}
  - {name: adhoc}
`))
	c.AddMany(2, testkit.Node("n").CPU(4).Mem("4G"))
	adhoc := c.Submit(testkit.Job("explore").Queue("adhoc").Tasks(100).Mem("1G"))
	etl := c.Submit(testkit.Job("load").Queue("etl").Tasks(100).Mem("1G"))
	fmt.Println("at first:", len(etl.Running()), "and", len(adhoc.Running()))
	c.Advance(5 * time.Minute)
	fmt.Println("later:", len(etl.Running()), "and", len(adhoc.Running()))
	// Output:
	// at first: 0 and 8
	// later: 6 and 2
}

func ExampleApp_Master() {
	c := testkit.New(nil)
	c.Add(testkit.Node("n1"))
	app := c.Submit(testkit.Job("driver").Master())
	master := app.Master()
	master.Ask(0, testkit.Job("worker").Tasks(3).CPU(2))
	fmt.Println(len(master.Workers), "workers;", app.Used())
	master.Release(1, 2)
	fmt.Println("then", app.Used())
	// Output:
	// 3 workers; cpu=7 mem=1G
	// then cpu=3 mem=512M
}

func ExampleIntercept() {
	c := testkit.New(nil)
	c.Add(testkit.Node("n1"))
	proposals := testkit.Intercept[*messages.Proposal](c, nil)
	app := c.Submit(testkit.Job("late"))
	fmt.Println("cancelled:", app.Cancel() == nil)

	proposals.Release()
	fmt.Println(len(proposals.Seen), "stale proposal,", len(app.Started()), "processes")
	// Output:
	// cancelled: true
	// 1 stale proposal, 0 processes
}

func ExampleCluster_Panic() {
	c := testkit.New(nil)
	c.Add(testkit.Node("n1"))
	app := c.Submit(testkit.Job("steady"))
	c.Panic(app.ID.Address())
	c.RestartServer()
	app.Exit(0, 0)
	fmt.Println(app.State(), "with", len(app.Started()), "process")
	// Output: succeeded with 1 process
}

func ExampleSimulate() {
	firstTally, secondTally := testkit.Simulate(nil, 42), testkit.Simulate(nil, 42)
	fmt.Println("the same run twice:", firstTally.Digest == secondTally.Digest)
	// Output: the same run twice: true
}
