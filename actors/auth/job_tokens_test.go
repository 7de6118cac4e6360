package auth_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// jobTokenFixture advances the clock before each operation, so that their times differ.
type jobTokenFixture struct {
	t       *testing.T
	cluster *testkit.Cluster
}

func (f jobTokenFixture) advanceClock() messages.Time {
	f.cluster.Advance(time.Second)
	return messages.TimeOf(f.cluster.Now())
}

func (f jobTokenFixture) createToken(id string, expiryTime messages.Time) {
	token := newToken(id, "ann")
	token.CreationTime, token.ExpiryTime = f.advanceClock(), expiryTime
	addToken(f.t, f.cluster, token)
}

func (f jobTokenFixture) revokeToken(id string) {
	f.advanceClock()
	testkit.Query[*messages.UserTokens](f.cluster, messages.UserTokenStore,
		&messages.RevokeUserTokens{Caller: admin, IDOrUser: id})
}

func (f jobTokenFixture) issueJobToken() *messages.VerifyJobOwner {
	return &messages.VerifyJobOwner{Owner: messages.Caller{User: "ann"}, IssueTime: f.advanceClock()}
}

func (f jobTokenFixture) verifyJobToken(request *messages.VerifyJobOwner) error {
	_, err := testkit.Try[*messages.Caller](f.cluster, messages.UserTokenStore, request)
	return err
}

func TestRevokedJobTokenStaysInvalid(t *testing.T) {
	f := jobTokenFixture{t, testkit.New(t)}
	f.createToken("first", 0)
	oldToken := f.issueJobToken()
	f.createToken("second", 0)
	f.revokeToken("first")
	testutil.RequireNoError(t, f.verifyJobToken(oldToken))
	f.revokeToken("second")
	tokenOfRevokedUser := f.issueJobToken()
	for range 100 { // The records cause a checkpoint.
		f.createToken("third", 0)
		f.revokeToken("third")
	}
	f.createToken("last", 0)
	currentToken := f.issueJobToken()
	f.cluster.RestartServer()
	testutil.AssertError(t, f.verifyJobToken(oldToken), "were revoked")
	testutil.AssertError(t, f.verifyJobToken(tokenOfRevokedUser), "were revoked")
	testutil.RequireNoError(t, f.verifyJobToken(currentToken))
}

func TestJobTokenResumesAfterItsOwnersTokenIsRenewed(t *testing.T) {
	f := jobTokenFixture{t, testkit.New(t)}
	f.createToken("first", f.advanceClock().Add(time.Minute))
	token := f.issueJobToken()
	f.cluster.Advance(time.Minute)
	testutil.AssertError(t, f.verifyJobToken(token), "have expired")
	f.createToken("second", 0)
	testutil.RequireNoError(t, f.verifyJobToken(token))
}

func TestAdminTokenReplacementRevokesOnlyJobTokensThatMayDeriveFromIt(t *testing.T) {
	f := jobTokenFixture{t, testkit.New(t)}
	tokenWithoutUserToken := f.issueJobToken()
	f.createToken("first", 0)
	ownToken, tokenFromAdmin := f.issueJobToken(), f.issueJobToken()
	tokenFromAdmin.Owner.IsAdmin = true
	for _, token := range []*messages.VerifyJobOwner{tokenWithoutUserToken, tokenFromAdmin} {
		testutil.RequireNoError(t, f.verifyJobToken(token))
		token.PredatesAdminToken = true
		testutil.AssertError(t, f.verifyJobToken(token), "admin.json")
	}
	ownToken.PredatesAdminToken = true
	testutil.RequireNoError(t, f.verifyJobToken(ownToken))
}
