//go:build linux

package failures

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// copyFiles copies a directory tree. Like tar, it skips sockets.
func copyFiles(sourceDir, targetDir string) error {
	return filepath.WalkDir(sourceDir, func(path string, entry fs.DirEntry, err error) error {
		target := filepath.Join(targetDir, strings.TrimPrefix(path, sourceDir))
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(target, 0o700)
		case !entry.Type().IsRegular():
			return nil
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o600)
	})
}

func TestCloneOfRunningAgentIsRejected(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	id := s.submitJob(s.buildShellJob("echo >> starts; await finish"))
	s.waitForLines("starts", 1)
	clone, err := s.NewAgent("node-1")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, copyFiles(s.Agents[0].Dir, clone.Dir))
	testutil.RequireNoError(t, clone.Start())
	if err := clone.Wait(s.newContext()); err == nil || !strings.Contains(clone.Log(), `another agent is running as node "node-1"`) {
		t.Fatalf("the cloned agent exited with %v, expected a duplicate-agent error in its log", err)
	}
	s.touchFile("finish")
	s.waitForFinalState(id, client.Succeeded)
	s.assertLineCount("starts", 1)
}

func TestWipedNodeRejoinsWithoutDuplicate(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1, ServerFlags: []string{"--node-timeout", "12s"}})
	job := s.buildShellJob("echo >> starts; await never")
	job.OnLost = "fail"
	id := s.submitJob(job)
	s.waitForLines("starts", 1)
	agent := s.Agents[0]
	agent.Kill()
	testutil.RequireNoError(t, agent.EndTasks())
	testutil.RequireNoError(t, os.RemoveAll(agent.Dir))
	testutil.RequireNoError(t, agent.Start())

	s.waitForFinalState(id, client.Failed)
	if task := s.listTasks(id)[0]; task.Cause != client.CauseLost {
		t.Errorf("the old task is %+v, expected cause lost", task)
	}
	s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
	status, err := s.Client.Status(s.newContext())
	testutil.RequireNoError(t, err)
	if nodes := s.listNodes(); len(nodes) != 1 || status.Capacity.CPU != 4 {
		t.Errorf("the nodes are %+v with total capacity %v, expected one node with 4 cores", nodes, status.Capacity)
	}
	s.assertLineCount("starts", 1)
}

func TestReconnectedLostNodeStopsStaleTask(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1, ServerFlags: []string{"--node-timeout", "5s"}})
	id := s.submitJob(s.buildShellJob("echo $$ >> starts; await finish"))
	firstLine := s.waitForLines("starts", 1)[0]
	s.Agents[0].Freeze()
	s.waitForNode("node-1", "lost")
	s.Agents[0].Thaw()
	s.waitForLines("starts", 2)
	s.waitUntilNoError(func() error {
		return checkCondition(!isProcessAlive(firstLine), "the process of the lost attempt is still running")
	})
	s.touchFile("finish")
	s.waitForFinalState(id, client.Succeeded)
	if task := s.listTasks(id)[0]; task.Tries[0].Cause != client.CauseLost {
		t.Errorf("the task is %+v, expected its first attempt to be lost", task)
	}
	s.waitForZeroUsage()
}

func TestServerOutageDoesNotMarkNodesLost(t *testing.T) {
	markParallelUnlessShort(t)
	const nodeTimeout = 10 * time.Second
	for name, outage := range map[string]struct {
		servers     int
		injectFault func(leader, server *testkit.Process)
	}{
		"a single server is frozen": {1, func(_, server *testkit.Process) { server.Freeze() }},
		"the standbys are killed": {3, func(leader, server *testkit.Process) {
			if server != leader {
				server.Kill()
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSite(t, testkit.SiteOptions{
				Servers: outage.servers, Agents: 2, ServerFlags: []string{"--node-timeout", nodeTimeout.String()},
			})
			job := s.buildShellJob("echo >> starts; await finish")
			job.Tasks = 4
			id := s.submitJob(job)
			s.waitForLines("starts", 4)

			leader, outageEnd := s.waitForLeader(), time.After(nodeTimeout*13/10)
			for _, server := range s.Servers {
				outage.injectFault(leader, server)
			}
			if outage.servers > 1 {
				s.waitForRejection(leader, "no majority")
			}
			<-outageEnd
			for _, server := range s.Servers {
				server.Thaw()
				testutil.RequireNoError(s.t, server.Start())
			}

			s.touchFile("finish")
			s.waitForFinalState(id, client.Succeeded)
			s.assertLineCount("starts", 4)
			if events := s.runHeddle("events"); strings.Contains(events, "node_lost") {
				t.Errorf("a healthy node was marked lost:\n%s", events)
			}
		})
	}
}

// waitForRejection waits until server rejects a submission with an error that contains cause.
func (s siteFixture) waitForRejection(server *testkit.Process, cause string) {
	s.t.Helper()
	c, err := s.ClientOf(server)
	testutil.RequireNoError(s.t, err)
	defer c.Close()
	c.Patience = time.Nanosecond
	s.waitUntilNoError(func() error {
		submission, err := c.Submit(s.newContext(), s.buildShellJob("true"))
		if err == nil {
			s.t.Fatalf("%s accepted %s, expected a rejection that contains %q", server.Name, submission.ID, cause)
		}
		return checkCondition(strings.Contains(err.Error(), cause), "the rejection does not contain %q: %v", cause, err)
	})
}

func TestNodeWithFailingLaunchesIsQuarantined(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	brokenAgent, err := s.NewAgent("broken", "--join", s.runHeddle("node", "token"), "--cpu", "64", "--mem", "64G")
	testutil.RequireNoError(t, err)
	// The tasks have no working directory, and this node cannot create a scratch directory.
	brokenAgent.Env = []string{"TMPDIR=" + s.getPath("missing")}
	testutil.RequireNoError(t, brokenAgent.Start())
	testutil.RequireNoError(t, s.AwaitNodes(s.newContext(), 2))

	id := s.submitJob(client.Job{Command: []string{"sh", "-c", `echo $HEDDLE_NODE >> "$0"`, s.getPath("ran")}, Tasks: 200})
	if node := s.waitForNode("broken", "unhealthy"); !strings.Contains(node.Reason, "scratch directory") {
		t.Errorf("the node's reason is %q, expected it to name the scratch directory", node.Reason)
	}
	s.waitForFinalState(id, client.Succeeded)
	if counts := countOccurrences(s.readLines("ran")); counts["node-1"] != 200 {
		t.Errorf("the task counts by node are %v, expected 200 on node-1", counts)
	}
}

func TestAgentRestartedWithOtherFlagsReportsTheChange(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	agent := s.Agents[0]
	originalArgs := slices.Clone(agent.Args)
	for index, flags := range [][]string{{"--resource", "fpga=2", "--label", "disk=ssd"}, nil} {
		agent.Args = slices.Concat(originalArgs, flags)
		testutil.RequireNoError(t, agent.Restart())
		s.waitUntilNoError(func() error {
			events := collectItems(s, s.Client.Events(s.newContext(), client.EventQuery{Kind: "node_changed"}))
			return checkCondition(len(events) > index, "the node_changed events are %v", events)
		})
	}
	const changes = "fpga from 2 to 0, labels from disk=ssd to none"
	testutil.AssertContains(t, s.runHeddle("events", "--kind", "node_changed"), changes)
	testutil.AssertContains(t, agent.Log(), changes)
}
