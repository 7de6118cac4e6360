package server_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestRevokedJoinTokenIsRejected(t *testing.T) {
	t.Parallel()
	options := server.Options{DataDir: t.TempDir(), Listen: getFreeAddress()}
	s := startServer(t, options)
	a := newAdminClient(t, s.Context())
	a.joinNode("n1")
	leakedToken := a.createJoinToken("")
	testutil.RequireNoError(t, a.RevokeJoinTokens(t.Context()))
	newToken := a.createJoinToken("")
	testutil.AssertError(t, startAgent(t, agent.Options{Name: "n2", Join: leakedToken, Simulate: true}).waitForExit(t),
		"revoked")

	// Change the other salt 50 times, so that a checkpoint replaces the first record.
	for range 50 {
		testutil.Must(newAdminClient(t, s.Context()).ReplaceFirstAdmin(t.Context()))
	}
	testutil.RequireNoError(t, s.Close())
	a = newAdminClient(t, startServer(t, options).Context())
	testutil.AssertError(t, startAgent(t, agent.Options{Name: "n2", Join: leakedToken, Simulate: true}).waitForExit(t),
		"revoked")
	a.runTask(smallJob)
	startAgent(t, agent.Options{Name: "n2", Join: newToken, Simulate: true})
	a.waitForNode("n2")
}

func TestReplacingAdminTokenKeepsOtherTokensValid(t *testing.T) {
	t.Parallel()
	ctx, options := t.Context(), server.Options{DataDir: t.TempDir(), Listen: getFreeAddress()}
	s := startServer(t, options)
	oldAdminClient := newAdminClient(t, s.Context())
	oldAdminClient.joinNode("n1")
	job := oldAdminClient.runTask(client.Job{Resources: smallJob.Resources, Master: true})
	user := testutil.Must(oldAdminClient.CreateToken(ctx, client.TokenRequest{User: "alice"})).Secret
	routes, expiryTime := testutil.Must(s.WaitForTerm(ctx)).API, time.Now().Add(time.Hour)
	link := testutil.Must(routes.CreateSignInLink(ctx, testutil.Must(routes.Authenticate(ctx, s.Context().Token)),
		expiryTime))

	file := testutil.Must(oldAdminClient.ReplaceFirstAdmin(ctx))
	_, err := oldAdminClient.Status(ctx)
	testutil.AssertError(t, err, "revoked")
	_, err = routes.SignIn(ctx, link, expiryTime)
	testutil.AssertError(t, err, "has expired")
	for _, token := range []string{user, api.NewMasterTokenSigner(routes.Secret)(testutil.Must(messages.ParseAppID(string(job))), 1)} {
		testutil.Must(routes.Authenticate(ctx, token))
	}
	replacementContext := testutil.Must(client.LoadContext(file.Path))
	testutil.Must(newAdminClient(t, replacementContext).Tokens(ctx))

	testutil.RequireNoError(t, s.Close())
	testutil.RequireNoError(t, os.Remove(file.Path))
	testutil.Must(startServer(t, options).WaitForTerm(ctx))
	_, err = oldAdminClient.Status(ctx)
	testutil.AssertError(t, err, "revoked")
	regeneratedContext := testutil.Must(client.LoadContext(file.Path))
	if regeneratedContext.Token != replacementContext.Token {
		t.Error("the regenerated admin.json has a different token")
	}
}

// The backup has both salts of the admin's token: that of an earlier restore, and that of a replacement.
func TestNewKeysWorkAfterRestoreWithSaltedAdminToken(t *testing.T) {
	t.Parallel()
	ctx, restoredDirectory := t.Context(), t.TempDir()
	restoreBackup := func(source *server.Server, directory string, options journal.RestoreOptions) {
		backup := testutil.Must(newAdminClient(t, source.Context()).Backup(ctx))
		defer backup.Close()
		testutil.Must(journal.Restore(backup, directory, options))
	}
	restoreBackup(startServer(t, server.Options{}), restoredDirectory, journal.RestoreOptions{})
	oldServer := startServer(t, server.Options{DataDir: restoredDirectory})
	testutil.Must(oldServer.WaitForTerm(ctx))
	testutil.Must(newAdminClient(t, oldServer.Context()).ReplaceFirstAdmin(ctx))
	serverOptions, context := initServers(t, 1, "")
	restoreBackup(oldServer, serverOptions[0].DataDir, journal.RestoreOptions{KeepTokens: true})
	startServer(t, serverOptions[0])
	testutil.Must(newAdminClient(t, context).Tokens(ctx))
	testutil.Must(
		newAdminClient(t,
			testutil.Must(client.LoadContext(filepath.Join(serverOptions[0].DataDir, server.AdminFileName)))).Tokens(ctx),
	)
}
