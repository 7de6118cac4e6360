//go:build vm

package vm

import (
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cmd/heddle/install"
)

// testCrash sends SIGQUIT, which terminates a Go program in the same way as a panic.
func testCrash(g *guest) {
	runningJob, _ := g.startJob("", waitForRelease)
	for _, unit := range []string{"heddle-agent", "heddle-server"} {
		g.run("kill -QUIT %s", g.getMainPID(unit))
		g.waitUntil("test $(systemctl show --property NRestarts --value %[1]s) = 1; systemctl is-active %[1]s", unit)
	}
	g.waitForNode("n1", "ready")
	g.assertSuccess(runningJob)

	orphan, _ := g.startJob("", waitForRelease)
	g.run("kill -KILL %s", g.getKeeperPID())
	g.waitUntil("cd %s; test $(wc -l <pids) = 2; test ! -e /proc/$(head -n 1 pids)", orphan.dir)
	g.assertSuccess(orphan, client.CauseLost)
}

// mapLargeFile maps 150 MiB read-only, with MAP_SHARED|MAP_POPULATE, until the file "released" exists.
const mapLargeFile = `exec perl -e 'open F, "/srv/weights" or die; syscall(9, 0, 150 << 20, 1, 0x8001, fileno F, 0) != -1 or die;
	open M, ">mapped"; sleep 1 until -e "released"'`

// testRestart upgrades the package with a task running, which restarts both services.
func testRestart(g *guest) {
	g.run("head -c 150M /dev/zero >/srv/weights")
	mapper, cgroupDir := g.startJob("--mem 50M", mapLargeFile)
	g.waitUntil("test -e %s/mapped", mapper.dir)
	agentPID, keeperPID := g.getMainPID("heddle-agent"), g.getKeeperPID()

	g.run(`printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
		/var/lib/dpkg/info/heddle.postinst configure; rm /usr/sbin/policy-rc.d`)
	if g.getMainPID("heddle-agent") != agentPID {
		g.t.Error("the agent was restarted although policy-rc.d forbids it")
	}
	g.run(`mkdir /run/systemd/system/heddle-agent.service.d
		printf '[Service]\nLimitNOFILE=200000\n' >/run/systemd/system/heddle-agent.service.d/limits.conf
		dpkg --install /root/heddle.deb`)
	if g.getMainPID("heddle-agent") == agentPID || g.getKeeperPID() != keeperPID {
		g.t.Error("the upgrade must replace the agent and keep the keeper")
	}
	g.waitForNode("n1", "ready")
	g.assertSuccess(g.submitJob("--tasks 6 --mem 32M", "test $(ulimit -n) = 200000"))

	// systemd removes the tasks' idle cgroups. SIGSTOP prevents the keeper from removing the cgroups first.
	g.run("kill -STOP %[1]s; systemctl restart heddle-agent; kill -CONT %[1]s", keeperPID)
	g.assertSuccess(g.submitJob("--tasks 6 --mem 32M", "true"))
	g.waitUntil("grep -x 52428800 %s/memory.max", cgroupDir)
	g.assertSuccess(mapper)
}

// upgradeAgentToAnotherVersion changes the commit in the binary, so a second keeper starts on the node.
func (g *guest) upgradeAgentToAnotherVersion() {
	g.t.Helper()
	var buildInfo install.Build
	g.readJSON(&buildInfo, "version")
	g.run("perl -pi -e 's/%s/%s/g' /usr/bin/heddle; systemctl restart heddle-agent",
		buildInfo.Commit, strings.Repeat("0", len(buildInfo.Commit)))
	g.waitUntil("test $(pgrep --count --exact heddle-keeper) = 2")
	if node := g.waitForNode("n1", "ready"); node.Isolation != "cgroup2" {
		g.t.Fatalf("the isolation of the new keeper is %s", node.Isolation)
	}
}

// testPowerOff checks that the tasks of both an older and a newer keeper receive SIGTERM while the network is up, and
// run again regardless of their exit status.
func testPowerOff(g *guest) {
	g.run(`printf '[Unit]\nBefore=network-online.target\n[Service]\nRemainAfterExit=yes\n` +
		`ExecStart=/bin/touch /run/network-up\nExecStop=/bin/rm /run/network-up\n' \
			>/run/systemd/system/mock-network.service
		systemctl daemon-reload; systemctl start mock-network`)
	trappingJob, cgroupDir := g.startJob("--mem 16M",
		`trap 'sleep 2; cp /run/network-up checkpoint; exit 1' TERM; touch trapped
		test $HEDDLE_TASK_ATTEMPT != 1 || { sleep 3600 & wait; }`)
	g.upgradeAgentToAnotherVersion()
	g.waitUntil("grep -x 16777216 %s/memory.max", cgroupDir)
	plainJob := g.submitJob("--tasks 20 --mem 16M", "test $HEDDLE_TASK_ATTEMPT != 1 || exec sleep 3600")
	g.waitUntil("test $(wc -l <%s/pids) = 20 -a -e %s/trapped", plainJob.dir, trappingJob.dir)
	g.powerOff()
	g.boot()
	g.assertOutput("ls -1 "+trappingJob.dir, "checkpoint\npids\ntrapped")
	g.assertSuccess(plainJob, client.CauseDrained)
	g.assertSuccess(trappingJob, client.CauseDrained)
}
