//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// heddle is the client command with the admin's context.
const heddle = "heddle --context /var/lib/heddle/server/admin.json"

// job is a submitted shell script. Each attempt writes its pid to a file in the job's own directory.
type job struct {
	id  client.AppID
	dir string
}

// waitForRelease is a shell command that blocks a job's script until releaseJob is called.
const waitForRelease = "while [ ! -e released ]; do sleep 1; done"

func (g *guest) readJSON(value any, arguments string) {
	g.t.Helper()
	testutil.RequireNoError(g.t, json.Unmarshal([]byte(g.run("%s --json %s", heddle, arguments)), value))
}

func (g *guest) submitJob(flags, script string) job {
	g.t.Helper()
	dir := g.run("mktemp -d /srv/job.XXXXXX")
	script = quoteForShell("echo $$ >>pids; " + script)
	var submission client.Submission
	g.readJSON(&submission, fmt.Sprintf("submit --chdir %s --cpu 0.1 %s -- sh -c %s", dir, flags, script))
	return job{id: submission.ID, dir: dir}
}

// startJob submits a job and returns it with the directory of its task's cgroup.
func (g *guest) startJob(flags, script string) (startedJob job, cgroupDir string) {
	g.t.Helper()
	startedJob = g.submitJob(flags, script)
	g.waitUntil("test -s %s/pids", startedJob.dir)
	return startedJob, g.run("echo /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/$(head -n 1 %s/pids)/cgroup)", startedJob.dir)
}

func (g *guest) releaseJob(j job) {
	g.t.Helper()
	g.run("touch %s/released", j.dir)
}

// waitForTasks returns the tasks of a job once it has ended.
func (g *guest) waitForTasks(j job) []client.Task {
	g.t.Helper()
	g.pollUntil(func() (string, bool) {
		var app client.AppDetail
		g.readJSON(&app, fmt.Sprintf("app show %s", j.id))
		return fmt.Sprintf("%s is %s", j.id, app.State), app.Ended != nil
	})
	var tasks []client.Task
	g.readJSON(&tasks, fmt.Sprintf("app tasks %s", j.id))
	if len(tasks) == 0 {
		g.t.Fatalf("%s has no tasks", j.id)
	}
	return tasks
}

// assertSuccess releases a job, and requires each task to succeed after attempts that ended with earlierCauses.
func (g *guest) assertSuccess(j job, earlierCauses ...client.Cause) {
	g.t.Helper()
	g.releaseJob(j)
	expected := append(earlierCauses, client.CauseExit)
	for _, task := range g.waitForTasks(j) {
		var causes []client.Cause
		for _, attempt := range task.Tries {
			causes = append(causes, attempt.Cause)
		}
		if task.State != client.Succeeded || !slices.Equal(causes, expected) {
			g.t.Errorf("%s: expected success with the causes %v, but the task is %+v", j.id, expected, task)
		}
	}
}

func (g *guest) assertOutOfMemory(j job, expectedMessage string) {
	g.t.Helper()
	task := g.waitForTasks(j)[0]
	if task.Cause != client.CauseOutOfMemory || !strings.Contains(task.Message, expectedMessage) {
		g.t.Errorf("%s: expected out_of_memory with %q, but the task is %+v", j.id, expectedMessage, task)
	}
}

// waitForNode returns the node once it is in state.
func (g *guest) waitForNode(name, state string) (node client.Node) {
	g.t.Helper()
	g.pollUntil(func() (string, bool) {
		output, hasSucceeded := g.tryRun(heddle + " --json node show " + name)
		return output, hasSucceeded && json.Unmarshal([]byte(output), &node) == nil && node.State == state
	})
	return node
}

// startSecondAgent starts the node n2 from a unit that the shell command printUnit prints.
func (g *guest) startSecondAgent(printUnit string) {
	g.t.Helper()
	g.run("%s >/run/systemd/system/second-agent.service; systemctl daemon-reload; systemctl start second-agent", printUnit)
	if node := g.waitForNode("n2", "ready"); node.Isolation != "cgroup2" {
		g.t.Fatalf("the isolation of n2 is %s", node.Isolation)
	}
}

// secondAgentFlags configure the node n2.
const secondAgentFlags = "--name n2 --data-dir /var/lib/second-agent --join @/root/token"

func (g *guest) stopSecondAgent() {
	g.t.Helper()
	g.run("systemctl stop second-agent; %s node remove n2; rm -r /var/lib/second-agent", heddle)
}

func (g *guest) getMainPID(unit string) string {
	g.t.Helper()
	return g.run("systemctl show --property MainPID --value %s", unit)
}

func (g *guest) getKeeperPID() string {
	g.t.Helper()
	return g.run("pgrep --newest --full '^heddle _keeper /var/lib/heddle/agent/'")
}
