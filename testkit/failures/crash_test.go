//go:build linux

package failures

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestThousandTasksRunExactlyOnceAcrossProcessKills(t *testing.T) {
	markParallelUnlessShort(t)
	const tasks, stage = 1000, 150
	s := startSite(t, testkit.SiteOptions{Agents: 2})
	// Each task waits for the kill that precedes its stage, so the job cannot finish before all kills.
	job := s.buildShellJob(fmt.Sprintf(`await gate-$((HEDDLE_TASK_INDEX / %d)); echo $HEDDLE_TASK_INDEX >> indexes`, stage))
	job.Tasks = tasks
	s.touchFile("gate-0")
	id := s.submitJob(job)
	server, firstAgent, secondAgent := s.Servers[0], s.Agents[0], s.Agents[1]
	for i, victims := range [][]*testkit.Process{
		{server}, {firstAgent}, {secondAgent}, {server, firstAgent, secondAgent}, {secondAgent, server},
		{firstAgent, secondAgent},
	} {
		s.waitForLines("indexes", i*stage+stage/3)
		for _, victim := range victims {
			victim.Kill()
		}
		s.touchFile(fmt.Sprint("gate-", i+1))
		for _, victim := range victims {
			testutil.RequireNoError(s.t, victim.Start())
		}
	}
	s.waitForFinalState(id, client.Succeeded)
	counts := countOccurrences(s.readLines("indexes"))
	for index := range tasks {
		if count := counts[strconv.Itoa(index)]; count != 1 {
			t.Errorf("task %d ran %d times, expected once", index, count)
		}
	}
	s.waitForZeroUsage()
}

func TestOverflowingAmountsAreRejectedWithoutSideEffects(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	applyLimit := func(limit string) error {
		testutil.RequireNoError(t, os.WriteFile(s.getPath("heddle.yaml"),
			[]byte("queues:\n  - {name: default, max: "+limit+"}\n"), 0o644))
		_, err := s.Run(s.newContext(), "config", "apply", "heddle.yaml")
		return err
	}
	testutil.RequireNoError(t, applyLimit("{cpu: 2, mem: 2G}"))
	const maxInt64 = "9223372036854775807"
	rejections := []error{applyLimit("{cpu: " + maxInt64 + ", mem: " + maxInt64 + "G}")}
	for _, flags := range []string{
		"--cpu " + maxInt64, "--mem " + maxInt64 + "M", "--gpu " + maxInt64, "--resource a=" + maxInt64,
		"--tasks " + maxInt64, "--tasks 2000000 --mem 16000T",
	} {
		_, err := s.Run(s.newContext(), slices.Concat([]string{"submit"}, strings.Fields(flags), []string{"--", "true"})...)
		rejections = append(rejections, err)
	}
	for i, err := range rejections {
		exit, isExitError := errors.AsType[*exec.ExitError](err)
		if !isExitError || exit.ExitCode() > 2 || strings.Contains(err.Error(), "panic") {
			t.Errorf("request %d: the error is %v, expected a rejection with exit code 1 or 2", i, err)
		}
	}
	oversizedJob := client.Job{Command: []string{"true"}, Resources: client.Resources{MemMiB: 1<<63 - 1}}
	if _, err := s.Client.Submit(s.newContext(), oversizedJob); client.CodeOf(err) != client.CodeInvalid {
		t.Errorf("the API returned %v, expected code %s", err, client.CodeInvalid)
	}

	// The largest valid resource total must not overflow.
	largestJob := s.submitJob(client.Job{Command: []string{"true"}, Tasks: 2_000_000,
		Resources: client.Resources{GPU: 1 << 34}})
	testutil.RequireNoError(s.t, s.Servers[0].Restart())
	cappedJob := s.buildShellJob("echo >> started; await never")
	cappedJob.Tasks = 4
	id := s.submitJob(cappedJob)
	s.waitForLines("started", 2)
	if usedResources := s.getCheckedUsage()["root.default uses"]; usedResources.CPU > 2 || largestJob != "app-1" {
		t.Errorf("the queue uses %v and the first accepted job is %s, expected at most 2 cores and app-1",
			usedResources, largestJob)
	}
	s.assertLineCount("started", 2)
	s.cancelJob(largestJob)
	s.cancelJob(id)
	s.waitForZeroUsage()
}

func TestJobCancelAndNodeRemovalLeakNoCapacity(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 3})
	blockingJob := s.buildShellJob("echo >> fillers; await never")
	blockingJob.Tasks, blockingJob.MaxPerNode = 3, 1
	jobs := []client.AppID{s.submitJob(blockingJob)}
	s.waitForLines("fillers", 3)
	for round := range 12 {
		reservingJob, gang := s.buildShellJob("await never"), s.buildShellJob("await never")
		reservingJob.Resources.CPU = 4
		gang.Gang, gang.Tasks = true, 4
		pair := []client.AppID{s.submitJob(gang), s.submitJob(reservingJob)}
		switch round {
		case 3:
			s.waitUntilNoError(func() error {
				return checkCondition(s.getApp(pair[1]).Reserved.CPU > 0, "the large job has no reservation")
			})
		case 6:
			testutil.RequireNoError(t, s.Client.RemoveNode(s.newContext(), "node-3"))
			_ = s.Agents[2].Wait(s.newContext()) // The agent exits with an error that reports the removal.
		case 9:
			testutil.RequireNoError(t, s.Servers[0].Restart())
		}
		time.Sleep(time.Duration(round) * 3 * time.Millisecond) // The delay varies the launch step at cancellation.
		for _, id := range pair {
			s.cancelJob(id)
		}
		s.getCheckedUsage()
		jobs = append(jobs, pair...)
	}
	s.cancelJob(jobs[0])
	for _, id := range jobs {
		s.waitForFinalState(id, client.Cancelled)
	}
	s.waitForZeroUsage()
	fullSize := client.Job{Command: []string{"true"}, Gang: true, Tasks: 2, Resources: client.Resources{CPU: 4, MemMiB: 4096}}
	s.waitForFinalState(s.submitJob(fullSize), client.Succeeded)
}

