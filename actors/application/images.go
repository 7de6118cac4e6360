package application

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxExplainedImageWaits bounds the number of nodes for which an explanation describes a pull.
const maxExplainedImageWaits = 5

// findImagePin returns the entry of image's reference in state.ImagePins, or nil. image may be nil.
func findImagePin(state *messages.AppState, image *messages.Image) *messages.ImagePin {
	if image == nil {
		return nil
	}
	index := slices.IndexFunc(state.ImagePins, func(pin messages.ImagePin) bool { return pin.Reference == image.Reference })
	if index < 0 {
		return nil
	}
	return &state.ImagePins[index]
}

// addImagePin adds an entry for a new reference to state.ImagePins. image may be nil.
func addImagePin(state *messages.AppState, image *messages.Image) {
	if image != nil && findImagePin(state, image) == nil {
		pin := messages.ImagePin{Reference: image.Reference, Digest: image.Reference.GetDigest()}
		state.ImagePins = append(state.ImagePins, pin)
	}
}

func (j *job) applyImagePin(m *messages.ImagePin) {
	findImagePin(&j.state, &messages.Image{Reference: m.Reference}).Digest = m.Digest
	j.liveContainers.markAllForResend()
}

// findContainerPin returns the pin of the image in which c runs, or nil if c has no image.
func (j *job) findContainerPin(c *container) *messages.ImagePin {
	if len(j.state.ImagePins) == 0 {
		return nil
	}
	image := j.getSpec().Process.Image
	if worker := j.workerSpecs.getProcess(c.WorkerDigest); worker != nil {
		image = worker.SelectWorkerImage(image)
	}
	return findImagePin(&j.state, image)
}

// getImageDigest returns the Container.ImageDigest of c.
func (j *job) getImageDigest(c *container) messages.ImageDigest {
	if pin := j.findContainerPin(c); pin != nil {
		return pin.Digest
	}
	return ""
}

// checkImageCount returns an error if images, whose elements may be nil, would exceed MaxJobImages for the job.
func (j *job) checkImageCount(images ...*messages.Image) error {
	newReferences := map[messages.ImageReference]bool{}
	for _, image := range images {
		if image != nil && findImagePin(&j.state, image) == nil {
			newReferences[image.Reference] = true
		}
	}
	if count := len(j.state.ImagePins) + len(newReferences); count > messages.MaxJobImages {
		return messages.Fail(messages.CodeLimit, "the job and its workers would have %d distinct images (limit %d); "+
			"reuse an image, or submit another job", count, messages.MaxJobImages)
	}
	return nil
}

// handleImageStatus stores status, which is nil unless c waits for its image, and pins the first resolved digest.
func (a *App) handleImageStatus(c *container, status *messages.ImageStatus, effects *actors.Effects) {
	if status == nil {
		delete(a.liveContainers.imageStatuses, c.Serial)
		return
	}
	setMapEntry(&a.liveContainers.imageStatuses, c.Serial, status)
	if pin := a.findContainerPin(c); pin != nil && pin.Digest == "" && status.ResolvedDigest.Check() == nil {
		effects.Record(a, &messages.ImagePin{Reference: pin.Reference, Digest: status.ResolvedDigest})
	}
}

// isFatalImageError reports whether result fails the whole job, because every other task would have the same error.
func (j *job) isFatalImageError(result *messages.Result) bool {
	return result.Cause == messages.CauseImage && j.state.ClosingRecord == nil && j.state.Summary.MasterOutcome == 0
}

func (j *job) failForImageError(now messages.Time, c *container, result *messages.Result) {
	j.tasks.setState(c.Task, messages.Failed)
	j.logWorkerChange(c.Task)
	j.applyClosing(&messages.Closing{
		Time: now, State: messages.Failed, Cause: messages.CauseImage, Message: describeResult(result),
	})
}

// explainImageWaits returns one reason for each node and image for which tasks wait.
func (j *job) explainImageWaits() (reasons []messages.Reason) {
	type waitKey struct {
		node      messages.NodeName
		reference messages.ImageReference
	}
	statuses := j.liveContainers.imageStatuses
	isExplained := map[waitKey]bool{}
	for _, serial := range actors.SortedKeys(statuses) {
		c := j.liveContainers.findContainer(serial)
		pin := j.findContainerPin(c)
		if pin == nil || isExplained[waitKey{c.Node, pin.Reference}] {
			continue
		}
		if len(reasons) == maxExplainedImageWaits {
			message := fmt.Sprintf("%d tasks in total wait for an image", len(statuses))
			return append(reasons, messages.Reason{Code: messages.ReasonImage, Message: message})
		}
		isExplained[waitKey{c.Node, pin.Reference}] = true
		message := fmt.Sprintf("task %d waits for the image %s on node %s: %s",
			c.Task, pin.Reference, c.Node, statuses[serial].Describe())
		reasons = append(reasons, messages.Reason{Code: messages.ReasonImage, Message: messages.Printable(message)})
	}
	return reasons
}
