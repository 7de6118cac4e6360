//go:build vm

package vm

func testInstall(g *guest) {
	g.run("dpkg --install /root/heddle.deb; test -s /usr/share/doc/heddle/copyright")
	g.assertOutput("systemctl is-active heddle-server heddle-agent || true", "inactive\ninactive")
	// systemd before version 254 does not support DelegateSubgroup.
	g.assertOutput("systemd-analyze verify --man=no /lib/systemd/system/heddle-*.service 2>&1 | sed /DelegateSubgroup/d", "")
	g.run("systemctl enable --now heddle-server")
	g.waitUntil("%s node token >/root/token", heddle)
	g.run(`printf 'HEDDLE_JOIN=@/root/token\nHEDDLE_NAME=n1\nHEDDLE_CPU=8\n' >>/etc/heddle/agent.env
		systemctl enable --now heddle-agent`)
	if node := g.waitForNode("n1", "ready"); node.Isolation != "cgroup2" {
		g.t.Fatalf("the isolation of n1 is %s", node.Isolation)
	}
}

func testRemove(g *guest) {
	runningJob, _ := g.startJob("", waitForRelease)
	g.run("dpkg --purge heddle; test -d /var/lib/heddle/server; test ! -e /proc/$(cat %s/pids)", runningJob.dir)
	g.assertOutput("pgrep --list-full heddle || true", "")
}
