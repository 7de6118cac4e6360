//go:build vm

package vm

import "fmt"

// buildAllocateCommand returns a command that allocates mib MiB until the file "released" exists.
func buildAllocateCommand(mib int) string {
	return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 | { head -c 1 >/dev/null; touch allocated; %s; }",
		mib, waitForRelease)
}

func testLimits(g *guest) {
	limitedJob, cgroupDir := g.startJob("--mem 100M", "echo $(ulimit -n) $(ulimit -l) >rlimits; "+waitForRelease)
	g.assertOutput("cd "+cgroupDir+"; echo $(cat memory.max memory.swap.max pids.max cpu.weight)", "104857600 0 4096 10")
	g.waitUntil("test $(cat /proc/$(cat %s/pids)/oom_score_adj) = 100", limitedJob.dir)
	g.assertOutput("cat /proc/"+g.getKeeperPID()+"/oom_score_adj", "-900")
	g.assertSuccess(limitedJob)
	g.assertOutput("cat "+limitedJob.dir+"/rlimits", "131072 unlimited")
}

func testOOMAtTaskLimit(g *guest) {
	script := g.submitJob("--mem 64M", "dd if=/dev/zero of=/dev/null bs=300M count=1; touch continued")
	g.assertOutOfMemory(script, "more than its 64M")
	g.run("test ! -e %s/continued", script.dir)
}

// testOOMOfNode exhausts the guest's 1 GiB with processes that are each smaller than the agent.
func testOOMOfNode(g *guest) {
	const listDaemons = "pgrep heddle"
	daemonPIDs := g.run(listDaemons)
	aboveRequest := g.submitJob("", buildAllocateCommand(300))
	g.waitUntil("test -e %s/allocated", aboveRequest.dir)
	g.assertSuccess(aboveRequest)

	neighbours := []job{g.submitJob("--mem 250M", buildAllocateCommand(200)), g.submitJob("", buildAllocateCommand(100))}
	g.waitUntil("test -e %s/allocated -a -e %s/allocated", neighbours[0].dir, neighbours[1].dir)
	overrun := g.submitJob("", "for i in $(seq 130); do dd if=/dev/zero bs=8M count=1 | sleep 600 & done; wait")
	g.assertOutOfMemory(overrun, "node n1 ran out of memory")
	for _, neighbour := range neighbours {
		g.assertSuccess(neighbour)
	}
	g.assertOutput(listDaemons, daemonPIDs)
}

// testUnitWithoutDelegation checks that limits are restored after a systemd reload has disabled the controllers.
func testUnitWithoutDelegation(g *guest) {
	g.startSecondAgent(`printf '[Service]\nExecStart=/usr/bin/heddle agent ` + secondAgentFlags + `\n'`)
	runningJob, cgroupDir := g.startJob("--mem 100M --prefer-host n2 --strict-locality", waitForRelease)
	g.run("systemctl daemon-reload")
	g.assertSuccess(g.submitJob("--mem 100M --prefer-host n2 --strict-locality", "true"))
	g.waitUntil("grep -x 104857600 %s/memory.max", cgroupDir)
	g.assertSuccess(runningJob)
	g.stopSecondAgent()
}
