//go:build linux

package keeper

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/output"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/pmi"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/uploadcache"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// statusBatchDelay is how long status updates are buffered, so that a short task produces one update.
	statusBatchDelay = 20 * time.Millisecond
	// busyStatusBatchDelay replaces statusBatchDelay while the launchers have a backlog, because each batch requires a
	// commit on the server.
	busyStatusBatchDelay = 250 * time.Millisecond
)

// keeper is the state of the keeper process. The goroutines for the agent's connection, launching, reaping and
// monitoring each block in different system calls, and share this state under mu.
type keeper struct {
	dir   string
	runID string
	// version is the version of the agent that started this process. The keeper runs that agent's binary.
	version         string
	log             hclog.Logger
	isolation       isolation.Isolation
	output          *output.Store
	pipes           *outputPipes
	accounts        accountCache
	uploadCache     *lazyCache[*uploadcache.Cache]
	imageCache      *lazyCache[*image.Store]
	sharedBinary    sharedBinary
	pmiServer       *pmi.Server
	pendingCleanups sync.WaitGroup
	// attachedOutputs buffers output until an attached client acknowledges it.
	attachedOutputs *attach.Outputs
	// exitSignal, reapSignal and terminationSignal wake the main goroutine, the reaper and the task monitor.
	exitSignal, reapSignal, terminationSignal wakeSignal

	mu                   sync.Mutex
	settings             *messages.KeeperSettings
	agent                *frameConn
	hostname             string
	isAttached           bool
	hasAgentDisconnected bool
	isTerminating        bool
	records              *recordLog
	lease                *lease
	containers           map[messages.ContainerID]*container
	specs                sharedSpecs
	// activeCount counts the containers that are neither held nor ended.
	activeCount int

	chainSet
	launchQueue   []*container
	stepQueue     []*step
	launchCond    sync.Cond
	launcherCount int
	// launchingCount is the number of launches in progress, and launchCount the total number started.
	launchingCount, launchCount int
	runningContainers           map[messages.ContainerID]*container
	containersByPID             map[int]*container
	ranksByPID                  map[int]*rank
	// containersByInitPID has the running containers with an image.
	containersByInitPID map[int]*container
	// unmatchedExits maps a pid to an exit that was reaped before the launcher registered the pid.
	unmatchedExits map[int]*processExit
	// terminatingContainers contains the running containers that are being stopped, or whose main process has exited.
	terminatingContainers map[messages.ContainerID]*container

	// canDenyDevices is nil until the first task on a machine with GPUs.
	canDenyDevices *bool

	// lastMemorySample is the sample from the end of the last measureTasks call.
	lastMemorySample memorySample
	// lastOOMEndTime is when the latest task with CauseOutOfMemory ended.
	lastOOMEndTime time.Time

	changedContainers []*container
	// hasFreedResources is set if a container in changedContainers has ended without a successor.
	hasFreedResources bool
	firstChangeTime   time.Time
	flushTimer        *time.Timer
}

// containerStage is a container's lifecycle state in the keeper. The values are in chronological order.
type containerStage int

const (
	// stageHeld means that resources are allocated, and the start command has not arrived.
	stageHeld containerStage = iota
	// stageQueued means that the container is in launchQueue.
	stageQueued
	// stageLocalizing means that the task's image and uploads are being provided. The container then returns to stageQueued.
	stageLocalizing
	// stageLaunching means that a launcher is starting the main process.
	stageLaunching
	// stageRunning means that the sandbox may contain processes.
	stageRunning
	// stageClosing means that all processes have exited, and the result waits for output I/O.
	stageClosing
	// stageEnded means that the result is set.
	stageEnded
)

// container is the keeper's state for one container, from its first command until the node acknowledges its result.
type container struct {
	messages.KeeperRecord
	stage               containerStage
	hasUnreportedChange bool
	// isMemResized is set once a resize has changed the memory, which is then enforced like an explicit --mem.
	isMemResized bool
	chain        *chain
	// task is nil while the container is held and once it has ended.
	*task
}

// wakeSignal wakes one goroutine. It buffers at most one pending notification.
type wakeSignal chan struct{}

func (n wakeSignal) notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}

func getCurrentTime() messages.Time { return messages.TimeOf(time.Now()) }

// handleMessage handles a message from agent. It ignores commands before the Attach, and all messages once another
// agent has connected.
func (k *keeper) handleMessage(agent *frameConn, m messages.Message) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.agent != agent || k.isTerminating {
		return
	}
	switch m := m.(type) {
	case *messages.KeeperSettings:
		// After the handshake, only the server list can change. Tasks read the previous settings without the lock.
		settings := *k.settings
		settings.Servers, settings.CA = m.Servers, m.CA
		k.settings = &settings
	case *messages.Attach:
		k.handleAttach(m)
	case *messages.KeeperCommands:
		if k.isAttached {
			k.executeCommands(m)
		}
	}
}

