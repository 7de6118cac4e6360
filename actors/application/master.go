package application

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// allocateWaitTimeout is the maximum time that an Allocate with Wait set blocks for a change.
	allocateWaitTimeout = 5 * time.Second
	// maxChangesPerResponse bounds the changes in one Allocation; the master fetches the rest with its next call.
	maxChangesPerResponse = 10_000
)

// pendingAllocate is an Allocate request that has been applied, and whose response has not been sent.
type pendingAllocate struct {
	requester   messages.Address
	attempt     messages.Attempt
	cursor      uint64
	markedCount int
	deadline    messages.Time
}

func (j *job) isWorker(task messages.TaskIndex) bool { return task > 0 && j.getSpec().HasMaster }

func (j *job) searchWorkerAsks(key messages.AskKey) (int, bool) {
	return slices.BinarySearchFunc(j.state.Asks, key, func(w messages.WorkerAsk, key messages.AskKey) int {
		return cmp.Compare(w.Ask.Key, key)
	})
}

func (j *job) findWorkerAsk(key messages.AskKey) *messages.WorkerAsk {
	if index, found := j.searchWorkerAsks(key); found {
		return &j.state.Asks[index]
	}
	return nil
}

func (j *job) computeWorkerTimeLimit(timeout messages.Duration) messages.Duration {
	process := messages.Process{Timeout: timeout, GracePeriod: j.getSpec().Process.GracePeriod}
	return process.MaxRuntime()
}

func (j *job) applyAsksUpdated(m *messages.AsksUpdated) {
	for _, ask := range m.Asks {
		delete(j.workerSpecs.specsByAsk, ask.Ask.Key)
		addImagePin(&j.state, ask.Image)
		switch index, found := j.searchWorkerAsks(ask.Ask.Key); {
		case found && ask.IsWithdrawal():
			j.state.Asks = slices.Delete(j.state.Asks, index, index+1)
		case found:
			j.state.Asks[index] = ask
		case !ask.IsWithdrawal():
			j.state.Asks = slices.Insert(j.state.Asks, index, ask)
		}
	}
	if m.SetBlacklist {
		j.state.Blacklist = m.Blacklist
	}
}

// logWorkerChange appends task to the master's change log, unless it is a worker of an earlier attempt that the master
// did not inherit.
func (j *job) logWorkerChange(task messages.TaskIndex) {
	if !j.isWorker(task) {
		return
	}
	if j.getSpec().KeepContainers || getLastAttempt(&j.tasks.list[task]).Attempt == j.state.Summary.Attempt {
		j.state.ChangedTaskIndices = append(j.state.ChangedTaskIndices, -task)
	}
}

// beginNextAttempt increments the attempt number, and discards the previous master's asks, blacklist and reservations.
func (j *job) beginNextAttempt() {
	j.state.Summary.Attempt++
	j.state.Summary.Registration, j.state.Summary.MasterOutcome, j.state.FinishMessage = nil, 0, ""
	j.state.Asks, j.state.Blacklist, j.state.ChangedTaskIndices, j.workerSpecs.specsByAsk = nil, nil, nil, nil
	j.setReservations(nil)
	if !j.getSpec().KeepContainers {
		j.stopAllContainers(messages.CauseCancelled)
	}
	for _, c := range j.liveContainers.listContainers() {
		grant := c.buildGrant()
		grant.RequestedSize = messages.Resources{}
		j.liveContainers.updateContainer(c, grant)
		j.logWorkerChange(c.Task)
	}
}

// resolveAttempt returns the attempt that a request applies to. An unmanaged master does not track attempts.
func (a *App) resolveAttempt(requestedAttempt messages.Attempt) messages.Attempt {
	if a.getSpec().IsUnmanaged {
		return a.state.Summary.Attempt
	}
	return requestedAttempt
}

func (a *App) checkWorkerIndex(task messages.TaskIndex) error {
	if task < 1 || int(task) >= len(a.tasks.list) {
		return messages.Invalid("task %d is not a worker of %s, which has had %d workers",
			task, a.getID(), max(0, len(a.tasks.list)-1))
	}
	return nil
}

func (a *App) checkCursor(cursor uint64) error {
	if cursor > uint64(len(a.state.ChangedTaskIndices)) {
		return messages.Invalid("cursor %d exceeds the latest cursor %d; "+
			"start from 0, then pass the cursor of the last response",
			cursor, len(a.state.ChangedTaskIndices))
	}
	return nil
}

