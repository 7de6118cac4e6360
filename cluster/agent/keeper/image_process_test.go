//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// readyScript creates the file that waitUntilReady waits for.
const readyScript = "echo >ready; "

func (f *imageFixture) waitUntilReady() {
	f.Helper()
	testutil.WaitUntilPresence(f, f.getPath("ready"), true)
}

func TestImageTaskHasTheAttributesOfAPlainTask(t *testing.T) {
	const script = `id -u; id -un; id -gn; echo $HOME $USER; umask; cat /proc/self/limits /etc/hosts
		grep '^Sig[BI]' /proc/self/status; ls /proc/self/fd; readlink /proc/self/ns/net; pwd; echo text >/dev/stdout`
	runImageWithEachIsolation(t, func(f *imageFixture) {
		imageStart, plainStart := f.buildImageStart(script), f.buildImageStart(script)
		plainStart.Process.Image = nil
		plainStart.Process.Umask = messages.NewUmask(0o027)
		imageStart.Process.Umask = plainStart.Process.Umask
		f.assertOutput(imageStart, f.runToSuccess(plainStart))
		f.assertOutput(f.buildImageStart("cat /proc/self/oom_score_adj"), fmt.Sprintln(oomScoreUnlimited))
	})
}

func TestImageTaskStaysInItsCgroupWithoutPrivileges(t *testing.T) {
	t.Parallel()
	// The keeper's own account could create cgroups.
	f := newImageFixture(t, Settings{RunsAsSelf: true})
	f.requireCgroups()
	id := f.startTask(f.buildImageStart("cat /proc/self/cgroup /proc/self/status >status; " + readyScript + waitScript))
	f.waitUntilReady()
	status := readFile(f.getPath("status"))
	testutil.AssertContains(t, status, "CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1")
	if strings.Contains(status, "heddle-app-") || !strings.Contains(status, "/heddle-") {
		t.Errorf("the task is not in the keeper's cgroup, or is in one of the runtime:\n%s", status)
	}
	f.writeFile("go", "", 0o644)
	f.assertResult(id, messages.CauseExit, 0)
}

func TestImageTaskReportsItsExit(t *testing.T) {
	runImageWithEachIsolation(t, func(f *imageFixture) {
		f.assertResult(f.startTask(f.buildImageStart("exit 143")), messages.CauseExit, 143)
		result := f.assertResult(f.startTask(f.buildImageStart("kill -TERM 1; kill -SEGV $$")), messages.CauseSignal, 139)
		testutil.AssertEqual(f, "the message", result.Message, "ended by SIGSEGV")
		command := f.buildImageStart("dd if=/dev/zero of=/dev/null bs=32M count=8")
		result = f.assertResult(f.startTask(command), messages.CauseExit, 0)
		if result.PeakMem < 32 || result.PeakMem > 60 || result.CPUTime == 0 {
			f.Errorf("the peak memory is %s and the CPU time is %s, expected about 32M", result.PeakMem, result.CPUTime)
		}
		command = f.buildImageStart(allocate128MiBScript)
		command.Process.EnforceMem = true
		testutil.AssertEqual(f, "the cause", f.waitForResult(f.startTask(command)).Cause, messages.CauseOutOfMemory)
	})
}

func TestImageTaskReportsLaunchFailures(t *testing.T) {
	f := newDefaultImageFixture(t)
	f.pushImage(imagetest.Spec{Layers: []imagetest.Layer{imagetest.BuildLayer(
		imagetest.File("data", "text"), imagetest.Executable("script", "#!/bin/absent\n"),
	)}})
	for program, expected := range map[string]struct {
		exitCode int32
		message  string
	}{
		"sort":          {exitCodeNotFound, "in the image " + string(f.reference)},
		"/usr/bin/sort": {exitCodeNotFound, "/usr/bin/sort was not found in the image"},
		"/script":       {exitCodeNotFound, "the interpreter"},
		"/data":         {exitCodeCannotRun, "is not executable"},
		"":              {exitCodeCannotRun, "neither an entry point nor a command"},
	} {
		command := f.buildImageStart("")
		command.Process.Command = strings.Fields(program)
		result := f.assertResult(f.startTask(command), messages.CauseLaunchFailed, expected.exitCode)
		testutil.AssertContains(t, result.Message, expected.message)
	}
	// The runtime rejects this mount, which is not the node's fault.
	f.assertLaunchFailure(f.buildImageStart("", messages.Mount{HostPath: f.workDirectory, Path: "/data/directory"}),
		"cannot start the container", "/data/directory")
}

