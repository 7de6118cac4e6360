package sim

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/idlekeeper"
	"github.com/heddle-scheduler/heddle/messages"
)

// keeper models the keeper process. Its history, epoch and records represent its directory, and so survive a crash.
type keeper struct {
	*Machine
	history messages.KeeperHistory
	epoch   messages.Epoch
	records map[messages.ContainerID]*containerRecord

	// endedHistories lists the earlier histories of the same directory.
	endedHistories  []messages.KeeperHistory
	missingFeatures messages.Features
	// imageFailure is the reason why the machine cannot run images, if any.
	imageFailure string
	lease        keeperLease
	chains       map[messages.ContainerID]*chain

	isRunning, isPaused bool
	isHeartbeatDue      bool
	crashTime           messages.Time
	inbox               fifo[*messages.Envelope]
	statusUpdate        messages.KeeperStatusUpdate
	worker              worker
}

type containerRecord struct {
	// imageWait is nil unless the container waits for its image.
	imageWait *imageWait

	status  messages.ContainerStatus
	task    *Task
	history messages.KeeperHistory
	// chain is nil unless the container holds, or has held, the allocation of a chain.
	chain *chain
}

func (k *keeper) listContainerIDs() []messages.ContainerID {
	return slices.SortedFunc(maps.Keys(k.records), messages.ContainerID.Compare)
}

func (k *keeper) crash() {
	k.crashTime, k.isPaused = k.world.now, false
	k.discardLease()
	k.discardChains()
	k.isRunning, k.inbox, k.statusUpdate.Statuses = false, fifo[*messages.Envelope]{}, nil
}

// start kills the remaining process of each container that has no result, and records the container as lost. A
// container in PhaseHeld is exempt only if its history equals k.history, which proves that it never started.
func (k *keeper) start() {
	if k.isRunning {
		return
	}
	for _, id := range k.listContainerIDs() {
		r := k.records[id]
		mayHaveStarted := r.status.Phase == messages.PhaseHeld && r.history != k.history
		if r.status.Phase == messages.PhaseRunning || mayHaveStarted {
			lostResult := messages.Result{Cause: messages.CauseLost, Message: "its keeper ended", EndTime: k.now()}
			if r.task != nil {
				r.task.Kill(lostResult)
			}
			r.status.Phase, r.status.Result = messages.PhaseEnded, &lostResult
			r.imageWait, r.status.Image = nil, nil
		}
	}
	k.isRunning = true
}

func (k *keeper) run() bool {
	if k.isPaused {
		return false
	}
	if k.inbox.len() > 0 {
		m, err := k.inbox.pop().Decode()
		if err != nil {
			panic(err)
		}
		k.handleMessage(m)
	}
	k.sendStatusUpdate()
	return k.inbox.len() > 0
}

func (k *keeper) sendStatusUpdate() {
	if k.world.options.UseDirectLinks {
		k.directLink.sendStatuses(k.statusUpdate.Statuses)
		k.statusUpdate.Statuses = k.statusUpdate.Statuses[:0]
	}
	if len(k.statusUpdate.Statuses) > 0 || k.isHeartbeatDue {
		k.statusUpdate.Lease, k.isHeartbeatDue = k.buildLeaseRequest(), false
		k.sendToNode(&k.statusUpdate)
		k.statusUpdate.Statuses = k.statusUpdate.Statuses[:0]
	}
}

func (k *keeper) handleMessage(m messages.Message) {
	switch m := m.(type) {
	case *messages.Attach:
		if m.Epoch.Number > k.epoch.Number || m.Epoch.Cluster != k.epoch.Cluster && m.Epoch.Cluster != 0 {
			k.epoch = m.Epoch
		}
		k.endAllChains()
		k.sendStatusUpdate()
		k.sendToNode(&messages.KeeperSnapshot{
			Nonce: m.Nonce, History: k.history, Epoch: k.epoch, Isolation: idlekeeper.Isolation, Statuses: k.Records(),
			Features: k.getFeatures(), Lease: k.buildLeaseRequest(), EndedHistories: k.endedHistories,
			ImageSupport: k.getImageSupport(),
		})
	case *messages.KeeperCommands:
		k.isHeartbeatDue = m.IsHeartbeat
		k.replaceLease(m.Lease)
		k.executeCommands(m)
		k.resumeTasks(m.Lease)
	case *messages.Rejected:
		k.CrashAgent()
		k.rejectionMessage = m.Message
	}
}

