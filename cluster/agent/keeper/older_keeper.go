//go:build linux

package keeper

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxMissedHeartbeats is the number of consecutive heartbeats that an older keeper may miss before it counts
	// as unresponsive.
	maxMissedHeartbeats = 2
	// streamIdleTimeout is how long an older keeper without containers keeps running after a client's last request for
	// an attached stream.
	streamIdleTimeout = time.Minute
	// exitTimeout bounds the wait for an older keeper without containers to exit.
	exitTimeout = time.Minute
)

// olderKeeper is a keeper that starts no new containers. Its fields are guarded by the group's mutex.
type olderKeeper struct {
	*remoteKeeper
	// snapshot is the keeper's response to the node's latest Attach, or nil while the response is pending.
	snapshot *messages.KeeperSnapshot
	// statuses has an entry for each of the keeper's containers. knownContainers also includes the containers deleted
	// since this agent started.
	statuses        map[messages.ContainerID]messages.ContainerStatus
	knownContainers map[messages.ContainerID]bool

	missedHeartbeatCount int
	lastStreamCall       time.Time
}

func newOlderKeeper(connection *remoteKeeper) *olderKeeper {
	return &olderKeeper{
		remoteKeeper:    connection,
		statuses:        map[messages.ContainerID]messages.ContainerStatus{},
		knownContainers: map[messages.ContainerID]bool{},
	}
}

func (o *olderKeeper) isAttaching() bool { return o.snapshot == nil }

func (o *olderKeeper) isUnresponsive() bool {
	return o.missedHeartbeatCount > maxMissedHeartbeats
}

func (o *olderKeeper) hasContainer(id messages.ContainerID) bool {
	_, found := o.statuses[id]
	return found
}

func (o *olderKeeper) applySnapshot(snapshot *messages.KeeperSnapshot) {
	o.snapshot = snapshot
	clear(o.statuses)
	o.applyStatuses(snapshot.Statuses)
}

func (o *olderKeeper) applyStatuses(statuses []messages.ContainerStatus) {
	o.missedHeartbeatCount = 0
	for _, status := range statuses {
		o.statuses[status.ID], o.knownContainers[status.ID] = status, true
	}
}

// mergeIntoSnapshot adds the statuses of this keeper's containers to the current keeper's snapshot.
func (o *olderKeeper) mergeIntoSnapshot(snapshot *messages.KeeperSnapshot) {
	snapshot.Statuses = slices.AppendSeq(snapshot.Statuses, maps.Values(o.statuses))
	slices.SortFunc(snapshot.Statuses, func(a, b messages.ContainerStatus) int { return a.ID.Compare(b.ID) })
	snapshot.Lease.RemainingDuration = max(snapshot.Lease.RemainingDuration, o.snapshot.Lease.RemainingDuration)
	snapshot.OlderKeeperVersions = append(snapshot.OlderKeeperVersions, o.getConnection().version.Version)
	snapshot.OlderKeepersMissingFeatures |= messages.AllFeatures &^ o.getConnection().version.Features
	if snapshot.Epoch == (messages.Epoch{}) {
		snapshot.Epoch = o.snapshot.Epoch
	}
}

// extractCommands removes the commands for this keeper's containers from commands, and sends them to this keeper with
// the lease grant.
func (o *olderKeeper) extractCommands(commands *messages.KeeperCommands) {
	ownCommands := &messages.KeeperCommands{Lease: commands.Lease, IsHeartbeat: commands.IsHeartbeat}
	var otherStarts []messages.Start
	var lastProcess *messages.Process
	for start := range commands.EachStart {
		if o.hasContainer(start.Container.ID) {
			// The container is a held gang member, and this keeper may not support its start command. Stopping the
			// container makes the server schedule the gang again.
			ownCommands.Stops = append(ownCommands.Stops, messages.Stop{ID: start.Container.ID, Cause: messages.CauseDrained})
			continue
		}
		otherStarts = append(otherStarts, *start)
		if start.Process == lastProcess {
			otherStarts[len(otherStarts)-1].Process = nil
		}
		lastProcess = start.Process
	}
	commands.Starts = otherStarts
	ownCommands.Resizes = extractMatchingElements(&commands.Resizes,
		func(resize messages.ContainerStatus) bool { return o.hasContainer(resize.ID) })
	ownCommands.TimeLimits = extractMatchingElements(&commands.TimeLimits,
		func(update messages.ContainerTimeLimit) bool { return o.hasContainer(update.ID) })
	ownCommands.ImageDigests = extractMatchingElements(&commands.ImageDigests,
		func(update messages.ContainerImageDigest) bool { return o.hasContainer(update.ID) })
	ownStops := extractMatchingElements(&commands.Stops, func(stop messages.Stop) bool {
		return o.hasContainer(stop.ID)
	})
	ownCommands.Stops = append(ownCommands.Stops, ownStops...)
	ownCommands.ContainersToForget = extractMatchingElements(&commands.ContainersToForget, o.hasContainer)
	for _, id := range ownCommands.ContainersToForget {
		if o.statuses[id].Phase == messages.PhaseEnded {
			delete(o.statuses, id)
		}
	}
	if ownCommands.IsHeartbeat && o.getConnection().version.Features.Has(messages.FeatureLease) {
		o.missedHeartbeatCount++
	}
	o.Send(ownCommands)
}

