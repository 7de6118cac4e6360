//go:build linux

package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// runInDirectory runs heddle as a process with a working directory and a umask, and returns its output.
func (s userSession) runInDirectory(directory, umask string, args ...string) string {
	s.t.Helper()
	command := s.newProcess(args...)
	command.Args = append([]string{"sh", "-c", "umask " + umask + `; exec "$@"`, "sh"}, command.Args...)
	command.Path, command.Dir = testutil.Must(exec.LookPath("sh")), directory
	result := command.start(s.t).waitForResult()
	if result.status != 0 {
		s.t.Fatalf("heddle %s: %s", strings.Join(args, " "), result)
	}
	return strings.TrimSpace(result.stdout)
}

func TestJobsAndTriggersInheritUmask(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	s.runInDirectory(s.dir, "077", "run", "--output", "logs/out", "--", "touch", "private")
	s.runInDirectory(s.dir, "077", "run", "--umask", "002", "--", "touch", "shared")
	s.runInDirectory(s.dir, "027", "trigger", "create", "created", "--every", "1d", "--paused", "--", "touch", "created")
	s.mustRun("trigger", "update", "created", "--retries", "1")
	s.runInDirectory(s.dir, "077", "trigger", "apply", s.writeFile("triggers.yaml", `triggers:
  - {name: applied, every: 1d, paused: true, command: [touch, applied]}
  - {name: explicit, every: 1d, paused: true, umask: 007, command: [touch, explicit]}`))
	for _, name := range []string{"created", "applied", "explicit"} {
		s.mustRun("wait", s.mustRun("trigger", "fire", name))
	}
	for name, expected := range map[string]fs.FileMode{
		"private": 0o600, "logs": 0o700, "logs/out": 0o600, "shared": 0o664, "created": 0o640, "applied": 0o600, "explicit": 0o660,
	} {
		testutil.AssertEqual(t, "the mode of "+name, readFileMode(t, s.getPath(name)), expected)
	}
	for _, invalidUmask := range []string{"8", "1777", "u=rwx", "-1", ""} {
		s.expectExit(exitUsage, "--umask", "submit", "--umask", invalidUmask, "--", "true")
	}
}

func TestResultsInMissingSubmitDirectoryAreKept(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	directory := t.TempDir()
	for name, flag := range map[string]string{"keep": "--retries=2", "discard": "--scratch"} {
		s.runInDirectory(directory, "022", "trigger", "create", name, "--every", "1d", "--paused", flag, "--", "sh", "-c",
			"echo 42 >result")
	}
	testutil.AssertEqual(t, "the error of removing the submit directory", os.Remove(directory), nil)
	s.mustRun("wait", s.mustRun("trigger", "fire", "discard"))

	id := s.mustRun("trigger", "fire", "keep")
	s.expectExit(exitFailed, "", "wait", id)
	task := s.listTasks(id)[0]
	testutil.AssertEqual(t, "the task", fmt.Sprint(task.State, " ", task.Cause, " ", task.Attempts), "failed missing_directory 1")
	message := s.getApp(id).Message
	testutil.AssertContains(t, message, directory, "--scratch")
	retainedDirectory := regexp.MustCompile(`kept in (\S+)`).FindStringSubmatch(message)[1]
	defer os.RemoveAll(retainedDirectory)
	testutil.AssertEqual(t, "the kept file", readText(t, filepath.Join(retainedDirectory, "result")), "42\n")

	otherUser := s.createUser("bob")
	if visibleMessages := otherUser.getApp(id).Message +
		otherUser.listTasks(id)[0].Message; strings.Contains(visibleMessages, directory) {
		t.Errorf("another user sees the submit directory in %q", visibleMessages)
	}
	s.expectExit(exitUsage, "--chdir", "submit", "--scratch", "--chdir", "/", "--", "true")
}

func TestImportedCrontabLineWaitsForBackgroundCommand(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	crontab := s.writeFile("jobs.crontab", "HOME="+s.dir+"\n0 1 1 1 * sh -c 'sleep 2; touch finished' >/dev/null 2>&1 &\n")
	importedTriggers := runAndDecodeJSON[[]client.Trigger](s, "trigger", "import", crontab, "--anywhere", "--paused", "--strict",
		"--umask", "027")
	s.mustRun("wait", s.mustRun("trigger", "fire", importedTriggers[0].Name))
	testutil.AssertEqual(t, "the mode of the background command's file", readFileMode(t, s.getPath("finished")), 0o640)
}
