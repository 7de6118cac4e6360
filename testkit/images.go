package testkit

import (
	"time"

	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/messages"
)

// Image is what the simulated registry serves for one reference.
type Image = sim.Image

// Image runs the job's tasks in the image reference.
func (b JobBuilder) Image(reference messages.ImageReference) JobBuilder {
	return b.With(func(spec *messages.JobSpec) { spec.Process.Image = &messages.Image{Reference: reference} })
}

// PushImage replaces the image of reference in the simulated registry.
func (c *Cluster) PushImage(reference messages.ImageReference, image Image) {
	c.simulator.SetImage(reference, image)
}

// applyImagePin verifies that the journal pins each reference of a job once.
func (a *auditor) applyImagePin(app *trackedApp, pin *messages.ImagePin) {
	if digest, isPinned := app.imageDigests[pin.Reference]; isPinned {
		a.reportViolation("%s pinned %s to %s, after it had pinned it to %s", app.id, pin.Reference, pin.Digest, digest)
	}
	if app.imageDigests == nil {
		app.imageDigests = map[messages.ImageReference]messages.ImageDigest{}
	}
	app.imageDigests[pin.Reference] = pin.Digest
}

// checkImageDigest verifies that task runs the digest that its job has recorded, so that all tasks run the same one.
func (a *auditor) checkImageDigest(app *trackedApp, task *Task) {
	image := task.Process.Image
	if image == nil {
		return
	}
	expected, isPinned := app.imageDigests[image.Reference]
	if !isPinned {
		expected = image.Reference.GetDigest()
	}
	if actual := task.Container.ImageDigest; actual == "" || actual != expected {
		a.reportViolation("%s runs %s with the digest %q, but the journal has %q",
			task.Container.ID, image.Reference, actual, expected)
	}
}

// simulatedImage is the reference of the generated jobs that have an image.
const simulatedImage messages.ImageReference = "simulated:latest"

// moveImageTag pushes a new version of simulatedImage, and submits a job that runs it on several nodes.
func (s *simulation) moveImageTag() {
	pushImage := func() {
		s.PushImage(simulatedImage, Image{
			Version: s.IntN(1000), PullTime: pickItem(s, 0, 20*time.Millisecond, 2*time.Second),
		})
	}
	pushImage()
	s.simulator.After(s.drawDuration(pickItem(s, 10*time.Millisecond, time.Second)), pushImage)
	job := Job("image").Image(simulatedImage).Tasks(1 + s.IntN(6)).CPU(0.5).Runs(s.drawDuration(time.Second)).
		With(func(spec *messages.JobSpec) { spec.IdempotencyKey = s.generateRequestKey() })
	s.requestWithRetry(messages.Queues, job.submit, func(messages.Message) {})
}