func TestCancelKillsAllDescendantProcesses(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	for _, file := range []string{"plain", "restarted"} {
		job := s.buildShellJob(`
			sh -c 'trap "" TERM; echo $$ >> ` + file + `; sleep 600' &
			setsid sh -c 'trap "" TERM; echo $$ >> ` + file + `; sleep 600' &
			echo $$ >> ` + file + `; wait`)
		job.Grace = new(client.Duration(500 * time.Millisecond))
		id := s.submitJob(job)
		pids := s.waitForLines(file, 3)
		if file == "restarted" {
			testutil.RequireNoError(t, s.Agents[0].Restart())
		}
		s.cancelJob(id)
		s.waitForFinalState(id, client.Cancelled)
		if slices.ContainsFunc(pids, isProcessAlive) {
			t.Errorf("%s: the job has ended, but one of the processes %v is still running", file, pids)
		}
	}
	s.waitForZeroUsage()
}

func TestTaskResultsSurviveAgentCrash(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	earlyJob := s.submitJob(s.buildShellJob("echo $$ >> starts"))
	s.waitForFinalState(earlyJob, client.Succeeded)
	failingJob := s.submitJob(s.buildShellJob("echo $$ >> starts; echo $$ >> exiting; await down; exit 7"))
	oomJob := s.buildShellJob(`echo $$ >> starts; echo $$ >> exiting; await down; ` +
		`a=$(head -c 200000000 /dev/zero | tr '\0' x); await never`)
	oomJob.Resources.MemMiB = 32
	oomID, longRunning := s.submitJob(oomJob), s.submitJob(s.buildShellJob("echo $$ >> starts; await up"))
	s.waitForLines("starts", 4)
	exitingPIDs := s.waitForLines("exiting", 2)

	s.Agents[0].Kill()
	s.touchFile("down")
	s.waitUntilNoError(func() error {
		return checkCondition(!slices.ContainsFunc(exitingPIDs, isProcessAlive), "two tasks have not ended")
	})
	testutil.RequireNoError(t, s.Agents[0].Start())
	s.waitForFinalState(failingJob, client.Failed)
	s.waitForFinalState(oomID, client.Failed)
	if task := s.listTasks(failingJob)[0]; task.ExitCode == nil || *task.ExitCode != 7 || task.Cause != client.CauseExit {
		t.Errorf("the task is %+v, expected exit code 7", task)
	}
	if task := s.listTasks(oomID)[0]; task.Cause != client.CauseOutOfMemory {
		t.Errorf("the task is %+v, expected cause out_of_memory", task)
	}
	s.touchFile("up")
	s.waitForFinalState(longRunning, client.Succeeded)
	s.waitForFinalState(earlyJob, client.Succeeded)
	s.assertLineCount("starts", 4)
}

func TestLargeOutputUsesBoundedDiskAndMemory(t *testing.T) {
	markParallelUnlessShort(t)
	const maxBytes = 200 << 20
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	quietJob := s.submitJob(s.buildShellJob("echo before; await verbose-done; echo after"))
	verboseJob := s.submitJob(s.buildShellJob("echo first; head -c 1000000000 /dev/zero; " +
		"yes 'a line of output' | head -c 1000000000; echo; echo last; exit 3"))
	s.waitForFinalState(verboseJob, client.Failed)
	s.touchFile("verbose-done")
	s.waitForFinalState(quietJob, client.Succeeded)

	if task := s.listTasks(verboseJob)[0]; task.ExitCode == nil || *task.ExitCode != 3 {
		t.Errorf("the outcome is %+v, expected exit code 3", task.Outcome)
	}
	if output := s.runHeddle("logs", string(quietJob)); output != "before\nafter" {
		t.Errorf("the quiet task's output is %q", output)
	}
	var firstChunk, lastChunk string
	var droppedBytes int64
	_, err := s.Client.Logs(s.newContext(), verboseJob, client.LogOptions{}, func(entry client.LogEntry) error {
		droppedBytes += entry.Dropped
		if len(entry.Data) > 0 {
			lastChunk = string(entry.Data)
			if firstChunk == "" {
				firstChunk = lastChunk
			}
		}
		return nil
	})
	testutil.RequireNoError(s.t, err)
	if !strings.HasPrefix(firstChunk, "first\n") || !strings.HasSuffix(lastChunk, "last\n") || droppedBytes < 2e9-maxBytes {
		t.Errorf("the output starts with %.20q, ends with %q and reports %d dropped bytes; expected first, last and at least %d",
			firstChunk, lastChunk[max(0, len(lastChunk)-20):], droppedBytes, int64(2e9-maxBytes))
	}
	if size := getDirectorySize(s.Dir); size > maxBytes {
		t.Errorf("the site uses %d MiB of disk, expected at most %d", size>>20, maxBytes>>20)
	}
	for _, p := range []*testkit.Process{s.Servers[0], s.Agents[0]} {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		testutil.RequireNoError(s.t, err)
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		if kib, _ := strconv.Atoi(strings.Fields(peak)[0]); kib > maxBytes>>10 {
			t.Errorf("%s used %d MiB of memory, expected at most %d", p.Name, kib>>10, maxBytes>>20)
		}
	}
}

func getDirectorySize(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
