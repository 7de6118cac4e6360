//go:build linux

package failures

import (
	"os"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (s siteFixture) applyConfig(yaml string) {
	s.t.Helper()
	testutil.RequireNoError(s.t, os.WriteFile(s.getPath("heddle.yaml"), []byte(yaml), 0o600))
	s.runHeddle("config", "apply", s.getPath("heddle.yaml"))
}

func (s siteFixture) submitArray(queue string, tasks int32, script string) client.AppID {
	s.t.Helper()
	job := s.buildShellJob(script)
	job.Queue, job.Tasks = queue, tasks
	return s.submitJob(job)
}

func (s siteFixture) waitForRunningCount(id client.AppID, expectedCount int32) {
	s.t.Helper()
	s.waitUntilNoError(func() error {
		runningCount := s.getApp(id).Counts.Running
		return checkCondition(runningCount == expectedCount, "%s has %d running tasks, expected %d", id, runningCount, expectedCount)
	})
}

func TestQueuesShareByWeightAndPreemptForMinShare(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 2})
	s.applyConfig("preemption: {grace: 1s}\nqueues: [{name: heavy, weight: 3}, light, {name: guaranteed, min: 50%, min_timeout: 1s}]")
	lightJob := s.submitArray("light", 100, `if [ $HEDDLE_TASK_INDEX -lt 8 ]; then await turnover; else trap '' TERM; await end; fi`)
	s.waitForRunningCount(lightJob, 8)
	heavyJob := s.submitArray("heavy", 100, `trap '' TERM; await end`)
	s.touchFile("turnover")
	// If an initial task exited later, the guaranteed queue would receive its capacity without a preemption.
	s.waitUntilNoError(func() error {
		return checkCondition(s.getApp(lightJob).Counts.Succeeded == 8, "the first tasks have not all ended")
	})
	s.waitForRunningCount(heavyJob, 6)
	s.waitForRunningCount(lightJob, 2)

	s.submitArray("guaranteed", 100, `echo started >>guaranteed; await end`)
	s.waitForLines("guaranteed", 4)
	s.waitForRunningCount(heavyJob, 3)
	s.waitForRunningCount(lightJob, 1)
	if app := s.getApp(heavyJob); app.Counts.Failed != 0 || app.Preemptions != 3 {
		t.Errorf("the heavy job is %+v, expected 3 preemptions and no failed task", app)
	}
}

func TestGangIsNotStarvedBySmallTasks(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 4, AgentFlags: []string{"--cpu", "2"}})
	stream := s.submitArray("", 100_000, `sleep 0.$((HEDDLE_TASK_INDEX % 7 + 3))`)
	s.waitForRunningCount(stream, 8)
	job := s.buildShellJob(`echo $HEDDLE_GANG_NODES >>members; until [ $(wc -l <members) = 4 ]; do sleep 0.1; done`)
	job.Gang, job.Tasks, job.Resources.CPU = true, 4, 2
	s.waitForFinalState(s.submitJob(job), client.Succeeded)
	hostLists := s.readLines("members")
	if len(countOccurrences(hostLists)) != 1 || len(countOccurrences(strings.Split(hostLists[0], ","))) != 4 {
		t.Errorf("the members' host lists are %v, expected one list of 4 distinct hosts", hostLists)
	}
}
