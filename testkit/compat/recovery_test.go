//go:build compat

package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const dynamicAllocationFlags = " --conf spark.dynamicAllocation.enabled=true" +
	" --conf spark.dynamicAllocation.minExecutors=1 --conf spark.dynamicAllocation.maxExecutors=3" +
	" --conf spark.dynamicAllocation.executorIdleTimeout=3s --conf spark.dynamicAllocation.shuffleTracking.timeout=3s"

func TestExecutorAndMasterFailures(t *testing.T) {
	s := startSite(t, 1, "{preemption: {grace: 2s}, queues: [{name: urgent, min: 100%, min_timeout: 1s}, default]}")
	s.compileJavaPrograms()
	alice := s.addUser("alice")
	alice.runYARNEnv()
	j := alice.submitControlledJob("--deploy-mode cluster --num-executors 1 " +
		"--conf spark.executor.extraJavaOptions=-XX:MaxDirectMemorySize=2g")
	j.assertComputesSums()

	t.Log("an executor exceeds its memory")
	j.sendCommand("allocate 1500")
	j.assertResult("retried")
	testutil.AssertEqual(t, "cause of the first executor's end", j.listTasks()[1].Cause, client.CauseOutOfMemory)
	testutil.AssertContains(t, j.readLogs(0), "physical memory used", "Consider boosting spark.executor.memoryOverhead")

	t.Log("the master is killed")
	if !j.killJVM(0) {
		t.Fatal("the master has no JVM")
	}
	j.waitForAttempt(2)
	j.assertComputesSums()

	t.Log("the master is preempted, in what Spark considers its last attempt")
	urgentJob := testutil.Must(s.Client.Submit(t.Context(), client.Job{
		Queue: "urgent", As: "alice", Command: []string{"true"}, Tasks: nodeCount, Gang: true,
		Resources: client.Resources{CPU: 3},
	}))
	testutil.AssertEqual(t, "urgent job", testutil.Must(s.Client.Wait(t.Context(), urgentJob.ID)).State, client.Succeeded)
	j.waitForAttempt(3)
	testutil.AssertEqual(t, "cause of attempt 2's end", j.listTasks()[0].Tries[1].Cause, client.CausePreempted)
	j.assertComputesSums()
	j.sendCommand("exit")
	j.assertSucceeds()
}

func TestServerFailoverWithDynamicAllocation(t *testing.T) {
	s := startSite(t, 3, "queues: [default]")
	s.compileJavaPrograms()
	alice := s.addUser("alice")
	// The second node receives its first container, and so downloads the staged files, only after the failover.
	testutil.RequireNoError(t, s.Client.Drain(t.Context(), "node-2", 0))
	alice.runYARNEnv()
	j := alice.submitControlledJob("--deploy-mode cluster" + dynamicAllocationFlags)
	j.assertComputesSums()
	j.waitForExecutorCount(1)

	j.sendCommand("block 3")
	j.waitForExecutorCount(2)
	killedServer := testutil.Must(s.Leader(t.Context()))
	killedServer.Kill()
	// The WebHDFS client starts at the killed server, and reaches the next active one through a standby if necessary.
	index := slices.Index(s.Servers, killedServer)
	listing := alice.runScript(fmt.Sprintf(loadEnvironment+hadoopJava+"org.apache.hadoop.fs.FsShell "+
		"-D dfs.ha.namenodes.heddle=s%d,s%d -ls swebhdfs://heddle/user/alice/.sparkStaging", index+1, (index+1)%3+1))
	testutil.AssertContains(t, listing, j.yarnID)
	testutil.RequireNoError(t, s.Client.Resume(t.Context(), "node-2"))
	j.waitForExecutorCount(3)
	lastExecutor := j.listExecutors(func(task client.Task) bool { return task.Node == "node-2" })[0]
	j.waitForLogText(lastExecutor.Index, "Running task")
	j.releaseBlockedTasks()
	j.waitForExecutorCount(1)

	t.Log("only executors that started after the failover remain")
	testutil.RequireNoError(t, s.Client.Drain(t.Context(), "node-1", client.Duration(timeout)))
	for _, executor := range j.listExecutors(func(task client.Task) bool { return task.Node == "node-1" }) {
		j.killJVM(executor.Index)
	}
	j.assertComputesSums()
	j.sendCommand("exit")
	j.assertSucceeds()

	for _, task := range j.listTasks() {
		testutil.AssertEqual(t, fmt.Sprint("attempts of task ", task.Index), task.Attempts, 1)
		startCount := strings.Count(j.readLogs(task.Index), "Registering signal handler for TERM")
		if startCount > 1 || task.Index == 0 && startCount == 0 {
			t.Errorf("the JVM of task %d started %d times", task.Index, startCount)
		}
	}
}

func (j *job) waitForAttempt(expected int32) {
	j.t.Helper()
	j.waitWhileRunning(func() error {
		if master := j.listTasks()[0]; master.Attempts != expected || master.State != client.Running {
			return fmt.Errorf("attempt %d is %s, expected attempt %d to run", master.Attempts, master.State, expected)
		}
		return nil
	})
}

func (j *job) waitForLogText(taskIndex int32, expectedText string) {
	j.t.Helper()
	j.waitWhileRunning(func() error {
		if !strings.Contains(j.readLogs(taskIndex), expectedText) {
			return fmt.Errorf("the log of task %d lacks %q", taskIndex, expectedText)
		}
		return nil
	})
}

// killJVM sends SIGKILL to the JVM of a task, and reports whether it found one. It matches only processes whose working
// directory is in this site, which must have no other job.
func (j *job) killJVM(taskIndex int32) bool {
	for _, p := range testutil.Must(process.Processes()) {
		// The errors are for processes that have exited, which do not match.
		directory, _ := p.Cwd()
		if !strings.HasPrefix(directory, j.Dir+"/") {
			continue
		}
		name, _ := p.Name()
		variables, _ := p.Environ()
		if name == "java" && slices.Contains(variables, fmt.Sprint("HEDDLE_TASK_INDEX=", taskIndex)) {
			return p.Kill() == nil
		}
	}
	return false
}
