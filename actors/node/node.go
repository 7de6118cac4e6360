// Package node implements the actor inside an agent, which makes the final admission decision for each container. It
// is internal.
package node

import (
	"cmp"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// formerClusterExpiryTicks is the number of ticks without commands after which a node accepts a Sync from its former
// cluster again.
const formerClusterExpiryTicks = 5

// Settings configure a node. A zero value disables the corresponding limiter setting.
type Settings struct {
	Info               messages.NodeInfo
	MinFreeMem         messages.MiB
	MaxLoad            float64
	MaxStartsPerSecond float64
}

// Node holds a table of containers, rebuilt from the keeper's snapshot, and one session with its link.
type Node struct {
	info       messages.NodeInfo
	instance   messages.Incarnation
	containers containerTable
	limiter    limiter
	// specs are the shared specs that the link has sent in this session.
	specs messages.SpecTable

	// pendingAttach is the outstanding request for the keeper's snapshot, and pendingSync the Sync that waits for it.
	pendingAttach *messages.Attach
	attachCount   uint64
	pendingSync   *messages.Sync
	history       messages.KeeperHistory
	health        keeperHealth

	epoch messages.Epoch
	// formerCluster is the cluster id from before a restore, whose delayed messages must not reopen a session.
	formerCluster              messages.ClusterID
	ticksSinceCommands         int
	session                    messages.Session
	isSynced                   bool
	sentNumber, receivedNumber uint64
	heartbeatInterval          messages.Duration
	hasReceivedSinceTick       bool
	nextTick                   messages.Time

	// pendingReport is the pooled report that the next flush sends, or nil.
	pendingReport *messages.NodeReport
}

// New returns a node actor, which attaches to its keeper when it starts.
func New(settings Settings) actors.Actor {
	return &Node{info: settings.Info, limiter: limiter{Settings: settings}}
}

// Step handles one message.
func (n *Node) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		n.instance = m.Incarnation
		n.attachToKeeper(messages.Attach{}, effects)
	case *messages.KeeperLost:
		n.pendingSync = nil
		n.attachToKeeper(messages.Attach{}, effects)
	case *messages.KeeperSnapshot:
		n.handleKeeperSnapshot(m, effects)
	case *messages.KeeperStatusUpdate:
		n.handleStatusUpdate(m)
	case *messages.PMIArrival:
		effects.Send(n.info.Name.Link(), m)
	case *messages.Sync:
		n.handleSync(m, effects)
	case *messages.NodeCommands:
		n.handleCommands(input.Now, m, effects)
	case *messages.Rejected:
		if m.Instance == n.instance {
			effects.Send(n.info.Name.Keeper(), m)
		}
	case *messages.MachineMetrics:
		n.limiter.metrics = m
	case *messages.NodeInfo:
		// The agent sends its endpoint before it connects, so the next session's snapshot reports it.
		n.info.Hostname, n.info.YARNPort = m.Hostname, m.YARNPort
	case *messages.Wake:
		n.handleTick(input.Now, effects)
	}
	if n.limiter.tryReopenNode(input.Now, effects) {
		n.scheduleReport()
	}
	n.setTimer(input.Now, effects)
}

// Flush sends one numbered report with all status updates since the last flush.
func (n *Node) Flush(_ messages.Time, effects *actors.Effects) {
	if n.pendingReport == nil {
		return
	}
	if n.isSynced {
		n.sentNumber++
		n.pendingReport.SequenceNumber, n.pendingReport.LastCommandNumber = n.sentNumber, n.receivedNumber
		n.sendReport(n.pendingReport, effects)
	}
	messages.Release(n.pendingReport)
	n.pendingReport = nil
}

func (n *Node) scheduleReport() *messages.NodeReport {
	if n.pendingReport == nil {
		n.pendingReport = messages.Acquire[messages.NodeReport]()
	}
	return n.pendingReport
}

func (n *Node) sendReport(r *messages.NodeReport, effects *actors.Effects) {
	r.Epoch, r.Session, r.Instance, r.History, r.CloseReason = n.epoch, n.session, n.instance, n.history,
		n.limiter.closedReason
	r.IsKeeperUnresponsive = n.health.isUnresponsive()
	effects.Send(n.info.Name.Link(), r)
}

func (n *Node) requestSession(effects *actors.Effects) {
	n.isSynced = false
	n.sendReport(&messages.NodeReport{}, effects)
}

func (n *Node) attachToKeeper(request messages.Attach, effects *actors.Effects) {
	n.isSynced, n.pendingReport, n.specs = false, nil, nil
	n.attachCount++
	request.Nonce = uint64(n.instance)<<20 + n.attachCount
	request.Hostname = n.info.Hostname
	n.pendingAttach = &request
	n.health.recordRequest()
	effects.Send(n.info.Name.Keeper(), n.pendingAttach)
}

func (n *Node) handleKeeperSnapshot(m *messages.KeeperSnapshot, effects *actors.Effects) {
	if n.pendingAttach == nil || m.Nonce != n.pendingAttach.Nonce {
		return
	}
	n.health.recordResponse()
	pendingSync := n.pendingSync
	n.pendingAttach, n.pendingSync = nil, nil
	n.history, n.info.Isolation = m.History, m.Isolation
	n.info.Features, n.info.OlderKeeperVersions = m.Features&messages.AllFeatures, m.OlderKeeperVersions
	n.info.OlderKeepersMissingFeatures, n.info.ImageSupport = m.OlderKeepersMissingFeatures, m.ImageSupport
	n.containers = newContainerTable(n.info.Capacity, m.Statuses)
	if n.epoch == (messages.Epoch{}) {
		n.epoch = m.Epoch
	}
	if pendingSync == nil {
		n.requestSession(effects)
		return
	}
	n.isSynced, n.sentNumber, n.receivedNumber, n.heartbeatInterval = true, 0, 0, pendingSync.HeartbeatInterval
	effects.Send(n.info.Name.Link(), &messages.NodeSnapshot{
		Epoch: n.epoch, Session: n.session, Instance: n.instance, History: n.history,
		Info: n.info, Statuses: m.Statuses, CloseReason: n.limiter.closedReason, Lease: m.Lease,
		EndedHistories: m.EndedHistories,
	})
}

