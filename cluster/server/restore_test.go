package server_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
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

// backupSource is a single server whose backups are restored with its keys and its address.
type backupSource struct {
	t       *testing.T
	options server.Options
	server  *server.Server
	admin   adminClient
	backup  []byte
}

func startBackupSource(t *testing.T) *backupSource {
	source := &backupSource{t: t, options: server.Options{DataDir: t.TempDir(), Listen: getFreeAddress()}}
	source.server = startServer(t, source.options)
	source.admin = newAdminClient(t, source.server.Context())
	return source
}

func (b *backupSource) createBackup() {
	stream := testutil.Must(b.admin.Backup(b.t.Context()))
	defer stream.Close()
	b.backup = testutil.Must(io.ReadAll(stream))
}

// restoreBackup replaces the running server with a restored server, and returns the restored server's API.
func (b *backupSource) restoreBackup(options journal.RestoreOptions) *api.Server {
	testutil.RequireNoError(b.t, b.server.Close())
	keys := testutil.Must(os.ReadFile(filepath.Join(b.options.DataDir, "identity.json")))
	b.options.DataDir = b.t.TempDir()
	testutil.Must(journal.Restore(bytes.NewReader(b.backup), b.options.DataDir, options))
	testutil.RequireNoError(b.t, os.WriteFile(filepath.Join(b.options.DataDir, "identity.json"), keys, 0o600))
	b.server = startServer(b.t, b.options)
	term := testutil.Must(b.server.WaitForTerm(b.t.Context()))
	b.admin = newAdminClient(b.t, b.server.Context())
	return term.API
}

func (b *backupSource) submitJob() messages.AppID {
	id := testutil.Must(b.admin.Submit(b.t.Context(), client.Job{Command: []string{"true"}})).ID
	return testutil.Must(messages.ParseAppID(string(id)))
}

func (b *backupSource) listEvents(query client.EventQuery) (events []client.Event) {
	for event, err := range b.admin.Events(b.t.Context(), query) {
		testutil.RequireNoError(b.t, err)
		events = append(events, event)
	}
	return events
}

func TestRestoreRevokesTokensUnlessKeepTokensIsSet(t *testing.T) {
	t.Parallel()
	ctx, source := t.Context(), startBackupSource(t)
	routes, expiryTime := testutil.Must(source.server.WaitForTerm(ctx)).API, time.Now().Add(time.Hour)
	userToken := testutil.Must(source.admin.CreateToken(ctx, client.TokenRequest{User: "alice"})).Secret
	joinToken := source.admin.createJoinToken("")
	signInLink := testutil.Must(
		routes.CreateSignInLink(ctx, testutil.Must(routes.Authenticate(ctx, source.server.Context().Token)), expiryTime),
	)
	master := testutil.Must(source.admin.Submit(ctx, client.Job{Command: []string{"true"}, Master: true})).ID
	masterToken := api.NewMasterTokenSigner(routes.Secret)(testutil.Must(messages.ParseAppID(string(master))), 1)
	testutil.Must(routes.Authenticate(ctx, masterToken))
	adminToken := source.server.Context().Token
	source.createBackup()

	routes = source.restoreBackup(journal.RestoreOptions{})
	if _, err := routes.Authenticate(ctx, adminToken); err == nil {
		t.Error("the first admin's token from before the restore is valid")
	}
	for _, token := range []string{userToken, masterToken} {
		_, err := routes.Authenticate(ctx, token)
		testutil.AssertError(t, err, "token is unknown to this cluster")
	}
	_, err := routes.SignIn(ctx, signInLink, expiryTime)
	testutil.AssertError(t, err, "has expired")
	testutil.AssertError(t, startAgent(t, agent.Options{Name: "n1", Join: joinToken, Simulate: true}).waitForExit(t),
		"revoked")

	routes = source.restoreBackup(journal.RestoreOptions{KeepTokens: true, Resume: true})
	testutil.Must(routes.Authenticate(ctx, userToken))
	testutil.Must(routes.Authenticate(ctx, adminToken))
	testutil.Must(routes.SignIn(ctx, signInLink, expiryTime))
	startAgent(t, agent.Options{Name: "n1", Join: joinToken, Simulate: true})
	source.admin.waitForNode("n1")
	// The old cluster may also have issued master tokens for later attempts.
	_, err = routes.Authenticate(ctx, masterToken)
	testutil.AssertError(t, err, "token is unknown to this cluster")
	source.admin.waitForTask(master, "it runs", func(task client.Task) bool { return task.State == client.Running })
}

