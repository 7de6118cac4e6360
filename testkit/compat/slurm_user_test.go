//go:build compat

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startSlurmSite starts a site, and returns a user who has installed the Slurm commands. The user's scripts run under
// an unprivileged account, in a home directory that starts as a copy of homeTemplate. Nodes share the home directory
// and the software in prefix, but cannot read the user's token.
func startSlurmSite(t *testing.T, prefix, homeTemplate string) *user {
	const name, owner = "alice", "42001:100"
	s := startServers(t, "queues: [default, physics]", testkit.SiteOptions{})
	s.startNodes("HIDES_WORKSTATION=1", "SHARED_PREFIX="+prefix)
	home := s.createDirectory(name, 0o700)
	testutil.RequireNoError(t, os.CopyFS(home, os.DirFS(homeTemplate)))
	contextPath := s.writeContext(name, s.createDirectory("workstation/"+name, 0o700))
	testutil.RequireNoError(t, exec.Command("chown", "--recursive", owner, home, filepath.Dir(contextPath)).Run())
	searchPath := []string{
		filepath.Join(home, "bin"), filepath.Dir(s.binary), filepath.Join(prefix, "bin"), "/usr/bin:/bin",
	}
	u := &user{
		site: s, name: name, home: home, workingDirectory: home,
		shellCommand: []string{"setpriv", "--reuid", name, "--regid", "users", "--clear-groups", "bash", "-c"},
		environment: []string{
			"PATH=" + strings.Join(searchPath, ":"), "HOME=" + home, "USER=" + name, "SHARED_PREFIX=" + prefix,
			client.ContextVariable + "=" + contextPath,
		},
	}
	u.runScript("heddle slurm install ~/bin")
	return u
}
