package trigger_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const dataGroupQueue = "submit: []\nqueues: [{name: etl, submit: ['@data']}]"

func addToken(t *testing.T, c *testkit.Cluster, id string, identity messages.Caller, lifetime time.Duration) {
	t.Helper()
	now := messages.TimeOf(c.Now())
	token := &messages.UserToken{ID: id, Hash: []byte(id), Caller: identity, CreationTime: now,
		ExpiryTime: now.Add(lifetime)}
	testutil.RequireNoError(t, c.Do(messages.UserTokenStore, token))
}

func revokeToken(c *testkit.Cluster, id string) {
	testkit.Query[*messages.UserTokens](c, messages.UserTokenStore,
		&messages.RevokeUserTokens{Caller: messages.Caller{IsAdmin: true}, IDOrUser: id})
}

func TestRunUsesCurrentGroupsOfOwner(t *testing.T) {
	c := newSingleNodeCluster(t, testkit.Config(dataGroupQueue))
	makeAlice := func(groups ...messages.GroupName) messages.Caller {
		return messages.Caller{User: "alice", Groups: groups}
	}
	addToken(t, c, "original", makeAlice("data"), time.Hour)
	s := c.Schedule(newMinutelyTrigger(shortJob.User("alice", "data").Queue("etl")))
	for _, step := range []struct {
		name     string
		change   func()
		expected string
	}{
		{"a newer token without the group", func() { addToken(t, c, "scraper", makeAlice(), time.Hour) }, "succeeded"},
		{"the group's token is revoked", func() { revokeToken(c, "original") }, "skipped"},
		{"the last token is revoked", func() { revokeToken(c, "scraper") }, "skipped"},
		{"a checkpoint and a restart", func() {
			for index := range 200 {
				addToken(t, c, fmt.Sprint("filler", index), messages.Caller{User: "bob"}, time.Hour)
			}
			c.RestartServer()
		}, "skipped"},
		{"the group is granted again", func() { addToken(t, c, "again", makeAlice("ml", "data"), time.Second) }, "succeeded"},
		{"only an expired token has the group", func() { addToken(t, c, "later", makeAlice("ml"), time.Hour) }, "skipped"},
		{"all tokens are revoked at once", func() { revokeToken(c, "alice") }, "skipped"},
		{"the only token, which has the group, is revoked", func() {
			addToken(t, c, "last", makeAlice("data"), time.Hour)
			revokeToken(c, "last")
		}, "succeeded"},
	} {
		step.change()
		c.Advance(time.Minute)
		history := s.History()
		if lastRun := history[len(history)-1]; lastRun.GetOutcome() != step.expected {
			t.Fatalf("%s: the run is %s (%s), expected %s", step.name, lastRun.GetOutcome(), lastRun.Reason, step.expected)
		}
	}
}

func TestRunLosesAdminRoleAfterRevocation(t *testing.T) {
	c := newSingleNodeCluster(t)
	admin := messages.Caller{User: "carol", IsAdmin: true}
	addToken(t, c, "admin", admin, time.Hour)
	draft := messages.TriggerDraft{Spec: messages.TriggerSpec{Name: "tick", Timing: messages.Timing{Cron: "* * * * *"},
		Job: shortJob.Spec()}}
	testkit.Query[*messages.TriggersAdded](c, messages.Triggers,
		&messages.AddTriggers{Caller: admin, Drafts: []messages.TriggerDraft{draft}})
	c.Advance(time.Minute)
	revokeToken(c, "admin")
	addToken(t, c, "plain", messages.Caller{User: "carol"}, time.Hour)
	c.Advance(time.Minute)
	jobs := c.Apps()
	if len(jobs) != 2 || !jobs[0].Started()[0].Process.IsAdmin || jobs[1].Started()[0].Process.IsAdmin {
		t.Errorf("expected 2 jobs, of which only the first has the admin role; actual %d", len(jobs))
	}
}
