//go:build linux

package failures

import (
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkRestart compares the time from SIGKILL to readiness after 100,000 and 1,000,000 tasks have ended. The tasks
// run on simulated nodes, in jobs of 10,000 tasks.
func BenchmarkRestart(b *testing.B) {
	const tasks, sampleCount = 10_000, 7
	s := startSite(b, testkit.SiteOptions{Agents: 4, AgentFlags: []string{"--simulate", "--cpu", "2500", "--mem", "2500G"}})
	jobCount := 0
	// The medians cover restarts after each of the last jobs, and therefore several journal lengths since a snapshot.
	measureAfterJobs := func(total int) (wall, cpu float64) {
		var wallTimes, cpuTimes []float64
		for jobCount < total {
			id := s.submitJob(client.Job{Command: []string{"true"}, Tasks: tasks})
			s.waitUntilNoError(func() error { return checkCondition(s.getApp(id).Counts.Running == tasks, "not all tasks run") })
			s.cancelJob(id)
			s.waitForFinalState(id, client.Cancelled)
			jobCount++
			if total-jobCount < sampleCount {
				wall, cpu := s.measureRestart()
				wallTimes, cpuTimes = append(wallTimes, wall), append(cpuTimes, cpu)
			}
		}
		b.Logf("after %d tasks: wall time %.2f s, CPU time %.2f s, %d MiB on disk",
			jobCount*tasks, wallTimes, cpuTimes, getDirectorySize(s.Servers[0].Dir)>>20)
		return testutil.ComputeMedian(wallTimes), testutil.ComputeMedian(cpuTimes)
	}
	earlyWallTime, earlyCPU := measureAfterJobs(10)
	lateWallTime, lateCPU := measureAfterJobs(100)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(earlyWallTime, "s-after-100k")
	b.ReportMetric(lateWallTime, "s-after-1M")
	b.ReportMetric(lateWallTime/earlyWallTime, "ratio")
	b.ReportMetric(lateCPU/earlyCPU, "cpu-ratio")
}

// measureRestart returns wall time and CPU time in seconds. CPU time is less sensitive to machine load.
func (s siteFixture) measureRestart() (wall, cpu float64) {
	server := s.Servers[0]
	c, err := s.ClientOf(server)
	testutil.RequireNoError(s.t, err)
	defer c.Close()
	c.Patience = time.Nanosecond
	server.Kill()
	startTime, ctx := time.Now(), s.newContext()
	testutil.RequireNoError(s.t, server.Start())
	for status, _ := c.Status(ctx); !status.Ready; status, _ = c.Status(ctx) {
		testutil.RequireNoError(s.t, ctx.Err())
		time.Sleep(2 * time.Millisecond)
	}
	wall = time.Since(startTime).Seconds()
	cpuTimes, err := (&process.Process{Pid: int32(server.PID())}).Times()
	testutil.RequireNoError(s.t, err)
	return wall, cpuTimes.User + cpuTimes.System
}
