//go:build linux

package failures

import (
	"slices"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// leaderFaults lists the ways in which a test makes the leader unavailable.
var leaderFaults = []struct {
	name   string
	inject func(siteFixture, *testkit.Process)
}{
	{"stop", stopServer},
	{"kill", killServer},
	{"freeze", func(_ siteFixture, leader *testkit.Process) { leader.Freeze() }},
}

func killServer(_ siteFixture, server *testkit.Process) { server.Kill() }

func stopServer(s siteFixture, server *testkit.Process) {
	testutil.RequireNoError(s.t, server.Stop(s.newContext()))
}

// failoverTimes records when a fault was injected, and when the next job was accepted and completed.
type failoverTimes struct{ faultTime, acceptTime, completionTime time.Time }

// measureFailover applies injectFault to the leader, runs one job, and then restores the old leader.
func (s siteFixture) measureFailover(injectFault func(siteFixture, *testkit.Process)) (times failoverTimes) {
	s.t.Helper()
	leader := s.waitForLeader()
	standbyContext := s.Client.Context()
	index := slices.Index(s.Servers, leader)
	standbyContext.Servers = slices.Delete(slices.Clone(standbyContext.Servers), index, index+1)
	c, err := client.New(standbyContext)
	testutil.RequireNoError(s.t, err)
	defer c.Close()
	c.Patience = testutil.Timeout

	times.faultTime = time.Now()
	injectFault(s, leader)
	job, err := c.Submit(s.newContext(), s.buildShellJob("echo >> probes"))
	testutil.RequireNoError(s.t, err)
	times.acceptTime = time.Now()
	_, err = c.Wait(s.newContext(), job.ID)
	testutil.RequireNoError(s.t, err)
	times.completionTime = time.Now()

	leader.Thaw()
	testutil.RequireNoError(s.t, leader.Start())
	restartedClient, err := s.ClientOf(leader)
	testutil.RequireNoError(s.t, err)
	defer restartedClient.Close()
	s.waitUntilNoError(func() error {
		_, err := restartedClient.App(s.newContext(), job.ID)
		return err
	})
	return times
}

func TestFailoverDoesNotAffectRunningTasks(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	id := s.submitJob(s.buildShellJob("echo >> starts; await finish"))
	s.waitForLines("starts", 1)
	for _, leaderFault := range leaderFaults {
		times := s.measureFailover(leaderFault.inject)
		t.Logf("%s: a job was accepted after %s and had run after %s", leaderFault.name,
			times.acceptTime.Sub(times.faultTime), times.completionTime.Sub(times.faultTime))
	}
	s.touchFile("finish")
	s.waitForFinalState(id, client.Succeeded)
	s.assertLineCount("starts", 1)
	s.assertLineCount("probes", len(leaderFaults))
	s.waitForZeroUsage()
}

func TestFiveServersTolerateTwoFailuresAndReportLostQuorum(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 5, Agents: 1})
	id := s.submitJob(s.buildShellJob("echo >> starts; await finish"))
	s.waitForLines("starts", 1)
	s.waitForAllReplicas()
	leaderIndex := slices.Index(s.Servers, s.waitForLeader())
	getServer := func(offset int) *testkit.Process { return s.Servers[(leaderIndex+offset)%5] }
	getServer(0).Kill()
	getServer(1).Kill()
	duringOutage := s.submitJob(s.buildShellJob("echo >> meanwhile"))
	s.waitForFinalState(duringOutage, client.Succeeded)

	getServer(2).Kill()
	s.touchFile("finish")
	s.waitForRejection(getServer(3), "3 of its 5 servers must be running")

	// Only one of the restarted servers has the job in its journal.
	getServer(3).Kill()
	getServer(4).Kill()
	for offset := range 3 {
		testutil.RequireNoError(t, getServer(offset).Start())
	}
	s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
	s.waitForFinalState(duringOutage, client.Succeeded)
	s.waitForFinalState(id, client.Succeeded)
	s.assertLineCount("starts", 1)
	s.assertLineCount("meanwhile", 1)
	s.waitForZeroUsage()
}

// createIntervalTrigger creates a trigger whose runs append their due time to the file called name.
func (s siteFixture) createIntervalTrigger(name string, interval time.Duration, misfire string) {
	s.t.Helper()
	job := s.buildShellJob("echo $HEDDLE_DUE_TIME >> " + name)
	job.Resources.CPU = 0.1
	_, err := s.Client.CreateTrigger(s.newContext(), client.Trigger{
		Name: name, Every: client.Duration(interval), Overlap: "allow", Misfire: misfire, Keep: 10_000, Job: job,
	})
	testutil.RequireNoError(s.t, err)
}