func TestImageConfigApplies(t *testing.T) {
	f := newDefaultImageFixture(t)
	f.pushImage(imagetest.Spec{
		Layers: []imagetest.Layer{imagetest.BuildLayer(imagetest.Executable("app/main", "#!/bin/sh\necho $PWD $*"))},
		Config: v1.Config{
			Env: []string{"PATH=/app:/bin", "A=image", "B=image"}, WorkingDir: "/app",
			Entrypoint: []string{"./main", "first"}, Cmd: []string{"second"},
		},
	})
	command := f.buildImageStart("main $A $B")
	command.Process.Env = []string{"B=job"}
	f.assertOutput(command, f.workDirectory+" image job\n")
	command = f.buildImageStart("")
	command.Process.Command = nil
	f.assertOutput(command, "/app first second\n")
}

func TestImageTaskIsStoppedLikeAPlainTask(t *testing.T) {
	runImageWithEachIsolation(t, func(f *imageFixture) {
		id := f.startTask(f.buildImageStart(readyScript + "exec sleep 600"))
		f.waitUntilReady()
		f.stopTask(id, messages.CauseCancelled, time.Hour)
		f.assertResult(id, messages.CauseCancelled, 143)

		id = f.startTask(f.buildImageStart(`trap "echo TERM >>signals" TERM; ` + signalLoggerScript))
		f.waitForSignals("ready", 2)
		f.callKeeper(&messages.SignalContainer{
			Container: id, Request: messages.SignalRequest{ID: "a", Signal: "USR1", Target: messages.SignalMain},
		})
		f.waitForSignals("main-USR1", 1)
		f.callKeeper(&messages.SignalContainer{
			Container: id, Request: messages.SignalRequest{ID: "b", Signal: "USR2", Target: messages.SignalAll},
		})
		f.waitForSignals("USR2", 2)
		f.stopTask(id, messages.CausePreempted, time.Hour)
		f.waitForSignals("TERM", 1)
		f.stopTask(id, messages.CausePreempted, 0)
		f.assertResult(id, messages.CausePreempted, 137)
		testutil.AssertEqual(f, "the deliveries", f.countSignals("USR")+f.countSignals("TERM"), 4)
	})
}

func TestChildrenOutliveTheMainProcessInAnImage(t *testing.T) {
	runImageWithEachIsolation(t, func(f *imageFixture) {
		command := f.buildImageStart(`(while kill -0 $$ 2>/dev/null; do sleep 0.02; done; echo child) & exit 0`)
		command.Process.WaitForChildren = true
		f.assertOutput(command, "child\n")
		result := f.assertResult(f.startTask(f.buildImageStart("sleep 600 &")), messages.CauseExit, 0)
		testutil.AssertContains(f, result.Message, "1 remaining process was killed")
	})
}

func TestExpiredLeaseFreezesAnImageTask(t *testing.T) {
	runImageWithEachIsolation(t, func(f *imageFixture) {
		f.grantLease(time.Hour)
		exemptStart := f.buildImageStart(buildTickingScript("exempt"))
		exemptStart.Process.IsLeaseExempt = true
		f.startTask(exemptStart)
		id := f.startTask(f.buildImageStart(buildTickingScript("covered")))
		f.waitForTicks("covered", 4)
		f.grantLease(time.Nanosecond)
		f.waitUntilFrozen()
		f.grantLease(time.Hour)
		f.waitForTicks("covered", 4)
		f.writeFile("go", "", 0o644)
		f.assertResult(id, messages.CauseExit, 0)
	})
}

