//go:build linux

package failures

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// createTrigger creates a trigger whose runs append their due time and node to the file called name.
func (s siteFixture) createTrigger(name string, flags ...string) {
	s.t.Helper()
	const script = `echo $HEDDLE_DUE_TIME $HEDDLE_NODE >> $HEDDLE_TRIGGER`
	createArgs := []string{"trigger", "create", name, "--cpu", "0.5", "--keep", "10000"}
	s.runHeddle(slices.Concat(createArgs, flags, []string{"--", "sh", "-c", script})...)
}

func (s siteFixture) getTriggerHistory(name string) []client.Run {
	s.t.Helper()
	runs, err := s.Client.TriggerHistory(s.newContext(), name, 0)
	testutil.RequireNoError(s.t, err)
	return runs
}

func (s siteFixture) waitForRun(name string, matches func(client.Run) bool) (matchingRun client.Run) {
	s.t.Helper()
	s.waitUntilNoError(func() error {
		runs := s.getTriggerHistory(name)
		if index := slices.IndexFunc(runs, matches); index >= 0 {
			matchingRun = runs[index]
			return nil
		}
		return fmt.Errorf("the history of %s is %+v", name, runs)
	})
	return matchingRun
}

// auditTriggerRuns pauses a trigger, verifies that the processes that ran match its history exactly, and returns their
// count by node.
func (s siteFixture) auditTriggerRuns(name string) map[string]int {
	s.t.Helper()
	s.runHeddle("trigger", "pause", name)
	s.waitUntilNoError(func() error {
		status, err := s.Client.Trigger(s.newContext(), name)
		testutil.RequireNoError(s.t, err)
		return checkCondition(status.Open == 0, "%s has open runs: %+v", name, status.Recent)
	})
	var recordedRuns, nodes []string
	for _, run := range s.getTriggerHistory(name) {
		if run.Outcome != client.Skipped {
			recordedRuns, nodes = append(recordedRuns, run.Due.Format(time.RFC3339Nano)+" "+run.Node), append(nodes, run.Node)
		}
	}
	executedRuns := s.readLines(name)
	hasDuplicates := len(countOccurrences(executedRuns)) != len(executedRuns)
	if hasDuplicates || !slices.Equal(slices.Sorted(slices.Values(executedRuns)), slices.Sorted(slices.Values(recordedRuns))) {
		s.t.Fatalf("%s ran %q, but recorded %q", name, executedRuns, recordedRuns)
	}
	return countOccurrences(nodes)
}

func TestEachRunStartsOnceOnNodeWithFreeCapacity(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 2})
	fillNode := func(node string) {
		job := s.buildShellJob("echo >> filled; await free-" + node)
		job.Resources.CPU, job.PreferHosts, job.StrictLocality = 4, []string{node}, true
		initialLineCount := len(s.readLines("filled"))
		s.submitJob(job)
		s.waitForLines("filled", initialLineCount+1)
	}

	s.createTrigger("both-free", "--every", "300ms")
	s.waitForLines("both-free", 10)
	counts := s.auditTriggerRuns("both-free")
	if max(counts["node-1"], counts["node-2"])-min(counts["node-1"], counts["node-2"]) > 1 {
		t.Errorf("the run counts by node are %v, expected a difference of at most 1", counts)
	}

	s.createTrigger("daemon", "--every", "1s", "--every-node")
	s.waitForLines("daemon", 2)
	fillNode("node-1")
	s.createTrigger("one-full", "--every", "300ms", "--overlap", "allow")
	s.waitForLines("one-full", 6)
	if counts := s.auditTriggerRuns("one-full"); counts["node-1"] > 0 {
		t.Errorf("the run counts by node are %v, expected none on node-1", counts)
	}
	fillTime := time.Now()
	s.waitForRun("daemon", func(run client.Run) bool {
		return run.Due.After(fillTime) && run.Node == "node-2" && run.Outcome == client.Succeeded
	})

	fillNode("node-2")
	s.createTrigger("both-full", "--every", "300ms")
	s.waitForRun("both-full", func(run client.Run) bool { return run.Outcome == client.Skipped })
	waitingRun := s.getTriggerHistory("both-full")[0]
	s.assertLineCount("both-full", 0)
	if waitingRun.Outcome != client.Pending {
		t.Fatalf("the first run is %+v, expected pending", waitingRun)
	}
	s.touchFile("free-node-1")
	if firstLine := s.waitForLines("both-full", 1)[0]; firstLine != waitingRun.Due.Format(time.RFC3339Nano)+" node-1" {
		t.Errorf("the first run to start was %q, expected %+v on node-1", firstLine, waitingRun)
	}
	s.touchFile("free-node-2")
	s.auditTriggerRuns("both-full")

	s.auditTriggerRuns("daemon")
	runs := s.getTriggerHistory("daemon")
	for i, run := range runs {
		expectedDue, expectedNode := runs[0].Due.Add(time.Duration(i/2)*time.Second), fmt.Sprint("node-", 1+i%2)
		if !run.Due.Equal(expectedDue) || run.Node != expectedNode || len(runs)%2 != 0 {
			t.Fatalf("record %d of the every-node trigger is out of order: %+v", i, runs)
		}
	}
}