func TestRestoreReusesNoJobIDOrEventSequence(t *testing.T) {
	t.Parallel()
	source := startBackupSource(t)
	source.submitJob()
	source.createBackup()
	for range 2 {
		source.submitJob()
		lastID := source.submitJob()
		lastSequence := source.listEvents(client.EventQuery{Last: 1})[0].Sequence
		source.restoreBackup(journal.RestoreOptions{})
		if id := source.submitJob(); id <= lastID {
			t.Errorf("the restored cluster issued %s; the one before it had reached %s", id, lastID)
		}
		events := source.listEvents(client.EventQuery{After: lastSequence})
		if len(events) != 2 || events[0].Kind != "cluster_restored" {
			t.Errorf("events after sequence %d are %+v; expected the restore and the submission", lastSequence, events)
		}
	}
}

func TestResumeListsReactivatedEntities(t *testing.T) {
	t.Parallel()
	ctx, source := t.Context(), startBackupSource(t)
	for _, name := range []messages.NodeName{"kept", "removed", "rebuilt"} {
		if nodeAgent := source.admin.joinNode(name); name != "kept" {
			nodeAgent.stop(t)
		}
	}
	job := client.Job{Command: []string{"sleep", "300"}, Resources: smallJob.Resources}
	for _, name := range []string{"kept", "deleted"} {
		testutil.Must(source.admin.CreateTrigger(ctx, client.Trigger{Name: name, Cron: "0 0 0 1 1 ? 2099", Job: job}))
	}
	blocker := testutil.Must(source.admin.Submit(ctx, client.Job{
		Command: job.Command, Resources: client.Resources{GPU: 1000},
	})).ID
	job.AfterAny = []client.AppID{blocker}
	retainedJobID := testutil.Must(source.admin.Submit(ctx, job)).ID
	source.createBackup()
	source.restoreBackup(journal.RestoreOptions{})

	a := source.admin
	list := testutil.Must(a.ResumeCluster(ctx, client.ResumeRequest{DryRun: true}))
	if len(list.Nodes) != 3 || len(list.Jobs) != 2 || len(list.Triggers) != 2 {
		t.Errorf("the dry run lists %+v; expected 3 nodes, 2 jobs and 2 triggers", list)
	}
	testutil.Must(a.Cancel(ctx, blocker))
	testutil.RequireNoError(t, a.DeleteTrigger(ctx, "deleted"))
	testutil.RequireNoError(t, a.RemoveNode(ctx, "removed"))
	testutil.RequireNoError(t, a.RemoveNode(ctx, "rebuilt"))
	a.joinNode("rebuilt")
	status := testutil.Must(a.Status(ctx))
	if !status.Suspended || !status.Ready || a.getFirstTask(retainedJobID).State != client.Pending {
		t.Errorf("before the resume, status is %+v and the task is %+v", status, a.getFirstTask(retainedJobID))
	}

	list = testutil.Must(a.ResumeCluster(ctx, client.ResumeRequest{}))
	if !slices.Equal(list.Nodes, []string{"kept"}) || !slices.Equal(list.Triggers, []string{"kept"}) ||
		len(list.Jobs) != 1 || list.Jobs[0].ID != retainedJobID {
		t.Errorf("the resume lists %+v; expected node kept, trigger kept and %s", list, retainedJobID)
	}
	a.waitForNode("kept")
	a.waitForTask(retainedJobID, "it runs", func(task client.Task) bool { return task.State == client.Running })
	if testutil.Must(a.Status(ctx)).Suspended || testutil.Must(a.ResumeCluster(ctx, client.ResumeRequest{})).Suspended {
		t.Error("the cluster is suspended after the resume")
	}
}
