//go:build compat

package compat

import (
	"fmt"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// submititScenario names a function in submitit_scenarios.py.
type submititScenario struct {
	function       string
	expectedState  client.State
	expectedValues map[string]string
}

// runSubmititScenarios runs the scenarios concurrently, because most of their time is spent waiting.
func runSubmititScenarios(t *testing.T, scenarios []submititScenario) {
	alice := startWorkflowSite(t)
	var scripts []*script
	for _, scenario := range scenarios {
		scripts = append(scripts, alice.startScript("python submitit_scenarios.py "+scenario.function))
	}
	for index, scenario := range scenarios {
		r := scripts[index].waitForReport()
		r.assertValues(scenario.expectedValues)
		alice.assertJobState(r.values["job_id"], scenario.expectedState)
	}
}

// buildResumedJobReport returns the expected output of report_resumed_job.
func buildResumedJobReport(stdoutAttempts string) map[string]string {
	return map[string]string{
		"sums": computeSquareSums(numberCount), "state": "COMPLETED", "resumed_at": fmt.Sprint(numberCount / 2),
		"restart_count": "1", "stdout_attempts": stdoutAttempts,
	}
}

func TestSubmititJobs(t *testing.T) {
	expectedSums := computeSquareSums(numberCount)
	runSubmititScenarios(t, []submititScenario{
		{"checkpoint_at_time_limit", client.Succeeded, buildResumedJobReport("0,1")},
		{"cancel_job", client.Cancelled, map[string]string{"state": "CANCELLED", "exception": "UncompletedJobError"}},
		{"raise_exception", client.Failed, map[string]string{
			"state": "FAILED", "exception": "FailedJobError", "stderr_has_traceback": "True",
		}},
		{"compute_in_array", client.Succeeded, map[string]string{
			"sums": expectedSums, "states": "COMPLETED,COMPLETED,COMPLETED", "array_indices": "0,1,2",
			"accounts": "alice",
		}},
		{"compute_on_two_nodes", client.Succeeded, map[string]string{
			"sums": expectedSums, "state": "COMPLETED", "hosts": bothNodes, "node_list": bothNodes,
			"node_and_local_ranks": "0:0,0:1,1:0,1:1",
		}},
	})
}

func TestSubmititRequeuesGangsAndArrayElements(t *testing.T) {
	arrayReport := buildResumedJobReport("0,1")
	arrayReport["sibling_state_after_requeue"] = "RUNNING"
	arrayReport["sibling_final_state"] = "CANCELLED"
	runSubmititScenarios(t, []submititScenario{
		{"checkpoint_on_two_nodes", client.Succeeded, buildResumedJobReport("0,1,0,1")},
		{"requeue_and_cancel_array_elements", client.Cancelled, arrayReport},
	})
}
