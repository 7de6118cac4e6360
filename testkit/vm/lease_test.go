//go:build vm

package vm

import "github.com/heddle-scheduler/heddle/cluster/client"

// logProgress is a shell loop that appends the attempt number to a file while the task executes.
const logProgress = "while [ ! -e released ]; do echo $HEDDLE_TASK_ATTEMPT >>progress; sleep 0.2; done"

// These scripts inspect a task's cgroup directory. The keeper suspends a task with the cgroup freezer, and the agent
// suspends a task with SIGSTOP.
const (
	frozenCheckScript  = "grep -x 'frozen 1' %s/cgroup.events"
	stoppedCheckScript = "ps -o state= -p $(paste -sd, %s/cgroup.procs) | grep -x T"
)

func testLease(g *guest) {
	g.run("echo HEDDLE_NODE_TIMEOUT=30s >>/etc/heddle/server.env; systemctl restart heddle-server heddle-agent")
	g.waitForNode("n1", "ready")
	testTaskResumesAfterServerOutage(g)

	testAttemptsNeverOverlap(g, "systemctl stop heddle-agent", frozenCheckScript, "systemctl start heddle-agent")
	keeperPID := g.getKeeperPID()
	testAttemptsNeverOverlap(g, "kill -STOP "+keeperPID, stoppedCheckScript, "kill -CONT "+keeperPID)
}

func testTaskResumesAfterServerOutage(g *guest) {
	movableJob, movableCgroup := g.startJob("", logProgress)
	pinnedJob, pinnedCgroup := g.startJob("--on-lost fail", logProgress)
	serverPID := g.getMainPID("heddle-server")
	g.run("kill -STOP %s", serverPID)
	g.waitUntil(frozenCheckScript, movableCgroup)
	g.assertOutput("cat "+pinnedCgroup+"/cgroup.freeze", "0")
	g.run("kill -CONT %s", serverPID)
	g.waitUntil("grep -x 0 %s/cgroup.freeze", movableCgroup)
	g.waitForNode("n1", "ready")
	g.assertSuccess(movableJob)
	g.assertSuccess(pinnedJob)
}

// testAttemptsNeverOverlap disconnects n1 until its task runs on n2, and then reconnects it.
func testAttemptsNeverOverlap(g *guest, disconnectScript, suspendedCheckScript, reconnectScript string) {
	movedJob, cgroupDir := g.startJob("", logProgress)
	g.startSecondAgent("heddle systemd agent " + secondAgentFlags + " | grep -v EnvironmentFile")
	g.run("%s", disconnectScript)
	g.waitUntil(suspendedCheckScript, cgroupDir)
	g.waitUntil("grep -qx 2 %s/progress", movedJob.dir)
	g.run("%s", reconnectScript)
	g.waitUntil("test ! -e /proc/$(head -n 1 %s/pids)", movedJob.dir)
	g.waitForNode("n1", "ready")
	g.assertSuccess(movedJob, client.CauseLost)
	g.assertOutput("uniq "+movedJob.dir+"/progress", "1\n2")
	g.stopSecondAgent()
}
