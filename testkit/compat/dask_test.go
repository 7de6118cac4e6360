//go:build compat

package compat

import (
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// TestDaskJobqueue checks what dask can observe. It never queries a job's state, so a cancelled job is a worker that
// disconnects, and a failed job is a worker that never connects and a log file.
func TestDaskJobqueue(t *testing.T) {
	alice := startWorkflowSite(t)
	expectedSums := computeSquareSums(numberCount)

	r := alice.startScript("python dask_scenarios.py compute_and_cancel").waitForReport()
	r.assertValues(map[string]string{
		"sums": expectedSums, "hosts": bothNodes, "sums_after_cancellation": expectedSums,
	})
	alice.assertJobState(r.values["cancelled_job_id"], client.Cancelled)

	r = alice.startScript("srun --ntasks 4 --mem 2G python dask_scenarios.py compute_in_step").waitForReport()
	r.assertValues(map[string]string{"sums": expectedSums})

	r = alice.startScript("python dask_scenarios.py cancel_pending_job").waitForReport()
	alice.assertJobState(r.values["job_id"], client.Cancelled)

	r = alice.startScript("python dask_scenarios.py fail_at_start").waitForReport()
	r.assertValues(map[string]string{"exception": "WorkerStartTimeoutError", "stderr": "prologue failed"})
	alice.assertJobState(r.values["job_id"], client.Failed)
}
