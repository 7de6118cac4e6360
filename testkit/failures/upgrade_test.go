//go:build linux

package failures

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// releasedBinary is built by `make test`, from the commit of the first release.
const releasedBinary = "../../.build/heddle-a84a814493fc"

// TestUpgradeFromTheFirstRelease follows the steps of docs/operations.md while tasks run.
func TestUpgradeFromTheFirstRelease(t *testing.T) {
	markParallelUnlessShort(t)
	releasedPath, err := filepath.Abs(releasedBinary)
	if _, statErr := os.Stat(releasedPath); err != nil || statErr != nil {
		t.Skipf("run `make test` in a clone with its history to build %s", releasedBinary)
	}
	currentBinary, err := testkit.FindBinary()
	testutil.RequireNoError(t, err)
	for _, serverCount := range []int{1, 3} {
		t.Run(fmt.Sprint(serverCount, " servers"), func(t *testing.T) {
			t.Parallel()
			runUpgrade(startSite(t, testkit.SiteOptions{Servers: serverCount, Agents: 2, Binary: releasedPath}),
				currentBinary)
		})
	}
}

func runUpgrade(s siteFixture, currentBinary string) {
	finishedJob := s.submitJob(s.buildShellJob("echo finished before the upgrade"))
	s.waitForFinalState(finishedJob, client.Succeeded)
	job := s.buildShellJob(`echo $PPID >> starts; echo before; await go; echo after`)
	job.Tasks, job.MaxPerNode = 2, 1
	runningJob := s.submitJob(job)
	oldKeepers := s.waitForLines("starts", 2)
	s.runHeddle("trigger", "create", "ticks", "--every", "1s", "--misfire", "all", "--chdir", s.Dir,
		"--", "sh", "-c", "echo $HEDDLE_DUE_TIME >> due-times")
	s.runHeddle("backup", s.getPath("before-upgrade.backup"))

	coreHoursBeforeUpgrade := s.sumCoreHours()

	leader := s.waitForLeader()
	for _, server := range s.Servers {
		if server != leader {
			s.upgradeServer(server, currentBinary)
		}
	}
	s.upgradeServer(leader, currentBinary)
	s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
	s.assertAccountingWorksAfterUpgrade(runningJob, coreHoursBeforeUpgrade)
	s.assertOldNodesAreReportedAndAvoided(currentBinary)

	// The job with a umask started on the first upgraded node, under a new keeper that coexists with the old keeper.
	parent := s.readLines("private")[0]
	areOldKeepersAlive := isProcessAlive(oldKeepers[0]) && isProcessAlive(oldKeepers[1])
	if slices.Contains(oldKeepers, parent) || !areOldKeepersAlive {
		s.t.Fatalf("a new task's parent is %s, expected a new keeper beside the running keepers %v", parent, oldKeepers)
	}
	s.upgradeProcess(s.Agents[1], currentBinary)
	s.waitForOlderKeeperCount(1)
	s.assertLog(finishedJob, "finished before the upgrade")

	s.touchFile("go")
	s.waitForFinalState(runningJob, client.Succeeded)
	s.assertLineCount("starts", 2)
	s.waitForOlderKeeperCount(0)
	if isProcessAlive(oldKeepers[0]) || isProcessAlive(oldKeepers[1]) {
		s.t.Errorf("one of the old keepers %v is still running after its last task ended", oldKeepers)
	}
	s.assertLog(finishedJob, "finished before the upgrade")
	for index := range 2 {
		s.assertLog(runningJob, "before\nafter", "--task", strconv.Itoa(index))
	}
	s.waitForLines("due-times", len(s.readLines("due-times"))+1)
	for dueTime, count := range countOccurrences(s.readLines("due-times")) {
		if count > 1 {
			s.t.Errorf("the run due at %s started %d times", dueTime, count)
		}
	}
}

func (s siteFixture) upgradeProcess(process *testkit.Process, binary string) {
	s.t.Helper()
	testutil.RequireNoError(s.t, process.Stop(s.newContext()))
	process.Binary = binary
	testutil.RequireNoError(s.t, process.Start())
}