func (n *Node) handleSync(m *messages.Sync, effects *actors.Effects) {
	isOlderEpoch := m.Epoch.Cluster == n.epoch.Cluster && m.Epoch.Number < n.epoch.Number
	isStaleLeader := isOlderEpoch || m.Epoch.Cluster == n.formerCluster
	switch {
	case isStaleLeader || n.history == "":
	case m.Instance == 0:
		n.sendReport(&messages.NodeReport{}, effects)
	case m.Instance == n.instance && (m.Epoch != n.epoch || m.Session > n.session):
		if m.Epoch.Cluster != n.epoch.Cluster {
			n.formerCluster, n.ticksSinceCommands = n.epoch.Cluster, 0
		}
		n.epoch, n.session, n.pendingSync = m.Epoch, m.Session, m
		// The keeper stores the epoch before it returns its snapshot, and so before the node responds to the Sync.
		n.attachToKeeper(messages.Attach{Epoch: m.Epoch, IsLeaseDisabled: !m.Features.Has(messages.FeatureLease)}, effects)
	}
}

func (n *Node) handleCommands(now messages.Time, m *messages.NodeCommands, effects *actors.Effects) {
	if !n.isSynced || m.Epoch != n.epoch || m.Session != n.session || m.SequenceNumber <= n.receivedNumber {
		return
	}
	if m.SequenceNumber != n.receivedNumber+1 {
		n.requestSession(effects)
		return
	}
	n.receivedNumber, n.hasReceivedSinceTick = m.SequenceNumber, true
	n.storeSpecs(m)
	if len(m.Launches) == 0 && len(m.ContainersToForget) == 0 {
		n.handleHeartbeat(m.Lease, effects)
		return
	}
	commands := messages.Acquire[messages.KeeperCommands]()
	defer messages.Release(commands)
	commands.Lease = m.Lease
	remainingContainers := m.Containers
	for _, launch := range m.Launches {
		firstIndex := len(commands.Starts)
		for i := range remainingContainers[:launch.ContainerCount] {
			n.reconcileContainer(now, &remainingContainers[i], commands)
		}
		remainingContainers = remainingContainers[launch.ContainerCount:]
		if len(commands.Starts) > firstIndex {
			commands.Starts[firstIndex].Process = cmp.Or(launch.Process, &messages.Process{})
		}
	}
	n.attachSpecs(commands)
	for _, id := range m.ContainersToForget {
		if n.containers.deleteEndedContainer(id) {
			commands.ContainersToForget = append(commands.ContainersToForget, id)
		}
	}
	effects.Send(n.info.Name.Keeper(), commands)
}

// handleHeartbeat passes a lease grant to the keeper, whose response becomes the node's report and
// carries the next request. The node responds by itself if there is no lease or the keeper is unresponsive.
func (n *Node) handleHeartbeat(grant messages.LeaseGrant, effects *actors.Effects) {
	if grant.IsSet() {
		n.health.recordRequest()
		effects.Send(n.info.Name.Keeper(), &messages.KeeperCommands{Lease: grant, IsHeartbeat: true})
	}
	if !grant.IsSet() || n.health.isUnresponsive() {
		n.scheduleReport()
	}
}

func (n *Node) handleStatusUpdate(m *messages.KeeperStatusUpdate) {
	if n.pendingAttach != nil {
		return // The pending snapshot includes these statuses.
	}
	for i := range m.Statuses {
		if m.Statuses[i].Phase == messages.PhaseEnded {
			n.containers.markEnded(m.Statuses[i].ID)
		}
	}
	report := n.scheduleReport()
	report.Statuses = append(report.Statuses, m.Statuses...)
	if m.Lease.IsSet() {
		n.health.recordResponse()
		report.Lease = m.Lease
	}
}

func (n *Node) getTickInterval() messages.Duration {
	if n.isSynced {
		return 2 * n.heartbeatInterval
	}
	return actors.RetryInterval
}

func (n *Node) setTimer(now messages.Time, effects *actors.Effects) {
	if tickDeadline := now.Add(n.getTickInterval()); n.nextTick == 0 || n.nextTick > tickDeadline {
		n.nextTick = tickDeadline
	}
	effects.WakeAt(n.nextTick)
}

func (n *Node) handleTick(now messages.Time, effects *actors.Effects) {
	if now < n.nextTick {
		return
	}
	switch {
	case n.pendingAttach != nil:
		n.health.recordRequest()
		effects.Send(n.info.Name.Keeper(), n.pendingAttach)
	case !n.isSynced:
		n.requestSession(effects)
	case !n.hasReceivedSinceTick:
		n.scheduleReport()
	}
	// A delayed Sync may have switched the node to a cluster that no longer exists, and that therefore sends no
	// commands.
	n.ticksSinceCommands++
	if n.hasReceivedSinceTick {
		n.ticksSinceCommands = 0
	} else if n.ticksSinceCommands >= formerClusterExpiryTicks {
		n.formerCluster = 0
	}
	n.hasReceivedSinceTick, n.nextTick = false, 0
}