func (a *App) checkAttempt(attempt messages.Attempt) error {
	switch {
	case !a.getSpec().HasMaster:
		return messages.Invalid("%s has no master; submit a job with --master to request containers", a.getID())
	case !a.isActive() || attempt != a.state.Summary.Attempt,
		a.tasks.counts.Running == 0 || a.tasks.list[0].State != messages.Running:
		return messages.Fail(messages.CodeForbidden,
			"attempt %d of %s is not running, so its master should exit", attempt, a.getID())
	}
	return nil
}

func (a *App) handleAllocate(input actors.Input, m *messages.Allocate, effects *actors.Effects) error {
	m.Attempt = a.resolveAttempt(m.Attempt)
	if err := cmp.Or(a.checkAttempt(m.Attempt), a.checkCursor(m.Cursor)); err != nil {
		return err
	}
	a.extendMasterDeadline(input.Now)
	if err := a.validateAllocate(m); err != nil {
		return err
	}
	if m.Registration != nil {
		a.registerMaster(m.Registration, effects)
	}
	if len(m.Asks) > 0 || m.SetBlacklist {
		a.deductGrants(m.Asks, m.Cursor, 1)
		effects.Record(a, &messages.AsksUpdated{Asks: m.Asks, SetBlacklist: m.SetBlacklist, Blacklist: m.Blacklist})
	}
	for i := range m.Resizes {
		if c := a.findRunningContainer(m.Resizes[i].Task); c != nil {
			a.resizeContainer(input.Now, c, m.Resizes[i].Size, effects)
		}
	}
	var releasedContainers []*container
	for _, task := range slices.Compact(slices.Sorted(slices.Values(m.Releases))) {
		if c := a.findLiveContainer(task); c != nil && c.DesiredState != messages.DesiredStopped {
			releasedContainers = append(releasedContainers, c)
		}
	}
	a.updateGrants(input.Now, releasedContainers, effects, func(g *messages.Grant) {
		setStopped(g, messages.CauseCancelled, a.getSpec().Process.GracePeriod)
	})
	if m.FinalState != 0 {
		a.finishJob(input.Now, m, effects)
		effects.Send(input.Sender, &messages.Allocation{Cursor: m.Cursor})
		return nil
	}
	pendingCall := pendingAllocate{requester: input.Sender, attempt: m.Attempt, cursor: m.Cursor,
		markedCount: len(a.liveContainers.markedForPreemption)}
	if m.ShouldWait {
		pendingCall.deadline = input.Now.Add(allocateWaitTimeout)
		a.extendMasterDeadline(pendingCall.deadline)
	}
	a.pendingAllocates = append(a.pendingAllocates, pendingCall)
	return nil
}

