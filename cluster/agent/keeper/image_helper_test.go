//go:build linux

package keeper

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildHelperStart returns a task with a private image. Its credential helper runs script in the working directory, and
// then prints the credentials.
func (f *imageFixture) buildHelperStart(script string) messages.Start {
	f.registry.RequireLogin("shell", "ann", "password")
	f.writeFile("config.json", `{"credsStore": "test"}`, 0o644)
	f.writeFile("docker-credential-test", fmt.Sprintf("#!/bin/sh\ncd %s\n%s\n", f.workDirectory, script)+
		`echo '{"Username": "ann", "Secret": "password"}'`, 0o755)
	command := f.buildImageStart("echo started")
	command.Process.Command[0] = "/bin/sh"
	command.Process.Env = []string{"DOCKER_CONFIG=" + f.workDirectory, "PATH=" + f.workDirectory}
	return command
}

func TestCredentialHelperHasTheTasksLimitsAndNoGPU(t *testing.T) {
	t.Parallel()
	// /dev/zero is the placeholder for a GPU.
	gpu := messages.GPUDevice{Name: "0", DeviceNumbers: []messages.DeviceNumber{{Major: 1, Minor: 5}}}
	f := newImageFixture(t, Settings{GPUDevices: []messages.GPUDevice{gpu}})
	f.requireCgroups()
	f.assertOutput(f.buildHelperStart("cat /proc/self/cgroup >cgroups; head -c 1 /dev/zero >device"), "started\n")
	keeperCgroups := readFile(fmt.Sprintf("/proc/%d/cgroup", f.getKeeperPID()))
	if cgroups := readFile(f.getPath("cgroups")); cgroups == keeperCgroups || !strings.Contains(cgroups, "/heddle-") {
		t.Errorf("the helper has the cgroups %q, expected those of a sandbox", cgroups)
	}
	// Where the keeper cannot deny devices, a task without a GPU reads one byte too.
	plainStart := f.buildImageStart("head -c 1 /dev/zero || true")
	plainStart.Process.Image = nil
	testutil.AssertEqual(t, "the bytes from the GPU", readFile(f.getPath("device")), f.runToSuccess(plainStart))
}

func TestCancellationKillsTheCredentialHelper(t *testing.T) {
	runImageWithEachIsolation(t, func(f *imageFixture) {
		// The fixture's own account has no PID namespace, so the pids are those of the host.
		f.close()
		f.options.RunsAsSelf = true
		f.open()
		id := f.startTask(f.buildHelperStart("sleep 1000 & echo $! >>pids; echo $$ >>pids; wait"))
		pids := f.waitForPIDs(2)
		f.stopTask(id, messages.CauseCancelled, time.Hour)
		testutil.WaitUntil(f, "the helper has exited", func() bool { return hasExited(pids[0]) && hasExited(pids[1]) })
	})
}

func TestPullUsesTheAccountsHomeAndSearchPath(t *testing.T) {
	env := buildPullEnvironment(environment{"HOME=/home/ann", "PATH=/bin"}, environment{"HOME=/work", "PATH=/opt/bin"})
	testutil.AssertEqual(t, "HOME", env.getVariable("HOME"), "/home/ann")
	testutil.AssertEqual(t, "PATH", env.getVariable("PATH"), "/opt/bin:/bin")
}

func TestRuntimeFailureOfOneAccountIsNoNodeFault(t *testing.T) {
	t.Parallel()
	runtimePath, err := oci.FindRuntime("")
	if err != nil || os.Getuid() != 0 {
		t.Skip("this test needs root and an OCI runtime")
	}
	f := newImageFixture(t, Settings{})
	uid := testutil.Must(findAccount(nameColumn, string(f.user))).uid
	f.writeFile("runtime", fmt.Sprintf(`#!/bin/sh
		if grep -qw %d /proc/self/uid_map; then echo rejected >&2; exit 1; fi
		exec %s "$@"`, uid, runtimePath), 0o755)
	f.close()
	f.options.OCIRuntime = f.getPath("runtime")
	f.open()
	f.assertLaunchFailure(f.buildImageStart("true"), "cannot start the container: rejected")
}