func TestImageTaskSurvivesTheAgentButNotTheKeeper(t *testing.T) {
	f := newDefaultImageFixture(t)
	command := f.buildImageStart("echo private >/note; " + readyScript + waitScript + "cat /note")
	command.Container.ID.App = 7_000_000 + messages.AppID(f.getKeeperPID())
	id := f.startTask(command)
	f.waitUntilReady()
	f.close()
	f.open()
	testutil.AssertEqual(t, "the step's stdout", f.runStep(buildShellStep(id, 1, "cat /note", 1))[0].stdout, "private\n")
	pattern := filepath.Join(os.TempDir(), "heddle-"+id.App.String()+"-*")
	testutil.AssertEqual(t, "the count of bundles", len(testutil.Must(filepath.Glob(pattern))), 1)
	f.crashKeeper(func() {})
	testutil.AssertEqual(t, "the cause", f.waitForResult(id).Cause, messages.CauseLost)
	testutil.WaitUntil(t, "the bundle is removed", func() bool { return len(testutil.Must(filepath.Glob(pattern))) == 0 })
}

func TestStepsRunInTheImage(t *testing.T) {
	runImageWithEachIsolation(t, func(f *imageFixture) {
		command := f.buildImageStart("")
		command.Container.IsIdle = true
		id := f.startTask(command)
		step := buildShellStep(id, 1, `read line; echo $line $(ls /usr/bin/sort 2>&-); readlink /proc/self/ns/user >&2
			sleep 600 >/dev/null 2>&1 & exit $HEDDLE_STEP_RANK`, 2)
		step.Ranks[0].AttachStdin, step.Ranks[1].AttachStdin = true, true
		f.callKeeper(step)
		f.callKeeper(&messages.WriteStdin{Container: id, Step: 1, WriterId: "test", Data: []byte("input\n"), IsEOF: true})
		results := f.readStep(step)
		for index, result := range results {
			testutil.AssertEqual(f, "stdout", result.stdout, "input\n")
			testutil.AssertEqual(f, "the user namespace", result.stderr, results[0].stderr)
			testutil.AssertEqual(f, "the exit code", result.exit.ExitCode, int32(index))
		}

		step = buildShellStep(id, 2, "", 1)
		step.Dir = "/absent"
		testutil.AssertContains(f, f.runStep(step)[0].exit.Message, "working directory /absent in the image")

		step = buildShellStep(id, 3, "stty size; tty; "+readyScript+"exec sleep 600", 1)
		step.Terminal, step.Ranks[0].AttachStdin = &messages.WindowSize{Rows: 24, Columns: 100}, true
		f.callKeeper(step)
		f.waitUntilReady()
		f.callKeeper(&messages.WriteStdin{Container: id, Step: 3, WriterId: "test", Data: []byte("\x03")})
		result := f.readStep(step)[0]
		testutil.AssertContains(f, result.stdout, "24 100\r\n/dev/pts/0\r\n")
		testutil.AssertEqual(f, "the exit code after Ctrl-C", result.exit.ExitCode, 130)

		step = buildShellStep(id, 4, "exec sleep 600", 1)
		f.callKeeper(step)
		f.callKeeper(&messages.SignalStep{Container: id, Step: 4, Signal: "SIGTERM"})
		testutil.AssertEqual(f, "the exit code after SIGTERM", f.readStep(step)[0].exit.ExitCode, 143)
		f.stopTask(id, messages.CauseCancelled, time.Hour)
		f.assertResult(id, messages.CauseCancelled, 0)
	})
}

func TestGangMemberInAnImageHasItsSocketAndHostFile(t *testing.T) {
	f := newDefaultImageFixture(t)
	command := f.buildImageStart(`cat $HEDDLE_GANG_HOSTFILE; echo cmd=get_universe_size >&$PMI_FD; read reply <&$PMI_FD
		echo ${reply%% *}`)
	command.Process.Env = []string{messages.GangHostsVariable + "=n1,n2"}
	command.Process.PMIGroup = &messages.PMIGroup{RankCount: 2}
	f.assertOutput(command, "n1\nn2\ncmd=universe_size\n")
}