// auditIntervalTrigger pauses the trigger, and verifies that each due time has one record that agrees with its output
// file.
func (s siteFixture) auditIntervalTrigger(name string, interval time.Duration) (dueTimes int) {
	s.t.Helper()
	faultsEnded := time.Now()
	var runs []client.Run
	loadHistory := func() {
		var err error
		runs, err = s.Client.TriggerHistory(s.newContext(), name, 10_000)
		testutil.RequireNoError(s.t, err)
		slices.SortStableFunc(runs, func(a, b client.Run) int { return a.Due.Compare(b.Due) })
	}
	s.waitUntilNoError(func() error {
		loadHistory()
		isNewSuccess := func(run client.Run) bool { return run.Due.After(faultsEnded) && run.Outcome == client.Succeeded }
		return checkCondition(slices.ContainsFunc(runs, isNewSuccess),
			"trigger %s has no successful run after the faults", name)
	})
	testutil.RequireNoError(s.t, s.Client.PauseTrigger(s.newContext(), name))
	s.waitUntilNoError(func() error {
		loadHistory()
		openIndex := slices.IndexFunc(runs, func(run client.Run) bool { return run.Outcome != client.Skipped && !run.Outcome.Ended() })
		return checkCondition(openIndex < 0, "a run of %s has not ended: %+v", name, runs[max(0, openIndex)])
	})

	lineCounts := map[int64]int{}
	for _, line := range s.readLines(name) {
		dueTime, err := time.Parse(time.RFC3339, line)
		testutil.RequireNoError(s.t, err)
		lineCounts[dueTime.Unix()]++
	}
	status, err := s.Client.Trigger(s.newContext(), name)
	testutil.RequireNoError(s.t, err)
	if firstDue := runs[0].Due; firstDue.Sub(status.Created) > interval {
		s.t.Errorf("%s was created at %s, but its first record is for %s", name, status.Created, firstDue)
	}
	nextDue := runs[0].Due
	for _, run := range runs {
		if !run.Due.Equal(nextDue) {
			s.t.Errorf("%s: the record after %s is %+v", name, nextDue.Add(-interval), run)
		}
		count := lineCounts[run.Due.Unix()]
		delete(lineCounts, run.Due.Unix())
		switch {
		case run.Outcome == client.Succeeded && count == 1:
		case run.Outcome == client.Skipped && count == 0 && run.Reason != "":
		case run.Outcome == client.Failed && count <= 1 && s.listTasks(run.App)[0].Cause == client.CauseLost:
		default:
			s.t.Errorf("%s ran %d times for %+v", name, count, run)
		}
		nextDue = run.Due.Add(interval)
		if run.Through != nil {
			nextDue = run.Through.Add(interval)
		}
	}
	if len(lineCounts) > 0 {
		s.t.Errorf("%s ran at due times that have no record: %v", name, lineCounts)
	}
	return int(nextDue.Sub(runs[0].Due) / interval)
}

func TestTriggersFireExactlyOnceAcrossFailovers(t *testing.T) {
	markParallelUnlessShort(t)
	const interval = 2 * time.Second
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	s.createIntervalTrigger("often", interval, "all")
	s.createIntervalTrigger("skipping", interval, "once")
	zone, err := time.LoadLocation("Asia/Kolkata")
	testutil.RequireNoError(t, err)
	dailyTrigger := client.Trigger{
		Name: "daily", Cron: time.Now().In(zone).Add(-time.Hour).Format("4 15 * * *"), TZ: zone.String(),
		Job: s.buildShellJob("echo >> daily"),
	}
	_, err = s.Client.CreateTrigger(s.newContext(), dailyTrigger)
	testutil.RequireNoError(s.t, err)

	for _, offset := range []time.Duration{-10 * time.Millisecond, 0, 10 * time.Millisecond} {
		s.measureFailover(func(s siteFixture, leader *testkit.Process) {
			status, err := s.Client.Trigger(s.newContext(), "often")
			testutil.RequireNoError(s.t, err)
			time.Sleep(time.Until(status.Next.Add(offset)))
			leader.Kill()
		})
	}
	s.auditIntervalTrigger("often", interval)
	s.auditIntervalTrigger("skipping", interval)
	if runs, err := s.Client.TriggerHistory(s.newContext(), "daily", 10); err != nil || len(runs) > 0 {
		t.Errorf("the daily trigger has runs %+v (%v) after the failovers, expected none", runs, err)
	}
	s.assertLineCount("daily", 0)
}
