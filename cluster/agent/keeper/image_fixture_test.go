//go:build linux

package keeper

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// imageFixture is a fixture with a registry on loopback. Its tasks run in the image of the last pushImage.
type imageFixture struct {
	*fixture
	registry  *imagetest.Registry
	reference messages.ImageReference
	digest    messages.ImageDigest
	user      messages.UserName
}

// newImageFixture returns a fixture whose tasks run as the account nobody if this process is root.
func newImageFixture(t testing.TB, settings Settings) *imageFixture {
	if testing.Short() {
		t.Skip("this test starts containers")
	}
	imagetest.RequireRuntime(t)
	settings.OCIRuntime = cmp.Or(settings.OCIRuntime, "runc")
	f := &imageFixture{fixture: newFixture(t, settings), registry: imagetest.StartRegistry(t), user: "nobody"}
	testutil.RequireNoError(f, os.Chmod(filepath.Dir(f.workDirectory), 0o755))
	testutil.RequireNoError(f, os.Chmod(filepath.Dir(f.options.Dir), 0o755))
	testutil.RequireNoError(f, os.Chmod(f.workDirectory, 0o777))
	if os.Getuid() == 0 && !isWorldSearchable(f.workDirectory) {
		t.Skip("other accounts cannot access the temporary directory")
	}
	if os.Getuid() != 0 || settings.RunsAsSelf {
		f.user = messages.UserName(testutil.Must(findOwnAccount()).name)
	}
	f.pushImage(imagetest.Spec{})
	return f
}

func newDefaultImageFixture(t *testing.T) *imageFixture {
	t.Parallel()
	return newImageFixture(t, Settings{})
}

// runImageWithEachIsolation is like runWithEachIsolation.
func runImageWithEachIsolation(t *testing.T, test func(f *imageFixture)) {
	t.Parallel()
	t.Run("cgroups", func(t *testing.T) {
		f := newDefaultImageFixture(t)
		f.requireCgroups()
		test(f)
	})
	t.Run("polling", func(t *testing.T) {
		t.Parallel()
		test(newImageFixture(t, Settings{Limits: Limits{DisableCgroups: true}}))
	})
}

func (f *imageFixture) pushImage(spec imagetest.Spec) imagetest.Image {
	image := imagetest.BuildShellImage(spec)
	f.reference = messages.ImageReference(f.registry.Push("shell:latest", image))
	f.digest = messages.ImageDigest(image.Digest.String())
	return image
}

// buildImageStart is like buildShellStart, for a container whose digest is pinned.
func (f *imageFixture) buildImageStart(script string, mounts ...messages.Mount) messages.Start {
	command := f.buildShellStart(script)
	command.Process.User, command.Container.ImageDigest = f.user, f.digest
	command.Process.Image = &messages.Image{Reference: f.reference, Mounts: mounts}
	return command
}

// assertOutput runs command to success, and compares its stdout.
func (f *imageFixture) assertOutput(command messages.Start, expected string) {
	f.Helper()
	id := f.startTask(command)
	result := f.waitForResult(id)
	if stdout, stderr := f.readAllOutput(id); !result.Succeeded() || stdout != expected {
		f.Fatalf("the task ended as %v with stdout %q and stderr %q, expected stdout %q", result, stdout, stderr, expected)
	}
}

func (f *imageFixture) waitForImageStatus(id messages.ContainerID, matches func(*messages.ImageStatus) bool) {
	f.Helper()
	f.waitUntil("the image status of "+id.String(), func() bool {
		return f.statuses[id].Image != nil && matches(f.statuses[id].Image)
	})
}
