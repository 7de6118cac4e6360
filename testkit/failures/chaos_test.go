//go:build linux

package failures

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var (
	roundsFlag  = flag.Int("rounds", 3, "the number of rounds in TestChaos")
	seedFlag    = flag.Uint64("seed", 1, "the seed for the faults and jobs of TestChaos; 0 selects a random seed")
	serversFlag = flag.Int("servers", 3, "the number of servers in TestChaos")
)

const maxFaultDuration = 10 * time.Second

// chaosRun injects faults into a site while jobs are submitted.
type chaosRun struct {
	siteFixture
	random *rand.Rand
	leader *testkit.Process
	// intactAgents lists the agents without a process fault in this round. The lease does not cover the simultaneous
	// failure of an agent and its keeper.
	intactAgents []*testkit.Process
}

func pickItem[Item any](c *chaosRun, items []Item) Item {
	return items[c.random.IntN(len(items))]
}

func (c *chaosRun) pickStandby() *testkit.Process {
	return pickItem(c, slices.DeleteFunc(slices.Clone(c.Servers), func(p *testkit.Process) bool { return p == c.leader }))
}

func (c *chaosRun) popIntactAgent() *testkit.Process {
	agent := pickItem(c, c.intactAgents)
	c.intactAgents = slices.DeleteFunc(c.intactAgents, func(otherProcess *testkit.Process) bool {
		return otherProcess == agent
	})
	return agent
}

type fault struct {
	name   string
	inject func(*chaosRun)
}

var processFaults = []fault{
	{"kill the leader", func(c *chaosRun) { c.leader.Kill() }},
	{"restart the leader immediately", func(c *chaosRun) { testutil.RequireNoError(c.t, c.leader.Restart()) }},
	// The leader may have already exited.
	{"stop the leader", func(c *chaosRun) { _ = c.leader.Stop(c.newContext()) }},
	{"freeze the leader", func(c *chaosRun) { c.leader.Freeze() }},
	{"kill a standby", func(c *chaosRun) { c.pickStandby().Kill() }},
	{"freeze a standby", func(c *chaosRun) { c.pickStandby().Freeze() }},
	{"kill all servers", func(c *chaosRun) {
		for _, server := range c.Servers {
			server.Kill()
		}
	}},
	{"kill an agent", func(c *chaosRun) { c.popIntactAgent().Kill() }},
	{"freeze an agent", func(c *chaosRun) { c.popIntactAgent().Freeze() }},
	{"kill a keeper", func(c *chaosRun) { c.popIntactAgent().KillKeeper() }},
	{"freeze a keeper", func(c *chaosRun) { c.popIntactAgent().SignalKeepers(syscall.SIGSTOP) }},
}

var networkFaults = []fault{
	{"partition the leader", func(c *chaosRun) { testutil.RequireNoError(c.t, c.Partition(c.leader)) }},
	{"partition the leader and an agent", func(c *chaosRun) { testutil.RequireNoError(c.t, c.Partition(c.leader, pickItem(c, c.Agents))) }},
	{"partition a standby", func(c *chaosRun) { testutil.RequireNoError(c.t, c.Partition(c.pickStandby())) }},
	{"partition an agent", func(c *chaosRun) { testutil.RequireNoError(c.t, c.Partition(pickItem(c, c.Agents))) }},
}

func TestChaos(t *testing.T) {
	markParallelUnlessShort(t)
	if *seedFlag == 0 {
		*seedFlag = rand.Uint64()
	}
	t.Logf("-seed %d", *seedFlag)
	s := startSite(t, testkit.SiteOptions{
		Servers: *serversFlag, Agents: 3, Partitionable: true, ServerFlags: []string{"--node-timeout", "6s"},
	})
	c := &chaosRun{siteFixture: s, random: rand.New(rand.NewPCG(*seedFlag, 0))}
	faults, isPartitionable := processFaults, s.Heal() == nil
	if isPartitionable {
		faults = slices.Concat(faults, networkFaults)
	}
	s.createIntervalTrigger("ticks", time.Second, "all")
	s.createIntervalTrigger("tocks", 3*time.Second, "once")
	probe := s.submitOverlapProbe(len(s.Agents))
	submitCtx, stopSubmitting := context.WithCancel(t.Context())
	defer stopSubmitting()
	results := make(chan []submissionRecord, len(s.Servers))
	for i, server := range s.Servers {
		go func() {
			results <- s.submitJobsContinuously(submitCtx, server, rand.New(rand.NewPCG(*seedFlag, uint64(i+1))))
		}()
	}

	for round := range *roundsFlag {
		c.leader, c.intactAgents = s.waitForLeader(), slices.Clone(s.Agents)
		startTime, faultDuration := time.Now(), time.Duration(c.random.Int64N(int64(maxFaultDuration)))
		var names []string
		for range 1 + c.random.IntN(2) {
			selectedFault := pickItem(c, faults)
			selectedFault.inject(c)
			names = append(names, selectedFault.name)
		}
		time.Sleep(faultDuration)
		testutil.RequireNoError(s.t, s.Crashes())
		if isPartitionable {
			testutil.RequireNoError(s.t, s.Heal())
		}
		for _, p := range slices.Concat(s.Servers, s.Agents) {
			p.Thaw()
			p.SignalKeepers(syscall.SIGCONT)
			testutil.RequireNoError(s.t, p.Start())
		}
		t.Logf("round %d: %s for %.1fs", round+1, strings.Join(names, " and "), faultDuration.Seconds())
		s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
		t.Logf("round %d: a job had succeeded %.1fs after the faults ended",
			round+1, (time.Since(startTime) - faultDuration).Seconds())
	}

	stopSubmitting()
	var submissions []submissionRecord
	for range s.Servers {
		submissions = append(submissions, <-results...)
	}
	tasks, reruns := s.auditJobs(submissions)
	t.Logf("the overlap probe ran again %d times", s.auditOverlapProbe(probe))
	dueTimes := s.auditIntervalTrigger("ticks", time.Second) + s.auditIntervalTrigger("tocks", 3*time.Second)
	testutil.RequireNoError(s.t, s.AwaitNodes(s.newContext(), len(s.Agents)))
	s.waitForZeroUsage()
	t.Logf("checked %d jobs, %d tasks, %d reruns after a loss and %d due times", len(submissions), tasks, reruns, dueTimes)
}

