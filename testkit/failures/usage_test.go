//go:build linux

package failures

import (
	"math"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// getProjectCoreHours returns the core hours of the jobs whose tag "project" has the given value.
func (s siteFixture) getProjectCoreHours(project string) float64 {
	for _, row := range testutil.Must(s.Client.Usage(s.newContext(), client.UsageQuery{By: "tag:project"})) {
		if row.Tags["project"] == project {
			return row.Core
		}
	}
	return 0
}

// sumCoreHours returns the core hours of all users.
func (s siteFixture) sumCoreHours() (coreHours float64) {
	for _, row := range testutil.Must(s.Client.Usage(s.newContext(), client.UsageQuery{By: "user"})) {
		coreHours += row.Core
	}
	return coreHours
}

// assertUsageMatchesJob verifies that the usage report of a project equals the usage of its only job, which may grow.
func (s siteFixture) assertUsageMatchesJob(project string, id client.AppID) {
	s.t.Helper()
	const tolerance = 1e-9
	lowerBound, coreHours, upperBound := s.getApp(id).Usage.Core, s.getProjectCoreHours(project), s.getApp(id).Usage.Core
	if coreHours == 0 || math.Max(lowerBound-coreHours, coreHours-upperBound) > tolerance {
		s.t.Errorf("project %s used %g core hours, expected between %g and %g", project, coreHours, lowerBound, upperBound)
	}
}

func TestUsageSurvivesFailoverAndRestore(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	ids := map[string]client.AppID{}
	for project, script := range map[string]string{"ended": "true", "running": "echo >> starts; await finish"} {
		job := s.buildShellJob(script)
		job.Tags = map[string]string{"project": project}
		ids[project] = s.submitJob(job)
	}
	s.waitForFinalState(ids["ended"], client.Succeeded)
	s.waitForLines("starts", 1)
	s.measureFailover(func(_ siteFixture, leader *testkit.Process) { leader.Kill() })
	for project, id := range ids {
		s.assertUsageMatchesJob(project, id)
	}

	coreHoursBeforeBackup := s.getProjectCoreHours("running")
	s.runHeddle("backup", "state.backup")
	s.touchFile("finish")
	s.waitForFinalState(ids["running"], client.Succeeded)
	s.assertUsageMatchesJob("running", ids["running"])

	restoredSite := startSite(t, testkit.SiteOptions{Prepare: func(site *testkit.Site) error {
		_, err := site.Run(t.Context(), "restore", s.getPath("state.backup"), "--data-dir", site.Servers[0].Dir)
		return err
	}})
	for project, id := range ids {
		restoredSite.assertUsageMatchesJob(project, id)
	}
	if coreHours := restoredSite.getProjectCoreHours("running"); coreHours < coreHoursBeforeBackup {
		t.Errorf("the restored job has %g core hours, expected at least %g", coreHours, coreHoursBeforeBackup)
	}
}

// assertUsageMatchesAllJobs verifies that the usage report equals the sum over the jobs, all of which are retained.
func (s siteFixture) assertUsageMatchesAllJobs() {
	s.waitUntilNoError(func() error {
		var reportedHours, jobHours float64
		for _, row := range testutil.Must(s.Client.Usage(s.newContext(), client.UsageQuery{By: "tag:project,user"})) {
			reportedHours += row.Core
		}
		for _, app := range collectItems(s, s.Client.Apps(s.newContext(), client.AppQuery{All: true})) {
			jobHours += s.getApp(app.ID).Usage.Core
		}
		return checkCondition(math.Abs(reportedHours-jobHours) <= 1e-9*jobHours,
			"the report has %g core hours, and the jobs have %g", reportedHours, jobHours)
	})
}
