//go:build linux

package survey

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	// largeScale is the size of the large input, as a multiple of the usual one.
	largeScale = 10
	// A server is idle once it needs less than idleCores for idleInterval.
	idleCores, idleInterval = 0.25, 40 * time.Millisecond
	maxIdleWait             = 10 * time.Second
)

var operationTimeout = flag.Duration("operation-timeout", 2*time.Minute, "fail an operation that takes longer")

// measurement is the cost of one operation. The CPU times end once the server is idle again.
type measurement struct {
	name                           string
	wallTime, clientCPU, serverCPU time.Duration
}

func (m measurement) getTotalCPU() time.Duration { return m.clientCPU + m.serverCPU }

// scenarioRun is one scenario at one scale, on its own `heddle dev`.
type scenarioRun struct {
	*testkit.Site
	b *testing.B
	// scale is 1 or largeScale.
	scale        int
	measurements []measurement
}

// runScenario runs scenario at both scales, prints the costs, and reports the largest growth of CPU time. The growth of
// an operation whose cost is linear is at most largeScale.
func runScenario(b *testing.B, scenario func(*scenarioRun)) {
	for b.Loop() {
		small, large := &scenarioRun{b: b, scale: 1}, &scenarioRun{b: b, scale: largeScale}
		for _, r := range []*scenarioRun{small, large} {
			scenario(r)
			testutil.RequireNoError(b, r.Close())
		}
		table, maxGrowth := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), 0.0
		fmt.Fprintf(table, "\n%s, in ms\twall\tCPU\tlarge: wall\tclient CPU\tserver CPU\tgrowth\n", b.Name())
		for i, m := range large.measurements {
			base := small.measurements[i]
			growth := float64(m.getTotalCPU()) / float64(base.getTotalCPU())
			maxGrowth = max(maxGrowth, growth)
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%.1f\n", m.name, base.wallTime.Milliseconds(),
				base.getTotalCPU().Milliseconds(), m.wallTime.Milliseconds(), m.clientCPU.Milliseconds(),
				m.serverCPU.Milliseconds(), growth)
		}
		testutil.RequireNoError(b, table.Flush())
		b.ReportMetric(maxGrowth, "max-growth")
	}
	b.ReportMetric(0, "ns/op")
}

// startCluster starts `heddle dev` with flags, and applies the configuration in yaml unless that is empty.
func (r *scenarioRun) startCluster(yaml string, flags ...string) {
	site := testutil.Must(testkit.StartSite(r.b.Context(), testkit.SiteOptions{
		ServerFlags: append(flags, "--yarn-rpc", "127.0.0.1:0"),
		Prepare: func(site *testkit.Site) error {
			site.Servers[0].Args[0] = "dev"
			return nil
		},
	}))
	r.Site = site
	r.b.Cleanup(func() { _ = site.Close() })
	if yaml != "" {
		testutil.Must(r.Client.ApplyConfig(r.b.Context(), client.Config{YAML: yaml}))
	}
	r.waitUntilIdle()
}

// startSimulatedCluster starts nodeCount simulated nodes of 8 cores.
func (r *scenarioRun) startSimulatedCluster(yaml string, nodeCount int) {
	r.startCluster(yaml, "--simulate", "--nodes", fmt.Sprint(nodeCount), "--cpu", "8", "--mem", "64G")
	testutil.RequireNoError(r.b, r.AwaitNodes(r.b.Context(), nodeCount))
	r.waitUntilIdle()
}

// readServerCPU returns the CPU time of the server, from the clock of clock_getcpuclockid(3), or 0 if it has exited.
func (r *scenarioRun) readServerCPU() time.Duration {
	const scheduledTimeClock = 2
	if !r.Servers[0].Running() {
		return 0
	}
	var cpuTime unix.Timespec
	testutil.RequireNoError(r.b, unix.ClockGettime(int32(^r.Servers[0].PID()<<3|scheduledTimeClock), &cpuTime))
	return time.Duration(cpuTime.Nano())
}

// readClientCPU returns the CPU time of this process and of its children that have exited.
func readClientCPU() (cpuTime time.Duration) {
	for _, target := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(target, &usage) // It fails only for an invalid argument.
		cpuTime += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return cpuTime
}

// readServerDemand returns the time for which the server's threads have run or waited for a core. Unlike CPU time, it
// distinguishes a starved server from an idle one.
func (r *scenarioRun) readServerDemand() (demand time.Duration) {
	for _, path := range testutil.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", r.Servers[0].PID()))) {
		var runTime, waitTime time.Duration
		statistics, _ := os.ReadFile(path) // The thread may have exited.
		_, _ = fmt.Sscan(string(statistics), &runTime, &waitTime)
		demand += runTime + waitTime
	}
	return demand
}

