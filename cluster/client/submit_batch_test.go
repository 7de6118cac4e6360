//go:build linux

package client_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestBatchHasOneResultForEachJobDespiteLostResponses(t *testing.T) {
	ctx, c := newLossyClient(t)
	command := []string{"true"}
	uploadPath := filepath.Join(t.TempDir(), "input.txt")
	testutil.RequireNoError(t, os.WriteFile(uploadPath, []byte("input"), 0o600))
	jobs := []client.Job{
		{Name: "first", Command: command, Hold: true},
		{Name: "keyed", Command: command, Hold: true, Key: "nightly"},
		{Name: "unknown-queue", Command: command, Queue: "missing"},
		{Name: "invalid-umask", Command: command, Umask: "999"},
		{Name: "keyed", Command: command, Hold: true, Key: "nightly"},
		{Name: "upload", Command: command, Hold: true, Uploads: []client.Upload{{Path: uploadPath}}},
	}
	expectedErrors := map[int]string{2: `unknown queue "root.missing"`, 3: "999"}
	const roundCount = 4
	for round := range roundCount {
		results := testutil.Must(c.SubmitBatch(ctx, jobs))
		testutil.AssertEqual(t, "result count", len(results), len(jobs))
		for index, result := range results {
			if expectedError := expectedErrors[index]; expectedError != "" {
				testutil.AssertEqual(t, "error code", result.Error.Code, client.CodeInvalid)
				testutil.AssertError(t, result.Error, expectedError)
				continue
			}
			testutil.AssertEqual(t, "job name", testutil.Must(c.App(ctx, result.ID)).Name, jobs[index].Name)
		}
		testutil.AssertEqual(t, "Existing without a key", results[0].Existing, false)
		testutil.AssertEqual(t, "result of a repeated key", results[4], client.BatchResult{ID: results[1].ID, Existing: true})
		if round == 0 {
			testutil.AssertEqual(t, "ids", fmt.Sprint(results[0].ID, " ", results[1].ID), "app-1 app-2")
		}
	}
	jobCount := 0
	for _, err := range c.Apps(ctx, client.AppQuery{}) {
		testutil.RequireNoError(t, err)
		jobCount++
	}
	testutil.AssertEqual(t, "job count", jobCount, 2*roundCount+1)
}

func TestMalformedBatchCreatesNoJob(t *testing.T) {
	ctx, c := newLossyClient(t)
	const job = `{"command": ["true"]}`
	for body, expectedError := range map[string]string{
		`{"jobs": [` + strings.Repeat(job+",", client.MaxBatchJobs) + job + `]}`: "more than 1000 jobs",
		`{"jobs": [` + job + `, {"comand": ["true"]}]}`:                          `unknown field "comand"`,
		`{"jobs": [` + job + `, {"tasks": "two"}]}`:                              "jobs.1.tasks is a JSON string",
		`{"jobs": ` + job + `}`:                                                  "jobs is a JSON object; expected an array",
	} {
		_, err := client.Call[client.BatchResponse](ctx, c, client.Request{
			Method: http.MethodPost, Path: "/v1/apps/batch", Body: json.RawMessage(body), Repeatable: true,
		})
		testutil.AssertEqual(t, "error code", client.CodeOf(err), client.CodeInvalid)
		testutil.AssertError(t, err, expectedError)
	}
	results := testutil.Must(c.SubmitBatch(ctx, []client.Job{{Command: []string{"true"}, Hold: true}}))
	testutil.AssertEqual(t, "first id", results[0].ID, "app-1")
}
