//go:build compat

package compat

import (
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func TestParsl(t *testing.T) {
	alice := startWorkflowSite(t)
	// Parsl polls every 60 seconds, so this scenario runs concurrently with the rest.
	failingScript := alice.startScript("python parsl_scenarios.py fail_at_start")

	r := alice.startScript("python parsl_scenarios.py compute_on_two_nodes").waitForReport()
	r.assertValues(map[string]string{"sums": computeSquareSums(numberCount), "hosts": bothNodes, "state": "RUNNING"})
	alice.assertJobState(r.values["job_id"], client.Cancelled) // Parsl cancels its jobs at shutdown.

	r = alice.startScript("python parsl_scenarios.py cancel_job").waitForReport()
	r.assertValues(map[string]string{"state": "CANCELLED"})
	alice.assertJobState(r.values["job_id"], client.Cancelled)

	r = failingScript.waitForReport()
	r.assertValues(map[string]string{
		"state": "FAILED", "exception": "BadStateException", "exception_has_stderr": "True",
	})
	alice.assertJobState(r.values["job_id"], client.Failed)
}