func TestNodeBelowMinFreeMemoryReleasesRun(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	_, err := s.AddAgent(s.newContext(), "low-memory", "--min-free-mem", "1000000G")
	testutil.RequireNoError(t, err)
	s.waitForNode("low-memory", "ready")
	s.createTrigger("released", "--every", "300ms", "--overlap", "allow", "--prefer-host", "low-memory")
	s.waitForLines("released", 4)
	if counts := s.auditTriggerRuns("released"); counts["low-memory"] > 0 {
		t.Errorf("the run counts by node are %v, expected none on the node without free memory", counts)
	}
	s.waitForRun("released", func(run client.Run) bool {
		return slices.Equal(run.ReleasedBy, []string{"low-memory"}) && run.Node == "node-1"
	})
}

func TestTriggersFireOnceWhenSingleServerIsKilledNearDueTime(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	s.createIntervalTrigger("ticks", time.Second, "all")
	s.runHeddle("trigger", "create", "long", "--every", "1s", "--", "sh", "-c", "echo >> long; exec sleep 600")
	s.waitForLines("long", 1)
	for _, offset := range []time.Duration{-5 * time.Millisecond, 0, 3 * time.Millisecond, 15 * time.Millisecond} {
		status, err := s.Client.Trigger(s.newContext(), "ticks")
		testutil.RequireNoError(t, err)
		time.Sleep(time.Until(status.Next.Add(offset)))
		testutil.RequireNoError(t, s.Servers[0].Restart())
	}
	s.auditIntervalTrigger("ticks", time.Second)
	s.assertLineCount("long", 1)
}

func TestNotificationsAreDeliveredAcrossRestart(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 2, ServerFlags: []string{"--node-timeout", "5s"}})
	// The first notification command cannot exit before the restart, and the second command never exits.
	const config = `notify:
  - command:
      [sh, -c, 'cd "$0"; if [ -e restarted ]; then cat >> notifications; else echo >> started; while [ -d "$0" ]; do sleep 0.2; done; fi', %[1]q]
  - command: [sh, -c, 'while [ -d "$0" ]; do sleep 1; done', %[1]q]
    on: [failed]
`
	testutil.RequireNoError(t, os.WriteFile(s.getPath("heddle.yaml"), fmt.Appendf(nil, config, s.Dir), 0o644))
	s.runHeddle("config", "apply", s.getPath("heddle.yaml"))
	failedJob := s.submitJob(s.buildShellJob("exit 3"))
	s.waitForLines("started", 1)
	s.Servers[0].Kill()
	s.touchFile("restarted")
	testutil.RequireNoError(t, s.Servers[0].Start())
	s.waitForLeader()
	s.createTrigger("infeasible", "--at", time.Now().Format(time.RFC3339), "--cpu", "100", "--late-after", "100ms",
		"--deadline", "1s")
	s.Agents[1].Kill()
	for kind, subject := range map[string]string{
		"failed": string(failedJob), "late": "infeasible", "skipped": "infeasible", "node_lost": "node-2",
	} {
		s.waitUntilNoError(func() error {
			notifications := s.readLines("notifications")
			hasNotification := slices.ContainsFunc(notifications, func(line string) bool {
				return strings.Contains(line, `"kind":"`+kind) && strings.Contains(line, subject)
			})
			return checkCondition(hasNotification, "no notification of kind %s in %q", kind, notifications)
		})
	}
}

func TestImportedCrontabKeepsCronSemantics(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 2})
	crontab := "HOME=" + s.Dir + "\r\nWORD='a b'\r\n@yearly\t(echo \"$WORD\" $HEDDLE_NODE 5\\%; cat) > out%one%two"
	testutil.RequireNoError(t, os.WriteFile(s.getPath("crontab"), []byte(crontab), 0o644))
	for range 2 {
		s.runHeddle("trigger", "import", "crontab", "--host", "node-2", "--tz", "UTC", "--paused")
	}
	triggers := collectItems(s, s.Client.Triggers(s.newContext(), client.TriggerQuery{}))
	if len(triggers) != 1 || !*triggers[0].Paused {
		t.Fatalf("two imports created %+v, expected one paused trigger", triggers)
	}
	s.waitForFinalState(client.AppID(s.runHeddle("trigger", "fire", triggers[0].Name)), client.Succeeded)
	if actual, expected := s.readLines("out"), []string{"a b node-2 5%", "one", "two"}; !slices.Equal(actual, expected) {
		t.Errorf("the run wrote %q, expected %q", actual, expected)
	}
}
