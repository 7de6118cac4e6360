package sim

import (
	"github.com/heddle-scheduler/heddle/messages"
)

// keeperLease models the node lease of one keeper process.
type keeperLease struct {
	// expiryTime is on the keeper's boot clock. It is zero while tasks run without a lease.
	expiryTime messages.Duration
	timer      timer
	isFrozen   bool
	// deferredStarts lists the start commands that were received while frozen was set.
	deferredStarts []messages.Start
}

// getBootTime models CLOCK_BOOTTIME, which is unaffected by wall clock adjustments.
func (k *keeper) getBootTime() messages.Duration { return messages.Duration(k.world.now) }

func (k *keeper) getFeatures() messages.Features {
	if k.world.options.NoHeartbeats {
		return messages.JobFeatures &^ k.missingFeatures
	}
	return messages.AllFeatures &^ k.missingFeatures
}

func (k *keeper) buildLeaseRequest() messages.LeaseRequest {
	if !k.getFeatures().Has(messages.FeatureLease) {
		return messages.LeaseRequest{}
	}
	return messages.LeaseRequest{RequestTime: k.getBootTime(), RemainingDuration: max(0, k.lease.expiryTime-k.getBootTime())}
}

func (k *keeper) isLeaseExpired() bool {
	return k.lease.expiryTime != 0 && k.getBootTime() >= k.lease.expiryTime
}

// replaceLease applies grant. It is called before the commands that accompany grant are executed, so that no task
// starts under an expired lease.
func (k *keeper) replaceLease(grant messages.LeaseGrant) {
	if !grant.IsSet() {
		return
	}
	k.lease.expiryTime, k.lease.timer.callback = grant.ExpiresAt(), k.enforceLease
	k.world.setTimer(&k.lease.timer, max(0, k.lease.expiryTime-k.getBootTime()))
	k.enforceLease()
}

// enforceLease freezes the tasks if the lease has expired. If the keeper is paused, the agent freezes them instead.
func (k *keeper) enforceLease() {
	if !k.isLeaseExpired() || !k.CanEnforceLease() {
		return
	}
	k.lease.isFrozen = true
	for _, task := range k.Tasks() {
		if !task.Process.IsLeaseExempt {
			task.freeze()
		}
	}
}

// resumeTasks resumes the frozen tasks. It is called after the commands that accompany grant have stopped the
// unexpected tasks.
func (k *keeper) resumeTasks(grant messages.LeaseGrant) {
	if !k.lease.isFrozen || !grant.MayResume || k.isLeaseExpired() {
		return
	}
	startCommands := k.lease.deferredStarts
	k.lease.isFrozen, k.lease.deferredStarts = false, nil
	for _, task := range k.Tasks() {
		task.resume()
	}
	for i := range startCommands {
		if r := k.records[startCommands[i].Container.ID]; r != nil && r.status.Phase == messages.PhaseRunning {
			startCommands[i].Container.Size = r.status.Size
			k.spawnTask(&startCommands[i], r)
		}
	}
}

func (k *keeper) discardLease() {
	k.world.cancelTimer(&k.lease.timer)
	k.lease = keeperLease{}
}

// CanEnforceLease reports whether the keeper, or the agent on its behalf, can freeze the tasks.
func (m *Machine) CanEnforceLease() bool {
	keeper := &m.keeper
	return keeper.isRunning && keeper.getFeatures().Has(messages.FeatureLease) && (!keeper.isPaused || m.agent != nil)
}

// PauseKeeper suspends the keeper process, as SIGSTOP does, or resumes it if isPaused is false. Its tasks keep running.
func (m *Machine) PauseKeeper(isPaused bool) {
	m.keeper.isPaused = isPaused
	m.keeper.enforceLease()
	m.world.scheduleWorker(&m.keeper.worker)
}

// SetMissingFeatures disables the features in missingFeatures on the machine. The node reports the change when it next
// attaches to its keeper.
func (m *Machine) SetMissingFeatures(missingFeatures messages.Features) {
	m.keeper.missingFeatures = missingFeatures
}

func (t *Task) freeze() {
	if t.Frozen {
		return
	}
	t.Frozen, t.remainingDelay = true, messages.Never
	t.freezeTime = t.Machine.world.now
	if t.timer.heapPosition != 0 {
		t.remainingDelay = t.timer.deadline.Sub(t.Machine.world.now)
		t.Machine.world.cancelTimer(&t.timer)
	}
	t.notifyChanged()
}

func (t *Task) resume() {
	if !t.Frozen {
		return
	}
	t.Frozen = false
	t.frozenTotal += t.Machine.world.now.Sub(t.freezeTime)
	if t.remainingDelay != messages.Never {
		t.setTimer(t.remainingDelay, t.timer.callback)
	}
	t.notifyChanged()
}

// SetNodeTimeout sets --node-timeout to timeout, starting with the next term.
func (w *World) SetNodeTimeout(timeout messages.Duration) { w.options.NodeTimeout = timeout }

// StopServer shuts the active server down with no successor. It requests a long lease for each node, and ends the term
// when every node has confirmed its lease or timeout has elapsed.
func (w *World) StopServer(timeout messages.Duration) {
	stoppingServer, pendingCount := w.server, 0
	endTerm := func() {
		if w.server == stoppingServer {
			w.CrashServer()
		}
	}
	for _, address := range w.Addresses() {
		if address.Kind != messages.KindLink || address.IsParent() {
			continue
		}
		pendingCount++
		w.Request(address, &messages.ExtendLease{}, func(messages.Message) {
			pendingCount--
			if pendingCount == 0 {
				endTerm()
			}
		})
	}
	w.After(timeout, endTerm)
}
