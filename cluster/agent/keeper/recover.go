//go:build linux

package keeper

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/output"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/pmi"
	"github.com/heddle-scheduler/heddle/messages"
)

const orphanKillTimeout = 20 * time.Second

func generateRandomID() string { return strings.ToLower(rand.Text()[:12]) }

// readDirectoryID returns an ID for dir in the current boot: the boot ID and the lock file's device, inode and ctime.
// A copy of the directory cannot preserve the ctime.
func readDirectoryID(dir string) (string, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	var lock unix.Stat_t
	err = unix.Stat(filepath.Join(dir, lockFile), &lock)
	return fmt.Sprintf("%s %d %d %d", strings.TrimSpace(string(bootID)), lock.Dev, lock.Ino, lock.Ctim.Nano()), err
}

// recoverKeeper builds a keeper from a directory whose lock this process holds.
func recoverKeeper(dir string, settings *messages.KeeperSettings, log hclog.Logger) (*keeper, error) {
	k := &keeper{
		dir: dir, runID: generateRandomID(), version: settings.Version, log: log, settings: settings,
		exitSignal: make(wakeSignal, 1), reapSignal: make(wakeSignal, 1), terminationSignal: make(wakeSignal, 1),
		containers: map[messages.ContainerID]*container{}, runningContainers: map[messages.ContainerID]*container{},
		terminatingContainers: map[messages.ContainerID]*container{}, containersByPID: map[int]*container{},
		unmatchedExits: map[int]*processExit{}, ranksByPID: map[int]*rank{},
		containersByInitPID: map[int]*container{}, chains: map[messages.ContainerID]*chain{},
		uploadCache: newUploadCache(dir), imageCache: newImageCache(dir),
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.launchCond.L = &k.mu
	k.pmiServer = pmi.NewServer(k.sendPMIArrival)
	k.flushTimer = time.AfterFunc(messages.Never, k.wrapWithLock(k.flushStatusesIfDue))
	directoryID, err := readDirectoryID(dir)
	if err != nil {
		return nil, err
	}
	previousState, err := readStoredState(dir)
	if err != nil {
		return nil, err
	}
	k.output, err = output.Open(filepath.Join(dir, outputDir))
	if err != nil {
		return nil, err
	}
	k.attachedOutputs = attach.NewOutputs(k.output.Read)
	k.pipes, err = newOutputPipes(k.appendOutput)
	if err != nil {
		return nil, err
	}
	k.lease, err = openLease(dir)
	if err != nil {
		return nil, err
	}
	// In a copied directory, the recorded processes and scratch directories belong to the source directory's keeper.
	isSameDirectory := previousState.header.DirectoryID == directoryID
	if isSameDirectory {
		k.killOrphanedProcesses(previousState)
		removeBinaryCopies(settings.TempDir, previousState.header.RunId)
	}
	history := previousState.header.History
	if !isSameDirectory || !previousState.isComplete {
		history = messages.KeeperHistory(generateRandomID())
	}
	k.isolation = chooseIsolation(k.runID, settings, log)
	header := messages.KeeperHeader{
		Format: recordsFormat, History: history, DirectoryID: directoryID, RunId: k.runID, Cgroups: k.isolation.Cgroups(),
		EndedHistories:    listEndedHistories(&previousState.header, directoryID, history),
		IncludedHistories: previousState.header.IncludedHistories,
	}
	k.records = &recordLog{dir: dir, log: log, reclaimSpace: k.output.ReclaimSpace, epoch: previousState.epoch,
		header: header}
	for _, record := range previousState.containers {
		k.restoreContainer(record, history == previousState.header.History, isSameDirectory)
	}
	if err := k.records.write(k.iterateRecords); err != nil {
		k.isolation.Close()
		return nil, err
	}
	k.flushStatuses()
	return k, nil
}

func (k *keeper) wrapWithLock(action func()) func() {
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		action()
	}
}

func chooseIsolation(runID string, settings *messages.KeeperSettings, log hclog.Logger) isolation.Isolation {
	if settings.DisableCgroups {
		return isolation.NewPollingIsolation()
	}
	strongestIsolation, err := isolation.NewStrongestIsolation(runID, os.Getppid())
	if err != nil {
		log.Info("tasks are watched by polling, as cgroups cannot be used", "reason", err)
	}
	return strongestIsolation
}

func (k *keeper) killOrphanedProcesses(previousState *storedState) {
	orphans := isolation.OrphanedProcesses{
		RunID: previousState.header.RunId, Cgroups: previousState.header.Cgroups, LeaderStartTimes: map[int]time.Duration{},
	}
	mayHaveOrphans := !previousState.isComplete || len(orphans.Cgroups) > 0
	for _, record := range previousState.containers {
		if record.Status.Phase == messages.PhaseRunning {
			mayHaveOrphans = true
			orphans.LeaderStartTimes[int(record.PID)] = record.StartTimeSinceBoot
		}
	}
	if mayHaveOrphans && !isolation.KillOrphanedProcesses(orphans, orphanKillTimeout) {
		k.log.Warn("processes of the previous keeper have not exited after SIGKILL; they may be blocked on disk I/O",
			"timeout", orphanKillTimeout)
	}
}

// restoreContainer restores a container, including its result, from a previous keeper's record. A held container
// remains held only if isSameHistory is true, which proves that the container never started.
func (k *keeper) restoreContainer(record *messages.KeeperRecord, isSameHistory, isSameDirectory bool) {
	c := k.addContainer(record.Status.ID)
	c.Status = record.Status
	if isSameDirectory {
		c.TemporaryDirectories = record.TemporaryDirectories
	}
	// A non-empty fallback directory is reported even after a reboot. If the keeper's directory is a copy, an empty
	// fallback directory may still be in use by the source directory's keeper.
	if isSameDirectory || hasEntries(record.FallbackDirectory) {
		c.FallbackDirectory = record.FallbackDirectory
	}
	switch {
	case record.Status.Phase == messages.PhaseEnded && record.Status.Result != nil:
		k.endContainer(c, record.Status.Result)
	case record.Status.Phase == messages.PhaseHeld && isSameHistory:
	case isSameDirectory:
		k.endContainer(c, &messages.Result{Cause: messages.CauseLost, StartTime: record.StartTime,
			Message: "its node's keeper died"})
	default:
		k.endContainer(c, &messages.Result{
			Cause: messages.CauseLost, StartTime: record.StartTime,
			Message: "its node was rebooted, or its agent's directory was copied",
		})
	}
}

// isDirectoryLost reports whether the directory was removed or replaced, so that no agent can reconnect.
func (k *keeper) isDirectoryLost() bool {
	directoryID, err := readDirectoryID(k.dir)
	// The ctime is ignored, because a harmless chown changes it.
	trimCtime := func(directoryID string) string { return directoryID[:strings.LastIndexByte(directoryID, ' ')+1] }
	return os.IsNotExist(err) || err == nil && trimCtime(directoryID) != trimCtime(k.records.header.DirectoryID)
}
