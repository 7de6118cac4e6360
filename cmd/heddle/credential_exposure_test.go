//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestRedirectedSignInLinkHasMode0600(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir()}
	s.contextPath = s.getPath("data/admin.json")
	dev := newChildProcess("dev", "--data-dir", s.getPath("data"), "--listen", "127.0.0.1:0", "--nodes", "0")
	for _, command := range []*childProcess{dev, s.newProcess("ui")} {
		file := testutil.Must(os.CreateTemp(s.dir, "stdout"))
		defer file.Close()
		testutil.AssertEqual(t, "the error of chmod", file.Chmod(0o644), nil)
		command.Stdout = file
		command.start(t)
		testutil.WaitUntil(t, "the link is printed", func() bool {
			return strings.Contains(readText(t, file.Name()), "/sign-in?code=")
		})
		testutil.AssertEqual(t, "the file's mode", readFileMode(t, file.Name()), 0o600)
	}
}

func TestLoopbackContextsContainServerUID(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--nodes", "0")
	for _, s := range []userSession{admin, admin.createUser("alice")} {
		testutil.AssertContains(t, readText(t, s.contextPath), fmt.Sprintf(`"server_uid": %d`, os.Geteuid()))
	}
}
