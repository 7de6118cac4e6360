//go:build linux

package failures

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestMain(m *testing.M) {
	if config := os.Getenv(natsConfigVariable); config != "" {
		runNATS(config)
		return
	}
	// These tests are mostly idle, so test.parallel exceeds the core count.
	_ = flag.Set("test.parallel", "12")
	os.Exit(m.Run())
}

// siteFixture wraps a Site with helpers that fail the test at the first error.
type siteFixture struct {
	*testkit.Site
	t testing.TB
}

func markParallelUnlessShort(t *testing.T) {
	if testing.Short() {
		t.Skip("runs real processes")
	}
	t.Parallel()
}

func startSite(t testing.TB, options testkit.SiteOptions) siteFixture {
	t.Helper()
	// The first StartSite call may need to build the binary.
	ctx, cancel := context.WithTimeout(t.Context(), 3*testutil.Timeout)
	defer cancel()
	startedSite, err := testkit.StartSite(ctx, options)
	if errors.Is(err, testkit.ErrNoNamespaces) {
		t.Logf("continuing without network partitions: %v", err)
		options.Partitionable = false
		startedSite, err = testkit.StartSite(ctx, options)
	}
	testutil.RequireNoError(t, err)
	startedSite.Client.Patience = testutil.Timeout
	t.Cleanup(func() {
		if err := startedSite.Crashes(); err != nil {
			t.Error(err)
		}
		if t.Failed() || *logLines > 0 {
			t.Log(startedSite.Logs(cmp.Or(*logLines, 30)))
		}
		if err := startedSite.Close(); err != nil {
			t.Error(err)
		}
	})
	return siteFixture{startedSite, t}
}

var logLines = flag.Int("log-lines", 0, "print this many lines of each process's log, even if the test passes")

func (s siteFixture) newContext() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testutil.Timeout)
	s.t.Cleanup(cancel)
	return ctx
}

// waitUntilNoError polls checkCondition until it returns nil. It ends the test early if a process has crashed.
func (s siteFixture) waitUntilNoError(checkCondition func() error) {
	s.t.Helper()
	testutil.WaitUntilNoError(s.t, func() error {
		s.t.Helper()
		err := checkCondition()
		if err != nil {
			testutil.RequireNoError(s.t, s.Crashes())
		}
		return err
	})
}

