//go:build linux

package server_test

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkIdle measures an idle server process with one connection for each node, and one real agent with its keeper.
// The other nodes are simulated in this process.
func BenchmarkIdle(b *testing.B) {
	const nodes, warmUpDuration, measureDuration = 1000, 10 * time.Second, 30 * time.Second
	ctx, cancel := context.WithTimeout(b.Context(), 5*testutil.Timeout)
	site := testutil.Must(testkit.StartSite(ctx, testkit.SiteOptions{Agents: 1}))
	defer site.Close()
	var agents sync.WaitGroup
	defer agents.Wait()
	defer cancel()
	token := testutil.Must(
		identity.ParseJoinToken(testutil.Must(site.Client.CreateJoinToken(ctx, client.JoinTokenRequest{})).Token),
	)
	for i := range nodes - 1 {
		name := fmt.Sprint("simulated-", i)
		options := agent.Options{
			DataDir: filepath.Join(site.Dir, name), Name: messages.NodeName(name), Join: &token, Simulate: true,
			Log: hclog.NewNullLogger(),
		}
		agents.Go(func() {
			if err := agent.Run(ctx, options); err != nil {
				b.Error(err)
			}
		})
	}
	testutil.RequireNoError(b, site.AwaitNodes(ctx, nodes))
	time.Sleep(warmUpDuration)

	server := testutil.Must(process.NewProcess(int32(site.Servers[0].PID())))
	realAgent := testutil.Must(process.NewProcess(int32(site.Agents[0].PID())))
	getResidentMiB := func(p *process.Process) float64 { return float64(testutil.Must(p.MemoryInfo()).RSS) / (1 << 20) }
	for b.Loop() {
		b.ReportMetric(testutil.Must(server.Percent(measureDuration)), "server-%core")
	}
	b.ReportMetric(getResidentMiB(server), "server-MiB")
	b.ReportMetric(getResidentMiB(realAgent), "agent-MiB")
	keeper := testutil.Must(realAgent.Children())[0]
	b.ReportMetric(getResidentMiB(keeper), "keeper-MiB")
	// Both processes map the same executable. Count the shared pages once, in the agent's RSS.
	b.ReportMetric(
		getResidentMiB(realAgent)+getResidentMiB(keeper)-float64(testutil.Must(keeper.MemoryInfoEx()).Shared)/(1<<20),
		"together-MiB",
	)
}
