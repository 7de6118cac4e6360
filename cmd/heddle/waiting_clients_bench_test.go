//go:build linux

package main

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkWaitingClients measures the CPU usage of the servers while 1,000 `heddle run` commands wait behind 100,000
// tasks on 8,000 simulated cores. The commands run in this process, each with its own connections.
func BenchmarkWaitingClients(b *testing.B) {
	b.Run("dev-1000-nodes", func(b *testing.B) {
		measureWaitingClients(b, testkit.SiteOptions{
			ServerFlags: []string{"--simulate", "--nodes", "1000", "--cpu", "8", "--mem", "128G"},
			Prepare: func(site *testkit.Site) error {
				site.Servers[0].Args[0] = "dev"
				return nil
			},
		})
	})
	b.Run("three-servers", func(b *testing.B) {
		agentFlags := []string{"--simulate", "--cpu", "2000", "--mem", "2000G"}
		measureWaitingClients(b, testkit.SiteOptions{Servers: 3, Agents: 4, AgentFlags: agentFlags})
	})
}

func measureWaitingClients(b *testing.B, options testkit.SiteOptions) {
	const slotCount, backlogCount, clientCount, maxCores = 8000, 100_000, 1000, 0.1
	site := testutil.Must(testkit.StartSite(b.Context(), options))
	b.Cleanup(func() { testutil.RequireNoError(b, site.Close()) })
	testutil.Must(site.Client.ApplyConfig(b.Context(), client.Config{YAML: "queues: [{name: default, policy: fifo}]"}))
	array := client.Job{Command: []string{"true"}, Tasks: slotCount + backlogCount, Timeout: client.Duration(time.Hour)}
	arrayID := testutil.Must(site.Client.Submit(b.Context(), array)).ID
	testutil.WaitUntil(b, "the nodes are full", func() bool {
		return testutil.Must(site.Client.App(b.Context(), arrayID)).Counts.Running == slotCount
	})
	measureCores := func(action func()) float64 {
		startTime, startSeconds := time.Now(), sumCPUSeconds(site.Servers)
		action()
		return (sumCPUSeconds(site.Servers) - startSeconds) / time.Since(startTime).Seconds()
	}
	sleepOnePeriod := func() { time.Sleep(maxExplainDelay) }

	for b.Loop() {
		idleCores := measureCores(func() { time.Sleep(maxExplainDelay / 3) })
		ctx, cancel := context.WithCancel(b.Context())
		var commands sync.WaitGroup
		startupCores := measureCores(func() {
			for range clientCount {
				commands.Go(func() { runUntilCancelled(ctx, b, site.ContextFile) })
				time.Sleep(maxExplainDelay / clientCount)
			}
			sleepOnePeriod()
		})
		clientCores := measureCores(sleepOnePeriod) - idleCores
		cancel()
		commands.Wait()
		b.ReportMetric(idleCores, "idle-cores")
		b.ReportMetric(startupCores-idleCores, "startup-cores")
		b.ReportMetric(clientCores, "waiting-cores")
		if clientCores > maxCores {
			b.Errorf("%d waiting clients use %.2f cores, expected at most %g", clientCount, clientCores, maxCores)
		}
	}
	b.ReportMetric(0, "ns/op")
}

// runUntilCancelled executes `heddle run`, and fails b unless it prints a start estimate and waits until ctx is done.
func runUntilCancelled(ctx context.Context, b *testing.B, contextFile string) {
	args := []string{"--context", contextFile, "run", "--no-stdin", "--timeout", "1h", "--", "true"}
	var stderr strings.Builder
	root := newRootCommand(args...)
	root.SetArgs(args)
	root.SetOut(io.Discard)
	root.SetErr(&stderr)
	err := root.ExecuteContext(ctx)
	if ctx.Err() == nil || !strings.Contains(stderr.String(), "estimated start: ") {
		b.Errorf("heddle run returned %v, and printed %q", err, stderr.String())
	}
}

func sumCPUSeconds(processes []*testkit.Process) (seconds float64) {
	for _, p := range processes {
		times := testutil.Must((&process.Process{Pid: int32(p.PID())}).Times())
		seconds += times.User + times.System
	}
	return seconds
}
