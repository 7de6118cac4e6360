package main

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestPrintedTimesNameTheLocalZone(t *testing.T) {
	instant := time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
	expected := instant.Local().Format("2006-01-02 15:04:05 MST")
	testutil.AssertEqual(t, "the cell", formatCell(instant), expected)
	testutil.AssertEqual(t, "the message", localizeTimes("it begins at 2030-01-31T12:00:00Z; wait"),
		"it begins at "+expected+"; wait")
	trigger := client.TriggerStatus{Trigger: client.Trigger{Cron: "0 2 * * *"}, Schedule: "0 2 * * *"}
	testutil.AssertEqual(t, "the schedule", formatSchedule(&trigger), "0 2 * * * (UTC)")
}

func TestQueueMaxShowsZeroLimitsAndBarredQueues(t *testing.T) {
	total := client.Resources{CPU: 200, MemMiB: 1024, GPU: 2}
	queue := client.Queue{Max: client.Resources{CPU: 150.5, MemMiB: 1024}}
	testutil.AssertEqual(t, "the maximum", formatQueueMax(&queue, total), "cpu=150.5 mem=1G gpu=0")
	testutil.AssertEqual(t, "the maximum", formatQueueMax(&client.Queue{IsBarred: true}, total), "no access")
}
