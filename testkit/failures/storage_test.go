//go:build linux

package failures

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestBackupOfSingleServerRestoresToThreeServers(t *testing.T) {
	markParallelUnlessShort(t)
	oldSite := startSite(t, testkit.SiteOptions{Agents: 1})
	finishedJob := oldSite.submitJob(oldSite.buildShellJob("true"))
	oldSite.waitForFinalState(finishedJob, client.Succeeded)
	runningJob := oldSite.submitJob(oldSite.buildShellJob("echo >> starts; await finish"))
	oldSite.waitForLines("starts", 1)
	oldSite.runHeddle("trigger", "create", "yearly", "--cron", "0 0 1 1 *", "--", "true")
	oldSite.runHeddle("token", "create", "ann", "--out", "ann.json")
	_, err := oldSite.Run(oldSite.newContext(), "--context", "ann.json", "backup", "unauthorized.backup")
	testutil.AssertError(t, err, "only an admin")
	oldSite.runHeddle("backup", "state.backup")
	originalStatus, err := oldSite.Client.Status(oldSite.newContext())
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, oldSite.Servers[0].Stop(oldSite.newContext()))

	s := startSite(t, testkit.SiteOptions{Servers: 3, Prepare: func(s *testkit.Site) (err error) {
		for _, server := range s.Servers {
			_, restoreErr := s.Run(oldSite.newContext(), "restore", oldSite.getPath("state.backup"), "--data-dir", server.Dir,
				"--keep-tokens", "--resume")
			err = errors.Join(err, restoreErr)
		}
		return err
	}})
	// The node joins the new cluster with a new token, and keeps its data directory.
	agent := oldSite.Agents[0]
	testutil.RequireNoError(t, agent.Stop(oldSite.newContext()))
	agent.Args[slices.Index(agent.Args, "--join")+1] = s.runHeddle("node", "token")
	testutil.RequireNoError(t, agent.Start())

	oldSite.waitForLines("starts", 2)
	oldSite.touchFile("finish")
	s.waitForFinalState(runningJob, client.Succeeded)
	s.waitForFinalState(finishedJob, client.Succeeded)
	if task := s.listTasks(runningJob)[0]; task.Attempts != 2 || task.Tries[0].Cause != client.CauseLost {
		t.Errorf("the task that ran during the backup is %+v, expected a lost first attempt and a second one", task)
	}
	if newStatus, err := s.Client.Status(s.newContext()); err != nil || newStatus.Cluster == originalStatus.Cluster {
		t.Errorf("the cluster id was %s and is %s (%v), expected a new id", originalStatus.Cluster, newStatus.Cluster, err)
	}
	testutil.AssertContains(t, s.runHeddle("trigger", "list"), "yearly")
	testutil.AssertContains(t, s.runHeddle("token", "list"), "ann")
	if id := s.submitJob(s.buildShellJob("true")); len(id) < len("app-1000000") {
		t.Errorf("the next job is %s, an id that the old cluster could have issued", id)
	}
	s.waitForZeroUsage()
}

// listJournalBlocks returns the block files of the server's journal replica.
func (s siteFixture) listJournalBlocks(server *testkit.Process) []string {
	paths, err := filepath.Glob(filepath.Join(server.Dir, "nats", "jetstream", "*", "streams", "*", "msgs", "*.blk"))
	testutil.RequireNoError(s.t, err)
	return paths
}

// waitForJournalReplica waits until server has logged, since its latest start, the replica message that the manual
// documents.
func (s siteFixture) waitForJournalReplica(server *testkit.Process) {
	s.t.Helper()
	s.waitUntilNoError(func() error {
		log := server.Log()
		isComplete := strings.LastIndex(log, "copy of the journal is complete") > strings.LastIndex(log,
			"server: listening")
		return checkCondition(isComplete, "%s has no complete journal replica", server.Name)
	})
}

