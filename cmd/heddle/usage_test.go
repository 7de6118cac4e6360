//go:build linux

package main

import (
	"encoding/csv"
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestUsageGroupsEndedAndRunningJobs(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	s.mustRun("wait", s.mustRun("submit", "--tag", `project==SUM(1,"2")`, "--", "true"))
	s.mustRun("submit", "--", "tail", "-f", "/dev/null")
	var rows []client.Usage
	testutil.WaitUntil(t, "the running job's usage", func() bool {
		rows = runAndDecodeJSON[[]client.Usage](s, "usage", "--by", "tag:project,queue", "--since", "1h")
		return len(rows) == 2
	})
	testutil.AssertEqual(t, "the groups", fmt.Sprint(rows[0].Tags, rows[1].Tags, rows[1].Queue),
		`map[project:] map[project:=SUM(1,"2")]root.default`)
	testutil.AssertEqual(t, "the start's offset in its quarter hour", rows[0].Since.Unix()%900, 0)

	records := testutil.Must(csv.NewReader(strings.NewReader(s.mustRun("usage", "--by", "tag:project,queue", "--csv"))).ReadAll())
	testutil.AssertEqual(t, "the header", strings.Join(records[0], " "), "tag:project queue core_hours gpu_hours gib_hours since until")
	testutil.AssertEqual(t, "the tag", records[2][0], `'=SUM(1,"2")`)
	testutil.AssertContains(t, s.expectExit(0, "usage from", "usage", "--since", "1h", "--until", "9999-01-01").stdout,
		"USER", "CORE-HOURS")
	for _, groupBy := range []string{"node", "user,user", "tag:", "user,"} {
		s.expectExit(2, "", "usage", "--by", groupBy)
	}
}

func TestEscapeFormulas(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]string{
		"a-b=c;d": "a-b=c;d", "007": "007", "=1": "'=1", "+1": "'+1", "-1": "'-1", "@a": "'@a", " =1": "' =1",
		"a;=1": "a;'=1", "'a": "''a",
	} {
		testutil.AssertEqual(t, "the cell for "+text, escapeFormulas(text), expected)
	}
}

func TestTasksReportCPUTimeAndCommand(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	id := s.mustRun("submit", "--mem", "100M", "--commands", s.writeFile("commands", "true\necho 'a b'\n"))
	s.mustRun("wait", id)
	tasks := s.listTasks(id)
	testutil.AssertEqual(t, "the command", tasks[1].Command, "echo 'a b'")
	measured := runAndDecodeJSON[client.App](s, "app", "show", id).Measured
	if tasks[1].CPUSeconds <= 0 || measured.CPUSeconds != tasks[0].CPUSeconds+tasks[1].CPUSeconds ||
		measured.PeakMemMiB != max(tasks[0].PeakMemMiB, tasks[1].PeakMemMiB) {
		t.Errorf("the measurements %+v do not aggregate the tasks %+v", measured, tasks)
	}
	testutil.AssertContains(t, s.mustRun("app", "show", id), "CPU time:", "% of the requested 100M", "the mean of 2 attempts")
	testutil.AssertEqual(t, "the common command", s.listTasks(s.mustRun("submit", "--", "echo", "a b"))[0].Command, "echo 'a b'")
}
