//go:build linux

package failures

import (
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestReservationSurvivesAFailoverAndARestore(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	evictedID := s.submitJob(s.buildShellJob("echo >> starts; await finish"))
	s.waitForLines("starts", 1)
	// Unless the machine is very slow, the reservation begins while no server is active.
	s.runHeddle("reservation", "create", "kernel", "--start", "1s", "--duration", "1h", "--all-nodes", "--maintenance")
	s.waitForLeader().Kill()
	s.waitUntilNoError(func() error {
		app := s.getApp(evictedID)
		return checkCondition(app.State == client.Pending, "%s is %s, expected it to be requeued", evictedID, app.State)
	})
	assertReservationBlocks := func(site siteFixture) {
		t.Helper()
		testutil.AssertContains(t, site.runHeddle("reservation", "list"), "active")
		testutil.AssertContains(t, site.runHeddle("why", string(evictedID)), "reservation kernel")
	}
	assertReservationBlocks(s)
	s.runHeddle("run", "--reservation", "kernel", "--chdir", s.Dir, "--", "true")
	s.assertLineCount("starts", 1)
	s.runHeddle("backup", "state.backup")
	s.runHeddle("reservation", "delete", "kernel")
	s.waitForLines("starts", 2)
	s.touchFile("finish")
	s.waitForFinalState(evictedID, client.Succeeded)

	assertReservationBlocks(startSite(t, testkit.SiteOptions{Agents: 1, Prepare: func(site *testkit.Site) error {
		_, err := site.Run(t.Context(), "restore", s.getPath("state.backup"), "--data-dir", site.Servers[0].Dir,
			"--keep-tokens", "--resume")
		return err
	}}))
}
