package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/url"
	"path"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// fakeJob serves one job with attached output, without a network, so that tests can use a virtual clock.
type fakeJob struct {
	mu    sync.Mutex
	app   App
	tasks []Task
	// output is the response to each read at offset 0. Other reads return the end of the stream.
	output     Output
	ackedNodes map[string]int
	// failureDelay, unless zero, is the delay after which the next request fails.
	failureDelay time.Duration
}

func newFakeJob(t *testing.T, taskCount int32) (*fakeJob, *Client) {
	job := &fakeJob{
		app:        App{ID: "app-1", State: Running, Started: new(time.Now()), Counts: Counts{Pending: taskCount}},
		output:     Output{Chunks: []Chunk{{Data: []byte("abc")}}, Next: 3},
		ackedNodes: map[string]int{},
	}
	c, err := New(Context{Servers: []string{"http://127.0.0.1:1"}, Token: "token"})
	testutil.RequireNoError(t, err)
	c.httpClient.Transport = job
	return job, c
}

func (j *fakeJob) startTask(node string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	index := int32(len(j.tasks))
	attempt := Try{Attempt: 1, Container: fmt.Sprint("container-", index), Outcome: Outcome{Node: node}}
	j.tasks = append(j.tasks, Task{Index: index, State: Running, Tries: []Try{attempt}})
	j.app.Counts.Pending--
	j.app.Counts.Running++
}

func (j *fakeJob) markSucceeded(outputBytes int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.app.State = Succeeded
	for index := range j.tasks {
		task := &j.tasks[index]
		task.State, task.Tries[0].Ended, task.Tries[0].OutputBytes = Succeeded, new(time.Now()), outputBytes
	}
}

func (j *fakeJob) RoundTrip(request *http.Request) (*http.Response, error) {
	httptrace.ContextClientTrace(request.Context()).GotConn(httptrace.GotConnInfo{})
	if j.failureDelay > 0 {
		time.Sleep(j.failureDelay)
		j.failureDelay = 0
		return nil, errors.New("timeout awaiting response headers")
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	var body struct{ Reads, Acks []OutputRead }
	_ = json.NewDecoder(request.Body).Decode(&body) // A GET has no body.
	recorder := httptest.NewRecorder()
	err := json.NewEncoder(recorder).Encode(j.respond(request, body.Reads, body.Acks))
	return recorder.Result(), err
}

func (j *fakeJob) respond(request *http.Request, readRequests, acks []OutputRead) any {
	switch path.Base(request.URL.Path) {
	case "change":
		return j.app
	case "tasks":
		return j.listTasks(request.URL.Query())
	case "read", "output":
		var outputs []Output
		for _, readRequest := range readRequests {
			if readRequest.Offset == 0 {
				outputs = append(outputs, j.output)
			} else {
				outputs = append(outputs, Output{Next: readRequest.Offset, End: true})
			}
		}
		return outputs
	case "ack":
		for _, ack := range acks {
			j.ackedNodes[ack.Node]++
		}
		return make([]StreamAck, len(acks))
	}
	return AppDetail{App: j.app, Job: Job{AttachOutput: true}}
}

func (j *fakeJob) listTasks(query url.Values) (page TaskPage) {
	firstIndex, _ := strconv.Atoi(query.Get("from")) // A parameter is omitted when it is zero.
	limit, _ := strconv.Atoi(query.Get("limit"))
	for _, task := range j.tasks[firstIndex:] {
		switch {
		case query.Has("started") && len(task.Tries) == 0:
		case limit > 0 && len(page.Tasks) == limit:
			page.Next = task.Index
			return page
		default:
			page.Tasks = append(page.Tasks, task)
		}
	}
	return page
}

func TestLogsIncludeTaskThatStartedAfterManyPendingTasks(t *testing.T) {
	const pendingCount = 4 * maxTaskIndexGap
	job, c := newFakeJob(t, pendingCount+2)
	job.startTask("first")
	for range pendingCount {
		job.tasks = append(job.tasks, Task{Index: int32(len(job.tasks)), State: Pending})
	}
	job.startTask("second")
	var tasksWithOutput []int32
	_, err := c.Logs(t.Context(), "app-1", LogOptions{}, func(entry LogEntry) error {
		if len(entry.Data) > 0 {
			tasksWithOutput = append(tasksWithOutput, entry.Task)
		}
		return nil
	})
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the tasks with output", fmt.Sprint(tasksWithOutput), fmt.Sprint([]int{0, pendingCount + 1}))
}

func TestBlockedReaderStaysAttachedToNodesThatStartLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job, c := newFakeJob(t, 2)
		job.startTask("first")
		var ackCount int
		block := sync.OnceFunc(func() {
			job.startTask("second")
			time.Sleep(55 * time.Second)
			job.mu.Lock()
			ackCount = min(job.ackedNodes["first"], job.ackedNodes["second"])
			job.mu.Unlock()
			job.markSucceeded(3)
		})
		result, err := c.Attach(t.Context(), "app-1", AttachOptions{Output: func(LogEntry) error {
			block()
			return nil
		}})
		if err != nil || result.Inexact != "" || ackCount != 5 {
			t.Errorf("Attach returned %+v, %v after %d keepalives for each node; expected 5", result, err, ackCount)
		}
	})
}

