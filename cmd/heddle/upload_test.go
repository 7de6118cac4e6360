//go:build linux

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (s userSession) listUploads() []client.StoredUpload {
	return runAndDecodeJSON[[]client.StoredUpload](s, "upload", "list")
}

func TestAJobFileUploadsPathsRelativeToItself(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	testutil.RequireNoError(t, os.MkdirAll(s.getPath("project/empty"), 0o700))
	dataPath := s.writeFile("project/data", "content\n")
	testutil.RequireNoError(t, os.Symlink("data", s.getPath("project/link")))
	s.writeFile("report.sh", "#!/bin/sh\necho \"$1\"; cd \"$HEDDLE_UPLOADS\"; cat src/main/link data; ls src/main\n")
	file := s.writeFile("job.yaml", "script: report.sh\nuploads: ['project#src/main', project/data]\n")
	testutil.AssertContains(t, s.mustRun("submit", "--dry-run", "-f", file), "src/main (tar, ")
	ownDirectoryFile := s.writeFile("project/job.yaml", "command: ['true']\nuploads: ['.#']\n")
	testutil.AssertContains(t, s.mustRun("submit", "--dry-run", "-f", ownDirectoryFile), "project (tar, ")
	testutil.RequireNoError(t, os.Remove(ownDirectoryFile))
	testutil.AssertEqual(t, "the upload count after a dry run", len(s.listUploads()), 0)

	const expectedOutput = "a b\ncontent\ncontent\ndata\nempty\nlink"
	testutil.AssertEqual(t, "the output", s.mustRun("run", "-f", file, "--", "a b"), expectedOutput)
	testutil.AssertEqual(t, "the name", s.getApp("app-1").Name, "report.sh")
	testutil.AssertContains(t, s.mustRun("app", "show", "app-1"), "report.sh 'a b'", "data (file, 8B, ")

	testutil.RequireNoError(t, os.Chtimes(dataPath, time.Unix(1, 0), time.Unix(1, 0)))
	s.mustRun("run", "-f", file)
	testutil.AssertEqual(t, "the upload count after a second run", len(s.listUploads()), 3)
}

func TestUnusableUploadsAreRejectedWithTheirCause(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	s.mustRun("config", "apply", s.writeFile("config.yaml", "uploads: {max_size: 1M}"))
	testutil.RequireNoError(t, syscall.Mkfifo(s.getPath("pipe"), 0o600))
	textFilePath := s.writeFile("text", "echo hello\n")
	testutil.RequireNoError(t, os.Mkdir(s.getPath("large"), 0o700))
	largePath := s.writeFile("large/file", strings.Repeat("x", 1<<20+1))
	for _, test := range []struct{ flags, expected string }{
		{"--script " + s.writeFile("crlf", "#!/bin/sh\r\necho\r\n"), "CRLF"},
		{"--script " + s.writeFile("bom", "\ufeff#!/bin/sh\n"), "byte-order mark"},
		{"--script " + textFilePath, "does not begin with #!"},
		{"--script " + s.dir, "is a directory"},
		{"--upload-archive " + textFilePath, "not a tar, tar.gz or zip archive"},
		{"--upload " + s.getPath("missing"), "no such file"},
		{"--upload " + s.getPath("pipe"), "pipe, socket or device"},
		{"--upload " + largePath, "upload limit of 1 MiB"},
		{"--upload " + s.getPath("large"), "upload limit of 1 MiB"},
		{"--upload " + textFilePath + "#../name", "cannot name an upload"},
		{"--upload " + textFilePath + " --upload " + largePath + "#text", "two uploads are named"},
	} {
		result := s.runCommand(strings.Fields("submit " + test.flags + " -- true")...)
		if result.status == 0 || !strings.Contains(result.stderr, test.expected) {
			t.Errorf("%s: %s; expected an error that contains %q", test.flags, result, test.expected)
		}
	}
	testutil.AssertEqual(t, "the upload count", len(s.listUploads()), 0)
}

func TestATriggerRunsItsStoredScript(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	script := admin.writeFile("nightly.sh", "#!/bin/sh\necho first \"$@\"\n")
	runTrigger := func() string {
		id := string(runAndDecodeJSON[[]client.Run](admin, "trigger", "fire", "nightly")[0].App)
		admin.mustRun("wait", id)
		return admin.mustRun("logs", id)
	}
	admin.mustRun("trigger", "create", "nightly", "--cron", "@yearly", "--overlap", "allow", "--script", script, "--",
		"x")
	admin.writeFile("nightly.sh", "#!/bin/sh\necho second \"$@\"\n")
	admin.mustRun("trigger", "update", "nightly", "--cpu", "0.5")
	testutil.AssertEqual(t, "the output", runTrigger(), "first x")
	admin.expectExit(1, `used by trigger "nightly"`, "upload", "delete", string(admin.listUploads()[0].Digest[:8]))

	admin.mustRun("trigger", "update", "nightly", "--script", script)
	testutil.AssertEqual(t, "the output with a new script", runTrigger(), "second x")
	admin.mustRun("trigger", "update", "nightly", "--", "echo", "plain")
	testutil.AssertEqual(t, "the output with a new command", runTrigger(), "plain")
}

func TestUploadsBelongToTheJobsOwner(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	ann, bob := admin.createUser("ann"), admin.createUser("bob")
	id := admin.mustRun("submit", "--as", "ann", "--cpu", "64", "--upload", admin.writeFile("input", "content"), "--",
		"true")
	testutil.AssertContains(t, ann.mustRun("upload", "list"), "input", "7B", id)
	testutil.AssertEqual(t, "the admin's upload count", len(admin.listUploads()), 0)
	testutil.AssertEqual(t, "the uploads that another user sees", len(bob.getApp(id).Job.Uploads), 0)
	bob.expectExit(1, "only an admin", "upload", "list", "--as", "ann")

	digest := string(ann.listUploads()[0].Digest)
	ann.expectExit(1, "used by the live job "+id, "upload", "delete", digest)
	ann.mustRun("cancel", id)
	ann.mustRun("upload", "delete", digest)
	ann.expectExit(1, "submit the job again with the original file", "app", "retry", id)
}

func TestAnAdminReplacesTheScriptOfAnotherUsersTrigger(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	ann := admin.createUser("ann")
	ann.mustRun("trigger", "create", "nightly", "--cron", "@yearly", "--", "true")
	admin.mustRun("trigger", "update", "nightly", "--script", admin.writeFile("new.sh", "#!/bin/sh\n"))
	testutil.AssertContains(t, ann.mustRun("upload", "list"), "new.sh", "trigger nightly")
	testutil.AssertEqual(t, "the admin's upload count", len(admin.listUploads()), 0)
}

func TestADirectoryUploadKeepsNamesThatAreNotUTF8(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	testutil.RequireNoError(t, os.MkdirAll(s.getPath("project/caf\xe9"), 0o700))
	s.writeFile("project/caf\xe9/men\xfc", "content")
	testutil.RequireNoError(t, os.Symlink("project", s.getPath("link")))
	output := s.mustRun("run", "--scratch", "--upload", s.getPath("link"), "--", "sh", "-c", "cat link/caf?/men?")
	testutil.AssertEqual(t, "the output", output, "content")
}

func TestATerminalShowsUploadProgress(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	submit := s.newProcess("submit", "--upload", s.writeFile("input", strings.Repeat("x", 1<<20)), "--", "true")
	testutil.AssertContains(t, runOnTerminal(t, submit, func(string) {}), "uploading 256K of 1M (25%): input", "app-1")
}
