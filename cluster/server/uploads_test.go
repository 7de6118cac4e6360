package server_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/storage/artifact"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// createJobWithUpload returns a job that uploads a new file, and the file's random content.
func createJobWithUpload(t *testing.T, byteCount int) (client.Job, []byte) {
	content, path := make([]byte, byteCount), filepath.Join(t.TempDir(), "input")
	rand.Read(content)
	testutil.RequireNoError(t, os.WriteFile(path, content, 0o600))
	return client.Job{Command: []string{"true"}, Uploads: []client.Upload{{Path: path}}}, content
}

func assertStoredContent(t *testing.T, s *server.Server, upload client.Upload, expected []byte) {
	t.Helper()
	store := testutil.Must(s.WaitForTerm(t.Context())).Artifacts
	reader, err := store.Open(t.Context(), messages.ArtifactDigest(upload.Digest))
	testutil.RequireNoError(t, err)
	defer reader.Close()
	testutil.AssertEqual(t, "the content matches", bytes.Equal(testutil.Must(io.ReadAll(reader)), expected), true)
}

func openArtifactStream(t *testing.T, s *server.Server) jetstream.Stream {
	conn := testutil.Must(s.Connect())
	t.Cleanup(conn.Close)
	return testutil.Must(testutil.Must(jetstream.New(conn)).Stream(t.Context(), artifact.StreamName))
}

func TestABackupContainsTheUploadsOfLiveJobsAndTriggers(t *testing.T) {
	t.Parallel()
	ctx, source := t.Context(), startBackupSource(t)
	var jobs []client.Job
	var contents [][]byte
	for _, byteCount := range []int{1<<20 + 1, 0, 100} {
		job, content := createJobWithUpload(t, byteCount)
		jobs, contents = append(jobs, testutil.Must(source.admin.StoreUploads(ctx, job))), append(contents, content)
	}
	testutil.Must(source.admin.Submit(ctx, jobs[0]))
	testutil.Must(source.admin.CreateTrigger(ctx, client.Trigger{Name: "yearly", Cron: "@yearly", Job: jobs[1]}))
	source.createBackup()
	testutil.AssertEqual(t, "the upload count", testutil.Must(journal.Inspect(bytes.NewReader(source.backup))).Uploads,
		2)
	_, err := journal.Inspect(bytes.NewReader(source.backup[:len(source.backup)-1000]))
	testutil.AssertError(t, err, "damaged")

	source.restoreBackup(journal.RestoreOptions{})
	assertStoredContent(t, source.server, jobs[0].Uploads[0], contents[0])
	assertStoredContent(t, source.server, jobs[1].Uploads[0], contents[1])
	_, err = source.admin.Submit(ctx, jobs[2])
	testutil.AssertError(t, err, "is not stored")
}

func TestUploadsAreStoredInAnExternalNATS(t *testing.T) {
	t.Parallel()
	url, port, _ := startNATS(t, "sync_interval: always")
	s := startServer(t, server.Options{NATS: broker.External{URL: url, Monitors: []string{port}}})
	job, content := createJobWithUpload(t, 2<<20)
	storedJob := testutil.Must(newAdminClient(t, s.Context()).StoreUploads(t.Context(), job))
	assertStoredContent(t, s, storedJob.Uploads[0], content)
}

func TestContentThatDoesNotMatchItsDigestIsRejectedAndDeleted(t *testing.T) {
	t.Parallel()
	s := startServer(t, server.Options{})
	testutil.Must(s.WaitForTerm(t.Context()))
	address := s.Context().Servers[0] + "/v1/uploads/" + strings.Repeat("a", 64)
	request := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodPut, address,
		strings.NewReader("text")))
	request.Header.Set("Authorization", "Bearer "+s.Context().Token)
	response := testutil.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	testutil.AssertContains(t, string(testutil.Must(io.ReadAll(response.Body))), `"invalid"`, "has the digest")
	stream := openArtifactStream(t, s)
	testutil.WaitUntil(t, "the object is deleted", func() bool {
		return testutil.Must(stream.Info(t.Context())).State.Msgs == 0
	})
}

func TestAKnownUploadIsSkippedUnlessItsContentIsLost(t *testing.T) {
	t.Parallel()
	s := startServer(t, server.Options{})
	admin, transferCount := newAdminClient(t, s.Context()), 0
	admin.OnUploadProgress = func(progress client.UploadProgress) {
		if progress.IsDone {
			transferCount++
		}
	}
	job, content := createJobWithUpload(t, 1<<20)
	testutil.Must(admin.Submit(t.Context(), job))
	testutil.Must(admin.Submit(t.Context(), job))
	testutil.AssertEqual(t, "the transfer count", transferCount, 1)

	testutil.RequireNoError(t, openArtifactStream(t, s).DeleteMsg(t.Context(), 1))
	backup := testutil.Must(admin.Backup(t.Context()))
	defer backup.Close()
	testutil.AssertEqual(t, "the backup's upload count", testutil.Must(journal.Inspect(backup)).Uploads, 0)
	assertStoredContent(t, s, testutil.Must(admin.StoreUploads(t.Context(), job)).Uploads[0], content)
	testutil.AssertEqual(t, "the transfer count", transferCount, 2)
}

func TestAFileThatChangesDuringItsUploadIsAnError(t *testing.T) {
	t.Parallel()
	admin := newAdminClient(t, startServer(t, server.Options{}).Context())
	for _, newSize := range []int64{0, 3 << 20} {
		job, _ := createJobWithUpload(t, 2<<20)
		admin.OnUploadProgress = func(client.UploadProgress) { _ = os.Truncate(job.Uploads[0].Path, newSize) }
		_, err := admin.Submit(t.Context(), job)
		testutil.AssertError(t, err, "changed")
	}
}
