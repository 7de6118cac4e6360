//go:build compat

package compat

import (
	"context"
	"flag"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var workflowPrefix = flag.String("workflow-prefix", "",
	"the absolute path of a Python environment that has dask-jobqueue, submitit and Parsl")

// bothNodes is how the programs report the hosts of a computation that used every node.
const bothNodes = "node-1,node-2"

// startWorkflowSite returns a user whose home directory has the programs in testdata/workflows.
func startWorkflowSite(t *testing.T) *user {
	if *workflowPrefix == "" {
		t.Fatal("-workflow-prefix is required; run make test-compat")
	}
	return startSlurmSite(t, *workflowPrefix, "testdata/workflows")
}

// report contains the values that a program has printed with write_report, by name.
type report struct {
	*script
	values map[string]string
}

// waitForReport returns the report of a script that must succeed.
func (s *script) waitForReport() report {
	s.t.Helper()
	r := report{s, map[string]string{}}
	for line := range strings.SplitSeq(s.waitForSuccess(), "\n") {
		if entry, isEntry := strings.CutPrefix(line, "REPORT "); isEntry {
			name, value, _ := strings.Cut(entry, " ")
			r.values[name] = value
		}
	}
	return r
}

// assertValues checks the entries that expected names, and ignores the rest.
func (r report) assertValues(expected map[string]string) {
	r.t.Helper()
	for name, value := range expected {
		testutil.AssertEqual(r.t, name+" of "+r.scriptText, r.values[name], value)
	}
}

// assertJobState waits for the end of the job with the Slurm ID jobID, and checks it through Heddle's own API.
func (u *user) assertJobState(jobID string, expected client.State) {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), timeout)
	defer cancel()
	app, err := u.Client.Wait(ctx, client.AppID("app-"+jobID))
	testutil.RequireNoError(u.t, err)
	testutil.AssertEqual(u.t, "state of job "+jobID, app.State, expected)
	testutil.AssertEqual(u.t, "user of job "+jobID, app.User, u.name)
}
