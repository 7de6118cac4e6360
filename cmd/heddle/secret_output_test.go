//go:build linux

package main

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func readFileMode(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	testutil.RequireNoError(t, err)
	return info.Mode().Perm()
}

func TestSecretsAreWrittenWithMode0600(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--nodes", "0")
	createPublicFile := func(name string) *os.File {
		file := testutil.Must(os.Create(s.getPath(name)))
		t.Cleanup(func() { file.Close() })
		testutil.AssertEqual(t, "the error of chmod", file.Chmod(0o644), nil)
		return file
	}
	path := createPublicFile("token.txt").Name()
	result := s.expectExit(0, "wrote "+path, "node", "token", "--out", path, "--json")
	token := strings.TrimSpace(readText(t, path))
	if _, err := identity.ParseJoinToken(token); err != nil || strings.Contains(result.stdout+result.stderr, token) {
		t.Errorf("the file is invalid (%v), or the token was printed: %s", err, result)
	}
	testutil.AssertEqual(t, "the mode of --out", readFileMode(t, path), 0o600)
	s.expectExit(exitFailed, "not a regular file", "node", "token", "--out", s.dir)

	for _, args := range [][]string{{"node", "token"}, {"backup", "-"}} {
		file, command := createPublicFile(args[0]), s.newProcess(args...)
		command.Stdout = file
		testutil.AssertEqual(t, "the exit status", command.start(t).waitForResult().status, 0)
		testutil.AssertEqual(t, "the mode of the redirected output of "+args[0], readFileMode(t, file.Name()), 0o600)
	}
}