func (k *keeper) executeCommands(m *messages.KeeperCommands) {
	// Resizes are applied first, as in the real keeper, because a launch may need the capacity that a resize frees.
	k.applyResizes(m.Resizes)
	var specs messages.SpecTable
	specs.Add(m.Specs...)
	for start := range m.EachStart {
		start.Container.ProcessOverride = specs.ResolveProcess(&start.Container, start.Process)
		k.launchContainer(start)
	}
	for _, rejection := range m.Rejections {
		if k.records[rejection.ID] == nil {
			k.writeRecord(&containerRecord{status: rejection})
		}
	}
	k.applyResizes(m.Resizes)
	for _, update := range m.TimeLimits {
		k.setTimeLimit(update)
	}
	for _, update := range m.ImageDigests {
		k.setImageDigest(update)
	}
	for _, stop := range m.Stops {
		k.stopContainer(stop)
	}
	for _, id := range m.ContainersToForget {
		if r := k.records[id]; r != nil && r.status.Phase == messages.PhaseEnded {
			delete(k.records, id)
		}
	}
}

func (k *keeper) stopContainer(stop messages.Stop) {
	if r := k.records[stop.ID]; r != nil && r.task == nil && r.status.Phase != messages.PhaseEnded {
		k.endContainer(r, idlekeeper.NewStoppedResult(k.now()))
	} else if r != nil && r.task != nil {
		r.task.stop(stop.Cause, stop.GracePeriod)
	}
}

func (k *keeper) applyResizes(resizes []messages.ContainerStatus) {
	for _, resize := range resizes {
		if r := k.records[resize.ID]; r != nil && r.status.Phase != messages.PhaseEnded && r.status.Revision < resize.Revision {
			r.status.Size, r.status.Revision = resize.Size, resize.Revision
			k.writeRecord(r)
			if r.task != nil {
				r.task.Container.Size = resize.Size
				r.task.notifyChanged()
			}
		}
	}
}

func (k *keeper) launchContainer(start *messages.Start) {
	status := idlekeeper.BuildStatus(start)
	r := k.records[status.ID]
	switch {
	case r == nil:
		r = new(containerRecord)
	case r.status.Phase != messages.PhaseHeld || status.Phase == messages.PhaseHeld:
		return
	}
	*r = containerRecord{status: status, history: k.history}
	if r.status.Phase == messages.PhaseHeld {
		k.writeRecord(r)
		return
	}
	if !k.joinChain(start, r) {
		k.startTask(start, r)
	}
}

func (k *keeper) startTask(start *messages.Start, r *containerRecord) {
	if !k.beginImageWait(start, r) {
		k.spawnUnlessFrozen(start, r)
	}
}

// spawnUnlessFrozen spawns the task, or defers it while the lease has expired.
func (k *keeper) spawnUnlessFrozen(start *messages.Start, r *containerRecord) {
	if k.lease.isFrozen {
		k.writeRecord(r)
		k.lease.deferredStarts = append(k.lease.deferredStarts, *start)
		return
	}
	k.spawnTask(start, r)
}

func (k *keeper) spawnTask(start *messages.Start, r *containerRecord) {
	process := start.Container.ProcessOverride
	task := &Task{
		Machine: k.Machine, Container: start.Container, Process: process, GPUs: start.GPUs, Started: k.world.now, record: r,
	}
	outcome := Outcome{After: messages.Never}
	if getOutcome := k.world.options.GetOutcome; getOutcome != nil {
		outcome = getOutcome(task)
	}
	if start.Container.IsIdle {
		outcome.After = messages.Never
	}
	if outcome.Fault != "" {
		k.endContainer(r, &messages.Result{IsRejected: true, IsNodeFault: true, Message: outcome.Fault, EndTime: k.now()})
		return
	}
	r.task = task
	k.writeRecord(r)
	task.start(outcome)
}

func (k *keeper) endContainer(r *containerRecord, result *messages.Result) {
	r.status.Phase, r.status.Result = messages.PhaseEnded, result
	r.imageWait, r.status.Image = nil, nil
	k.writeRecord(r)
	k.advanceChain(r)
}

func (k *keeper) writeRecord(r *containerRecord) {
	k.records[r.status.ID] = r
	// Consecutive changes to one container are coalesced in the pending status update.
	if lastIndex := len(k.statusUpdate.Statuses) - 1; lastIndex >= 0 &&
		k.statusUpdate.Statuses[lastIndex].ID == r.status.ID {
		k.statusUpdate.Statuses = k.statusUpdate.Statuses[:lastIndex]
	}
	k.statusUpdate.Statuses = append(k.statusUpdate.Statuses, r.status)
	k.world.scheduleWorker(&k.worker)
}