func (k *keeper) handleAttach(m *messages.Attach) {
	if err := k.records.raiseEpoch(m.Epoch); err != nil {
		k.log.Error("cannot store the epoch, so the node cannot register", "error", err)
		return
	}
	if err := k.includeHistories(m.OlderHistories); err != nil {
		k.log.Error("cannot record the older keepers' histories, so the node cannot register", "error", err)
		return
	}
	k.hostname = m.Hostname
	if m.IsLeaseDisabled {
		k.replaceLease(0)
		k.resumeTasks()
	}
	k.endAllChains()
	k.flushStatuses()
	snapshot := &messages.KeeperSnapshot{
		Nonce: m.Nonce, History: k.records.header.History, EndedHistories: k.records.header.EndedHistories,
		Epoch: k.records.epoch, Isolation: k.isolation.Name(), Features: messages.AllFeatures, Lease: k.lease.buildRequest(),
	}
	for _, c := range k.containers {
		snapshot.Statuses = append(snapshot.Statuses, c.Status)
	}
	slices.SortFunc(snapshot.Statuses, func(a, b messages.ContainerStatus) int { return a.ID.Compare(b.ID) })
	k.isAttached = true
	k.agent.send(0, snapshot)
}

func (k *keeper) executeCommands(commands *messages.KeeperCommands) {
	k.attachedOutputs.RecordServerContact()
	if commands.Lease.IsSet() {
		k.replaceLease(commands.Lease.ExpiresAt())
	}
	queuedCount, unreportedCount := len(k.launchQueue), len(k.changedContainers)
	k.specs.table.Add(commands.Specs...)
	for start := range commands.EachStart {
		k.startContainer(start)
	}
	k.specs.dropUnusedSpecs(commands.Specs)
	for _, rejection := range commands.Rejections {
		if k.containers[rejection.ID] == nil {
			k.endContainer(k.addContainer(rejection.ID), cmp.Or(rejection.Result, &messages.Result{IsRejected: true}))
		}
	}
	for _, resize := range commands.Resizes {
		k.resizeContainer(resize)
	}
	for _, update := range commands.TimeLimits {
		k.setTimeLimit(update)
	}
	for _, update := range commands.ImageDigests {
		k.setImageDigest(update)
	}
	for _, stop := range commands.Stops {
		if c := k.containers[stop.ID]; c != nil {
			k.stopContainer(c, stop.Cause, "", stop.GracePeriod)
		}
	}
	for _, id := range commands.ContainersToForget {
		if c := k.containers[id]; c != nil && c.stage == stageEnded {
			delete(k.containers, id)
			k.records.add(&messages.KeeperRecord{Status: messages.ContainerStatus{ID: id}})
		}
	}
	// k.mu is held, so the launchers cannot dequeue the new containers until their records are written.
	if err := k.records.write(k.iterateRecords); err != nil {
		for _, c := range k.launchQueue[queuedCount:] {
			if c.stage == stageQueued {
				k.endContainer(c, newNodeFaultResult(fmt.Errorf("the keeper cannot write its records: %w", err)))
			}
		}
	}
	if commands.Lease.MayResume {
		k.resumeTasks()
	}
	k.wakeLaunchers(len(k.launchQueue) - queuedCount)
	if commands.IsHeartbeat {
		k.agent.send(0, &messages.KeeperStatusUpdate{Lease: k.lease.buildRequest()})
	}
	// The server waits for the status after a hold, rejection, resize or stop, so the status is sent without delay.
	if len(k.changedContainers) > unreportedCount {
		k.flushStatuses()
	}
}

func (k *keeper) addContainer(id messages.ContainerID) *container {
	c := &container{}
	c.Status.ID = id
	k.containers[id] = c
	k.output.BeginLog(id)
	return c
}

func (k *keeper) startContainer(command *messages.Start) {
	requestedContainer := &command.Container
	c := k.containers[requestedContainer.ID]
	if c == nil {
		c = k.addContainer(requestedContainer.ID)
	} else if c.stage != stageHeld || requestedContainer.DesiredState == messages.DesiredHeld {
		return
	}
	c.Status.Size, c.Status.Revision, c.Status.GPUs = requestedContainer.Size, requestedContainer.Revision, command.GPUs
	if requestedContainer.DesiredState == messages.DesiredHeld {
		c.Status.Phase = messages.PhaseHeld
		k.markContainerChanged(c)
		return
	}
	c.Status.Phase, c.stage = messages.PhaseRunning, stageQueued
	c.task = &task{
		startCommand: command, process: k.specs.table.ResolveProcess(requestedContainer, command.Process), settings: k.settings,
	}
	c.imageDigest = requestedContainer.ImageDigest
	c.hostname = cmp.Or(k.hostname, string(k.settings.Node))
	c.timeLimit = requestedContainer.GetTimeLimit(c.process)
	k.specs.acquireSpecs(c.task)
	k.output.SetOwner(requestedContainer.ID, c.process.User)
	k.attachOutput(c)
	c.IsLeaseExempt = c.process.IsLeaseExempt
	k.records.add(&c.KeeperRecord)
	k.activeCount++
	k.enqueueLaunch(c)
}

