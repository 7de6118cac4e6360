//go:build linux

package keeper

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// guardDelay is how long after the expiry the agent waits for the keeper to enforce the lease.
	guardDelay = 100 * time.Millisecond
	// maxGuardInterval bounds the delay before guardLease detects a shortened lease or a machine suspend.
	maxGuardInterval = time.Second
)

// guardLease runs in the agent until ctx is done. It sends SIGSTOP to the tasks of the keeper in dir if the lease
// expires and the keeper does not freeze them. It needs no connection to the keeper.
func guardLease(ctx context.Context, dir string, log hclog.Logger) {
	var reportedExpiry time.Duration
	for {
		interval := maxGuardInterval
		if state := readLease(dir); state.ExpiryTime != 0 && !state.IsEnforced {
			remainingTime := state.ExpiryTime + guardDelay - isolation.GetTimeSinceBoot()
			if remainingTime > 0 {
				interval = min(interval, remainingTime)
			} else if stopUnleasedTasks(dir, state) && state.ExpiryTime != reportedExpiry {
				reportedExpiry = state.ExpiryTime
				log.Warn("the node lease has expired and the keeper does not respond, so the agent froze its tasks",
					"keeper_pid", state.PID)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

// readLease returns the lease stored in dir, or the zero value if leaseFile is missing or is being overwritten.
func readLease(dir string) messages.KeeperLease {
	file, err := os.Open(filepath.Join(dir, leaseFile))
	if err != nil {
		return messages.KeeperLease{}
	}
	defer file.Close()
	_, m, _ := readFrame(file)
	if state, isLease := m.(*messages.KeeperLease); isLease {
		return *state
	}
	return messages.KeeperLease{}
}

// stopUnleasedTasks sends SIGSTOP to the tasks that the expired lease covers, and reports whether it stopped any task.
func stopUnleasedTasks(dir string, state messages.KeeperLease) bool {
	records, err := readStoredState(dir)
	if err != nil || !isKeeperOf(int(state.PID), dir) {
		return false
	}
	selector := isolation.TaskSelector{
		KeeperPID: int(state.PID), MatchesAll: true, HasCgroups: len(records.header.Cgroups) > 0,
		Markers: map[string]bool{}, LeaderStartTimes: map[int]time.Duration{},
	}
	for id, record := range records.containers {
		switch {
		case record.Status.Phase != messages.PhaseRunning:
		case record.IsLeaseExempt:
			selector.MatchesAll = false
		default:
			selector.Markers[id.String()+"."+records.header.RunId] = true
			selector.LeaderStartTimes[int(record.PID)] = record.StartTimeSinceBoot
		}
	}
	if len(selector.Markers) == 0 {
		return false
	}
	resumeTasks := isolation.StopTasks(selector)
	// The keeper may have resumed its tasks under a new lease since state was read.
	if latestLease := readLease(dir); !latestLease.IsEnforced && latestLease.ExpiryTime != state.ExpiryTime {
		resumeTasks()
		return false
	}
	return true
}
