package nodelink

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// job stores one application's containers on this node.
type job struct {
	id messages.AppID
	// isReported is set once the application has sent its full list of expected containers. While isReported is false,
	// the link neither stops nor deletes the job's containers.
	isReported bool
	// sequenceNumber is the number of the application's last ExpectedContainers message.
	sequenceNumber  uint64
	isListRequested bool
	isDirty         bool
	process         *messages.Process
	containers      []containerEntry // containers is sorted by container id.
	orphanedUsage   messages.Resources
}

// desiredContainer is an application's desired state for one container.
type desiredContainer struct {
	id           messages.ContainerID
	task         messages.TaskIndex
	attempt      messages.Attempt
	shellCommand string
	// sharedFields points to the remaining fields. The value is immutable, so that containers with equal values can
	// share it.
	sharedFields *messages.Container
}

// emptySharedFields is the shared value of a container that no application has expected.
var emptySharedFields messages.Container

// containerEntry pairs the desired state of a container with its actual status on the node.
type containerEntry struct {
	desiredContainer
	isExpected, isNewlyGranted bool
	// isOnNode is set if the node has reported the container, or if the link has sent the container to the node in this
	// session.
	isOnNode    bool
	isUpdateDue bool
	// areUpdatesSent is set once the current Container.TimeLimit and Container.ImageDigest were sent to the node in this
	// session.
	areUpdatesSent bool
	// The following fields store the status that the node reported, or that the link inferred.
	phase    messages.Phase
	size     *messages.Resources
	result   *messages.Result
	image    *messages.ImageStatus
	revision int32
	// The following fields store the desired state and revision that were last sent to the node.
	sentState    messages.DesiredState
	sentRevision int32
}

// setDesiredState stores c as the desired state. It reuses previousContainer, the shared fields of the preceding entry,
// if they are equal.
func (e *containerEntry) setDesiredState(c messages.Container, previousContainer *messages.Container) {
	e.task, e.attempt, e.isNewlyGranted, e.isExpected = c.Task, c.Attempt, c.IsNewlyGranted || e.isNewlyGranted, true
	e.shellCommand = c.ShellCommand
	e.areUpdatesSent = e.areUpdatesSent && c.TimeLimit == e.sharedFields.TimeLimit &&
		c.ImageDigest == e.sharedFields.ImageDigest
	c.ID, c.Task, c.Attempt, c.IsNewlyGranted, c.ShellCommand = messages.ContainerID{}, 0, 0, false, ""
	if c == *previousContainer {
		e.sharedFields = previousContainer
	} else if c != *e.sharedFields {
		e.sharedFields = new(c)
	}
}

func (e *containerEntry) buildContainer() messages.Container {
	c := *e.sharedFields
	c.ID, c.Task, c.Attempt, c.IsNewlyGranted, c.ShellCommand = e.id, e.task, e.attempt, e.isNewlyGranted, e.shellCommand
	return c
}

func (e *containerEntry) setStatus(status *messages.ContainerStatus) {
	e.isOnNode, e.isNewlyGranted, e.isUpdateDue = true, false, true
	e.phase, e.size, e.revision, e.result = status.Phase, &e.sharedFields.Size, status.Revision, status.Result
	e.image = status.Image
	if status.Size != e.sharedFields.Size {
		e.size = new(status.Size)
	}
	if e.phase == messages.PhaseEnded && e.result == nil {
		e.result = &messages.Result{Cause: messages.CauseLost, Message: "its node reported no result"}
	}
}

func (e *containerEntry) buildStatus() messages.ContainerStatus {
	return messages.ContainerStatus{
		ID: e.id, Phase: e.phase, Size: *e.size, Revision: e.revision, Result: e.result, Image: e.image,
	}
}

// isStatusUrgent reports whether the status can change the application's state. Any other status, that of a running
// container with the granted size and no image, is sent only along with another update.
func (e *containerEntry) isStatusUrgent() bool {
	return e.phase != messages.PhaseRunning || e.revision > 0 || e.image != nil || e.sharedFields.ImageDigest != ""
}

// hasUnacknowledgedResult reports whether the container has ended, but its application still expects it.
func (e *containerEntry) hasUnacknowledgedResult() bool {
	return e.isExpected && e.phase == messages.PhaseEnded
}

func (e *containerEntry) isLiveOnNode() bool { return e.isOnNode && e.phase != messages.PhaseEnded }

// newContainerEntry returns an entry that has no status from the node.
func newContainerEntry(container desiredContainer) containerEntry {
	return containerEntry{desiredContainer: container, size: &emptySharedFields.Size}
}

func (j *job) getOrCreateEntry(id messages.ContainerID) *containerEntry {
	index, found := len(j.containers), false
	if index > 0 && j.containers[index-1].id.Compare(id) >= 0 {
		index, found = slices.BinarySearchFunc(j.containers, id, func(entry containerEntry, id messages.ContainerID) int {
			return entry.id.Compare(id)
		})
	}
	if !found {
		j.containers = slices.Insert(j.containers, index,
			newContainerEntry(desiredContainer{id: id, sharedFields: &emptySharedFields}))
	}
	return &j.containers[index]
}

func (j *job) hasContainer(matches func(*containerEntry) bool) bool {
	for i := range j.containers {
		if matches(&j.containers[i]) {
			return true
		}
	}
	return false
}
