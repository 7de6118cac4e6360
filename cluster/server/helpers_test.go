package server_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// smallJob requests so few resources that many copies fit on any machine.
var smallJob = client.Job{Resources: client.Resources{CPU: 0.1, MemMiB: 16}}

// TestMain raises the parallelism above the core count, because the tests are not CPU-bound.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // The flag exists, and the command line still overrides it.
	m.Run()
}

// getFreeAddress returns an address on an unused loopback IP, where three consecutive ports are free.
func getFreeAddress() string {
	return identity.PickRandomLoopbackHost() + ":17460"
}

// logBuffer is a concurrency-safe log destination. newLog prints its contents if the test fails.
type logBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (l *logBuffer) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buffer.Write(data)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buffer.String()
}

func newLog(t *testing.T, name string, level hclog.Level) (hclog.Logger, *logBuffer) {
	logOutput := &logBuffer{}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(logOutput)
		}
	})
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: level, Output: logOutput}), logOutput
}

func startServer(t *testing.T, options server.Options) *server.Server {
	t.Helper()
	if options.DataDir == "" {
		options.DataDir = t.TempDir()
	}
	if options.Listen == "" {
		options.Listen = getFreeAddress()
	}
	if options.Log == nil {
		options.Log, _ = newLog(t, options.Listen, hclog.Info)
	}
	s, err := server.Start(t.Context(), options)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// adminClient is a client with test helpers.
type adminClient struct {
	*client.Client
	t *testing.T
}

func newAdminClient(t *testing.T, c client.Context) adminClient {
	a := adminClient{testutil.Must(client.New(c)), t}
	a.Patience = testutil.Timeout
	t.Cleanup(a.Close)
	return a
}

func (a adminClient) createJoinToken(ttl string) *identity.JoinToken {
	tokenResponse := testutil.Must(a.CreateJoinToken(a.t.Context(), client.JoinTokenRequest{TTL: ttl}))
	return new(testutil.Must(identity.ParseJoinToken(tokenResponse.Token)))
}

func (a adminClient) waitForNode(name string) {
	a.t.Helper()
	testutil.WaitUntil(a.t, "node "+name+" is ready", func() bool {
		node, err := a.Node(a.t.Context(), name)
		return err == nil && node.State == "ready" && node.Reason == ""
	})
}

// runTask submits job, and waits until its first task is running.
func (a adminClient) runTask(job client.Job) client.AppID {
	a.t.Helper()
	if job.Command == nil {
		job.Command = []string{"sleep", "300"}
	}
	id := testutil.Must(a.Submit(a.t.Context(), job)).ID
	a.waitForTask(id, "it runs", func(task client.Task) bool { return task.State == client.Running })
	return id
}

func (a adminClient) getFirstTask(id client.AppID) client.Task {
	return testutil.Must(a.TaskPage(a.t.Context(), id, client.TaskQuery{})).Tasks[0]
}

func (a adminClient) waitForTask(id client.AppID, description string, condition func(client.Task) bool) {
	a.t.Helper()
	testutil.WaitUntil(a.t, fmt.Sprint(id, ": ", description), func() bool { return condition(a.getFirstTask(id)) })
}

// runningAgent is an agent that runs in a goroutine.
type runningAgent struct {
	dir    string
	cancel func()
	done   chan struct{}
	err    error
}

func startAgent(t *testing.T, options agent.Options) *runningAgent {
	if options.DataDir == "" {
		options.DataDir = filepath.Join(t.TempDir(), "agent")
	}
	if options.Log == nil {
		options.Log, _ = newLog(t, "agent", hclog.Info)
	}
	ctx, cancel := context.WithCancel(t.Context())
	a := &runningAgent{dir: options.DataDir, cancel: cancel, done: make(chan struct{})}
	go func() {
		a.err = agent.Run(ctx, options)
		close(a.done)
	}()
	t.Cleanup(func() { <-a.done })
	return a
}

// joinNode starts a simulated node, and waits until it is ready.
func (a adminClient) joinNode(name messages.NodeName) *runningAgent {
	a.t.Helper()
	nodeAgent := startAgent(a.t, agent.Options{Name: name, Join: a.createJoinToken(""), Simulate: true})
	a.waitForNode(string(name))
	return nodeAgent
}

func (a *runningAgent) waitForExit(t *testing.T) error {
	t.Helper()
	testutil.WaitUntil(t, "the agent exits", a.hasExited)
	return a.err
}

func (a *runningAgent) hasExited() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *runningAgent) stop(t *testing.T) {
	t.Helper()
	a.cancel()
	testutil.RequireNoError(t, a.waitForExit(t))
}