func TestWipedServerRebuildsJournalReplica(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	id := s.submitJob(s.buildShellJob("true"))
	s.waitForFinalState(id, client.Succeeded)
	var wipedServer *testkit.Process
	s.measureFailover(func(s siteFixture, leader *testkit.Process) {
		wipedServer = leader
		leader.Kill()
		testutil.RequireNoError(t, os.RemoveAll(leader.Dir))
	})
	s.waitForJournalReplica(wipedServer)
	if blocks := s.listJournalBlocks(wipedServer); len(blocks) == 0 {
		t.Fatal("the new server logged a complete journal replica, but has no block files")
	}
	// After this kill, every quorum includes the new server.
	s.Servers[(slices.Index(s.Servers, wipedServer)+1)%3].Kill()
	s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
	s.waitForFinalState(id, client.Succeeded)
}

// mountSmallDisk returns a Prepare function that mounts a 96 MiB tmpfs for the first server's data directory. Mounting
// requires root.
func mountSmallDisk(t *testing.T) func(*testkit.Site) error {
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=96m"); err != nil {
		t.Skipf("cannot mount a small disk: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	return func(s *testkit.Site) error { return os.Symlink(disk, s.Servers[0].Dir) }
}

func (s siteFixture) fillDisk(server *testkit.Process) (freeSpace func()) {
	path := filepath.Join(server.Dir, "filler")
	if err := os.WriteFile(path, make([]byte, 96<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		s.t.Fatalf("the disk did not fill up: %v", err)
	}
	return func() { testutil.RequireNoError(s.t, os.Remove(path)) }
}

func TestServerWithFullDiskRejectsJobsAndRecovers(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1, Prepare: mountSmallDisk(t)})
	for _, phase := range []string{"first", "second"} {
		id := s.submitJob(s.buildShellJob("echo >> " + phase + "; await " + phase + ".finish"))
		s.waitForLines(phase, 1)
		freeSpace := s.fillDisk(s.Servers[0])
		s.touchFile(phase + ".finish")
		if phase == "second" {
			testutil.RequireNoError(t, s.Servers[0].Restart())
		}
		s.waitForRejection(s.Servers[0], "is full")
		freeSpace()
		s.waitForFinalState(id, client.Succeeded)
		s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
		s.assertLineCount(phase, 1)
	}
}

func TestServerRejoinsQuorumAfterDiskFull(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1, Prepare: mountSmallDisk(t)})
	freeSpace := s.fillDisk(s.Servers[0])
	largeJob := s.buildShellJob("true")
	largeJob.Env = map[string]string{"BULK": strings.Repeat("x", 100<<10)}
	s.waitUntilNoError(func() error {
		_, err := s.Client.Submit(s.newContext(), largeJob)
		return err
	})
	s.waitUntilNoError(func() error {
		return checkCondition(strings.Contains(s.Servers[0].Log(), "stopped on a full disk"),
			"the server has not logged a full disk")
	})
	freeSpace()
	s.waitUntilNoError(func() error {
		_, logAfterRecovery, _ := strings.Cut(s.Servers[0].Log(), "the disk has free space again")
		return checkCondition(strings.Contains(logAfterRecovery, "copy of the journal is complete"), "the server has not caught up")
	})
	s.Servers[1].Kill()
	s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
}

func TestCorruptJournalStopsServer(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{})
	s.submitJob(client.Job{Name: "a-name-to-find", Command: []string{"true"}})
	s.submitJob(s.buildShellJob("true"))
	// The server distinguishes corruption from a torn final write by the history's position, which a read updates.
	s.runHeddle("events")
	server := s.Servers[0]
	server.Kill()
	blocks := s.listJournalBlocks(server)
	block, err := os.ReadFile(blocks[0])
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.WriteFile(blocks[0],
		bytes.Replace(block, []byte("a-name-to-find"), []byte("a-name-to-fine"), 1), 0o600))
	testutil.RequireNoError(t, server.Start())
	if err := server.Wait(s.newContext()); err == nil || !strings.Contains(server.Log(), "the journal is damaged") {
		t.Fatalf("the server exited with %v, expected a corrupt-journal error in its log", err)
	}
}
