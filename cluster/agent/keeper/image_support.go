//go:build linux

package keeper

import (
	"os"
	"runtime"
	"sync"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci"
	"github.com/heddle-scheduler/heddle/messages"
)

// The agent passes these variables to a keeper that it starts.
const (
	// dataDirectoryVariable is the absolute path of Options.DataDir.
	dataDirectoryVariable = "HEDDLE_DATA_DIR"
	// cdiDirectoriesVariable is a colon-separated list that replaces /etc/cdi and /var/run/cdi.
	cdiDirectoriesVariable = "HEDDLE_CDI_SPEC_DIRS"
)

// probeID is the uid and gid of a root agent's probe. Distributions assign it to no account, whereas tasks can run as
// nobody. A probe runs outside the tasks' cgroups and decides the node's health, so no task may be able to control it.
const probeID = 65533

// findImageRuntime resolves the runtime in the agent's PATH. The node counts as able to run images until a probe fails,
// so that the probe does not delay its registration.
func (g *keeperGroup) findImageRuntime() {
	path, err := oci.FindRuntime(g.options.OCIRuntime)
	g.options.OCIRuntime, g.imageSupport = path, messages.ImageSupport{Runtime: path}
	if err != nil {
		g.imageSupport.Failure = err.Error()
	}
}

// probeKey identifies the inputs of a probe.
type probeKey struct {
	runtimePath string
	runsAsSelf  bool
}

// probesByKey has a func() error for each probeKey, so that the nodes of one process share a probe.
var probesByKey sync.Map

// runProbe returns the reason why the node cannot start a container, or nil.
func (key probeKey) runProbe(tempDirectory string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	user := &account{name: "probe", home: "/", uid: os.Getuid(), gid: os.Getgid()}
	if info, err := os.Stat(ownBinaryLink); err == nil && user.uid == 0 && !key.runsAsSelf && info.Mode()&0o001 != 0 {
		// Root may create user namespaces where other accounts may not.
		user.uid, user.gid, user.credential = probeID, probeID, &syscall.Credential{Uid: probeID, Gid: probeID}
	}
	return oci.Probe(oci.ProbeOptions{
		RuntimePath: key.runtimePath, TempDirectory: tempDirectory, Account: user.convertToOCI(),
		RunAsAccount: user.impersonate, Launch: oci.Launch{BinaryPath: ownBinaryLink, Credential: user.credential},
	})
}

// probeImageRuntime withdraws the node's image support if the runtime cannot start a container.
func (g *keeperGroup) probeImageRuntime() {
	key := probeKey{g.options.OCIRuntime, g.options.RunsAsSelf}
	probe, _ := probesByKey.LoadOrStore(key, sync.OnceValue(func() error { return key.runProbe(os.TempDir()) }))
	err := probe.(func() error)()
	if err == nil {
		return
	}
	g.options.Logger.Warn("the node cannot run images", "reason", err)
	g.deliveryMu.Lock()
	defer g.deliveryMu.Unlock()
	g.mu.Lock()
	g.imageSupport = messages.ImageSupport{Failure: messages.Printable(err.Error())}
	needsSnapshot := g.hasReportedImageSupport
	g.mu.Unlock()
	if needsSnapshot {
		g.deliverMessage(&messages.KeeperLost{}) // The node responds with an Attach.
	}
}
