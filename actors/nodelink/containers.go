package nodelink

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

func (l *Link) markDirty(id messages.AppID) *job {
	j := l.jobs[id]
	if j == nil {
		j = &job{id: id}
		l.jobs[id] = j
	}
	if !j.isDirty {
		j.isDirty = true
		l.dirtyJobs = append(l.dirtyJobs, j)
	}
	return j
}

func (l *Link) markAllDirty() {
	for _, id := range actors.SortedKeys(l.jobs) {
		l.markDirty(id)
	}
}

func (l *Link) handleExpectedContainers(app messages.AppID, m *messages.ExpectedContainers) {
	j := l.markDirty(app)
	previousContainer := &emptySharedFields
	if m.SequenceNumber == 0 {
		j.isReported, j.isListRequested, j.process = true, false, m.Process
		j.containers = slices.Grow(j.containers, max(0, len(m.Containers)-len(j.containers)))
		for i := range j.containers {
			j.containers[i].isExpected = false
		}
	} else {
		// After a sequence gap, isReported is cleared so that the link requests the full list.
		j.isReported, j.process = j.isReported && m.SequenceNumber == j.sequenceNumber+1, cmp.Or(m.Process, j.process)
	}
	j.sequenceNumber = m.SequenceNumber
	for _, id := range m.EndedContainers {
		j.getOrCreateEntry(id).isExpected = false
	}
	if len(j.containers) > 0 {
		previousContainer = j.containers[len(j.containers)-1].sharedFields
	}
	for i := range m.Containers {
		entry := j.getOrCreateEntry(m.Containers[i].ID)
		// A status that arrived before the application expected the container has not been forwarded yet.
		entry.isUpdateDue = entry.isUpdateDue || entry.phase != 0 &&
			(m.ResendStatuses || entry.sharedFields.NodeGeneration == 0)
		entry.setDesiredState(m.Containers[i], previousContainer)
		previousContainer = entry.sharedFields
	}
}

func (l *Link) applyStatus(status *messages.ContainerStatus) *containerEntry {
	entry := l.markDirty(status.ID.App).getOrCreateEntry(status.ID)
	entry.setStatus(status)
	return entry
}

// replaceStatuses discards all container statuses from the node, and applies those of its snapshot.
func (l *Link) replaceStatuses(statuses []messages.ContainerStatus) {
	l.markAllDirty()
	for _, j := range l.dirtyJobs {
		for i := range j.containers {
			previousEntry := j.containers[i]
			j.containers[i] = newContainerEntry(previousEntry.desiredContainer)
			j.containers[i].isExpected, j.containers[i].isNewlyGranted = previousEntry.isExpected,
				previousEntry.isNewlyGranted
		}
	}
	for i := range statuses {
		entry := l.applyStatus(&statuses[i])
		entry.sentRevision = entry.revision
		if entry.phase == messages.PhaseHeld {
			entry.sentState = messages.DesiredHeld
		}
	}
}

// Flush reconciles the dirty jobs. It sends at most one NodeCommands to the node, and one status update to each
// application.
func (l *Link) Flush(now messages.Time, effects *actors.Effects) {
	commands := messages.Acquire[messages.NodeCommands]()
	defer messages.Release(commands)
	l.beginSpecFlush(effects)
	dirtyJobs := l.dirtyJobs
	for _, j := range dirtyJobs {
		j.isDirty = false
		l.reconcileJob(now, j, commands)
	}
	l.endSpecFlush(now, commands, effects)
	// The planners must receive the view of a closed node before any report of the capacity that its rejections free.
	l.publishView(now, effects)
	l.updateResumeGrant()
	for _, j := range dirtyJobs {
		l.sendStatusUpdate(j, effects)
	}
	hasWork := len(commands.Launches)+len(commands.ContainersToForget) > 0
	if s := &l.session; s.isSynced() && (l.isHeartbeatDue || hasWork) {
		s.sentNumber++
		if hasWork {
			s.batchesSinceTick++
		}
		commands.Epoch, commands.Session, commands.SequenceNumber = l.cluster.Epoch, s.id, s.sentNumber
		commands.Lease = l.buildLeaseGrant()
		effects.Send(l.name.Address(), commands)
	}
	clear(dirtyJobs)
	l.dirtyJobs = dirtyJobs[:0]
	l.isHeartbeatDue = false
}

func (l *Link) reconcileJob(now messages.Time, j *job, commands *messages.NodeCommands) {
	launch := messages.Launch{Process: j.process}
	l.orphanedUsage, j.orphanedUsage = l.orphanedUsage.Sub(j.orphanedUsage), messages.Resources{}
	retainedEntries := j.containers[:0]
	for i := range j.containers {
		entry := &j.containers[i]
		if !entry.isExpected && !entry.isOnNode {
			continue
		}
		if !entry.isExpected && entry.phase == messages.PhaseEnded && j.isReported && l.session.isSynced() {
			commands.ContainersToForget = append(commands.ContainersToForget, entry.id)
			continue
		}
		if !entry.isExpected && entry.phase != messages.PhaseEnded {
			j.orphanedUsage = j.orphanedUsage.Add(*entry.size)
		}
		if l.isLost(entry) {
			reason := "its node was lost, rebooted or wiped"
			if l.record.IsRemoved {
				reason = "its node was removed"
			}
			entry.phase, entry.isUpdateDue = messages.PhaseEnded, true
			entry.result = newLostResult(entry.isNewlyGranted, now, reason)
		}
		command, isDue := l.buildCommand(j, entry)
		if isDue {
			isDue = l.provideSpecs(j, entry, &command, commands)
		}
		if isDue {
			commands.Containers, launch.ContainerCount = append(commands.Containers, command), launch.ContainerCount+1
			entry.isOnNode, entry.isNewlyGranted = true, false
			entry.sentState, entry.sentRevision = command.DesiredState, command.Revision
			entry.areUpdatesSent = true
		}
		if len(retainedEntries) == i {
			retainedEntries = retainedEntries[:i+1]
		} else {
			retainedEntries = append(retainedEntries, *entry)
		}
	}
	j.containers, l.orphanedUsage = retainedEntries, l.orphanedUsage.Add(j.orphanedUsage)
	l.specs.releaseSpecs(j, commands)
	if launch.ContainerCount > 0 {
		commands.Launches = append(commands.Launches, launch)
	}
	if len(j.containers) == 0 {
		delete(l.jobs, j.id)
	} else if !j.hasContainer(func(entry *containerEntry) bool { return entry.phase < messages.PhaseRunning }) {
		j.process = nil
	}
}

