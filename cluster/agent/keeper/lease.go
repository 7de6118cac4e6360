//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

// leaseFile contains a KeeperLease, which the agent reads to enforce the lease if the keeper does not.
const leaseFile = "lease"

// lease is the keeper's permission to execute tasks that the server could start elsewhere.
// Its times are on CLOCK_BOOTTIME, which also advances while the machine is suspended.
type lease struct {
	// expiryTime is zero while tasks run without a lease: before the first grant, or if the server grants no leases.
	expiryTime time.Duration
	// isFrozen is true from an expiry until a grant allows tasks to resume. No task is launched while isFrozen is true.
	isFrozen bool
	// freezeTime is the start of the current frozen period, and frozenTotal is the sum of the earlier periods.
	freezeTime, frozenTotal time.Duration

	timer   *os.File
	timerFD int
	file    *os.File
}

// freezeState records when, and for how long, an expired lease has frozen a task.
type freezeState struct {
	// freezeTime is zero unless the task is frozen, and frozenTotal is the sum of its earlier frozen periods.
	freezeTime, frozenTotal time.Duration
	// killIfFrozen is set if the task must not be resumed, even for its grace period.
	killIfFrozen bool
}

func openLease(dir string) (*lease, error) {
	timerFD, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("cannot create the lease timer: %w", err)
	}
	l := &lease{timer: os.NewFile(uintptr(timerFD), "lease timer"), timerFD: timerFD}
	l.file, err = os.OpenFile(filepath.Join(dir, leaseFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return l, l.publish()
}

// publish sets the timer and overwrites the lease file in place, which needs no free disk space.
func (l *lease) publish() error {
	deadline := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(l.expiryTime))}
	if err := unix.TimerfdSettime(l.timerFD, unix.TFD_TIMER_ABSTIME, &deadline, nil); err != nil {
		return err
	}
	state := &messages.KeeperLease{PID: int32(os.Getpid()), ExpiryTime: l.expiryTime, IsEnforced: l.isFrozen}
	_, err := l.file.WriteAt(appendFrame(nil, 0, state), 0)
	return err
}

func (l *lease) isExpired() bool {
	return l.expiryTime != 0 && isolation.GetTimeSinceBoot() >= l.expiryTime
}

// readClock returns the time since boot, excluding the periods in which tasks were frozen.
func (l *lease) readClock() time.Duration {
	if l.isFrozen {
		return l.freezeTime - l.frozenTotal
	}
	return isolation.GetTimeSinceBoot() - l.frozenTotal
}

func (l *lease) buildRequest() messages.LeaseRequest {
	now := isolation.GetTimeSinceBoot()
	return messages.LeaseRequest{RequestTime: now, RemainingDuration: max(0, l.expiryTime-now)}
}

func (k *keeper) publishLease() {
	if err := k.lease.publish(); err != nil {
		k.log.Error("cannot update the lease's timer or file", "error", err)
	}
}

// watchLease enforces the lease each time that its timer fires.
func (k *keeper) watchLease() {
	var expirationCount [8]byte
	for {
		if _, err := k.lease.timer.Read(expirationCount[:]); err != nil {
			panic(fmt.Errorf("cannot read the lease timer: %w", err))
		}
		k.mu.Lock()
		k.enforceLease()
		k.mu.Unlock()
	}
}

// enforceLease freezes the tasks if the lease has expired. Every operation that depends on the lease calls enforceLease
// first, because after a pause of this process another goroutine may run before watchLease.
func (k *keeper) enforceLease() {
	if k.lease.isFrozen || !k.lease.isExpired() {
		return
	}
	k.lease.isFrozen, k.lease.freezeTime = true, isolation.GetTimeSinceBoot()
	frozenCount := k.freezeTasks(k.lease.expiryTime)
	k.publishLease()
	if frozenCount > 0 {
		k.log.Warn("the node lease has expired, so tasks are frozen until a server renews it", "task_count", frozenCount)
	}
}

// freezeTasks freezes each running task that is not exempt, and returns the task count. It is called repeatedly while
// the lease is expired, because another process can send SIGCONT.
func (k *keeper) freezeTasks(freezeTime time.Duration) int {
	var sandboxes []isolation.Sandbox
	for _, c := range k.runningContainers {
		if c.IsLeaseExempt {
			continue
		}
		if c.freezeTime == 0 {
			c.freezeTime = max(freezeTime, c.StartTimeSinceBoot)
		}
		// Freezing a child between fork and exec would block its launcher's thread, and with it the garbage collector.
		// That launcher calls freezeTasks after the exec.
		if c.spawningRankCount == 0 {
			sandboxes = append(sandboxes, c.sandbox)
		}
	}
	isolation.Freeze(sandboxes)
	return len(sandboxes)
}

// replaceLease sets the lease's expiry to expiryTime. It must be called before the commands sent with the grant are
// executed, so that no task starts under an expired lease.
func (k *keeper) replaceLease(expiryTime time.Duration) {
	k.enforceLease()
	if expiryTime == k.lease.expiryTime {
		return
	}
	k.lease.expiryTime = expiryTime
	k.publishLease()
	k.enforceLease()
}

// resumeTasks unfreezes the tasks if the lease is valid. Call it after executing the commands sent with the grant,
// which stop the tasks that are no longer expected.
func (k *keeper) resumeTasks() {
	if !k.lease.isFrozen || k.lease.isExpired() {
		return
	}
	k.lease.isFrozen = false
	k.lease.frozenTotal += isolation.GetTimeSinceBoot() - k.lease.freezeTime
	// The lease file is written first, so that an agent that stops tasks after they resume reads the new lease and
	// sends SIGCONT.
	k.publishLease()
	var sandboxes []isolation.Sandbox
	for _, c := range k.runningContainers {
		if c.freezeTime != 0 && !c.killIfFrozen {
			k.endFrozenPeriod(c)
			sandboxes = append(sandboxes, c.sandbox)
		}
	}
	isolation.Unfreeze(sandboxes)
	k.wakeLaunchers(k.countQueuedLaunches())
	k.launchCond.Broadcast() // A launcher may be in waitForLease.
	if len(sandboxes) > 0 {
		k.log.Info("the node lease was renewed, so frozen tasks resume", "task_count", len(sandboxes))
	}
}

// endFrozenPeriod ends a task's frozen period, which counts toward neither its time limit nor its grace period.
func (k *keeper) endFrozenPeriod(c *container) {
	frozenDuration := isolation.GetTimeSinceBoot() - c.freezeTime
	c.freezeTime, c.frozenTotal = 0, c.frozenTotal+frozenDuration
	if c.timeLimitTimer != nil {
		c.timeLimitTimer.Reset(0)
	}
	if !c.killTime.IsZero() {
		c.killTime = time.Now().Add(min(c.gracePeriod, time.Until(c.killTime)+frozenDuration))
	}
}
