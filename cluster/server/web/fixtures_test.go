//go:build linux && !race

package web_test

import (
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var sleepCommand = []string{"sleep", "1000"}

func startSite(t *testing.T, options testkit.SiteOptions) *testkit.Site {
	t.Helper()
	site, err := testkit.StartSite(t.Context(), options)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() {
		if err := site.Close(); err != nil {
			t.Error(err)
		}
	})
	return site
}

// openSimulatedCluster returns a tab in which the admin of a new cluster of simulated nodes has signed in.
func openSimulatedCluster(t *testing.T, nodeCount int) (_ *browserTab, admin *client.Client) {
	t.Helper()
	b := openTab(t)
	admin, _ = startCluster(t, nodeCount)
	b.signIn(admin)
	return b, admin
}

// openSite returns a tab in which the admin of a new site of real processes has signed in.
func openSite(t *testing.T, options testkit.SiteOptions) (*browserTab, *testkit.Site) {
	t.Helper()
	b := openTab(t)
	site := startSite(t, options)
	b.signIn(site.Client)
	return b, site
}

// submitJob submits job, with sleepCommand if it has no command.
func submitJob(t testing.TB, c *client.Client, job client.Job) client.AppID {
	if job.Command == nil && job.Commands == nil {
		job.Command = sleepCommand
	}
	return testutil.Must(c.Submit(t.Context(), job)).ID
}

func applyConfig(t testing.TB, admin *client.Client, configText string) {
	testutil.Must(admin.ApplyConfig(t.Context(), client.Config{YAML: configText}))
}

// waitForCounts waits until the task counts of job id are expected.
func waitForCounts(t testing.TB, c *client.Client, id client.AppID, expected client.Counts) {
	t.Helper()
	testutil.WaitUntil(t, "the job has the expected task counts", func() bool {
		return testutil.Must(c.App(t.Context(), id)).Counts == expected
	})
}