// isLost reports whether the node will never report a result for entry, which has no result yet.
func (l *Link) isLost(entry *containerEntry) bool {
	switch {
	case entry.isOnNode || entry.result != nil:
		return false
	case l.session.isSynced():
		return l.isSuperseded(entry)
	}
	return entry.sharedFields.NodeGeneration != l.record.Generation && (l.record.IsLost || entry.isNewlyGranted)
}

// newLostResult returns the result of a container that exists on no node. A newly granted container cannot have
// started, so it is rejected, which does not count as an attempt.
func newLostResult(isNewlyGranted bool, now messages.Time, reason string) *messages.Result {
	if isNewlyGranted {
		return &messages.Result{IsRejected: true, Message: reason, EndTime: now}
	}
	return &messages.Result{Cause: messages.CauseLost, Message: reason, EndTime: now}
}

func (l *Link) buildCommand(j *job, entry *containerEntry) (command messages.Container, isDue bool) {
	isStopSent := entry.isOnNode && entry.sentState == messages.DesiredStopped
	if !l.session.isSynced() || !j.isReported || entry.phase == messages.PhaseEnded || isStopSent {
		return command, false
	}
	command = entry.buildContainer()
	switch {
	case !entry.isExpected || l.isSuperseded(entry):
		command.DesiredState, command.StopCause, command.StopGracePeriod = messages.DesiredStopped, messages.CauseLost, 0
	case command.DesiredState == messages.DesiredStopped:
	case command.IsSuccessor() && !entry.isOnNode && !l.record.Info.Features.Has(messages.FeatureChains):
		command.DesiredState, command.StopCause = messages.DesiredStopped, messages.CauseCancelled
	case l.isEvicting || !entry.isOnNode && (l.record.IsDraining || l.quarantineEndTime != 0 || !l.supportsJob(j)):
		command.DesiredState, command.StopCause = messages.DesiredStopped, messages.CauseDrained
	}
	hasChanged := command.DesiredState != entry.sentState || command.Revision != entry.sentRevision
	hasUpdates := command.TimeLimit != 0 || command.ImageDigest != ""
	return command, !entry.isOnNode || hasChanged || hasUpdates && !entry.areUpdatesSent
}

// supportsJob reports whether the node supports the features that j requires. The result can be false if the node's
// version or OCI runtime changed after the grant.
func (l *Link) supportsJob(j *job) bool {
	return j.process == nil || l.record.Info.GetUsableFeatures().Has(j.process.RequiredFeatures())
}

func (l *Link) sendStatusUpdate(j *job, effects *actors.Effects) {
	if !j.isReported && !j.isListRequested {
		j.isListRequested = true
		effects.Send(j.id.Address(), &messages.ExpectedContainersRequest{})
	}
	partition := l.getPartition()
	var isRelabelled, isUrgent bool
	for i := range j.containers {
		if entry := &j.containers[i]; entry.isExpected {
			isRelabelled = isRelabelled || entry.sharedFields.Partition != partition && entry.phase != messages.PhaseEnded
			isUrgent = isUrgent || entry.isUpdateDue && !l.isLossWithheld(entry) && entry.isStatusUrgent()
		}
	}
	if !isUrgent && !isRelabelled {
		return
	}
	update := messages.ContainerStatusUpdate{Node: l.name, Partition: partition, IsRelabelled: isRelabelled}
	for i := range j.containers {
		if entry := &j.containers[i]; entry.isExpected && entry.isUpdateDue && !l.isLossWithheld(entry) {
			entry.isUpdateDue = false
			update.Statuses = append(update.Statuses, entry.buildStatus())
		}
	}
	effects.Send(j.id.Address(), &update)
}

// resendUnacknowledgedMessages resends results until the application stops expecting their containers, and repeats the
// pending ExpectedContainersRequests.
func (l *Link) resendUnacknowledgedMessages(effects *actors.Effects) {
	var unackedApps []messages.AppID
	for id, j := range l.jobs {
		if !j.isReported || j.hasContainer((*containerEntry).hasUnacknowledgedResult) {
			unackedApps = append(unackedApps, id)
		}
	}
	slices.Sort(unackedApps)
	for _, id := range unackedApps {
		j := l.jobs[id]
		if !j.isReported {
			effects.Send(id.Address(), &messages.ExpectedContainersRequest{})
		}
		for i := range j.containers {
			if entry := &j.containers[i]; entry.hasUnacknowledgedResult() {
				entry.isUpdateDue = true
				l.markDirty(id)
			}
		}
	}
}

func (l *Link) mayHaveLiveContainers() bool {
	return !l.session.isSynced() || l.hasContainer(func(entry *containerEntry) bool { return entry.phase != messages.PhaseEnded })
}

func (l *Link) hasContainer(matches func(*containerEntry) bool) bool {
	for _, j := range l.jobs {
		if j.hasContainer(matches) {
			return true
		}
	}
	return false
}
