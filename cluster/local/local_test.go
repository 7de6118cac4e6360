//go:build linux

package local_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var fourCores = agent.Description{Amounts: map[messages.ResourceName]int64{messages.CPU: 4000, messages.Mem: 4096}}

func startCluster(t *testing.T, options local.Options) *local.Cluster {
	t.Helper()
	options.Node = fourCores
	cluster, err := local.Start(t.Context(), options)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, cluster.Close()) })
	return cluster
}

func TestSimulatedNodesReachCapacityAndLeaveNoFiles(t *testing.T) {
	tempDirectory := t.TempDir()
	t.Setenv("TMPDIR", tempDirectory)
	var startedCount atomic.Int64
	cluster := startCluster(t, local.Options{Nodes: 200, Simulate: true, OnStart: func(count int) { startedCount.Add(int64(count)) }})
	status, err := cluster.Client.Status(t.Context())
	if err != nil || status.Nodes["ready"] != 200 {
		t.Fatalf("the node counts are %v with error %v, expected 200 ready", status.Nodes, err)
	}
	job, err := cluster.Client.Submit(t.Context(), client.Job{Command: []string{"true"}, Tasks: 1000})
	testutil.RequireNoError(t, err)
	testutil.WaitUntil(t, "all cores are allocated", func() bool {
		app, err := cluster.Client.App(t.Context(), job.ID)
		return err == nil && app.Counts.Running == 800 && startedCount.Load() == 800
	})
	testutil.RequireNoError(t, cluster.Close())
	if entries, err := os.ReadDir(tempDirectory); err != nil || len(entries) > 0 {
		t.Errorf("the temporary directory contains %v with error %v, expected no entries", entries, err)
	}
}

func TestTasksStopOnCloseAndRerunAfterRestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	options := local.Options{Nodes: 2, Server: server.Options{DataDir: filepath.Join(dir, "data"), Listen: "127.0.0.1:0"}}
	cluster := startCluster(t, options)
	const script = "test -e pid && exec echo again; echo $$ > new; mv new pid; exec sleep 300"
	job, err := cluster.Client.Submit(t.Context(), client.Job{Dir: dir, Command: []string{"sh", "-c", script}})
	testutil.RequireNoError(t, err)
	var pid int
	testutil.WaitUntil(t, "the task runs", func() bool {
		data, _ := os.ReadFile(filepath.Join(dir, "pid"))
		_, err := fmt.Sscan(string(data), &pid)
		return err == nil
	})
	testutil.RequireNoError(t, cluster.Close())
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the task outlived the cluster: %v", err)
	}

	cluster = startCluster(t, options)
	app, err := cluster.Client.Wait(t.Context(), job.ID)
	if err != nil || app.State != client.Succeeded {
		t.Fatalf("the job ended as %s: %v", app.State, err)
	}
	var output strings.Builder
	_, err = cluster.Client.Logs(t.Context(), job.ID, client.LogOptions{}, func(entry client.LogEntry) error {
		output.Write(entry.Data)
		return nil
	})
	if err != nil || output.String() != "again\n" {
		t.Errorf("the output is %q with error %v, expected that of the second attempt", &output, err)
	}
}

func TestRemovedNodeTaskIsStoppedAndRescheduled(t *testing.T) {
	t.Parallel()
	dir, cluster := t.TempDir(), startCluster(t, local.Options{Nodes: 2, Server: server.Options{NodeTimeout: 5 * time.Second}})
	const script = "echo $$ $HEDDLE_NODE >> starts; exec sleep 300"
	_, err := cluster.Client.Submit(t.Context(), client.Job{Dir: dir, Command: []string{"sh", "-c", script}})
	testutil.RequireNoError(t, err)
	var pid int
	var node string
	readStartLog := func() string {
		data, _ := os.ReadFile(filepath.Join(dir, "starts"))
		return string(data)
	}
	testutil.WaitUntil(t, "the task runs", func() bool {
		_, err := fmt.Sscan(readStartLog(), &pid, &node)
		return err == nil
	})
	testutil.RequireNoError(t, cluster.Client.RemoveNode(t.Context(), node))
	testutil.WaitUntil(t, "the task runs only on the other node", func() bool {
		hasExited := errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
		return hasExited && strings.Count(readStartLog(), "\n") == 2 && strings.Count(readStartLog(), node) == 1
	})
}

func TestNodesHaveLoopbackRelaysOnlyWithHadoopRPC(t *testing.T) {
	for rpcAddress, expectedPortCount := range map[string]int{"": 0, "127.0.0.1:0": 2} {
		cluster := startCluster(t, local.Options{Nodes: 2, Server: server.Options{YARNRPC: rpcAddress}})
		ports := map[int32]bool{}
		for _, node := range testutil.Must(client.Collect(cluster.Client.Nodes(t.Context(), client.NodeQuery{}), 0)) {
			testutil.AssertEqual(t, "host name", node.Hostname, strings.Replace(node.Name, "dev-", "127.0.0.", 1))
			if node.YARNPort != 0 {
				ports[node.YARNPort] = true
			}
		}
		testutil.AssertEqual(t, "number of distinct ports", len(ports), expectedPortCount)
	}
}

func TestLocalNodeDownloadsUploadsAndLeavesNoFiles(t *testing.T) {
	source, tempDirectory := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", tempDirectory)
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(source, "a"), []byte("text"), 0o600))
	cluster := startCluster(t, local.Options{Nodes: 1})
	job, err := cluster.Client.Submit(t.Context(), client.Job{
		Dir: source, Command: []string{"sh", "-c", `cat "$HEDDLE_UPLOADS/input/a" >copy`},
		Uploads: []client.Upload{{Name: "input", Path: source}},
	})
	testutil.RequireNoError(t, err)
	testutil.Must(cluster.Client.Wait(t.Context(), job.ID))
	testutil.AssertEqual(t, "the copy", string(testutil.Must(os.ReadFile(filepath.Join(source, "copy")))), "text")
	testutil.RequireNoError(t, cluster.Close())
	testutil.AssertEqual(t, "the count of remaining files", len(testutil.Must(os.ReadDir(tempDirectory))), 0)
}
