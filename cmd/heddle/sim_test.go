//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/sim/replay"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestSimReplaysExportedHistory(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	s.mustRun("run", "--tasks", "6", "--env", "SECRET=hush", "--", "sleep", "0.1")
	s.expectExit(3, "", "run", "--", "sh", "-c", "exit 3")
	history := s.writeFile("history.jsonl", s.mustRun("app", "export")+"\n{}")
	sim := []string{"sim", history, "--nodes", "1", "--cpu", "1", "--mem", "1G", "--config",
		s.writeFile("a.yaml", "policy: fair"), "--config", s.writeFile("b.yaml", "queues: [other]")}
	reports := runAndDecodeJSON[[]replay.Report](s, append(sim, "--html", s.getPath("report.html"))...)
	if len(reports) != 2 || reports[0].FinishedCount != 2 || reports[0].MakespanSeconds < 0.6 ||
		reports[0].SkippedRows != 1 || reports[1].FinishedCount != 0 {
		t.Fatalf("the reports are %+v", reports)
	}
	testutil.AssertContains(t, s.expectExit(0, "1 row of", sim...).stderr, "object 3", "2 jobs did not finish",
		`unknown queue "root.default"`)
	testutil.AssertContains(t, readText(t, s.getPath("report.html")), "<svg", "a.yaml")
	s.expectExit(2, "--cpu", "sim", history, "--nodes", "1")
}

func TestSimSupportsCustomResources(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir()}
	history := s.writeFile("history.jsonl", `{"heddle_trace": 1, "id": "app-1", "submitted": "2024-01-01T00:00:00Z", `+
		`"tasks": [{"resources": {"cpu": 1, "mem_mib": 1, "licence": 1}, "seconds": [5, 5]}]}`)
	sim := []string{"sim", history, "--nodes", "1", "--cpu", "4", "--mem", "1G"}
	testutil.AssertEqual(t, "the makespan",
		runAndDecodeJSON[[]replay.Report](s, append(sim, "--resource", "licence=1")...)[0].MakespanSeconds, 10)
	rows := strings.Split(s.expectExit(0, "did not finish", sim...).stdout, "\n")
	testutil.AssertEqual(t, "the waits and slowdown of no jobs", strings.Join(strings.Fields(rows[1])[6:11], ""), "-----")
}

func TestConfigPlanReportsShareChangesAndPreemptions(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	s.mustRun("config", "apply", s.writeFile("now.yaml", "queues: [owed, lent]"))
	borrowerJob := s.mustRun("submit", "--queue", "lent", "--tasks", "4", "--", "true")
	s.waitForRunningTasks(borrowerJob, 4)
	s.expectExit(1, "total capacity is only cpu=4", "app", "resize", borrowerJob, "--task", "0", "--cpu", "4.5")
	starvedJob := s.mustRun("submit", "--queue", "owed", "--tasks", "9", "--", "true")
	s.mustRun("why", starvedJob)
	newConfigPath := s.writeFile("next.yaml", "queues: [{name: owed, min: {cpu: 3}}, lent]")
	plan := runAndDecodeJSON[client.ConfigPlan](s, "config", "plan", newConfigPath)
	if len(plan.Effects) != 2 || plan.Effects[0].Loses.CPU != 3 || plan.Effects[1].Gains.CPU != 3 || plan.Preemptions != 3 {
		t.Fatalf("the plan is %+v", plan)
	}
	testutil.AssertContains(t, s.mustRun("config", "plan", newConfigPath), "3 tasks would be preempted",
		borrowerJob+" task 3 on dev-1, for "+starvedJob)
	invalidFile := s.writeFile("bad.yaml",
		"queues: [{name: owed, max: {cpu: 0.5}}, {name: lent, min: {cpu: 3}}, {name: more, min: {cpu: 3}}]")
	testutil.AssertContains(t, s.mustRun("config", "plan", invalidFile), starvedJob+" could never start", "guaranteed cpu=6")
	testutil.AssertEqual(t, "the tasks that still run", s.getApp(borrowerJob).Counts.Running, 4)
}
