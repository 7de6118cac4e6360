//go:build linux

package failures

import (
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// assertBudgetBlocks checks that job id waits for the budget of root.default, of which at least 1.08 core-seconds are
// spent.
func (s siteFixture) assertBudgetBlocks(id client.AppID) {
	s.t.Helper()
	shares, err := s.Client.Shares(s.newContext(), "default", "")
	testutil.RequireNoError(s.t, err)
	if hours := shares[0].Budgets[0].CPUHours; hours.Spent < 0.0003 || hours.Remaining != 0 {
		s.t.Errorf("the budget is %+v, expected it to be spent", hours)
	}
	if len(shares) != 2 || shares[1].User == "" || shares[1].DecayedUsage <= 0 {
		s.t.Errorf("the shares are %+v, expected one user with decayed usage", shares)
	}
	testutil.AssertContains(s.t, s.runHeddle("why", string(id)), "its budget is 0.0003")
	testutil.AssertContains(s.t, s.runHeddle("app", "list"), "pending:budget")
	testutil.AssertContains(s.t, s.runHeddle("slurm", "squeue", "-j", string(id[len("app-"):]), "-o", "%r"),
		"AssocGrpCPUMinutesLimit")
	testutil.AssertContains(s.t, s.runHeddle("queue", "show", "default"), "of 0.0003 core-hours (0 left) this year")
	testutil.AssertContains(s.t, s.runHeddle("queue", "shares"), "of 100 core-hours")
}

func TestSpentBudgetSurvivesAFailoverAndARestore(t *testing.T) {
	markParallelUnlessShort(t)
	oldSite := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	oldSite.applyConfig("user_budget: {cpu_hours: 100}\n" +
		"queues: [{name: default, budget: {cpu_hours: 0.0003, period: year}}]")
	spenderID := oldSite.submitJob(oldSite.buildShellJob("await finish"))
	oldSite.waitUntilNoError(func() error {
		list, err := oldSite.Client.Queues(oldSite.newContext(), "")
		return checkCondition(err == nil && list.Queues[1].Budget.CPUHours.Remaining == 0, "the budget is not spent")
	})
	oldSite.touchFile("finish")
	oldSite.waitForFinalState(spenderID, client.Succeeded)
	id := oldSite.submitJob(client.Job{Command: []string{"true"}})
	oldSite.waitForLeader().Kill()
	oldSite.assertBudgetBlocks(id)
	oldSite.runHeddle("backup", "state.backup")
	oldSite.applyConfig("queues: [{name: default, budget: {cpu_hours: 1, period: year}}]")
	oldSite.waitForFinalState(id, client.Succeeded)

	s := startSite(t, testkit.SiteOptions{Prepare: func(s *testkit.Site) error {
		_, err := s.Run(t.Context(), "restore", oldSite.getPath("state.backup"), "--data-dir", s.Servers[0].Dir,
			"--keep-tokens", "--resume")
		return err
	}})
	s.assertBudgetBlocks(id)
}
