package slurm

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startMockServer makes the commands send their requests to handler.
func startMockServer(t testing.TB, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	contextPath := filepath.Join(t.TempDir(), "context.json")
	testutil.RequireNoError(t, client.Context{Servers: []string{server.URL}, Token: "token"}.Save(contextPath))
	t.Setenv(client.ContextVariable, contextPath)
}

// encodePendingJobs returns a response to GET /v1/apps/summaries.
func encodePendingJobs(jobCount messages.AppID) []byte {
	var list messages.AppList
	for id := jobCount; id > 0; id-- {
		list.Apps = append(list.Apps, messages.AppSummary{
			ID: id, Name: "wrap", User: "alice", Queue: "root.default", State: messages.Pending,
			Tags: []messages.Label{{Key: tagCommand, Value: "sbatch"}},
		})
	}
	return testutil.Must(list.Marshal())
}

func TestRequestCountIsBounded(t *testing.T) {
	const array = `{"id": "app-1", "array": "1-100000", "state": "running", "counts": {"running": 1, "pending": 99999}}`
	var elements []string
	for index := range 1000 {
		elements = append(elements, fmt.Sprint("1_", 1+2*index))
	}
	responses := map[string]string{
		"/v1/apps/summaries": string(encodePendingJobs(2 * maxStartEstimates)),
		"/v1/apps/app-1":     array, "/v1/apps/app-1/tasks/cancel": array,
		"/v1/apps/app-1/tasks?limit=1000&started=true": `{"tasks": [{"index": 2, "state": "running", "attempts": 1}]}`,
		"/v1/nodes/n7": `{"name": "n7"}`,
	}
	for _, testCase := range []struct {
		commandLine, expectedOutput string
		expectedCount               int
	}{
		{"squeue --start --sort=S -o %S,%e", "N/A", 1 + maxStartEstimates},
		{"squeue -j 1 -h -o %i", "1_[1,3-100000]\n1_2\n", 2},
		{"scancel " + strings.Join(elements, " "), "", 2},
		{"scontrol show node n7", "NodeName=n7", 1},
	} {
		var mu sync.Mutex
		requestCount := 0
		startMockServer(t, func(writer http.ResponseWriter, request *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			requestCount++
			response, found := responses[request.URL.RequestURI()]
			if !found {
				response, found = responses[request.URL.Path]
			}
			if !found {
				response = "{}"
			}
			_, _ = io.WriteString(writer, response)
		})
		var output strings.Builder
		name := fmt.Sprintf("%.30s", testCase.commandLine)
		status := Run(strings.Fields(testCase.commandLine), nil, &output, t.Output())
		testutil.AssertEqual(t, name+": exit status", status, 0)
		testutil.AssertContains(t, output.String(), testCase.expectedOutput)
		mu.Lock()
		testutil.AssertEqual(t, name+": request count", requestCount, testCase.expectedCount)
		mu.Unlock()
	}
}