func (k *keeper) resizeContainer(requestedContainer messages.ContainerStatus) {
	c := k.containers[requestedContainer.ID]
	if c == nil || c.stage == stageEnded {
		return
	}
	if c.task != nil && requestedContainer.Size.Mem != c.Status.Size.Mem {
		c.isMemResized = true
	}
	c.Status.Size, c.Status.Revision = requestedContainer.Size, requestedContainer.Revision
	if c.stage == stageRunning {
		k.applyLimits(c)
	}
	k.markContainerChanged(c)
}

// endContainer sets the result of c, releases its resources and queues its status update.
func (k *keeper) endContainer(c *container, result *messages.Result) {
	if c.stage != stageHeld {
		k.activeCount--
	}
	if c.task != nil {
		k.closeStreams(c, result)
		c.pmiSession.Close(result)
		c.releaseLocalization()
	}
	k.specs.releaseSpecs(c)
	k.removeTemporaryDirectories(c.TemporaryDirectories)
	c.releaseFallbackDirectory(k.settings.Node, result)
	result.Message = messages.Abbreviate(result.Message)
	result.EndTime = cmp.Or(result.EndTime, getCurrentTime())
	c.Status.Phase, c.Status.Result, c.Status.Image = messages.PhaseEnded, result, nil
	c.KeeperRecord, c.stage, c.task = messages.KeeperRecord{Status: c.Status}, stageEnded, nil
	k.output.EndLog(c.Status.ID)
	k.markContainerChanged(c)
	if !k.advanceChain(c, result) {
		k.hasFreedResources = true
	}
}

// newNodeFaultResult returns the result of a container that failed to start because of the node, not the task.
func newNodeFaultResult(err error) *messages.Result {
	return &messages.Result{IsRejected: true, IsNodeFault: true, Message: messages.Printable(err.Error())}
}

// markContainerChanged queues the status of c to be recorded and then reported, after statusBatchDelay.
func (k *keeper) markContainerChanged(c *container) {
	if c.hasUnreportedChange {
		return
	}
	c.hasUnreportedChange = true
	k.changedContainers = append(k.changedContainers, c)
	if len(k.changedContainers) == 1 {
		k.firstChangeTime = time.Now()
		k.flushTimer.Reset(statusBatchDelay)
	}
}

// flushStatusesIfIdle sends the buffered status updates if they outnumber the queued launches. A busy node therefore
// sends fewer, larger batches, and receives more containers before launchQueue is empty.
func (k *keeper) flushStatusesIfIdle() {
	if k.hasFreedResources && len(k.changedContainers) > len(k.launchQueue) {
		k.flushStatuses()
	}
}

func (k *keeper) flushStatusesIfDue() {
	isBusy := len(k.launchQueue) >= len(k.changedContainers) || k.successorCount > 0 && !k.hasFreedResources
	if isBusy && time.Since(k.firstChangeTime) < busyStatusBatchDelay {
		k.flushTimer.Reset(statusBatchDelay)
		return
	}
	k.flushStatuses()
}

func (k *keeper) flushStatuses() {
	if k.isFinished() {
		k.exitSignal.notify()
	}
	if len(k.changedContainers) == 0 {
		return
	}
	k.flushTimer.Stop()
	update := &messages.KeeperStatusUpdate{
		Statuses: make([]messages.ContainerStatus, 0, len(k.changedContainers)), Lease: k.lease.buildRequest(),
	}
	for _, c := range k.changedContainers {
		c.hasUnreportedChange = false
		if k.containers[c.Status.ID] == c {
			k.records.add(&c.KeeperRecord)
			update.Statuses = append(update.Statuses, c.Status)
		}
	}
	k.changedContainers, k.hasFreedResources = nil, false
	// After a failed write the update is still valid, and the next keeper begins a new history.
	_ = k.records.write(k.iterateRecords)
	if k.isAttached {
		k.agent.send(0, update)
	}
}

func (k *keeper) iterateRecords(yield func(*messages.KeeperRecord) bool) {
	for _, c := range k.containers {
		if !yield(&c.KeeperRecord) {
			return
		}
	}
}
