package auth_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var admin = messages.Caller{User: "root", IsAdmin: true}

func newToken(id string, user messages.UserName) *messages.UserToken {
	return &messages.UserToken{ID: id, Hash: []byte("hash of " + id),
		Caller: messages.Caller{User: user, Groups: []messages.GroupName{"data"}}}
}

func addToken(t *testing.T, c *testkit.Cluster, token *messages.UserToken) {
	t.Helper()
	testutil.RequireNoError(t, c.Do(messages.UserTokenStore, token))
}

// verifyToken returns the user and groups of the token with the given id, or the error message.
func verifyToken(c *testkit.Cluster, id string) string {
	caller, err := testkit.Try[*messages.Caller](c, messages.UserTokenStore, &messages.VerifyUserToken{Hash: newToken(id, "").Hash})
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(caller.User, caller.Groups)
}

func TestTokensAndRevocationsPersistAcrossRestarts(t *testing.T) {
	c := testkit.New(t)
	for i := range 200 { // 200 records cause at least one checkpoint.
		addToken(t, c, newToken(fmt.Sprint("t", i), messages.UserName(fmt.Sprint("user", i%2))))
	}
	revokedTokens := testkit.Query[*messages.UserTokens](c, messages.UserTokenStore,
		&messages.RevokeUserTokens{Caller: admin, IDOrUser: "user1"})
	if len(revokedTokens.Tokens) != 100 || revokedTokens.Tokens[0].Hash != nil {
		t.Errorf("revoked %d tokens, the first is %v; expected 100 without hashes", len(revokedTokens.Tokens),
			&revokedTokens.Tokens[0])
	}
	for _, restartStore := range []func(){func() { c.Panic(messages.UserTokenStore) }, c.RestartServer} {
		restartStore()
		for i := range 200 {
			if actual, expected := verifyToken(c, fmt.Sprint("t", i)), []string{"user0[data]",
				"the token is unknown to this cluster"}[i%2]; actual != expected {
				t.Fatalf("t%d: actual %q, expected %q", i, actual, expected)
			}
		}
	}
}

func TestExpiredTokenIsDeletedAfterRetention(t *testing.T) {
	c, shortLived := testkit.New(t), newToken("brief", "ann")
	shortLived.ExpiryTime = messages.TimeOf(c.Now().Add(time.Minute))
	addToken(t, c, shortLived)
	for i, step := range []struct {
		elapsed  time.Duration
		expected string
	}{{59 * time.Second, "ann[data]"}, {time.Second, "expired at"}, {31 * 24 * time.Hour, "is unknown"}} {
		c.StepClock(step.elapsed)
		addToken(t, c, newToken(fmt.Sprint("other", i), "bob"))
		if actual := verifyToken(c, "brief"); !strings.Contains(actual, step.expected) {
			t.Errorf("step %d: actual %q, expected %q", i, actual, step.expected)
		}
	}
}

func TestAddTokenIsIdempotentAndRejectsDuplicateID(t *testing.T) {
	c, duplicate := testkit.New(t), newToken("t", "bob")
	addToken(t, c, newToken("t", "ann"))
	addToken(t, c, newToken("t", "ann"))
	duplicate.Hash = []byte("another")
	if err := c.Do(messages.UserTokenStore, duplicate); err == nil || verifyToken(c, "t") != "ann[data]" || len(c.Events()) != 1 {
		t.Errorf("error %v, token owner %q, events %v; expected a conflict, ann and 1 event", err, verifyToken(c, "t"), c.Events())
	}
}