// submissionRecord is a client's record of one submitted job.
type submissionRecord struct {
	name      string
	taskCount int
	// id is empty if no response arrived.
	id client.AppID
}

// submitJobsContinuously submits jobs to server until ctx is done. Using a single server detects a deposed leader that
// accepts a job which it cannot commit.
func (s siteFixture) submitJobsContinuously(ctx context.Context, server *testkit.Process, random *rand.Rand) (submissions []submissionRecord) {
	c, err := s.ClientOf(server)
	if err != nil {
		s.t.Error(err)
		return nil
	}
	defer c.Close()
	c.Patience = maxFaultDuration / 2
	for ctx.Err() == nil {
		p := submissionRecord{name: fmt.Sprintf("%s-%d", server.Name, len(submissions)), taskCount: 1 + random.IntN(4)}
		const script = `me="$HEDDLE_APP_ID $HEDDLE_TASK_INDEX $HEDDLE_TASK_ATTEMPT"; ` +
			`echo $me >> starts; sleep %.2f; echo $me >> ends`
		job := s.buildShellJob(fmt.Sprintf(script, 3*random.Float64()*random.Float64()))
		job.Name, job.Tasks, job.Resources.CPU = p.name, int32(p.taskCount), 0.5
		response, _ := c.Submit(ctx, job) // After an error, at most one copy of the job exists.
		p.id = response.ID
		submissions = append(submissions, p)
		time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
	}
	return submissions
}

func (s siteFixture) auditJobs(submissions []submissionRecord) (tasks, reruns int) {
	idsByName := map[string]client.AppID{}
	// The search term excludes trigger runs and probe jobs.
	for _, app := range collectItems(s, s.Client.Apps(s.newContext(), client.AppQuery{All: true, Search: "server-"})) {
		if otherID, isDuplicate := idsByName[app.Name]; isDuplicate {
			s.t.Errorf("one submission created both %s and %s", app.ID, otherID)
		}
		idsByName[app.Name] = app.ID
		s.waitForFinalState(app.ID, client.Succeeded)
	}
	startCounts, endCounts := countOccurrences(s.readLines("starts")), countOccurrences(s.readLines("ends"))
	for _, p := range submissions {
		id, exists := idsByName[p.name]
		if p.id != "" && p.id != id {
			s.t.Errorf("%s was accepted as %s, and is now %q", p.name, p.id, id)
		}
		if !exists {
			continue
		}
		records := s.listTasks(id)
		if len(records) != p.taskCount {
			s.t.Errorf("%s has %d tasks, expected %d", id, len(records), p.taskCount)
		}
		for _, task := range records {
			tasks, reruns = tasks+1, reruns+int(task.Attempts)-1
			for attempt := int32(1); attempt <= task.Attempts; attempt++ {
				line := fmt.Sprintf("%s %d %d", id, task.Index, attempt)
				if startCounts[line] > 1 || attempt == task.Attempts && (startCounts[line] != 1 || endCounts[line] != 1) {
					s.t.Errorf("%q started %d times and finished %d times: %+v", line, startCounts[line],
						endCounts[line], task)
				}
				delete(startCounts, line)
			}
			for _, previousAttempt := range task.Tries[:len(task.Tries)-1] {
				if !previousAttempt.Refused && previousAttempt.Cause != client.CauseLost {
					s.t.Errorf("task %d of %s ran again after attempt %+v, expected only a rejected or lost one",
						task.Index, id, previousAttempt)
				}
			}
		}
	}
	if len(startCounts) > 0 {
		s.t.Errorf("these attempts started but have no record: %v", startCounts)
	}
	if tasks == 0 {
		s.t.Error("no job was accepted")
	}
	return tasks, reruns
}
