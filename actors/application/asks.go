package application

import "github.com/heddle-scheduler/heddle/messages"

// buildAsks returns the job's current asks, sorted by key. An array job has one ask with a count.
func (a *App) buildAsks() []messages.Ask {
	if !a.isActive() || a.isSuspended {
		return nil
	}
	var asks []messages.Ask
	growingContainers := sortBySerial(a.liveContainers.growingContainers)
	for i := len(growingContainers) - 1; i >= 0; i-- {
		c := growingContainers[i]
		asks = append(asks, messages.Ask{
			Key: messages.GrowthKey(c.Serial), Size: c.RequestedSize.ExcessOver(c.Size), ContainerCount: 1,
			ResizedSerial: c.Serial,
			Hosts:         []messages.LocalityPreference{{Name: string(c.Node), ContainerCount: 1}}, IsStrict: true,
			Partition: c.Partition,
		})
	}
	if count := a.countRequestedTasks(); count > 0 {
		asks = append(asks, a.getSpec().BuildAsk(count))
	}
	for i := range a.state.Asks {
		if ask := a.state.Asks[i].Ask; ask.ContainerCount > 0 && !a.state.Summary.IsHeld {
			ask.Features = a.getSpec().RequiredFeatures() | a.state.Asks[i].RequiredFeatures()
			if a.state.Asks[i].IsDeferred() && len(a.state.ImagePins) > 0 {
				// The image is unknown until the launch, but a master that has used one is likely to do so again.
				ask.Features |= messages.FeatureImages
			}
			asks = append(asks, ask)
		}
	}
	return asks
}

// countRequestedTasks returns the number of the job's declared tasks that can start now.
func (j *job) countRequestedTasks() int32 {
	spec, count := j.getSpec(), j.tasks.countStartableTasks()
	switch {
	case getJobWaitReason(&j.state) != "" || spec.IsGang && count < spec.TaskCount():
		return 0
	case spec.MaxParallel > 0 && !spec.HasMaster:
		return max(0, min(count, spec.MaxParallel-int32(j.liveContainers.countAllocations())))
	}
	return count
}