func TestAttachFailsOnOutputGap(t *testing.T) {
	for name, output := range map[string]Output{
		"marked by the node":         {Chunks: []Chunk{{Data: []byte("a")}, {Dropped: 9}}, Next: 10},
		"shown by the task's result": {Chunks: []Chunk{{Data: []byte("a")}}, Next: 1, End: true},
	} {
		job, c := newFakeJob(t, 1)
		job.output = output
		job.startTask("first")
		_, err := c.Attach(t.Context(), "app-1", AttachOptions{Output: func(LogEntry) error {
			job.markSucceeded(10)
			return nil
		}})
		if !errors.Is(err, ErrOutputGap) {
			t.Errorf("a gap %s: the error is %v, expected ErrOutputGap", name, err)
		}
	}
}

func TestSuspendedClientRetriesWhenResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job, c := newFakeJob(t, 1)
		job.failureDelay = time.Hour
		if _, err := c.App(t.Context(), "app-1"); err != nil {
			t.Error(err)
		}
	})
}

func TestOutputIsExactUnlessRepeatedOrMissing(t *testing.T) {
	buildStdoutEntry := func(task, attempt int32) LogEntry {
		return LogEntry{Task: task, Attempt: attempt, Chunk: Chunk{Data: []byte("x")}}
	}
	stderr := LogEntry{Attempt: 1, Chunk: Chunk{Stderr: true, Data: []byte("x")}}
	missingEntry := LogEntry{Attempt: 1, Problem: "the node is lost", End: true}
	for name, c := range map[string]struct {
		entries []LogEntry
		isExact bool
	}{
		"another task runs again":           {[]LogEntry{buildStdoutEntry(1, 1), stderr, buildStdoutEntry(0, 2)}, true},
		"an attempt without output is lost": {[]LogEntry{missingEntry, buildStdoutEntry(0, 2)}, true},
		"its loss is reported late":         {[]LogEntry{buildStdoutEntry(0, 2), missingEntry}, true},
		"the last attempt is lost":          {[]LogEntry{buildStdoutEntry(0, 1), missingEntry}, false},
		"stdout is repeated":                {[]LogEntry{buildStdoutEntry(0, 1), buildStdoutEntry(0, 2)}, false},
		"the second attempt has no output":  {[]LogEntry{buildStdoutEntry(0, 1), {Attempt: 2, End: true}}, false},
		"the first attempt is read second":  {[]LogEntry{buildStdoutEntry(0, 2), buildStdoutEntry(0, 1)}, false},
	} {
		var checker outputChecker
		for _, entry := range c.entries {
			testutil.RequireNoError(t, checker.recordEntry(entry))
		}
		if reason := checker.describeInexactness(); (reason == "") != c.isExact {
			t.Errorf("%s: the reason is %q, expected exact=%t", name, reason, c.isExact)
		}
	}
}