// waitUntilIdle waits for at most maxIdleWait, because heartbeats can keep a server on a loaded machine busy.
func (r *scenarioRun) waitUntilIdle() {
	for range maxIdleWait / idleInterval {
		startDemand := r.readServerDemand()
		time.Sleep(idleInterval)
		if (r.readServerDemand() - startDemand).Seconds() < idleCores*idleInterval.Seconds() {
			return
		}
	}
}

// measure records the cost of operation under name. The scenario continues after a failure.
func (r *scenarioRun) measure(name string, operation func(context.Context) error) {
	ctx, cancel := context.WithTimeout(r.b.Context(), *operationTimeout)
	defer cancel()
	startTime, startClientCPU, startServerCPU := time.Now(), readClientCPU(), r.readServerCPU()
	if err := operation(ctx); err != nil {
		r.b.Errorf("%s at scale %d: %s", name, r.scale, abbreviateText(err.Error()))
	}
	m := measurement{name: name, wallTime: time.Since(startTime), clientCPU: readClientCPU() - startClientCPU}
	r.waitUntilIdle()
	m.serverCPU = r.readServerCPU() - startServerCPU
	r.measurements = append(r.measurements, m)
}

// abbreviateText omits the middle of a long text, such as a command with thousands of job ids.
func abbreviateText(text string) string {
	const keptByteCount = 200
	if len(text) <= 2*keptByteCount {
		return text
	}
	return text[:keptByteCount] + "..." + text[len(text)-keptByteCount:]
}

// measureCommand measures heddle with the words of commandLine, followed by operands.
func (r *scenarioRun) measureCommand(commandLine string, operands ...string) {
	name := strings.TrimPrefix(commandLine, "slurm ")
	if len(operands) > 1 {
		name += " ID..."
	}
	r.measure(name, func(ctx context.Context) error {
		_, err := r.Run(ctx, append(strings.Fields(commandLine), operands...)...)
		return err
	})
}

func (r *scenarioRun) measureCommands(commandLines ...string) {
	for _, commandLine := range commandLines {
		r.measureCommand(commandLine)
	}
}

// measureRoutes measures a GET request for each of targets, which are paths with optional queries.
func (r *scenarioRun) measureRoutes(targets ...string) {
	for _, target := range targets {
		r.measure("GET "+target, func(ctx context.Context) error {
			parsedURL := testutil.Must(url.Parse(target))
			response, err := r.Client.Stream(ctx, client.Request{Path: parsedURL.Path, Query: parsedURL.Query()})
			if err != nil {
				return err
			}
			defer response.Body.Close()
			_, err = io.Copy(io.Discard, response.Body)
			return err
		})
	}
}

// measureCalls measures callCount sequential calls of call.
func (r *scenarioRun) measureCalls(name string, callCount int, call func(ctx context.Context, index int) error) {
	r.measure(name, func(ctx context.Context) error {
		for index := range callCount {
			if err := call(ctx, index); err != nil {
				return err
			}
		}
		return nil
	})
}

// measureSubmission submits jobCount jobs in batches, and returns their ids.
func (r *scenarioRun) measureSubmission(name string, jobCount int, buildJob func(index int) client.Job) (ids []string) {
	jobs := make([]client.Job, jobCount)
	for index := range jobs {
		jobs[index] = buildJob(index)
		jobs[index].Command = []string{"true"}
	}
	r.measure("SubmitBatch: "+name, func(ctx context.Context) error {
		for batch := range slices.Chunk(jobs, 1000) {
			results, err := r.Client.SubmitBatch(ctx, batch)
			if err != nil {
				return err
			}
			for _, result := range results {
				if result.Error != nil {
					return result.Error
				}
				ids = append(ids, strings.TrimPrefix(string(result.ID), "app-"))
			}
		}
		return nil
	})
	return ids
}

// measureRestart kills the server, and measures its start until nodeCount nodes are ready.
func (r *scenarioRun) measureRestart(nodeCount int) {
	r.Servers[0].Kill()
	r.measure("restart", func(ctx context.Context) error {
		if err := r.Servers[0].Start(); err != nil {
			return err
		}
		return r.AwaitNodes(ctx, nodeCount)
	})
}

// writeLines writes the file called name, which has header and then lineCount lines. Each line is lineFormat with its
// index as the only operand.
func (r *scenarioRun) writeLines(name, header string, lineCount int, lineFormat string) {
	text := []byte(header)
	for index := range lineCount {
		text = fmt.Appendf(text, lineFormat+"\n", index)
	}
	testutil.RequireNoError(r.b, os.WriteFile(filepath.Join(r.Dir, name), text, 0o600))
}

func getError[Value any](_ Value, err error) error { return err }
