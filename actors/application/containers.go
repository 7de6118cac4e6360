package application

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// sharedGrant is a grant without its serial and task index. It is immutable, so that a node's containers with equal
// values can share one.
type sharedGrant messages.Grant

// container is a live grant.
type container struct {
	*sharedGrant
	Serial    messages.Serial
	Task      messages.TaskIndex
	attempt   messages.Attempt
	id        messages.ContainerID
	grantTime messages.Time
	// isAccepted and isNewlyGranted are not durable: after a restart, each link resends its statuses.
	isAccepted, isNewlyGranted bool
	// isUnreported is set until the container's latest change has been sent to the planners.
	isUnreported bool
	// isWaiting is set while an earlier container of its chain holds the allocation. The planners and the queue do not
	// know a waiting container.
	isWaiting bool
}

func (c *container) buildGrant() messages.Grant {
	grant := messages.Grant(*c.sharedGrant)
	grant.Serial, grant.Task = c.Serial, c.Task
	return grant
}

// nodeContainers lists a job's containers on one node, oldest first.
type nodeContainers struct {
	node       messages.NodeName
	containers []*container
	// lastShared is the most recent sharedGrant, which the next container is likely to match.
	lastShared *sharedGrant
	isDirty    bool
	// sentCount is the number of leading containers whose current state was sent to the link. endedIDs lists the ended
	// containers that have not been reported to the link.
	sentCount int
	endedIDs  []messages.ContainerID
	// sequenceNumber is the number of the last ExpectedContainers message.
	sequenceNumber uint64
}

func (h *nodeContainers) indexOf(c *container) int {
	index, _ := slices.BinarySearchFunc(h.containers, c.Serial, func(otherContainer *container, serial messages.Serial) int {
		return cmp.Compare(otherContainer.Serial, serial)
	})
	return index
}

func (h *nodeContainers) internGrant(grant messages.Grant) *sharedGrant {
	grant.Serial, grant.Task = 0, 0
	if h.lastShared == nil || *h.lastShared != sharedGrant(grant) {
		h.lastShared = new(sharedGrant(grant))
	}
	return h.lastShared
}

// containerTable holds the live containers and their resource totals, and tracks the changes since the last report.
type containerTable struct {
	containersBySerial btree.Map[messages.Serial, *container]
	containersByNode   map[messages.NodeName]*nodeContainers
	// occupiedNodeCount excludes the entries of containersByNode that have no containers.
	occupiedNodeCount int
	usedResources     messages.Resources
	usageByPartition  []messages.PartitionAmount
	// markedForPreemption and growingContainers index the containers from which Allocate responses and growth asks are
	// built.
	markedForPreemption, growingContainers map[messages.Serial]*container
	heldCount, unacceptedCount             int
	// awaitingLaunch indexes the held containers that have a launch deadline, and earliestLaunchDeadline is a lower
	// bound of their deadlines.
	awaitingLaunch         map[messages.Serial]*container
	earliestLaunchDeadline messages.Time
	// chains maps the first serial of each chain to its live containers, of which waitingCount hold no allocation.
	chains       map[messages.Serial]*chain
	waitingCount int
	// imageStatuses has an entry for each container that waits for its image. It is not durable.
	imageStatuses map[messages.Serial]*messages.ImageStatus

	dirtyNodes           []*nodeContainers
	unreportedContainers []*container
	endedSerials         []messages.Serial
}

func (t *containerTable) countContainers() int { return t.containersBySerial.Len() }

// findContainer returns the container with serial, or nil if it has ended.
func (t *containerTable) findContainer(serial messages.Serial) *container {
	c, _ := t.containersBySerial.Get(serial)
	return c
}

func (t *containerTable) countOnNode(node messages.NodeName) int {
	if h := t.containersByNode[node]; h != nil {
		return len(h.containers)
	}
	return 0
}

func (t *containerTable) listContainers() []*container { return t.containersBySerial.Values() }

func sortBySerial(containers map[messages.Serial]*container) []*container {
	if len(containers) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(containers), func(a, b *container) int {
		return cmp.Compare(a.Serial, b.Serial)
	})
}

// markDirty schedules an ExpectedContainers message to the link of node.
func (t *containerTable) markDirty(node messages.NodeName) *nodeContainers {
	h := t.containersByNode[node]
	if h == nil {
		h = &nodeContainers{node: node}
		setMapEntry(&t.containersByNode, node, h)
	}
	if !h.isDirty {
		h.isDirty = true
		t.dirtyNodes = append(t.dirtyNodes, h)
	}
	return h
}

