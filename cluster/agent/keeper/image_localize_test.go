//go:build linux

package keeper

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (f *imageFixture) pushMarkedImage(marker string) imagetest.Image {
	return f.pushImage(imagetest.Spec{Layers: []imagetest.Layer{imagetest.BuildLayer(imagetest.File("marker", marker))}})
}

func (f *imageFixture) pinDigest(id messages.ContainerID, digest messages.ImageDigest) {
	f.client.Send(&messages.KeeperCommands{ImageDigests: []messages.ContainerImageDigest{{ID: id, Digest: digest}}})
}

func TestTaskRunsThePinnedDigestInsteadOfTheResolvedOne(t *testing.T) {
	f := newDefaultImageFixture(t)
	f.pushMarkedImage("pinned")
	pinnedDigest := f.digest
	f.pushMarkedImage("moved")
	command := f.buildImageStart("cat /marker")
	command.Container.ImageDigest = ""
	id := f.startTask(command)
	f.waitForImageStatus(id, func(status *messages.ImageStatus) bool { return status.ResolvedDigest == f.digest })
	f.pinDigest(id, pinnedDigest)
	f.pinDigest(id, f.digest)
	testutil.AssertEqual(t, "the final image status", f.waitForPhase(id, messages.PhaseEnded).Image, nil)
	stdout, _ := f.readAllOutput(id)
	testutil.AssertEqual(t, "the marker", stdout, "pinned")
}

func TestRegistryOutageIsReportedAndRetried(t *testing.T) {
	f := newDefaultImageFixture(t)
	layer := f.pushMarkedImage("marker").Layers[1]
	f.registry.Intercept(func(writer http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, layer.Digest.String()) {
			writer.WriteHeader(http.StatusTooManyRequests)
		} else {
			next.ServeHTTP(writer, request)
		}
	})
	id, cancelledID := f.startTask(f.buildImageStart("cat /marker")), f.startTask(f.buildImageStart("true"))
	f.waitForImageStatus(id, func(status *messages.ImageStatus) bool {
		return status.RetryableError != "" && status.CompletedBytes > 0 && status.TotalBytes > status.CompletedBytes
	})
	plainStart := f.buildImageStart("true")
	plainStart.Process.Image = nil
	f.runToSuccess(plainStart)
	f.stopTask(cancelledID, messages.CauseCancelled, time.Hour)
	testutil.AssertEqual(t, "is the cancelled task rejected", f.waitForResult(cancelledID).IsRejected, true)
	f.registry.Intercept(nil)
	f.assertResult(id, messages.CauseExit, 0)
}

func TestThousandTasksCauseOnePull(t *testing.T) {
	f := newDefaultImageFixture(t)
	image := f.pushMarkedImage("marker")
	var commands messages.KeeperCommands
	for range 1000 {
		// Each task acquires the image, but only the last one starts a container.
		command := f.buildImageStart("true")
		command.Container.ImageDigest, command.Process.Dir = "", f.getPath("absent")
		commands.Starts = append(commands.Starts, command)
	}
	lastStart := &commands.Starts[len(commands.Starts)-1]
	lastStart.Process.Dir = ""
	f.client.Send(&commands)
	for _, start := range commands.Starts {
		f.waitForImageStatus(start.Container.ID, func(status *messages.ImageStatus) bool { return status.ResolvedDigest != "" })
	}
	for _, start := range commands.Starts {
		f.pinDigest(start.Container.ID, f.digest)
	}
	for _, start := range commands.Starts[:len(commands.Starts)-1] {
		testutil.AssertContains(t, f.waitForResult(start.Container.ID).Message, "cannot mount the working directory")
	}
	f.assertResult(lastStart.Container.ID, messages.CauseExit, 0)
	for _, layer := range image.Layers {
		testutil.AssertEqual(t, "the downloads of a layer", f.registry.CountRequests(http.MethodGet, layer.Digest.String()), 1)
	}
	lookupCount := f.registry.CountRequests(http.MethodGet, "/manifests/latest") +
		f.registry.CountRequests(http.MethodHead, "/manifests/latest")
	testutil.AssertEqual(t, "the lookups of the tag", lookupCount, 1)
}

func TestNodeReportsWhyItCannotRunImages(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	f := newFixture(t, Settings{RunsAsSelf: true})
	testutil.AssertContains(t, f.snapshot.ImageSupport.Failure, "absent is not an executable file")

	runtimePath := filepath.Join(directory, "runtime")
	testutil.RequireNoError(t, os.WriteFile(runtimePath, []byte("#!/bin/sh\necho unsupported >&2; exit 1"), 0o755))
	brokenNode := newImageFixture(t, Settings{RunsAsSelf: true, Limits: Limits{OCIRuntime: runtimePath}})
	testutil.WaitUntil(t, "the probe has failed", func() bool {
		return brokenNode.attach(messages.Epoch{}).ImageSupport.Runtime == ""
	})
	testutil.AssertContains(t, brokenNode.snapshot.ImageSupport.Failure, "cannot start the container: unsupported")
	result := brokenNode.waitForResult(brokenNode.startTask(brokenNode.buildImageStart("true")))
	testutil.AssertEqual(t, "is the failed start a node fault", result.IsNodeFault, true)
}