func (s siteFixture) upgradeServer(server *testkit.Process, binary string) {
	s.t.Helper()
	const completeCopy = "copy of the journal is complete"
	initialCount := strings.Count(server.Log(), completeCopy)
	s.upgradeProcess(server, binary)
	if len(s.Servers) > 1 {
		s.waitUntilNoError(func() error {
			return checkCondition(strings.Count(server.Log(), completeCopy) > initialCount, "%s has not logged %q",
				server.Name, completeCopy)
		})
	}
	s.waitForLeader()
}

// assertAccountingWorksAfterUpgrade checks the usage report, a new budget and a reservation of the old agents' nodes.
func (s siteFixture) assertAccountingWorksAfterUpgrade(runningJob client.AppID, recordedCoreHours float64) {
	s.t.Helper()
	runningCoreHours := s.getApp(runningJob).Usage.Core
	if coreHours := s.sumCoreHours(); recordedCoreHours == 0 || coreHours < recordedCoreHours+runningCoreHours {
		s.t.Errorf("the usage is %g core hours, expected at least the recorded %g and the running job's %g", coreHours,
			recordedCoreHours, runningCoreHours)
	}
	config := client.Config{YAML: "budget: {cpu_hours: 1000, period: year}\nqueues: [default]"}
	testutil.Must(s.Client.ApplyConfig(s.newContext(), config))
	s.waitUntilNoError(func() error {
		spentHours := testutil.Must(s.Client.Queues(s.newContext(), "")).Queues[0].Budget.CPUHours.Spent
		return checkCondition(spentHours >= runningCoreHours, "the spending is %g core hours, expected at least %g",
			spentHours, runningCoreHours)
	})
	testutil.Must(s.Client.CreateReservation(s.newContext(), client.ReservationRequest{
		Name: "kernel", Start: time.Now().Add(time.Hour), Duration: client.Duration(time.Hour), AllNodes: true,
		Maintenance: true,
	}))
	// The job is submitted with the released command line.
	id := client.AppID(s.runHeddle("submit", "--timeout", "2h", "--chdir", s.Dir, "--", "true"))
	testutil.AssertContains(s.t, s.runHeddle("why", string(id)), "reservation kernel")
	testutil.RequireNoError(s.t, s.Client.DeleteReservation(s.newContext(), "kernel"))
	s.waitForFinalState(id, client.Succeeded)
}

// assertOldNodesAreReportedAndAvoided submits a job that the old agents cannot run, and upgrades the first agent.
func (s siteFixture) assertOldNodesAreReportedAndAvoided(currentBinary string) {
	s.t.Helper()
	job := s.buildShellJob("echo $PPID >> private")
	job.Umask = "077"
	privateJob := s.submitJob(job)
	s.waitUntilNoError(func() error {
		explanation, err := s.Client.Why(s.newContext(), privateJob)
		return checkCondition(err == nil && strings.Contains(fmt.Sprint(explanation), "--umask"), "%s waits for %+v (%v)",
			privateJob, explanation, err)
	})
	s.waitUntilNoError(func() error {
		return checkCondition(strings.Contains(s.runHeddle("events"), "node_version_mismatch"),
			"no event reports the version mismatch")
	})
	if node := s.waitForNode("node-1", "ready"); !slices.Contains(node.MissingFeatures, "--umask") {
		s.t.Errorf("the old node lacks %q, expected --umask among them", node.MissingFeatures)
	}
	s.upgradeProcess(s.Agents[0], currentBinary)
	s.waitForFinalState(privateJob, client.Succeeded)
}

func (s siteFixture) waitForOlderKeeperCount(expectedCount int) {
	s.t.Helper()
	s.waitUntilNoError(func() error {
		nodes := s.listNodes()
		hasUnexpectedKeepers := func(node client.Node) bool { return len(node.OlderKeepers) != expectedCount || node.Reason != "" }
		return checkCondition(!slices.ContainsFunc(nodes, hasUnexpectedKeepers),
			"the nodes are %+v, expected %d older keepers on each", nodes, expectedCount)
	})
}

func (s siteFixture) assertLog(id client.AppID, expected string, flags ...string) {
	s.t.Helper()
	if log := s.runHeddle(append([]string{"logs", string(id)}, flags...)...); log != expected {
		s.t.Errorf("the log of %s is %q, expected %q", id, log, expected)
	}
}