// markForResend schedules the full list of containers, instead of a delta, for the link of node.
func (t *containerTable) markForResend(node messages.NodeName) { t.markDirty(node).sentCount = 0 }

func (t *containerTable) markAllForResend() {
	for _, node := range actors.SortedKeys(t.containersByNode) {
		t.markForResend(node)
	}
}

// setMapEntry sets (*m)[key] to value. It allocates the map lazily, because most pending jobs need none.
func setMapEntry[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (t *containerTable) addContainer(grant *messages.Grant, attempt *messages.TaskAttempt) *container {
	h := t.markDirty(grant.Node)
	c := &container{
		sharedGrant: h.internGrant(*grant), Serial: grant.Serial, Task: grant.Task,
		attempt: attempt.Attempt, id: attempt.Container, grantTime: attempt.GrantTime,
	}
	t.containersBySerial.Load(c.Serial, c)
	h.containers = append(h.containers, c)
	if len(h.containers) == 1 {
		t.occupiedNodeCount++
	}
	t.unacceptedCount++
	t.joinChain(c)
	t.addToIndexes(c)
	return c
}

func (t *containerTable) markAccepted(c *container) {
	if !c.isAccepted {
		c.isAccepted = true
		t.unacceptedCount--
	}
}

func (t *containerTable) updateContainer(c *container, grant messages.Grant) {
	t.removeFromIndexes(c)
	h := t.markDirty(c.Node)
	c.sharedGrant, h.sentCount = h.internGrant(grant), min(h.sentCount, h.indexOf(c))
	t.addToIndexes(c)
}

// removeContainer returns the successor that inherits the allocation of c, or nil.
func (t *containerTable) removeContainer(c *container) (successor *container) {
	t.markAccepted(c)
	t.removeFromIndexes(c)
	t.containersBySerial.Delete(c.Serial)
	delete(t.imageStatuses, c.Serial)
	h := t.markDirty(c.Node)
	index := h.indexOf(c)
	h.containers, h.endedIDs = actors.DeleteAt(h.containers, index), append(h.endedIDs, c.id)
	if len(h.containers) == 0 {
		t.occupiedNodeCount--
	}
	if index < h.sentCount {
		h.sentCount--
	}
	c.isUnreported = false
	t.endedSerials = append(t.endedSerials, c.Serial)
	return t.leaveChain(c)
}

func (t *containerTable) addToIndexes(c *container) {
	if c.isWaiting {
		return
	}
	t.addUsage(c.Partition, c.Size)
	if c.DesiredState == messages.DesiredHeld {
		t.heldCount++
	}
	if c.DesiredState == messages.DesiredHeld && c.isUnlaunched() {
		setMapEntry(&t.awaitingLaunch, c.Serial, c)
		t.lowerLaunchDeadline(c.LaunchDeadline)
	}
	if c.PreemptorId != 0 {
		setMapEntry(&t.markedForPreemption, c.Serial, c)
	}
	if !c.RequestedSize.IsZero() {
		setMapEntry(&t.growingContainers, c.Serial, c)
	}
	if !c.isUnreported {
		c.isUnreported = true
		t.unreportedContainers = append(t.unreportedContainers, c)
	}
}

func (t *containerTable) removeFromIndexes(c *container) {
	if c.isWaiting {
		return
	}
	t.addUsage(c.Partition, c.Size.Times(-1))
	if c.DesiredState == messages.DesiredHeld {
		t.heldCount--
	}
	delete(t.markedForPreemption, c.Serial)
	delete(t.growingContainers, c.Serial)
	delete(t.awaitingLaunch, c.Serial)
}

func (t *containerTable) addUsage(partition messages.Partition, amount messages.Resources) {
	t.usedResources = t.usedResources.Add(amount)
	index := slices.IndexFunc(t.usageByPartition, func(usage messages.PartitionAmount) bool { return usage.Partition == partition })
	if index < 0 {
		t.usageByPartition = append(t.usageByPartition, messages.PartitionAmount{Partition: partition, Amount: amount})
		return
	}
	t.usageByPartition[index].Amount = t.usageByPartition[index].Amount.Add(amount)
	if t.usageByPartition[index].Amount.IsZero() {
		t.usageByPartition = slices.Delete(t.usageByPartition, index, index+1)
	}
}
