//go:build linux

package main

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestDevAndUIPrintValidSignInLinks(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir()}
	s.contextPath = s.getPath("admin.json")
	dev := newChildProcess("dev", "--data-dir", s.dir, "--listen", "127.0.0.1:0", "--nodes", "0").start(t)
	linkPattern := regexp.MustCompile(`\n(http://\S+code=(\S+))\n`)
	testutil.WaitUntil(t, "dev prints a link", func() bool { return linkPattern.MatchString(dev.stdout.String()) })
	linkMatch := linkPattern.FindStringSubmatch(dev.stdout.String())
	testutil.AssertEqual(t, "the code is in the log", strings.Contains(dev.stderr.String(), linkMatch[2]), false)

	for link, viewer := range map[string]string{
		linkMatch[1]:                      `data-admin="true"`,
		s.createUser("ann").mustRun("ui"): `data-user="ann" data-admin="false"`,
	} {
		response := testutil.Must((&http.Client{Jar: testutil.Must(cookiejar.New(nil))}).Get(link))
		testutil.AssertContains(t, string(testutil.Must(io.ReadAll(response.Body))), viewer)
		response.Body.Close()
	}

	testutil.AssertEqual(t, "a link through a tunnel", strings.HasPrefix(s.mustRun("ui", "--server",
		"http://localhost:8000/"), "http://localhost:8000/sign-in?code="), true)
	s.expectExit(2, "use a URL", "ui", "--server", "head2:7460")
}
