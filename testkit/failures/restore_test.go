//go:build linux

package failures

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestDefaultRestoreWaitsForClusterResume(t *testing.T) {
	markParallelUnlessShort(t)
	oldSite := startSite(t, testkit.SiteOptions{})
	id := oldSite.submitJob(client.Job{Name: "cancelled-after-the-backup", Command: []string{"true"}})
	oldSite.runHeddle("token", "create", "ann", "--out", "ann.json")
	oldSite.runHeddle("backup", "state.backup")
	oldSite.cancelJob(id)
	testutil.RequireNoError(t, oldSite.Servers[0].Stop(oldSite.newContext()))

	s := startSite(t, testkit.SiteOptions{Prepare: func(s *testkit.Site) error {
		_, err := s.Run(t.Context(), "restore", oldSite.getPath("state.backup"), "--data-dir", s.Servers[0].Dir)
		return err
	}})
	for _, step := range []struct{ command, expected string }{
		{"token list --json", "[]"},
		{"status", "`heddle cluster resume`"},
		{"status --json", `"caught_up": true`},
		{"why " + string(id), "suspended"},
		{"cluster resume --dry-run", "Would reactivate 0 nodes, 0 triggers and 1 job."},
		{"cluster resume", "cancelled-after-the-backup"},
		{"cluster resume", "The cluster is not suspended."},
	} {
		if output := s.runHeddle(strings.Fields(step.command)...); !strings.Contains(output, step.expected) {
			t.Errorf("heddle %s printed %q; expected it to contain %q", step.command, output, step.expected)
		}
	}
}
