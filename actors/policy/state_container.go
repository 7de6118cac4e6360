package policy

import "github.com/heddle-scheduler/heddle/messages"

// container is a container that an application has reported or, if Serial is 0, a proposed container.
type container struct {
	messages.PlacedContainer
	appState  *appState
	node      *node
	nodeIndex int
}

func (e *Engine) addUsage(c *container, sign int64) {
	amount := c.Size.Times(sign)
	c.appState.usedResources, c.appState.containerCount = c.appState.usedResources.Add(amount),
		c.appState.containerCount+sign
	if c.IsMaster {
		c.appState.masters = c.appState.masters.Add(amount)
	}
	e.addAllocation(c.appState.userState.meter, amount)
	e.markAppDirty(c.appState)
}

func (e *Engine) addContainer(a *app, n *node, placedContainer *messages.PlacedContainer) *container {
	c := &container{appState: e.ensureAppState(a, n.partition), node: n, nodeIndex: len(n.containers)}
	c.Node = n.getName()
	e.updateContainer(c, placedContainer)
	n.containers = append(n.containers, c)
	n.setUsage(n.usedResources.Add(c.Size))
	e.addUsage(c, 1)
	e.markNodeDirty(n, false)
	return c
}

func (e *Engine) updateContainer(c *container, placedContainer *messages.PlacedContainer) {
	nodeName := c.Node // Keep the string that all of the node's containers share.
	c.PlacedContainer = *placedContainer
	c.Node = nodeName
	if request := c.appState.app.getApprovedRequest(); request != nil {
		c.extendExpectedEnd(request.MaxRuntime)
	}
	e.preemption.trackContainer(c)
	e.scheduleEviction(c)
	c.appState.app.recordProgress(c.GrantTime)
	if pendingAsk := c.appState.app.findAsk(c.Key); pendingAsk != nil {
		pendingAsk.recordGrant(c.GrantTime)
	}
}

func (e *Engine) removeContainer(c *container) {
	n := c.node
	lastContainer := n.containers[len(n.containers)-1]
	n.containers[c.nodeIndex], lastContainer.nodeIndex = lastContainer, c.nodeIndex
	n.containers[len(n.containers)-1] = nil
	n.containers, c.nodeIndex = n.containers[:len(n.containers)-1], -1
	n.setUsage(n.usedResources.Sub(c.Size))
	e.addUsage(c, -1)
	e.markNodeDirty(n, c.isTerminating())
	if c.isTerminating() {
		delete(e.preemption.terminatingContainers, c)
	}
}

func (a *app) findContainer(serial messages.Serial) *container {
	c, _ := a.containers.Get(serial)
	return c
}

// listContainers returns a's reported containers, oldest first.
func (a *app) listContainers() []*container { return a.containers.Values() }

// isTerminating reports whether c is marked for preemption or is stopping, so that its resources will be released.
func (c *container) isTerminating() bool { return c.PreemptorId != 0 || c.IsStopping }
