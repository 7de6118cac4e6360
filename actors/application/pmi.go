package application

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxPMIGroups and maxPMIJobBytes bound a job's pending barriers, and separately its recorded ones.
	maxPMIGroups   = 1024
	maxPMIJobBytes = 4 * messages.MaxPMIBarrierBytes
	// pendingBarrierTimeout is the time without an arrival after which a pending barrier is dropped. A waiting rank
	// repeats its arrival more often.
	pendingBarrierTimeout = 30 * time.Second
	pmiProbeInterval      = time.Second
)

// pendingBarrier collects the arrivals at one barrier. It is not durable, because each rank repeats its arrival.
type pendingBarrier struct {
	number    messages.BarrierNumber
	rankCount int32
	entries   map[messages.Rank][]messages.PMIEntry
	byteCount int
	// waitingContainers has one container for each node with a rank that has arrived.
	waitingContainers              map[messages.NodeName]messages.ContainerID
	lastArrivalTime, nextProbeTime messages.Time
}

// findLastBarrier returns the last completed barrier of group, whose number is zero if there is none.
func (j *job) findLastBarrier(group messages.PMIGroupID) messages.PMIBarrier {
	for _, barrier := range slices.Backward(j.state.PMIBarriers) {
		if barrier.Group == group {
			return barrier
		}
	}
	return messages.PMIBarrier{}
}

// applyPMIBarrier replaces the previous barrier of m.Group, which every rank has passed.
func (j *job) applyPMIBarrier(m *messages.PMIBarrier) {
	isSameGroup := func(barrier messages.PMIBarrier) bool { return barrier.Group == m.Group }
	barriers := append(slices.DeleteFunc(j.state.PMIBarriers, isSameGroup), *m)
	firstIndex, byteCount := len(barriers), 0
	for ; firstIndex > 0 && len(barriers)-firstIndex < maxPMIGroups && byteCount < maxPMIJobBytes; firstIndex-- {
		byteCount += messages.CountPMIBytes(barriers[firstIndex-1].Entries...)
	}
	j.state.PMIBarriers = slices.Delete(barriers, 0, firstIndex)
}

// isValidArrival reports whether m comes from a live container on node, for a group that the container may belong to.
func (j *job) isValidArrival(node messages.NodeName, m *messages.PMIArrival) bool {
	c := j.liveContainers.findContainer(m.Container.Serial)
	switch {
	case c == nil || c.id != m.Container || c.Node != node:
		return false
	case m.Group.IsStep():
		return m.HasExited || m.Rank >= 0 && int32(m.Rank) < m.RankCount && m.RankCount <= messages.MaxPMIRanks
	case !j.getSpec().IsGang || j.getJobSpec().Process.PMIGroup == nil:
		return false
	}
	group := j.getJobSpec().Process.PMIGroup
	return m.Group == group.ID && m.RankCount == group.RankCount && m.Rank == messages.Rank(c.Task)
}

func (a *App) handlePMIArrival(input actors.Input, m *messages.PMIArrival, effects *actors.Effects) {
	node := messages.NodeName(input.Sender.Name)
	if !a.isValidArrival(node, m) {
		return
	}
	lastBarrier := a.findLastBarrier(m.Group)
	switch {
	case m.HasExited:
		a.failBarrier(m.Group, fmt.Sprintf("a rank on node %s has exited", node), effects)
	case m.Barrier == lastBarrier.Number:
		effects.Send(node.Output(), &messages.PMIBarrierResult{Container: m.Container, Barrier: lastBarrier})
	case m.Barrier > lastBarrier.Number:
		a.addArrival(input.Now, node, m, effects)
	}
}

