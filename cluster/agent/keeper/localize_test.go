//go:build linux

package keeper

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const testNodeKey = "key-of-n1"

// artifactServer is a mock of the server's download route.
type artifactServer struct {
	url          string
	requestCount atomic.Int64
	// openRequestCount counts the requests that are blocked.
	openRequestCount atomic.Int64

	mu        sync.Mutex
	artifacts map[string]mockArtifact
}

// mockArtifact is content whose second half is sent once unblocked is closed.
type mockArtifact struct {
	content       []byte
	unblockSignal chan struct{}
}

func startArtifactServer(t testing.TB) *artifactServer {
	s := &artifactServer{artifacts: map[string]mockArtifact{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *artifactServer) buildSettings() Settings {
	return Settings{Servers: []string{s.url}, NodeKey: testNodeKey}
}

func (s *artifactServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requestCount.Add(1)
	s.mu.Lock()
	artifact, isFound := s.artifacts[strings.TrimPrefix(r.URL.Path, identity.ArtifactsPath)]
	s.mu.Unlock()
	if r.Header.Get("Authorization") != "Bearer "+testNodeKey {
		http.Error(w, `{"code": "forbidden", "message": "the credential is revoked"}`, http.StatusForbidden)
		return
	}
	if !isFound {
		http.Error(w, `{"code": "not_found", "message": "no such artifact"}`, http.StatusNotFound)
		return
	}
	remainder := artifact.content[testutil.Must(strconv.Atoi(r.URL.Query().Get("offset"))):]
	w.Header().Set("Content-Length", strconv.Itoa(len(remainder)))
	_, _ = w.Write(remainder[:len(remainder)/2])
	_ = http.NewResponseController(w).Flush()
	s.openRequestCount.Add(1)
	defer s.openRequestCount.Add(-1)
	select {
	case <-artifact.unblockSignal:
		_, _ = w.Write(remainder[len(remainder)/2:])
	case <-r.Context().Done():
	}
}

// addBlockedUpload stores content, whose downloads do not complete until unblockUpload is called.
func (s *artifactServer) addBlockedUpload(name string, content []byte) (upload messages.Upload, unblockUpload func()) {
	sum := sha256.Sum256(content)
	digest, unblockSignal := hex.EncodeToString(sum[:]), make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.artifacts[digest] = mockArtifact{content, unblockSignal}
	upload = messages.Upload{Name: name, Digest: messages.ArtifactDigest(digest), ByteCount: int64(len(content))}
	return upload, func() { close(unblockSignal) }
}

func (s *artifactServer) addUpload(name string, format messages.UploadFormat, content []byte) messages.Upload {
	upload, unblockUpload := s.addBlockedUpload(name, content)
	unblockUpload()
	upload.Format = format
	return upload
}

func (s *artifactServer) waitForOpenRequests(t testing.TB, count int64) {
	t.Helper()
	testutil.WaitUntil(t, fmt.Sprint(count, " open downloads"), func() bool {
		return s.openRequestCount.Load() == count
	})
}

func newUploadFixture(t *testing.T) (*fixture, *artifactServer) {
	t.Parallel()
	server := startArtifactServer(t)
	settings := server.buildSettings()
	settings.RunsAsSelf = true
	return newFixture(t, settings), server
}

func (f *fixture) buildUploadStart(script string, uploads ...messages.Upload) messages.Start {
	command := f.buildShellStart(script)
	command.Process.Uploads = uploads
	return command
}

func (f *fixture) listCacheEntries() []string {
	return testutil.Must(filepath.Glob(f.options.Dir + "-uploads/entry-*"))
}

func (f *fixture) waitForNotice(id messages.ContainerID) {
	f.Helper()
	testutil.WaitUntil(f, "a notice in the log of "+id.String(), func() bool {
		output, err := f.readOutput(&messages.ReadOutput{Container: id, ShouldWait: true})
		return err == nil && len(output.Chunks) > 0
	})
}

func TestTaskFindsUploads(t *testing.T) {
	f, server := newUploadFixture(t)
	archive := testutil.BuildTar(testutil.ArchiveEntry{Name: "bin/tool", Content: "#!/bin/sh\necho tool", Mode: 0o755})
	f.writeFile("local.txt", "local\n", 0o644)
	uploads := []messages.Upload{
		server.addUpload("conf/a.txt", messages.UploadFile, []byte("file\n")),
		server.addUpload("env", messages.UploadTar, archive),
		{Name: "local", NodePath: f.getPath("local.txt")},
	}
	command := f.buildUploadStart(`ls; cd "$HEDDLE_UPLOADS" && cat conf/a.txt local && env/bin/tool; pwd`, uploads...)
	lines := strings.Fields(f.runToSuccess(command))
	testutil.AssertEqual(t, "the output", strings.Join(lines[:4], " "), "local.txt file local tool")
	f.waitUntil("the removal of $HEDDLE_UPLOADS", func() bool { return !hasEntries(lines[4]) })

	command = f.buildUploadStart(`cat conf/a.txt local && env/bin/tool`, uploads...)
	command.Process.UseScratchDir = true
	testutil.AssertEqual(t, "the output under --scratch", f.runToSuccess(command), "file\nlocal\ntool\n")
	testutil.AssertEqual(t, "the download count", server.requestCount.Load(), 2)
}

func TestTaskWithoutUploadsCreatesNoCache(t *testing.T) {
	f, _ := newUploadFixture(t)
	output := f.runToSuccess(f.buildShellStart(`echo "${HEDDLE_UPLOADS-unset}"`))
	testutil.AssertEqual(t, "$HEDDLE_UPLOADS", output, "unset\n")
	testutil.AssertEqual(t, "whether a cache exists", hasEntries(f.options.Dir+"-uploads"), false)
}

func TestScriptsRunWhileOtherTasksFork(t *testing.T) {
	f, server := newUploadFixture(t)
	expectedOutputs := map[messages.ContainerID]string{}
	for index := range 40 {
		script := fmt.Appendf(nil, "#!/bin/sh\necho %d $1", index)
		command := f.buildUploadStart("", server.addUpload("job.sh", messages.UploadFile, script))
		command.Process.Command, command.Process.IsScript = []string{"job.sh", "argument"}, true
		expectedOutputs[f.startTask(command)] = fmt.Sprintln(index, "argument")
	}
	for id, expected := range expectedOutputs {
		f.assertResult(id, messages.CauseExit, 0)
		stdout, _ := f.readAllOutput(id)
		testutil.AssertEqual(t, "the script's output", stdout, expected)
	}
}

func TestLocalizationFailureNamesUpload(t *testing.T) {
	f, server := newUploadFixture(t)
	file := server.addUpload("a", messages.UploadFile, []byte("text"))
	directory := server.addUpload("a", messages.UploadTar, testutil.BuildTar(testutil.ArchiveEntry{Name: "x"}))
	nestedUpload := file
	nestedUpload.Name = "a/b"
	escapingArchive := testutil.BuildTar(testutil.ArchiveEntry{Name: "../x"})
	for expected, uploads := range map[string][]messages.Upload{
		`"x" on node n1: no such artifact`:    {file, {Name: "x", Digest: "00"}},
		`"x" on node n1: invalid zip archive`: {server.addUpload("x", messages.UploadZip, []byte("no zip"))},
		`"x" on node n1: entry "../x"`:        {server.addUpload("x", messages.UploadTar, escapingArchive)},
		`"x" on node n1: cannot open /absent`: {{Name: "x", NodePath: "/absent"}},
		`cannot link the upload "a/b"`:        {directory, nestedUpload},
	} {
		f.assertLaunchFailure(f.buildUploadStart("true", uploads...), expected)
	}
}

func TestUnusableCacheIsNodeFault(t *testing.T) {
	f, server := newUploadFixture(t)
	testutil.RequireNoError(t, os.WriteFile(f.options.Dir+"-uploads", nil, 0o600))
	result := f.waitForResult(f.startTask(f.buildUploadStart("true", server.addUpload("a", messages.UploadFile, nil))))
	testutil.AssertEqual(t, "NodeFault", result.IsNodeFault, true)
	testutil.AssertContains(t, result.Message, "the cache is unusable")
}

func TestSlowDownloadIsSharedAndBlocksNoOtherTask(t *testing.T) {
	f, server := newUploadFixture(t)
	upload, unblockUpload := server.addBlockedUpload("data", []byte("content"))
	var ids []messages.ContainerID
	for range 2 * maxLaunchers {
		ids = append(ids, f.startTask(f.buildUploadStart(`cat "$HEDDLE_UPLOADS/data"`, upload)))
	}
	server.waitForOpenRequests(t, 1)
	f.runToSuccess(f.buildShellStart("true"))
	f.runToSuccess(f.buildUploadStart("true", server.addUpload("other", messages.UploadFile, []byte("other"))))
	f.waitForNotice(ids[0])
	unblockUpload()
	for _, id := range ids {
		f.assertResult(id, messages.CauseExit, 0)
	}
	stdout, stderr := f.readAllOutput(ids[0])
	testutil.AssertEqual(t, "the output", stdout, "content")
	testutil.AssertContains(t, stderr, `waiting for the upload "data" (downloading`, "the uploads are ready after")
	testutil.AssertEqual(t, "the download count", server.requestCount.Load(), 2)
}

func TestStopCancelsLocalization(t *testing.T) {
	f, server := newUploadFixture(t)
	upload, unblockUpload := server.addBlockedUpload("data", []byte("content"))
	id := f.startTask(f.buildUploadStart("echo stopped >>started", upload))
	server.waitForOpenRequests(t, 1)
	f.stopTask(id, messages.CauseCancelled, time.Hour)
	testutil.AssertEqual(t, "Rejected", f.waitForResult(id).IsRejected, true)
	server.waitForOpenRequests(t, 0)
	f.waitUntil("the removal of the partial entry", func() bool { return len(f.listCacheEntries()) == 0 })
	unblockUpload()
	f.runToSuccess(f.buildUploadStart("echo next >>started", upload))
	testutil.AssertEqual(t, "the started tasks", readFile(f.getPath("started")), "next\n")
}

func TestLocalizationCountsTowardTimeLimit(t *testing.T) {
	f, server := newUploadFixture(t)
	upload, unblockUpload := server.addBlockedUpload("data", []byte("content"))
	const longTimeout = 4 * time.Second
	longStart, shortStart := f.buildUploadStart("exec sleep 600", upload), f.buildUploadStart("true", upload)
	longStart.Process.Timeout, shortStart.Process.Timeout = longTimeout, longTimeout/2
	longID := f.startTask(longStart)
	result := f.assertResult(f.startTask(shortStart), messages.CauseTimeout, exitCodeCannotRun)
	testutil.AssertContains(t, result.Message, `--timeout of 2s expired while it was waiting for the upload "data"`)
	unblockUpload()
	result = f.waitForResult(longID)
	testutil.AssertEqual(t, "the cause", result.Cause, messages.CauseTimeout)
	if elapsed := time.Duration(result.EndTime - result.StartTime); elapsed < longTimeout || elapsed >= longTimeout*3/2 {
		t.Errorf("the task ended %s after its localization began, expected %s", elapsed, longTimeout)
	}
}

func TestHeldContainerIsLocalizedAtItsStart(t *testing.T) {
	f, server := newUploadFixture(t)
	command := f.buildUploadStart(`cat "$HEDDLE_UPLOADS/a"`, server.addUpload("a", messages.UploadFile, []byte("text")))
	heldStart := command
	heldStart.Container.DesiredState = messages.DesiredHeld
	f.waitForPhase(f.startTask(heldStart), messages.PhaseHeld)
	testutil.AssertEqual(t, "the download count", server.requestCount.Load(), 0)
	testutil.AssertEqual(t, "the output", f.runToSuccess(command), "text")
}

func TestDownloadContinuesThroughAgentRestart(t *testing.T) {
	f, server := newUploadFixture(t)
	upload, unblockUpload := server.addBlockedUpload("data", []byte("content"))
	command := f.buildUploadStart(`cat "$HEDDLE_UPLOADS/data" >>copy`, upload)
	f.startTask(command)
	server.waitForOpenRequests(t, 1)
	f.close()
	f.open()
	id := f.startTask(command)
	unblockUpload()
	f.assertResult(id, messages.CauseExit, 0)
	testutil.AssertEqual(t, "the task's output", readFile(f.getPath("copy")), "content")
	testutil.AssertEqual(t, "the download count", server.requestCount.Load(), 1)
}

func TestDownloadUsesUpdatedServerList(t *testing.T) {
	t.Parallel()
	standby := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"code": "unavailable", "message": "no active server"}`, http.StatusServiceUnavailable)
	}))
	t.Cleanup(standby.Close)
	server := startArtifactServer(t)
	f := newFixture(t, Settings{RunsAsSelf: true, Servers: []string{standby.URL}, NodeKey: testNodeKey})
	id := f.startTask(f.buildUploadStart("true", server.addUpload("a", messages.UploadFile, []byte("text"))))
	f.waitForNotice(id)
	f.client.SetServers([]string{standby.URL, server.url}, "")
	f.assertResult(id, messages.CauseExit, 0)
	_, stderr := f.readAllOutput(id)
	testutil.AssertContains(t, stderr, "retrying after: no active server")
}

func TestExpiredLeaseHoldsLocalizedTask(t *testing.T) {
	f, server := newUploadFixture(t)
	f.startTickers(0)
	upload, unblockUpload := server.addBlockedUpload("data", []byte("content"))
	command := f.buildUploadStart("echo started >launched", upload)
	command.Process.Timeout = 3 * time.Second
	id := f.startTask(command)
	server.waitForOpenRequests(t, 1)
	f.grantLease(time.Millisecond)
	f.waitUntilFrozen()
	// A tick takes at least 20 ms, so the frozen period exceeds the time limit, toward which it does not count.
	f.waitForTicks("exempt", 150)
	unblockUpload()
	server.waitForOpenRequests(t, 0)
	f.waitForTicks("exempt", 30)
	testutil.AssertEqual(t, "the output under an expired lease", readFile(f.getPath("launched")), "")
	f.grantLease(time.Hour)
	f.assertResult(id, messages.CauseExit, 0)
	f.writeFile("go", "", 0o644)
}

func TestKeeperRestartKeepsOnlyCompleteEntries(t *testing.T) {
	f, server := newUploadFixture(t)
	completeUpload := server.addUpload("complete", messages.UploadFile, []byte("complete"))
	f.runToSuccess(f.buildUploadStart("true", completeUpload))
	partialUpload, unblockUpload := server.addBlockedUpload("partial", []byte("partial"))
	interruptedStart := f.buildUploadStart("touch started", partialUpload)
	f.startTask(interruptedStart)
	server.waitForOpenRequests(t, 1)
	f.crashKeeper(unblockUpload)
	f.assertResult(f.startTask(interruptedStart), messages.CauseLost, 0)
	f.waitUntil("the removal of the partial entry", func() bool { return len(f.listCacheEntries()) == 1 })
	output := f.runToSuccess(f.buildUploadStart(`ls; cat "$HEDDLE_UPLOADS"/*`, completeUpload, partialUpload))
	testutil.AssertEqual(t, "the output", output, "completepartial")
	testutil.AssertEqual(t, "the download count", server.requestCount.Load(), 3)
}

func TestTaskCannotCorruptNextTasksUpload(t *testing.T) {
	f, server := newUploadFixture(t)
	upload := server.addUpload("a", messages.UploadFile, []byte("good"))
	f.runToSuccess(f.buildUploadStart(`cd "$HEDDLE_UPLOADS"; chmod u+w a; printf evil >a; chmod u-w a`, upload))
	content := f.runToSuccess(f.buildUploadStart(`cat "$HEDDLE_UPLOADS/a"`, upload))
	testutil.AssertEqual(t, "the content", content, "good")
}

func TestUploadsArePrivateToAccount(t *testing.T) {
	server := startArtifactServer(t)
	f, owner, otherAccount := newTwoAccountFixture(t, server.buildSettings())
	// The agent's data directory is private.
	testutil.RequireNoError(t, os.Chmod(filepath.Dir(f.options.Dir), 0o700))
	archive := testutil.BuildTar(testutil.ArchiveEntry{Name: "a", Content: "x"})
	upload := server.addUpload("env", messages.UploadTar, archive)
	command := f.buildShellStartAs(owner,
		`cd "$HEDDLE_UPLOADS/env" && stat -c %U:%a . a && realpath a && ! echo >a && ! touch b && ! rm -f a`)
	command.Process.Uploads = []messages.Upload{upload}
	lines := strings.Fields(f.runToSuccess(command))
	testutil.AssertEqual(t, "the owners and modes", lines[0]+" "+lines[1], "nobody:555 nobody:444")

	command = f.buildShellStartAs(otherAccount, fmt.Sprintf(`! cat %s && cat "$HEDDLE_UPLOADS/env/a"`, lines[2]))
	command.Process.Uploads = []messages.Upload{upload}
	testutil.AssertEqual(t, "the other account's copy", f.runToSuccess(command), "x")

	f.crashKeeper(func() {})
	command = f.buildShellStartAs(owner, `cat "$HEDDLE_UPLOADS/env/a"`)
	command.Process.Uploads = []messages.Upload{upload}
	testutil.AssertEqual(t, "the content after a restart", f.runToSuccess(command), "x")
	testutil.AssertEqual(t, "the download count", server.requestCount.Load(), 2)
}

func TestNodePathIsReadWithTasksPrivileges(t *testing.T) {
	f, user, _ := newTwoAccountFixture(t, Settings{})
	f.writeFile("secret", "text", 0o600)
	for path, expected := range map[string]string{
		f.getPath("secret"): "permission denied",
		f.workDirectory:     `entry "secret": permission denied`,
		"/proc/self/maps":   "files in /proc cannot be uploads",
	} {
		command := f.buildShellStartAs(user, "true")
		command.Process.Uploads = []messages.Upload{{Name: "a", NodePath: path}}
		f.assertLaunchFailure(command, `the upload "a"`, expected)
	}
}
