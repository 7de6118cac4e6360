//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildFailureChecks returns a script that prints each of commands that succeeds.
func buildFailureChecks(commands ...string) (script string) {
	for index, command := range commands {
		script += fmt.Sprintf("if (%s) >/dev/null 2>&1; then echo command %d succeeded; fi\n", command, index)
	}
	return script
}

// createSharedDirectory returns a new directory that every account may write.
func (f *imageFixture) createSharedDirectory() string {
	directory := f.TempDir()
	testutil.RequireNoError(f, os.Chmod(directory, 0o777))
	return directory
}

func TestOnlyMountsAreSharedWithTheHost(t *testing.T) {
	f := newDefaultImageFixture(t)
	writable, readOnly, unmounted := f.createSharedDirectory(), f.createSharedDirectory(), f.createSharedDirectory()
	temporary := f.createSharedDirectory()
	testutil.RequireNoError(t, os.WriteFile(readOnly+"/input", []byte("input\n"), 0o666))
	command := f.buildImageStart(`set -e; cat /in/input >/out/copy; echo cwd >file; echo temporary >$TMPDIR/file
		for path in /tmp/x /dev/shm/x $HOME/x /bin/x /etc/x; do echo >$path; done; rm /bin/tty
		`+buildFailureChecks("echo >/in/new", "ls "+unmounted, "ls /proc/1/root/", "ls /proc/1/fd/3",
		fmt.Sprintf("grep -q heddle-keeper /proc/%d/comm", f.getKeeperPID())),
		messages.Mount{HostPath: writable, Path: "/out"}, messages.Mount{HostPath: readOnly, Path: "/in", IsReadOnly: true})
	command.Process.Env = []string{"TMPDIR=" + temporary}
	f.assertOutput(command, "")
	testutil.AssertEqual(t, "the host's files",
		readFile(writable+"/copy")+readFile(f.getPath("file"))+readFile(temporary+"/file"), "input\ncwd\ntemporary\n")
	f.assertOutput(f.buildImageStart("ls /bin/tty; "+buildFailureChecks("ls /tmp/x", "ls /dev/shm/x", "ls /bin/x")),
		"/bin/tty\n")
	f.assertLaunchFailure(f.buildImageStart("", messages.Mount{HostPath: unmounted + "/absent", Path: "/in"}),
		"no such file or directory", "change --mount")
}

func TestMountsNeverExposeTheDataDirectory(t *testing.T) {
	t.Parallel()
	// The task has the keeper's account, so no permission protects the directory.
	f := newImageFixture(t, Settings{RunsAsSelf: true})
	parent := filepath.Dir(f.options.Dir)
	testutil.RequireNoError(t, os.Symlink(f.options.Dir, f.getPath("link")))
	command := f.buildImageStart("ls -A keeper keeper-images /host"+f.options.Dir+" | grep -v :; "+
		buildFailureChecks("echo >keeper/file"), messages.Mount{HostPath: "/", Path: "/host"})
	command.Process.SubmitDir = parent
	f.assertOutput(command, "\n\n")
	for _, hostPath := range []string{f.options.Dir, f.options.Dir + "/socket", f.getPath("link"), parent + "/keeper-images"} {
		f.assertLaunchFailure(f.buildImageStart("", messages.Mount{HostPath: hostPath, Path: "/data"}), "agent's data")
	}
	command = f.buildImageStart("")
	command.Process.Dir = f.options.Dir
	f.assertLaunchFailure(command, "agent's data")
}

func TestMountsNeverExposeACacheInTheTemporaryDirectory(t *testing.T) {
	f := newDefaultImageFixture(t)
	if os.Getuid() != 0 {
		t.Skip("this test needs root")
	}
	// The cache is in the temporary directory if the tasks' accounts cannot search the data directory.
	testutil.RequireNoError(t, os.Chmod(filepath.Dir(f.options.Dir), 0o700))
	f.assertOutput(f.buildImageStart("true"), "")
	cachePath := testutil.Must(os.Readlink(f.options.Dir + "-images"))
	defer os.RemoveAll(cachePath)
	f.assertLaunchFailure(f.buildImageStart("", messages.Mount{HostPath: cachePath, Path: "/data"}), "agent's data")
}

func TestMountsHaveTheAccountsPermissions(t *testing.T) {
	f := newDefaultImageFixture(t)
	if os.Getuid() != 0 {
		t.Skip("this test needs root")
	}
	f.writeFile("secret", "secret", 0o600)
	testutil.RequireNoError(t, os.MkdirAll(f.getPath("private/public"), 0o700))
	f.assertOutput(f.buildImageStart(buildFailureChecks("cat secret", "ls private")), "")
	f.assertLaunchFailure(f.buildImageStart("", messages.Mount{HostPath: f.getPath("private/public"), Path: "/data"}),
		"permission denied")
}

