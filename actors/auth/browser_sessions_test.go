package auth_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors/auth"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
)

type sessionFixture struct{ *testkit.Cluster }

func (f sessionFixture) getExpiry(lifetime time.Duration) messages.Time {
	return messages.TimeOf(f.Now().Add(lifetime))
}

func (f sessionFixture) createLink(user messages.UserName, hash string) {
	testkit.Query[*messages.Done](f.Cluster, messages.BrowserSessions,
		&messages.SignIn{Hash: hash, IsLink: true, User: user, ExpiryTime: f.getExpiry(time.Minute)})
}

func (f sessionFixture) redeemLink(link, hash string) bool {
	_, isSignedIn := f.Ask(messages.BrowserSessions,
		&messages.UseSignInLink{LinkHash: link, Hash: hash, ExpiryTime: f.getExpiry(time.Hour)}).(*messages.SignIn)
	return isSignedIn
}

func (f sessionFixture) hasSession(hash string) bool {
	_, isSignedIn := f.Ask(messages.BrowserSessions, &messages.FindSignIn{Hash: hash}).(*messages.SignIn)
	return isSignedIn
}

func TestSignInLinkIsSingleUseAndLinkAndSessionExpire(t *testing.T) {
	f := sessionFixture{testkit.New(t)}
	f.createLink("ann", "prompt")
	f.createLink("ann", "late")
	if f.hasSession("prompt") || !f.redeemLink("prompt", "first") {
		t.Error("expected a session only after the sign-in link is redeemed")
	}
	f.RestartServer()
	if !f.redeemLink("prompt", "first") || f.redeemLink("prompt", "second") || f.redeemLink("first", "third") {
		t.Error("expected only a retry of the first redemption to succeed")
	}
	f.Advance(time.Minute)
	if f.redeemLink("late", "fourth") || !f.hasSession("first") {
		t.Error("expected the link to expire and the session to remain valid")
	}
	f.Advance(time.Hour)
	if f.hasSession("first") {
		t.Error("the session is valid after its expiry time")
	}
}

func TestSessionLimitEvictsOnlyOldestSessionOfSameUser(t *testing.T) {
	f := sessionFixture{testkit.New(t)}
	addSession := func(user messages.UserName, hash string) {
		f.createLink(user, "link")
		f.redeemLink("link", hash)
		f.Advance(time.Second)
	}
	addSession("bob", "bob")
	for i := range auth.MaxSessionsPerUser + 1 {
		addSession("ann", fmt.Sprint(i))
	}
	if f.hasSession("0") || !f.hasSession("1") || !f.hasSession("bob") {
		t.Error("expected only ann's oldest session to be evicted")
	}
}
