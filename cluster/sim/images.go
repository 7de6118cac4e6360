package sim

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors/idlekeeper"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	exitCodeCannotRun = 126
	// pausePollInterval is the interval at which a finished pull checks whether its paused keeper has resumed.
	pausePollInterval = 100 * time.Millisecond
)

// Image is what a registry currently serves for one reference.
type Image struct {
	// Version changes the digest, as a push to the tag does.
	Version int
	// PullTime is the duration of the download for each container.
	PullTime messages.Duration
	// Failure, if set, is a permanent error.
	Failure string
}

// GetDigest returns the digest that the image's reference resolves to.
func (i Image) GetDigest() messages.ImageDigest {
	return messages.ImageDigest(fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, i.Version))))
}

// SetImage replaces the image of reference. Every other reference has the zero Image.
func (w *World) SetImage(reference messages.ImageReference, image Image) {
	if w.images == nil {
		w.images = map[messages.ImageReference]Image{}
	}
	w.images[reference] = image
}

// SetImageFailure makes the machine unable to run images, for reason. An empty reason undoes that. The node reports the
// change when it next attaches to its keeper.
func (m *Machine) SetImageFailure(reason string) { m.keeper.imageFailure = reason }

func (k *keeper) getImageSupport() messages.ImageSupport {
	if k.imageFailure != "" {
		return messages.ImageSupport{Failure: k.imageFailure}
	}
	return messages.ImageSupport{Runtime: idlekeeper.Isolation}
}

// imageWait models a container that waits for its image; see messages.Image.
type imageWait struct {
	start messages.Start
	image Image
	timer timer
}

// beginImageWait reports whether the task of start must wait for its image, or has failed because of it.
func (k *keeper) beginImageWait(start *messages.Start, r *containerRecord) bool {
	processImage := start.Container.ProcessOverride.Image
	if processImage == nil {
		return false
	}
	image := k.world.images[processImage.Reference]
	if image.Failure != "" {
		k.endContainer(r, &messages.Result{
			Cause: messages.CauseImage, ExitCode: exitCodeCannotRun, Message: image.Failure, EndTime: k.now(),
		})
		return true
	}
	if start.Container.ImageDigest != "" && image.PullTime == 0 {
		return false
	}
	r.imageWait = &imageWait{start: *start, image: image}
	if start.Container.ImageDigest != "" {
		k.beginPull(r)
		return true
	}
	r.status.Image = &messages.ImageStatus{Phase: messages.ImageResolving, ResolvedDigest: image.GetDigest()}
	k.writeRecord(r)
	return true
}

func (k *keeper) setImageDigest(update messages.ContainerImageDigest) {
	if r := k.records[update.ID]; r != nil && r.imageWait != nil && r.imageWait.start.Container.ImageDigest == "" {
		r.imageWait.start.Container.ImageDigest = update.Digest
		k.beginPull(r)
	}
}

func (k *keeper) beginPull(r *containerRecord) {
	const imageBytes = 100 << 20
	wait := r.imageWait
	r.status.Image = &messages.ImageStatus{Phase: messages.ImageDownloading, TotalBytes: imageBytes}
	k.writeRecord(r)
	wait.timer.callback = func() {
		switch {
		case r.imageWait != wait || k.records[r.status.ID] != r || !k.isRunning:
		case k.isPaused:
			k.world.setTimer(&wait.timer, pausePollInterval)
		default:
			r.imageWait, r.status.Image, wait.start.Container.Size = nil, nil, r.status.Size
			k.spawnUnlessFrozen(&wait.start, r)
		}
	}
	k.world.setTimer(&wait.timer, wait.image.PullTime)
}