func TestWorkingDirectoryOfAnImageTask(t *testing.T) {
	f := newDefaultImageFixture(t)
	for _, submitDirectory := range []string{"/", "/usr/lib", f.getPath("absent")} {
		command := f.buildImageStart("echo result >file")
		command.Process.SubmitDir = submitDirectory
		result := f.assertResult(f.startTask(command), messages.CauseMissingDirectory, 0)
		testutil.AssertEqual(t, "the kept file", readFile(result.KeptDirectory+"/file"), "result\n")
		testutil.RequireNoError(t, os.RemoveAll(result.KeptDirectory))
	}

	command := f.buildImageStart("pwd; echo result >file", messages.Mount{HostPath: f.workDirectory, Path: "/work"})
	command.Process.Dir, command.Process.OutputPath = "/work", "log"
	f.assertOutput(command, "")
	testutil.AssertEqual(t, "the files", readFile(f.getPath("log"))+readFile(f.getPath("file")), "/work\nresult\n")

	command = f.buildImageStart("ls bin/sh")
	command.Process.Dir = "/"
	f.assertOutput(command, "bin/sh\n")

	command = f.buildImageStart("")
	command.Process.Dir = f.getPath("absent")
	f.assertLaunchFailure(command, "cannot mount the working directory")
}

func TestUploadsAndTheJobTokenAreMounted(t *testing.T) {
	t.Parallel()
	server := startArtifactServer(t)
	f := newImageFixture(t, server.buildSettings())
	command := f.buildImageStart("")
	script := "#!/bin/sh\ncat data $HEDDLE_UPLOADS/data; echo $1; grep -c secret $HEDDLE_CONTEXT; ls $HEDDLE_BIN >&2"
	command.Process.Uploads = []messages.Upload{
		server.addUpload("data", messages.UploadFile, []byte("data\n")),
		server.addUpload("script", messages.UploadFile, []byte(script)),
	}
	command.Process.Command, command.Process.IsScript = []string{"script", "argument"}, true
	command.Process.UseScratchDir, command.Process.NeedsJobToken, command.Container.JobToken = true, true, "secret"
	f.assertOutput(command, "data\ndata\nargument\n1\n")
}

// TestGPUsArePassedThroughCDI uses /dev/null and /dev/zero as placeholder devices.
func TestGPUsArePassedThroughCDI(t *testing.T) {
	specDirectory := t.TempDir()
	t.Setenv(cdiDirectoriesVariable, specDirectory)
	f := newImageFixture(t, Settings{GPUs: []string{"GPU-a", "GPU-b", "GPU-c"}})
	f.writeFile("driver", "driver\n", 0o644)
	spec := fmt.Sprintf(`
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
- {name: GPU-a, containerEdits: {deviceNodes: [{path: /dev/nvidia0, hostPath: /dev/null}]}}
- {name: GPU-b, containerEdits: {deviceNodes: [{path: /dev/nvidia1, hostPath: /dev/zero}]}}
containerEdits:
  env: [FROM_CDI=set]
  mounts: [{hostPath: %s, containerPath: /usr/lib/libcuda.so, options: [ro, nosuid, nodev, bind]}]
  hooks: [{hookName: createContainer, path: /bin/sh, args: [sh, -c, "echo hook >%s"]}]
`, f.getPath("driver"), f.getPath("hook"))
	testutil.RequireNoError(t, os.WriteFile(specDirectory+"/nvidia.yaml", []byte(spec), 0o644))
	command := f.buildImageStart("stat -c '%n %t:%T' /dev/nvidia*; echo $FROM_CDI $CUDA_VISIBLE_DEVICES; " +
		"cat /usr/lib/libcuda.so hook")
	command.GPUs = []int32{1}
	f.assertOutput(command, "/dev/nvidia1 1:5\nset GPU-b\ndriver\nhook\n")
	command = f.buildImageStart("")
	command.GPUs = []int32{2}
	f.assertLaunchFailure(command, "no CDI spec in "+specDirectory+" has the GPU GPU-c")
}

func TestFullCacheDiskFailsOnlyTheTask(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=32m"); err != nil {
		t.Skipf("this process may not mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	f := newImageFixture(t, Settings{Limits: Limits{ImageCacheDir: disk}})
	f.pushImage(imagetest.Spec{Layers: []imagetest.Layer{
		imagetest.BuildLayer(imagetest.File("large", string(slices.Repeat([]byte{1}, 40<<20)))),
	}})
	f.assertLaunchFailure(f.buildImageStart("true"), "cannot provide the image")
	f.pushImage(imagetest.Spec{})
	f.assertOutput(f.buildImageStart("echo started"), "started\n")
}