// extractMatchingElements removes the matching elements from list and returns them.
func extractMatchingElements[Element any](list *[]Element, matches func(Element) bool) []Element {
	var matchingElements []Element
	for _, element := range *list {
		if matches(element) {
			matchingElements = append(matchingElements, element)
		}
	}
	*list = slices.DeleteFunc(*list, matches)
	return matchingElements
}

// acceptRequest reports whether request is about one of the keeper's containers, and the keeper supports its type.
func (o *olderKeeper) acceptRequest(request messages.ContainerRequest) bool {
	if !o.knownContainers[request.GetContainerID()] {
		return false
	}
	if _, isRead := request.(*messages.ReadOutput); isRead {
		return true
	}
	if _, isSignal := request.(*messages.SignalContainer); isSignal {
		return o.getConnection().version.Features.Has(messages.FeatureSignals)
	}
	if !o.getConnection().version.Features.Has(messages.FeatureAttachedStreams) {
		return false
	}
	o.lastStreamCall = time.Now()
	return true
}

// rejectsStep reports whether request starts or signals a step in a container of a keeper that lacks steps.
func (o *olderKeeper) rejectsStep(request messages.ContainerRequest) bool {
	switch request.(type) {
	case *messages.StartStep, *messages.SignalStep:
		features := o.getConnection().version.Features
		return o.knownContainers[request.GetContainerID()] && !features.Has(messages.FeatureSteps)
	}
	return false
}

// hasLog reports whether the keeper stores output of a container that ended before this agent started.
func (o *olderKeeper) hasLog(ctx context.Context, id messages.ContainerID) bool {
	// An error is ignored, because an exiting keeper's logs are imported.
	response, _ := decodeResponse(o.callWithTimeout(ctx, &messages.ReadOutput{Container: id}))
	output, isOutput := response.(*messages.Output)
	return isOutput && output.NextOffset > 0
}

// retireIdleKeepers starts the retirement of each idle older keeper. The caller must hold g.mu.
func (g *keeperGroup) retireIdleKeepers() {
	isIdle := func(keeper *olderKeeper) bool {
		return !keeper.isAttaching() && len(keeper.statuses) == 0 && time.Since(keeper.lastStreamCall) > streamIdleTimeout
	}
	if g.ctx.Err() != nil {
		return
	}
	for _, keeper := range extractMatchingElements(&g.olderKeepers, isIdle) {
		done := make(chan struct{})
		g.logImportsDone = append(g.logImportsDone, done)
		g.workers.Go(func() {
			defer close(done)
			if err := g.retireKeeper(keeper); err != nil {
				g.options.Logger.Error("cannot retire an older keeper; the agent's next start retries", "error", err)
			}
			// KeeperLost makes the node attach again, which reports that the older keeper has exited.
			g.handleMessage(g.currentKeeper, &messages.KeeperLost{})
		})
	}
}

// retireKeeper lets a keeper without containers exit, moves its logs to the current keeper, and deletes its directory.
func (g *keeperGroup) retireKeeper(keeper *olderKeeper) error {
	directory, process := keeper.options.Dir, keeper.getConnection()
	// The response confirms that the keeper has executed the Forget command for its last container.
	keeper.hasLog(g.ctx, messages.ContainerID{})
	if err := keeper.Close(); err != nil {
		return err
	}
	if !process.waitForExit(exitTimeout) {
		return fmt.Errorf("the keeper of %s (pid %d) has not exited after %s", directory, process.pid, exitTimeout)
	}
	request := &messages.ImportOutput{Directory: filepath.Join(directory, outputDir)}
	if _, err := decodeResponse(g.currentKeeper.sendRequest(g.ctx, request)); err != nil {
		return err
	}
	g.options.Logger.Info("an older keeper has ended with its last task", "keeper_version", process.version.Version)
	return removeGeneration(directory)
}

// waitForRetirements blocks until the logs of the keepers that are being retired can be read again.
func (g *keeperGroup) waitForRetirements(ctx context.Context) {
	g.mu.Lock()
	logImportsDone := g.logImportsDone
	g.mu.Unlock()
	for _, done := range logImportsDone {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
