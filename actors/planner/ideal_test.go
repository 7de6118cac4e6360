package planner_test

import (
	"testing"
	"time"

	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
)

func TestIdealPreemptionRestoresLastTaskOfGuarantee(t *testing.T) {
	for _, calculator := range []string{"dominant", "memory"} {
		c := New(t, Config("policy: capacity\npreemption: {mode: ideal}\ncalculator: "+calculator+
			"\nqueues: [{name: default, min: 75%}, {name: guaranteed, min: 25%}]"))
		c.AddMany(2, Node("n").CPU(4).Mem("16G"))
		borrower := c.Submit(Job("borrower").Tasks(4).CPU(2).Mem("8G"))
		guaranteedJob := c.Submit(Job("guaranteed").Queue("guaranteed").CPU(2).Mem("8G"))
		c.Advance(time.Minute)
		assertRunningCount(t, guaranteedJob, 1)
		assertRunningCount(t, borrower, 3)
	}
}

// The ideal amounts are 2.5, 2.5 and 3 cores, so the third victim leaves its queue below its ideal amount.
func TestIdealPreemptionSelectsTaskThatCrossesIdealAmount(t *testing.T) {
	c := startTwoNodeCluster(t, `
policy: capacity
preemption: {mode: ideal}
queues: [{name: a, min: {cpu: 2}}, {name: b, min: {cpu: 2}}, {name: guaranteed, min: {cpu: 3}}]`)
	a, b := c.Submit(Job("a").Queue("a").Tasks(4)), c.Submit(Job("b").Queue("b").Tasks(4))
	guaranteedJob := c.Submit(Job("guaranteed").Queue("guaranteed").Tasks(3))
	c.Advance(10 * time.Minute)
	assertRunningCount(t, guaranteedJob, 3)
	actual := a.Summary().PreemptionCount + b.Summary().PreemptionCount
	if actual != 3 || min(len(a.Running()), len(b.Running())) != 2 {
		t.Errorf("%d tasks were preempted and %d and %d run, expected 3 preempted and 2 and 3 running",
			actual, len(a.Running()), len(b.Running()))
	}
}
