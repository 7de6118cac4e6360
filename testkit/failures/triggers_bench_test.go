//go:build linux

package failures

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	firingsPerSecond = 20
	measuredFirings  = 500
)

// BenchmarkTriggers measures the delay from due time to process start for real runs, at a constant firing rate.
func BenchmarkTriggers(b *testing.B) {
	var medians []time.Duration
	for _, count := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) { medians = append(medians, measureTriggers(b, count)) })
	}
	if len(medians) == 2 && max(medians[0], medians[1]) > 2*min(medians[0], medians[1]) {
		b.Errorf("the median delays %v differ by more than a factor of two", medians)
	}
}

func measureTriggers(b *testing.B, count int) (median time.Duration) {
	s := startSite(b, testkit.SiteOptions{Agents: 1})
	// Each trigger fires daily, and firingsPerSecond triggers are due in each second.
	job := s.buildShellJob(`exec date "+$HEDDLE_DUE_TIME %FT%T.%NZ" -u >> starts`)
	job.Resources = client.Resources{CPU: 0.1}
	startTime := time.Now().UTC()
	for createdCount := 0; createdCount < count; {
		var set client.TriggerSet
		for ; createdCount < count && len(set.Triggers) < spec.MaxTriggerSetSize; createdCount++ {
			dueTime := startTime.Add(time.Duration(createdCount/firingsPerSecond) * time.Second)
			set.Triggers = append(set.Triggers, client.Trigger{Name: fmt.Sprint("t",
				createdCount), Cron: dueTime.Format("5 4 15 * * ?"), Job: job})
		}
		_, err := s.Client.ApplyTriggers(s.newContext(), set)
		testutil.RequireNoError(s.t, err)
	}
	creationDuration := time.Since(startTime)

	warmupCount := len(s.readLines("starts")) + 5*firingsPerSecond
	s.waitForLines("starts", warmupCount+measuredFirings)
	var delays []time.Duration
	for _, line := range s.readLines("starts")[warmupCount:][:measuredFirings] {
		var times [2]time.Time
		for i, valueText := range strings.Fields(line) {
			testutil.RequireNoError(s.t, times[i].UnmarshalText([]byte(valueText)))
		}
		delays = append(delays, times[1].Sub(times[0]))
	}
	slices.Sort(delays)
	memory, err := (&process.Process{Pid: int32(s.Servers[0].PID())}).MemoryInfo()
	testutil.RequireNoError(s.t, err)

	killTime := time.Now()
	testutil.RequireNoError(s.t, s.Servers[0].Restart())
	_, err = s.Client.TriggerPage(s.newContext(), client.TriggerQuery{Limit: 1})
	testutil.RequireNoError(s.t, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(killTime).Seconds(), "restart-s")
	b.ReportMetric(creationDuration.Seconds(), "create-s")
	b.ReportMetric(float64(memory.RSS>>20), "server-MiB")
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "delay-p50-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "delay-p99-ms")
	return delays[len(delays)/2]
}
