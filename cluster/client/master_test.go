//go:build linux

package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startCluster starts two nodes of 8 cores within this process.
func startCluster() *local.Cluster {
	size := agent.Description{Amounts: map[messages.ResourceName]int64{messages.CPU: 8000, messages.Mem: 8192}}
	return testutil.Must(local.Start(context.Background(), local.Options{Nodes: 2, Node: size}))
}

// newLossyClient returns a client of a new cluster, behind a proxy that forwards every request and drops every third
// response.
func newLossyClient(t *testing.T) (context.Context, *client.Client) {
	t.Parallel()
	cluster := startCluster()
	t.Cleanup(func() { _ = cluster.Close() })
	proxyContext := cluster.Context()
	proxy, callCount := httputil.NewSingleHostReverseProxy(testutil.Must(url.Parse(proxyContext.Servers[0]))), new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if callCount.Add(1)%3 == 1 {
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	proxyContext.Servers = []string{server.URL}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	return ctx, testutil.Must(client.New(proxyContext))
}

func newMaster(ctx context.Context, c *client.Client) *client.Master {
	return c.Master(testutil.Must(c.Submit(ctx, client.Job{Master: true, Unmanaged: true})).ID)
}

func TestLostResponsesDoNotDuplicateJobOrOutput(t *testing.T) {
	ctx, c := newLossyClient(t)
	const script = "for i in 1 2 3; do echo $i; sleep 0.05; done"
	id := testutil.Must(c.Submit(ctx, client.Job{Tasks: 40, Command: []string{"sh", "-c", script}})).ID
	outputByTask := map[int32]string{}
	app := testutil.Must(c.Logs(ctx, id, client.LogOptions{Follow: true}, func(entry client.LogEntry) error {
		outputByTask[entry.Task] += string(entry.Data)
		return nil
	}))
	for task := range int32(40) {
		if outputByTask[task] != "1\n2\n3\n" {
			t.Errorf("task %d printed %q", task, outputByTask[task])
		}
	}
	if jobs := testutil.Must(c.AppPage(ctx, client.AppQuery{All: true})).Apps; len(jobs) != 1 || app.State != client.Succeeded {
		t.Errorf("the state is %s and the job count %d, expected succeeded and 1", app.State, len(jobs))
	}
}

func TestLogsFollowsRestartOfSucceededGangMember(t *testing.T) {
	ctx, c := newLossyClient(t)
	const script = `echo $HEDDLE_TASK_INDEX.$HEDDLE_TASK_ATTEMPT; [ $HEDDLE_TASK_INDEX.$HEDDLE_TASK_ATTEMPT != 1.1 ] || ` +
		`{ until [ -e "$0" ]; do sleep 0.02; done; exit 1; }`
	releaseFile := filepath.Join(t.TempDir(), "release")
	id := testutil.Must(c.Submit(ctx, client.Job{Tasks: 2, Gang: true, Retries: 1, Command: []string{"sh", "-c", script, releaseFile}})).ID
	outputByTask := map[int32]string{}
	options := client.LogOptions{Follow: true, AllAttempts: true, Progress: func(app client.App) {
		if app.Counts.Succeeded == 1 {
			testutil.RequireNoError(t, os.WriteFile(releaseFile, nil, 0o600))
		}
	}}
	testutil.Must(c.Logs(ctx, id, options, func(entry client.LogEntry) error {
		outputByTask[entry.Task] += string(entry.Data)
		return nil
	}))
	if outputByTask[0] != "0.1\n0.2\n" || outputByTask[1] != "1.1\n1.2\n" {
		t.Errorf("the output by task is %v, expected two attempts of each", outputByTask)
	}
}

func TestRunExecutesWorkOnceDespiteLostResponses(t *testing.T) {
	ctx, c := newLossyClient(t)
	master, file := newMaster(ctx, c), filepath.Join(t.TempDir(), "done")
	var workItems []client.Work
	for key := range int32(350) { // The item count exceeds maxActiveWork.
		workItems = append(workItems, client.Work{
			Key: key, Command: []string{"sh", "-c", `echo $1 >> "$0"`, file, fmt.Sprint(key)},
			Resources: client.Resources{CPU: 0.1, MemMiB: 32},
		})
	}
	workers := testutil.Must(master.Run(ctx, workItems))
	lines := strings.Fields(string(testutil.Must(os.ReadFile(file))))
	distinctLines := map[string]bool{}
	for _, line := range lines {
		distinctLines[line] = true
	}
	if len(lines) != len(workItems) || len(distinctLines) != len(workItems) || workers[349].Key != 349 {
		t.Errorf("%d commands ran, %d of them distinct, expected %d", len(lines), len(distinctLines), len(workItems))
	}
	if err := master.Finish(ctx, client.Succeeded); err != nil || testutil.Must(c.Wait(ctx, master.App())).State != client.Succeeded {
		t.Errorf("the job did not succeed: %v", err)
	}
}

func TestRunReleasesWorkersAfterRetriesAreExhausted(t *testing.T) {
	ctx, c := newLossyClient(t)
	master := newMaster(ctx, c)
	_, err := master.Run(ctx, []client.Work{
		{Key: 0, Command: []string{"sleep", "600"}},
		{Key: 1, Command: []string{"sh", "-c", "echo broken; exit 3"}, Retries: 2},
	})
	failure, found := errors.AsType[*client.WorkError](err)
	if !found || failure.Work.Key != 1 || !strings.Contains(err.Error(), "code 3) \nbroken") {
		t.Fatalf("the error is %v, expected a WorkError for key 1", err)
	}
	for len(master.Workers()) > 0 {
		testutil.Must(master.Next(ctx))
	}
	if counts := testutil.Must(c.App(ctx, master.App())).Counts; counts.Failed != 3 || counts.Cancelled != 1 {
		t.Errorf("the task counts are %+v, expected 3 failed and 1 cancelled", counts)
	}
}

func TestMasterAvoidsNodesAndResizesAndReleasesWorkers(t *testing.T) {
	ctx, c := newLossyClient(t)
	master := newMaster(ctx, c)
	waitForWorkers := func(condition func([]client.Task) bool) (allocation client.Allocation) {
		for allocation = testutil.Must(master.Next(ctx)); !condition(master.Workers()); {
			allocation = testutil.Must(master.Next(ctx))
		}
		return allocation
	}
	master.Ask(client.Ask{Key: -1})
	if _, err := master.Next(ctx); client.CodeOf(err) != client.CodeInvalid {
		t.Errorf("a negative ask key returned %v, expected CodeInvalid", err)
	}
	master.Avoid("dev-1")
	master.Ask(client.Ask{Count: 3, Command: []string{"sleep", "600"}})
	if allocation := waitForWorkers(func(w []client.Task) bool { return len(w) == 3 }); allocation.Headroom.CPU <= 0 {
		t.Errorf("the headroom is %v", allocation.Headroom)
	}
	master.Resize(1, client.Resources{CPU: 4})
	master.Release(2)
	waitForWorkers(func(w []client.Task) bool { return len(w) == 2 && w[0].Resources.CPU == 4 })
	avoidedNode, otherNode := testutil.Must(c.Node(ctx, "dev-1")), testutil.Must(c.Node(ctx, "dev-2"))
	if avoidedNode.Used.CPU != 0 || otherNode.Used.CPU != 5 {
		t.Errorf("node usage is %v and %v, expected 0 and 5 cores", avoidedNode.Used, otherNode.Used)
	}
}

func TestLogsRouteReturnsPlainText(t *testing.T) {
	ctx, c := newLossyClient(t)
	id := testutil.Must(c.Submit(ctx, client.Job{Command: []string{"sh", "-c", "echo '<b>'; sleep 0.2; echo two >&2"}})).ID
	for app := (client.App{}); app.Started == nil; {
		app = testutil.Must(c.AwaitChange(ctx, id, app.Version))
	}
	request := client.Request{Path: "/v1/apps/" + string(id) + "/logs", Query: url.Values{"follow": {"true"}}}
	response := testutil.Must(c.Stream(ctx, request))
	defer response.Body.Close()
	responseBody, contentType := string(testutil.Must(io.ReadAll(response.Body))), response.Header.Get("Content-Type")
	if len(responseBody) != 8 || !strings.Contains(responseBody, "two\n") || !strings.HasPrefix(contentType, "text/plain") {
		t.Errorf("the body is %q with content type %s, expected both lines as text/plain", responseBody, contentType)
	}
}

func TestLostResponsesDoNotLaunchAContainerTwice(t *testing.T) {
	ctx, c := newLossyClient(t)
	master := newMaster(ctx, c)
	master.Register(client.Registration{URL: "http://driver:4040"})
	master.Ask(client.Ask{Count: 3, LaunchTimeout: client.Duration(time.Minute)})
	directory := t.TempDir()
	testutil.RequireNoError(t, os.WriteFile(directory+"/input", []byte("content\n"), 0o600))
	for endedCount := 0; endedCount < 3; {
		allocation := testutil.Must(master.Next(ctx))
		for _, container := range allocation.Allocated {
			testutil.RequireNoError(t, master.Launch(ctx, client.LaunchRequest{
				Tasks: []int32{container.Index}, Command: []string{"sh", "-c", "cat input >> $OUTPUT"},
				Env: map[string]string{"OUTPUT": directory + "/output"}, Uploads: []client.Upload{{Path: directory + "/input"}},
			}))
		}
		endedCount += len(allocation.Ended)
	}
	testutil.AssertEqual(t, "the output", string(testutil.Must(os.ReadFile(directory+"/output"))), strings.Repeat("content\n", 3))
	testutil.AssertEqual(t, "the master's URL", testutil.Must(c.App(ctx, master.App())).MasterURL, "http://driver:4040")
}
