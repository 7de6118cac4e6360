//go:build vm

package vm

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"
)

var (
	packagePath = flag.String("package", "", "the absolute path of the Debian package to test")
	imageDirs   = flag.String("images", "", "absolute directories that build-image.sh wrote, separated by spaces")
)

// TestDebianPackage runs the scenarios sequentially in one guest per image, because booting a guest is slow.
func TestDebianPackage(t *testing.T) {
	if *packagePath == "" || *imageDirs == "" {
		t.Fatal("-package and -images are required; run make test-vm")
	}
	for imageDir := range strings.FieldsSeq(*imageDirs) {
		t.Run(filepath.Base(imageDir), func(t *testing.T) {
			g := newGuest(t, imageDir, *packagePath)
			t.Log(g.run("systemctl --version | head -n 1; uname -r; systemd-detect-virt"))
			g.runScenario(t, "install", testInstall)
			g.runScenario(t, "limits", testLimits)
			g.runScenario(t, "oom_at_task_limit", testOOMAtTaskLimit)
			g.runScenario(t, "oom_of_node", testOOMOfNode)
			g.runScenario(t, "crash", testCrash)
			g.runScenario(t, "restart", testRestart)
			g.runScenario(t, "unit_without_delegation", testUnitWithoutDelegation)
			g.runScenario(t, "devices", testDevices)
			g.runScenario(t, "poweroff", testPowerOff)
			g.runScenario(t, "lease", testLease)
			g.runScenario(t, "remove", testRemove)
		})
	}
}

// runScenario ends the parent test if the scenario is aborted, as the guest's state is then unknown.
func (g *guest) runScenario(parent *testing.T, name string, scenario func(*guest)) {
	isComplete := true
	hasPassed := parent.Run(name, func(t *testing.T) {
		g.t, isComplete = t, false
		scenario(g)
		isComplete = true
	})
	g.t = parent
	if !hasPassed {
		logs, _ := g.tryRun(`journalctl --no-pager --merge | grep -iE 'heddle|agent|network|shutdown' | tail -n 80
			tail /var/lib/heddle/agent/keeper/keeper.log`)
		parent.Logf("the guest's logs:\n%s", logs)
	}
	if !isComplete {
		parent.FailNow()
	}
}
