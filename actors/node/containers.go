package node

import (
	"fmt"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// containerTable tracks the containers that the keeper has or has been sent, and the remaining free capacity.
type containerTable struct {
	entries       actors.ContainerMap[containerEntry]
	freeResources messages.Resources
	sizes         actors.SizeInterner
	// gpus maps each container that uses GPUs to their indices.
	gpus     map[messages.ContainerID][]int32
	gpusUsed map[int32]bool
	chains   chainTable
}

// containerState is the state of a container as of the node's last command for it, or the keeper's report of its end.
type containerState uint8

const (
	containerRunning containerState = iota
	// containerHeld has its resources, but does not start until the rest of its gang has been accepted.
	containerHeld
	// containerStopping has been sent a stop command, and keeps its resources until it ends.
	containerStopping
	// containerEnded has no resources. The entry prevents a duplicate grant from starting it again.
	containerEnded
)

type containerEntry struct {
	size     *messages.Resources
	chain    *chain
	revision int32
	state    containerState
}

func getInitialState(isHeld bool) containerState {
	if isHeld {
		return containerHeld
	}
	return containerRunning
}

func newContainerTable(capacity messages.Resources, statuses []messages.ContainerStatus) containerTable {
	table := containerTable{freeResources: capacity}
	for _, status := range statuses {
		if status.Phase == messages.PhaseEnded {
			table.entries.Set(status.ID, containerEntry{state: containerEnded})
			continue
		}
		state := getInitialState(status.Phase == messages.PhaseHeld)
		entry := containerEntry{size: table.sizes.Intern(status.Size), revision: status.Revision, state: state}
		table.addContainer(status.ID, entry, status.GPUs)
	}
	return table
}

func (t *containerTable) addContainer(id messages.ContainerID, e containerEntry, gpus []int32) {
	t.entries.Set(id, e)
	if e.chain == nil || e.chain.liveCount == 1 {
		t.freeResources = t.freeResources.Sub(*e.size)
	}
	for _, gpu := range gpus {
		if t.gpus == nil {
			t.gpus, t.gpusUsed = map[messages.ContainerID][]int32{}, map[int32]bool{}
		}
		t.gpus[id], t.gpusUsed[gpu] = gpus, true
	}
}

func (t *containerTable) selectFreeGPUs(count int64) []int32 {
	var gpus []int32
	for gpu := int32(0); int64(len(gpus)) < count; gpu++ {
		if !t.gpusUsed[gpu] {
			gpus = append(gpus, gpu)
		}
	}
	return gpus
}

func (t *containerTable) markEnded(id messages.ContainerID) {
	e := t.entries.Find(id)
	if e == nil || e.state == containerEnded {
		return
	}
	if t.leaveChain(e.chain) {
		t.freeResources = t.freeResources.Add(*e.size)
	}
	for _, gpu := range t.gpus[id] {
		delete(t.gpusUsed, gpu)
	}
	delete(t.gpus, id)
	*e = containerEntry{state: containerEnded}
}

func (t *containerTable) deleteEndedContainer(id messages.ContainerID) bool {
	if e := t.entries.Find(id); e == nil || e.state != containerEnded {
		return false
	}
	t.entries.Delete(id)
	return true
}

// reconcileContainer appends to commands the keeper commands that bring c to its desired state.
func (n *Node) reconcileContainer(now messages.Time, c *messages.Container, commands *messages.KeeperCommands) {
	e := n.containers.entries.Find(c.ID)
	if c.TimeLimit != 0 && e != nil && e.state == containerRunning {
		commands.TimeLimits = append(commands.TimeLimits, messages.ContainerTimeLimit{ID: c.ID, TimeLimit: c.TimeLimit})
	}
	if c.ImageDigest != "" && e != nil && e.state == containerRunning {
		commands.ImageDigests = append(commands.ImageDigests, messages.ContainerImageDigest{ID: c.ID, Digest: c.ImageDigest})
	}
	switch {
	case e == nil:
		n.admitContainer(now, c, commands)
	case e.state == containerEnded || e.state == containerStopping:
	case c.DesiredState == messages.DesiredStopped:
		e.state = containerStopping
		commands.Stops = append(commands.Stops, messages.Stop{ID: c.ID, Cause: c.StopCause, GracePeriod: c.StopGracePeriod})
	case e.state == containerHeld && c.DesiredState == messages.DesiredRunning && !n.supportsWorker(c):
		// The container was allocated before its image was known. Its rejection returns it to its ask.
		e.state = containerStopping
		commands.Stops = append(commands.Stops, messages.Stop{ID: c.ID, Cause: messages.CauseDrained})
	case e.state == containerHeld && c.DesiredState == messages.DesiredRunning:
		e.state = containerRunning
		commands.Starts = append(commands.Starts, messages.Start{Container: *c, GPUs: n.containers.gpus[c.ID]})
	case c.Revision > e.revision:
		// The status reports the new revision with the actual size, which is unchanged if the growth exceeds the free
		// capacity.
		e.revision = c.Revision
		if sizeIncrease := c.Size.Sub(*e.size); sizeIncrease.Fits(n.containers.freeResources) {
			n.containers.freeResources, e.size = n.containers.freeResources.Sub(sizeIncrease), new(c.Size)
		}
		commands.Resizes = append(commands.Resizes, messages.ContainerStatus{ID: c.ID, Size: *e.size, Revision: e.revision})
	}
}

func (n *Node) admitContainer(now messages.Time, c *messages.Container, commands *messages.KeeperCommands) {
	rejection := messages.Result{IsRejected: true, EndTime: now}
	switch {
	case c.DesiredState == messages.DesiredStopped:
		rejection.Message = "stopped before it started"
	case c.IsSuccessor() && n.containers.chains[c.GetChainID()] == nil:
		rejection = *messages.NewUnusedSuccessorResult(now)
	case !c.IsSuccessor() && !c.Size.Fits(n.containers.freeResources):
		rejection.Message = fmt.Sprintf("insufficient node capacity: requested %s, free %s",
			c.Size, n.containers.freeResources.Max(messages.Resources{}))
	case !n.limiter.acquireStart(now, continuesGang(c, commands)):
		rejection.Message, rejection.IsRejectedByLimiter = n.limiter.closedReason, true
	default:
		gpus := n.containers.selectFreeGPUs(c.Size.GPU)
		state := getInitialState(c.DesiredState == messages.DesiredHeld)
		entry := containerEntry{size: n.containers.sizes.Intern(c.Size), revision: c.Revision, state: state}
		entry.chain = n.containers.joinChain(c)
		n.containers.addContainer(c.ID, entry, gpus)
		commands.Starts = append(commands.Starts, messages.Start{Container: *c, GPUs: gpus})
		return
	}
	// The rejection is reported only after the keeper has stored it; otherwise a duplicate grant could still start.
	n.containers.entries.Set(c.ID, containerEntry{state: containerEnded})
	commands.Rejections = append(commands.Rejections, messages.ContainerStatus{
		ID: c.ID, Phase: messages.PhaseEnded, Result: new(rejection),
	})
}

// continuesGang reports whether c and the previous start in commands are held members of the same gang.
func continuesGang(c *messages.Container, commands *messages.KeeperCommands) bool {
	if c.DesiredState != messages.DesiredHeld || len(commands.Starts) == 0 {
		return false
	}
	lastContainer := &commands.Starts[len(commands.Starts)-1].Container
	return lastContainer.DesiredState == messages.DesiredHeld && lastContainer.ID.App == c.ID.App
}

// GetUsedResources returns the resources allocated to the node's containers.
func (n *Node) GetUsedResources() messages.Resources {
	if n.history == "" {
		return messages.Resources{}
	}
	return n.info.Capacity.Sub(n.containers.freeResources)
}