func (a *App) addArrival(now messages.Time, node messages.NodeName, m *messages.PMIArrival, effects *actors.Effects) {
	barrier := a.ensurePendingBarrier(now, m)
	if barrier.number != m.Barrier || barrier.rankCount != m.RankCount {
		return
	}
	barrier.lastArrivalTime, barrier.waitingContainers[node] = now, m.Container
	if _, hasArrived := barrier.entries[m.Rank]; !hasArrived {
		barrier.entries[m.Rank] = m.Entries
		barrier.byteCount += messages.CountPMIBytes(m.Entries...)
	}
	switch failure := a.findBarrierFailure(m.Group, barrier); {
	case failure != "":
		a.failBarrier(m.Group, failure, effects)
	case len(barrier.entries) == int(barrier.rankCount):
		record := &messages.PMIBarrier{Group: m.Group, Number: barrier.number}
		for _, rank := range actors.SortedKeys(barrier.entries) {
			record.Entries = append(record.Entries, barrier.entries[rank]...)
		}
		// A rank that has passed the barrier may exit, and then cannot repeat its entries after a failover.
		effects.Record(a, record)
		a.finishBarrier(messages.PMIBarrierResult{Barrier: *record}, effects)
	case m.Group.IsStep() && now >= barrier.nextProbeTime:
		// Only the keepers can determine whether a rank of a step has exited.
		barrier.nextProbeTime = now.Add(pmiProbeInterval)
		for _, c := range a.liveContainers.listContainers() {
			effects.Send(c.Node.Output(), &messages.PMIProbe{Container: c.id, Group: m.Group})
		}
	}
}

func (a *App) ensurePendingBarrier(now messages.Time, m *messages.PMIArrival) *pendingBarrier {
	if a.pendingBarriers[m.Group] == nil {
		maps.DeleteFunc(a.pendingBarriers, func(_ messages.PMIGroupID, barrier *pendingBarrier) bool {
			return now.Sub(barrier.lastArrivalTime) > pendingBarrierTimeout
		})
		setMapEntry(&a.pendingBarriers, m.Group, &pendingBarrier{
			number: m.Barrier, rankCount: m.RankCount, nextProbeTime: now.Add(pmiProbeInterval),
			entries:           map[messages.Rank][]messages.PMIEntry{},
			waitingContainers: map[messages.NodeName]messages.ContainerID{},
		})
	}
	return a.pendingBarriers[m.Group]
}

// findBarrierFailure returns the reason why barrier, which is pending for group, cannot complete, or "".
func (a *App) findBarrierFailure(group messages.PMIGroupID, barrier *pendingBarrier) string {
	jobByteCount := 0
	for _, jobBarrier := range a.pendingBarriers {
		jobByteCount += jobBarrier.byteCount
	}
	switch {
	case barrier.byteCount > messages.MaxPMIBarrierBytes:
		return fmt.Sprintf("the ranks have put more than %d bytes; use mpirun", messages.MaxPMIBarrierBytes)
	case jobByteCount > maxPMIJobBytes || len(a.pendingBarriers) > maxPMIGroups:
		return fmt.Sprintf("the job has %d pending barriers (limit %d) with %d bytes (limit %d)",
			len(a.pendingBarriers), maxPMIGroups, jobByteCount, maxPMIJobBytes)
	case !group.IsStep() && a.state.Summary.Counts.Succeeded > 0:
		hasSucceeded := func(task messages.Task) bool { return task.State == messages.Succeeded }
		index := slices.IndexFunc(a.tasks.list, hasSucceeded)
		return fmt.Sprintf("rank %d has exited", a.tasks.list[index].Index)
	}
	return ""
}

func (a *App) failBarrier(group messages.PMIGroupID, failure string, effects *actors.Effects) {
	if barrier := a.pendingBarriers[group]; barrier != nil {
		failedBarrier := messages.PMIBarrier{Group: group, Number: barrier.number}
		a.finishBarrier(messages.PMIBarrierResult{Barrier: failedBarrier, Failure: failure}, effects)
	}
}

// finishBarrier sends result to each node that waits at its barrier, and deletes the pending barrier.
func (a *App) finishBarrier(result messages.PMIBarrierResult, effects *actors.Effects) {
	waitingContainers := a.pendingBarriers[result.Barrier.Group].waitingContainers
	delete(a.pendingBarriers, result.Barrier.Group)
	for _, node := range actors.SortedKeys(waitingContainers) {
		result.Container = waitingContainers[node]
		effects.Send(node.Output(), &result)
	}
}
