//go:build linux

package failures

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	leaseTestTimeout = 3 * time.Second
	probeFile        = "probe"
)

// submitOverlapProbe starts tasks that append their index and attempt to one file until the file "end-probe" exists.
// Appends are ordered, so the file shows whether two attempts of a task ever executed at the same time.
func (s siteFixture) submitOverlapProbe(taskCount int) client.AppID {
	s.t.Helper()
	job := s.buildShellJob(`n=0; until [ -e end-probe ] || [ $((n += 1)) -gt 100000 ]; do
		echo $HEDDLE_TASK_INDEX $HEDDLE_TASK_ATTEMPT >> ` + probeFile + `; sleep 0.1; done`)
	job.Tasks, job.Resources.CPU = int32(taskCount), 0.1
	id := s.submitJob(job)
	s.waitForLines(probeFile, taskCount)
	return id
}

// auditOverlapProbe ends the probe job id, and returns the number of task reruns.
func (s siteFixture) auditOverlapProbe(id client.AppID) (rerunCount int) {
	s.t.Helper()
	s.touchFile("end-probe")
	s.waitForFinalState(id, client.Succeeded)
	latestAttempts := map[int]int{}
	for lineIndex, line := range s.readLines(probeFile) {
		var task, attempt int
		_, err := fmt.Sscan(line, &task, &attempt)
		testutil.RequireNoError(s.t, err)
		if attempt < latestAttempts[task] {
			s.t.Fatalf("line %d: attempt %d of task %d executed after attempt %d had started",
				lineIndex+1, attempt, task, latestAttempts[task])
		}
		if attempt > max(1, latestAttempts[task]) {
			rerunCount++
		}
		latestAttempts[task] = attempt
	}
	return rerunCount
}

func startLeaseSite(t *testing.T, options testkit.SiteOptions) siteFixture {
	options.Agents, options.ServerFlags = 1, []string{"--node-timeout", leaseTestTimeout.String()}
	return startSite(t, options)
}

func TestLostTaskNeverOverlapsItsNextAttempt(t *testing.T) {
	markParallelUnlessShort(t)
	for name, test := range map[string]struct {
		agentFlags  []string
		injectFault func(*testkit.Process)
	}{
		"dead agent":              {nil, (*testkit.Process).Kill},
		"dead agent, polling":     {[]string{"--no-cgroups"}, (*testkit.Process).Kill},
		"stopped keeper":          {nil, func(agent *testkit.Process) { agent.SignalKeepers(syscall.SIGSTOP) }},
		"stopped keeper, polling": {[]string{"--no-cgroups"}, func(agent *testkit.Process) { agent.SignalKeepers(syscall.SIGSTOP) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startLeaseSite(t, testkit.SiteOptions{AgentFlags: test.agentFlags})
			probe := s.submitOverlapProbe(1)
			test.injectFault(s.Agents[0])
			_, err := s.AddAgent(s.newContext(), "node-2")
			testutil.RequireNoError(t, err)
			node := s.waitForNode("node-1", "lost")
			if mentionsKeeper := strings.Contains(node.Reason, "keeper"); mentionsKeeper != strings.Contains(name, "keeper") {
				t.Errorf("the node's reason is %q", node.Reason)
			}
			s.waitUntilNoError(func() error {
				return checkCondition(countOccurrences(s.readLines(probeFile))["0 2"] >= 5,
					"the second attempt has not run")
			})

			s.Agents[0].SignalKeepers(syscall.SIGCONT)
			testutil.RequireNoError(t, s.Agents[0].Start())
			s.waitForNode("node-1", "ready")
			if rerunCount := s.auditOverlapProbe(probe); rerunCount == 0 {
				t.Error("the task did not run again")
			}
			s.waitForZeroUsage()
		})
	}
}

func TestPlannedOutageDoesNotPauseTasks(t *testing.T) {
	markParallelUnlessShort(t)
	for _, serverCount := range []int{1, 3} {
		t.Run(fmt.Sprint(serverCount, " servers"), func(t *testing.T) {
			t.Parallel()
			s := startLeaseSite(t, testkit.SiteOptions{Servers: serverCount})
			probe := s.submitOverlapProbe(1)
			// The leader stops last, so it has no quorum to commit a record during shutdown.
			leader := s.waitForLeader()
			for _, server := range s.Servers {
				if server != leader {
					testutil.RequireNoError(t, server.Stop(s.newContext()))
				}
			}
			testutil.RequireNoError(t, leader.Stop(s.newContext()))
			// The probe writes at most one line per 0.1 s, so this wait exceeds leaseTestTimeout.
			s.waitForLines(probeFile, len(s.readLines(probeFile))+int(leaseTestTimeout.Seconds()*10)+5)

			for _, server := range s.Servers {
				testutil.RequireNoError(t, server.Start())
			}
			if rerunCount := s.auditOverlapProbe(probe); rerunCount != 0 {
				t.Errorf("the task ran again %d times", rerunCount)
			}
		})
	}
}
