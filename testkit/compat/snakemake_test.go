//go:build compat

package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// snakemakeCommand precedes a target. Snakemake replaces any higher polling rate with one query in 33 seconds.
const snakemakeCommand = "snakemake --slurm --jobs 4 --max-status-checks-per-second 1 "

var snakemakeJobPattern = regexp.MustCompile(`submitted with SLURM jobid (\d+) `)

func listSnakemakeJobIDs(output string) []string {
	var jobIDs []string
	for _, match := range snakemakeJobPattern.FindAllStringSubmatch(output, -1) {
		jobIDs = append(jobIDs, match[1])
	}
	return jobIDs
}

func TestSnakemake(t *testing.T) {
	if _, err := exec.LookPath("snakemake"); err != nil {
		t.Fatalf("%v; run: sudo apt-get install --no-install-recommends snakemake", err)
	}
	alice := startWorkflowSite(t)
	assertSnakemakeComputesSums(alice)
	// Snakemake now finds an account in the output of sacct, and passes it to sbatch.
	assertSnakemakeReportsFailure(alice)
	assertSnakemakeReportsCancellation(alice)
}

func assertSnakemakeComputesSums(u *user) {
	jobIDs := listSnakemakeJobIDs(u.runScript(snakemakeCommand + "sums.txt"))
	testutil.AssertEqual(u.t, "sums.txt", u.runScript("cat sums.txt"), computeSquareSums(numberCount))
	testutil.AssertEqual(u.t, "number of jobs", len(jobIDs), 3)
	for _, jobID := range jobIDs {
		u.assertJobState(jobID, client.Succeeded)
	}
}

func assertSnakemakeReportsFailure(u *user) {
	output := u.runFailingScript(snakemakeCommand + "exit_with_error")
	jobID := u.requireSnakemakeJobID(output)
	testutil.AssertContains(u.t, output, "Guessed SLURM account", formatSnakemakeError(jobID, "FAILED"))
	jobLog := u.runScript("cat .snakemake/slurm_logs/rule_exit_with_error/" + jobID + ".log")
	testutil.AssertContains(u.t, jobLog, "rule failed on node-")
	u.assertJobState(jobID, client.Failed)
}

func assertSnakemakeReportsCancellation(u *user) {
	s := u.startScript(snakemakeCommand + "block_until_cancelled")
	u.waitUntilNoError(func() error {
		if s.hasExited() {
			u.t.Fatalf("%s exited before its job was cancelled: %v", s.scriptText, s.err)
		}
		_, err := os.Stat(filepath.Join(u.home, "rule-started"))
		return err
	})
	jobID := u.requireSnakemakeJobID(s.readOutput())
	u.runScript("scancel " + jobID)
	testutil.AssertError(u.t, s.waitForExit(), "exit status 1")
	testutil.AssertContains(u.t, s.readOutput(), formatSnakemakeError(jobID, "CANCELLED"))
	u.assertJobState(jobID, client.Cancelled)
}

func (u *user) requireSnakemakeJobID(output string) string {
	u.t.Helper()
	jobIDs := listSnakemakeJobIDs(output)
	if len(jobIDs) != 1 {
		u.t.Fatalf("Snakemake submitted the jobs %v, expected one job", jobIDs)
	}
	return jobIDs[0]
}

func formatSnakemakeError(jobID, state string) string {
	return fmt.Sprintf("SLURM-job '%s' failed, SLURM status is: '%s'", jobID, state)
}