// checkCondition returns nil if condition is true, and the formatted error otherwise.
func checkCondition(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (s siteFixture) runHeddle(args ...string) string {
	s.t.Helper()
	output, err := s.Run(s.newContext(), args...)
	testutil.RequireNoError(s.t, err)
	return strings.TrimSpace(output)
}

// buildShellJob returns a job that runs script in the site's directory. In script, `await FILE` waits for FILE to
// exist.
func (s siteFixture) buildShellJob(script string) client.Job {
	// await times out after 10 minutes, so that a killed test does not leak tasks indefinitely.
	const prelude = `await() { n=0; until [ -e "$1" ]; do sleep 0.2; [ $((n += 1)) -lt 3000 ] || exit 99; done; }; `
	return client.Job{Command: []string{"sh", "-c", prelude + script}, Dir: s.Dir}
}

func (s siteFixture) submitJob(job client.Job) client.AppID {
	s.t.Helper()
	submission, err := s.Client.Submit(s.newContext(), job)
	testutil.RequireNoError(s.t, err)
	return submission.ID
}

func (s siteFixture) getApp(id client.AppID) client.App {
	s.t.Helper()
	detail, err := s.Client.App(s.newContext(), id)
	testutil.RequireNoError(s.t, err)
	return detail.App
}

func (s siteFixture) waitForFinalState(id client.AppID, expected client.State) {
	s.t.Helper()
	app, err := s.Client.Wait(s.newContext(), id)
	if err != nil {
		explanation, _ := s.Client.Why(s.newContext(), id)
		s.t.Fatalf("%s did not end: %v\n%+v\n%+v", id, err, s.getApp(id), explanation)
	}
	if app.State != expected {
		tasks := s.listTasks(id)
		s.t.Fatalf("%s is in state %s, expected %s: %+v\n%+v", id, app.State, expected, app, tasks[:min(5, len(tasks))])
	}
}

func (s siteFixture) cancelJob(id client.AppID) {
	s.t.Helper()
	_, err := s.Client.Cancel(s.newContext(), id)
	testutil.RequireNoError(s.t, err)
}

func collectItems[Item any](s siteFixture, items iter.Seq2[Item, error]) (collectedItems []Item) {
	s.t.Helper()
	for item, err := range items {
		testutil.RequireNoError(s.t, err)
		collectedItems = append(collectedItems, item)
	}
	return collectedItems
}

func (s siteFixture) listTasks(id client.AppID) []client.Task {
	s.t.Helper()
	return collectItems(s, s.Client.Tasks(s.newContext(), id, client.TaskQuery{}))
}

func (s siteFixture) listNodes() []client.Node {
	s.t.Helper()
	return collectItems(s, s.Client.Nodes(s.newContext(), client.NodeQuery{}))
}

func (s siteFixture) waitForNode(name, state string) (node client.Node) {
	s.t.Helper()
	s.waitUntilNoError(func() (err error) {
		node, err = s.Client.Node(s.newContext(), name)
		return errors.Join(err, checkCondition(node.State == state, "node %s is %q, expected %s", name, node.State, state))
	})
	return node
}

func (s siteFixture) waitForLeader() *testkit.Process {
	s.t.Helper()
	leader, err := s.Leader(s.newContext())
	testutil.RequireNoError(s.t, err)
	return leader
}

func (s siteFixture) getPath(name string) string { return filepath.Join(s.Dir, name) }

func (s siteFixture) touchFile(name string) {
	s.t.Helper()
	testutil.RequireNoError(s.t, os.WriteFile(s.getPath(name), nil, 0o644))
}

// readLines returns the complete lines that tasks have written to the file called name.
func (s siteFixture) readLines(name string) []string {
	data, _ := os.ReadFile(s.getPath(name))
	lines := strings.Split(string(data), "\n")
	return lines[:len(lines)-1]
}

func (s siteFixture) waitForLines(name string, count int) []string {
	s.t.Helper()
	s.waitUntilNoError(func() error {
		lineCount := len(s.readLines(name))
		return checkCondition(lineCount >= count, "%s has %d lines, expected at least %d", name, lineCount, count)
	})
	return s.readLines(name)
}

func (s siteFixture) assertLineCount(name string, count int) {
	s.t.Helper()
	if lines := s.readLines(name); len(lines) != count {
		s.t.Fatalf("%s has %d lines, expected %d: %.20q", name, len(lines), count, lines[:min(20, len(lines))])
	}
}

func countOccurrences(lines []string) map[string]int {
	counts := map[string]int{}
	for _, line := range lines {
		counts[line]++
	}
	return counts
}

// getCheckedUsage returns the used and reserved resources of every queue and node. It fails the test if an amount is
// negative or exceeds a node's capacity.
func (s siteFixture) getCheckedUsage() map[string]client.Resources {
	s.t.Helper()
	amounts := map[string]client.Resources{}
	list, err := s.Client.Queues(s.newContext(), "")
	testutil.RequireNoError(s.t, err)
	for _, queue := range list.Queues {
		amounts[queue.Path+" uses"], amounts[queue.Path+" reserves"] = queue.Used, queue.Reserved
	}
	for _, node := range s.listNodes() {
		amounts[node.Name+" uses"], amounts[node.Name+" reserves"] = node.Used, node.Reserved
		if node.Used.CPU > node.Capacity.CPU || node.Used.MemMiB > node.Capacity.MemMiB {
			s.t.Fatalf("%s uses %v, which exceeds its capacity %v", node.Name, node.Used, node.Capacity)
		}
	}
	for description, amount := range amounts {
		if amount.CPU < 0 || amount.MemMiB < 0 {
			s.t.Fatalf("%s %v, expected no negative amount", description, amount)
		}
	}
	return amounts
}

func (s siteFixture) waitForZeroUsage() {
	s.t.Helper()
	s.waitUntilNoError(func() error {
		for description, amount := range s.getCheckedUsage() {
			if amount.CPU != 0 || amount.MemMiB != 0 {
				return fmt.Errorf("%s %v, expected zero", description, amount)
			}
		}
		return nil
	})
}

// isProcessAlive reports whether the process with the given pid exists and is not a zombie.
func isProcessAlive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