// validateAllocate validates all of m before any part is applied, and fills in the defaults of its asks and resizes.
func (a *App) validateAllocate(m *messages.Allocate) error {
	switch {
	case m.FinalState != 0 && (!m.FinalState.IsEnded() || m.FinalState > messages.Cancelled):
		return messages.Invalid("invalid finish state %q; use succeeded, failed or cancelled", m.FinalState)
	case a.state.Summary.MasterOutcome != 0 && len(m.Asks) > 0:
		return messages.Fail(messages.CodeConflict,
			"the master has set the final state of %s to %s, so it cannot request containers and should exit",
			a.getID(), a.state.Summary.MasterOutcome)
	case len(m.Blacklist) > messages.MaxListLength:
		return messages.Fail(messages.CodeLimit, "the blacklist has %d nodes (limit %d); remove some nodes",
			len(m.Blacklist), messages.MaxListLength)
	}
	keyCount, taskCount := len(a.state.Asks), len(a.tasks.list)
	var images []*messages.Image
	for i := range m.Asks {
		if image := m.Asks[i].Image; image != nil {
			images = append(images, image)
		}
		if err := a.normalizeAsk(&m.Asks[i]); err != nil {
			return err
		}
		taskCount += int(m.Asks[i].Ask.ContainerCount)
		if a.findWorkerAsk(m.Asks[i].Ask.Key) == nil {
			keyCount++
		}
	}
	if keyCount > messages.MaxAsks || taskCount > messages.MaxTasks {
		return messages.Fail(messages.CodeLimit,
			"the master would have %d ask keys (limit %d) and %d containers in total (limit %d); "+
				"withdraw an ask by sending its key with no command", keyCount, messages.MaxAsks, taskCount, messages.MaxTasks)
	}
	err := cmp.Or(a.checkMasterSize(m.Asks), checkTaskMemory(a.cluster, taskCount), m.Registration.Check(),
		a.checkImageCount(images...))
	if err != nil {
		return err
	}
	for _, task := range m.Releases {
		if err := a.checkWorkerIndex(task); err != nil {
			return err
		}
	}
	for i := range m.Resizes {
		if c := a.findRunningContainer(m.Resizes[i].Task); c != nil {
			if err := a.normalizeSize(c, &m.Resizes[i].Size); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *App) normalizeAsk(worker *messages.WorkerAsk) (err error) {
	if err := worker.Check(); err != nil {
		return err
	}
	ask, spec := &worker.Ask, a.getSpec()
	if limit := spec.Process.Timeout; limit > 0 && (worker.Timeout == 0 || worker.Timeout > limit) {
		worker.Timeout = limit
	}
	if worker.Timeout == messages.Never {
		worker.Timeout = 0
	}
	ask.Partition, ask.MaxRuntime = cmp.Or(ask.Partition, spec.Partition), a.computeWorkerTimeLimit(worker.Timeout)
	if ask.Partition == messages.DefaultPartitionName {
		ask.Partition = ""
	}
	ask.IsMaster, ask.IsGang, ask.ResizedSerial = false, false, 0
	ask.Size.CPU, ask.Size.Mem = cmp.Or(ask.Size.CPU, messages.DefaultCPU), cmp.Or(ask.Size.Mem, messages.DefaultMem)
	ask.Size, err = a.state.Allocation.Normalize(ask.Size)
	return err
}

// listAsks returns the asks as the master knew them at m.Cursor, so that the master can resend a changed copy.
func (a *App) listAsks(m *messages.ListAsks) messages.Message {
	if err := cmp.Or(a.checkAttempt(a.resolveAttempt(m.Attempt)), a.checkCursor(m.Cursor)); err != nil {
		return messages.AsFailure(err)
	}
	list := messages.Clone(&messages.AskList{Asks: a.state.Asks, Blacklist: a.state.Blacklist})
	a.deductGrants(list.Asks, m.Cursor, -1)
	return list
}

// deductGrants subtracts from asks the grants after cursor, which the master had not received when it computed the
// counts. If sign is -1, it adds them instead.
func (a *App) deductGrants(asks []messages.WorkerAsk, cursor uint64, sign int32) {
	asksByKey := make(map[messages.AskKey]*messages.Ask, len(asks))
	for i := range asks {
		asksByKey[asks[i].Ask.Key] = &asks[i].Ask
	}
	for _, index := range a.state.ChangedTaskIndices[cursor:] {
		if index < 0 {
			continue
		}
		task := &a.tasks.list[index]
		if ask, attempt := asksByKey[task.Key], getLastAttempt(task); ask != nil && !attempt.Result.RestoresAsk() {
			var rack messages.Rack
			if c := a.liveContainers.findContainer(attempt.Container.Serial); c != nil {
				rack = c.Rack
			}
			ask.Consume(attempt.Node, rack, attempt.Locality, sign)
		}
	}
}

func (a *App) respondToMaster(now messages.Time, effects *actors.Effects) {
	a.pendingAllocates = slices.DeleteFunc(a.pendingAllocates, func(pendingCall pendingAllocate) bool {
		if err := a.checkAttempt(pendingCall.attempt); err != nil {
			effects.Reply(pendingCall.requester, err)
			return true
		}
		isUnchanged := pendingCall.cursor == uint64(len(a.state.ChangedTaskIndices)) &&
			pendingCall.markedCount == len(a.liveContainers.markedForPreemption)
		if isUnchanged && now < pendingCall.deadline {
			effects.WakeAt(pendingCall.deadline)
			return false
		}
		effects.SendAs(pendingCall.requester, messages.PlannerAt(0), a.buildAllocation(pendingCall.cursor))
		return true
	})
}

func (a *App) buildAllocation(cursor uint64) *messages.Allocation {
	allocation := &messages.Allocation{App: a.getID(),
		Cursor: min(cursor+maxChangesPerResponse, uint64(len(a.state.ChangedTaskIndices)))}
	listedTasks := map[messages.TaskIndex]bool{}
	for _, change := range a.state.ChangedTaskIndices[cursor:allocation.Cursor] {
		if change > 0 {
			allocation.GrantedTasks = append(allocation.GrantedTasks, change)
		}
		if index := max(change, -change); !listedTasks[index] {
			listedTasks[index] = true
			allocation.ChangedTasks = append(allocation.ChangedTasks, a.tasks.list[index])
		}
	}
	for _, c := range sortBySerial(a.liveContainers.markedForPreemption) {
		allocation.MarkedTasks, allocation.MarkedSize = append(allocation.MarkedTasks, c.Task),
			allocation.MarkedSize.Add(c.Size)
	}
	return allocation
}
