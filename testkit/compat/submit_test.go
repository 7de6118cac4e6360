//go:build compat

package compat

import (
	"fmt"
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// TestDocumentedCommands runs the manual's two commands, with Spark's default settings.
func TestDocumentedCommands(t *testing.T) {
	s := startSite(t, 1, "queues: [etl, default]")
	alice := s.addUser("alice")
	j := alice.submitJob(`eval "$(heddle yarn-env --out ~/hadoop-conf)"
		spark-submit --master yarn --deploy-mode cluster --queue etl job.py`)
	j.assertSucceeds()

	driverLog := alice.runScript("heddle logs " + string(j.id))
	testutil.AssertContains(t, driverLog, "RESULT "+computeSquareSums(numberCount)+"\n", "authentication enabled")
	testutil.AssertContains(t, j.readLogs(1), "CoarseGrainedExecutorBackend")
	s.assertJarsReceivedOnce()
	s.assertServerMemoryBounded()

	testutil.AssertContains(t, alice.runScript("heddle app list --all"), string(j.id), "job.py", "alice", "root.etl")
	usage := testutil.Must(s.Client.Usage(t.Context(), client.UsageQuery{By: "user"}))
	if !slices.ContainsFunc(usage, func(row client.Usage) bool { return row.User == "alice" && row.Core > 0 }) {
		t.Errorf("usage is %+v, expected core hours of alice", usage)
	}
	type restApp struct{ User, FinalStatus, ApplicationType string }
	request := client.Request{Path: "/ws/v1/cluster/apps/" + j.yarnID}
	response := testutil.Must(client.Call[struct{ App restApp }](t.Context(), s.Client, request))
	testutil.AssertEqual(t, "the REST API's application", response.App, restApp{"alice", "SUCCEEDED", "SPARK"})
}

func TestJavaAndPythonInBothDeployModes(t *testing.T) {
	s := startSite(t, 1, "queues: [default]")
	s.compileJavaPrograms()
	alice := s.addUser("alice")
	programs := []struct{ arguments, expectedResult string }{
		{
			fmt.Sprint("--files modulus.txt --class SquareSums programs.jar ", numberCount),
			computeSquareSums(numberCount),
		},
		{
			fmt.Sprint("--py-files corpus_reader.py --archives corpus.tar.gz#corpus word_count.py ", corpusPartCount),
			computeWordCounts(),
		},
	}
	for _, program := range programs {
		for _, mode := range []string{"client", "cluster"} {
			alice.runYARNEnv()
			j := alice.submitJob(loadEnvironment + sparkSubmit + "--deploy-mode " + mode + " " + program.arguments)
			driverOutput := j.assertSucceeds()
			if mode == "cluster" {
				driverOutput = j.readLogs(0)
			}
			testutil.AssertContains(t, driverOutput, "RESULT "+program.expectedResult+"\n")
			tasks := j.listTasks()
			testutil.AssertEqual(t, "number of containers", len(tasks), 3)
			if tasks[1].Node == tasks[2].Node {
				t.Errorf("both executors ran on %s, so the shuffle did not cross the network", tasks[1].Node)
			}
		}
	}
	s.assertJarsReceivedOnce()
	s.assertServerMemoryBounded()
}
