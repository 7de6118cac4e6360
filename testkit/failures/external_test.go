//go:build linux

package failures

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// natsConfigVariable makes the test binary run as a NATS server, so that a test can kill it as a separate process.
const natsConfigVariable = "FAILURES_NATS_CONFIG"

// runNATS serves until stdin is closed, which happens when the parent test exits.
func runNATS(config string) {
	options, err := natsserver.ProcessConfigFile(config)
	if err != nil {
		panic(err)
	}
	natsserver.New(options).Start()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// externalNATS is a cluster of three NATS servers, each on its own loopback address.
type externalNATS struct {
	t         *testing.T
	dir       string
	hosts     [3]string
	processes [3]*exec.Cmd
}

func startNATS(t *testing.T) *externalNATS {
	n := &externalNATS{t: t, dir: t.TempDir()}
	network := fmt.Sprintf("127.%d.%d.", 1+rand.N(250), rand.N(250))
	for i := range n.hosts {
		n.hosts[i] = fmt.Sprint(network, i+1)
	}
	for i := range n.hosts {
		t.Cleanup(func() { n.killServer(i) })
		n.startServer(i)
	}
	return n
}

// formatHosts formats pattern with each host, and joins the results with commas.
func (n *externalNATS) formatHosts(pattern string) string {
	var entries []string
	for _, host := range n.hosts {
		entries = append(entries, fmt.Sprintf(pattern, host))
	}
	return strings.Join(entries, ",")
}

func (n *externalNATS) startServer(index int) {
	store := filepath.Join(n.dir, fmt.Sprint(index))
	testutil.RequireNoError(n.t, os.WriteFile(store+".conf", fmt.Appendf(nil, `
		server_name: nats-%d
		listen: "%[2]s:4222"
		http: "%[2]s:8222"
		jetstream { store_dir: %q, sync_interval: always }
		cluster { name: existing, listen: "%[2]s:6222", routes: [%[4]s] }
		accounts {
			HEDDLE { jetstream: enabled, users: [{user: heddle, password: hunter2}] }
			SYS { users: [{user: sys, password: hunter2}] }
		}
		system_account: SYS`, index, n.hosts[index], store, n.formatHosts(`"nats://%s:6222"`)), 0o600))
	executable, err := os.Executable()
	testutil.RequireNoError(n.t, err)
	cmd := exec.Command(executable)
	cmd.Env, cmd.Stderr = append(os.Environ(), natsConfigVariable+"="+store+".conf"), os.Stderr
	_, err = cmd.StdinPipe()
	testutil.RequireNoError(n.t, err)
	testutil.RequireNoError(n.t, cmd.Start())
	n.processes[index] = cmd
}

func (n *externalNATS) killServer(index int) {
	if cmd := n.processes[index]; cmd != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait() // The error from Wait only reports SIGKILL.
	}
	n.processes[index] = nil
}

// checkHealth returns an error if any NATS server is unavailable or lags in replication.
func (n *externalNATS) checkHealth() error {
	for _, host := range n.hosts {
		response, err := http.Get("http://" + host + ":8222/healthz")
		if err != nil {
			return err
		}
		response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("the health check of NATS at %s returned %s", host, response.Status)
		}
	}
	return nil
}

func (n *externalNATS) buildServerFlags(monitor string) []string {
	return []string{"--nats-url", n.formatHosts("nats://heddle:hunter2@%s:4222"), "--nats-monitor", n.formatHosts(monitor)}
}

func startOnNATS(t *testing.T, servers int, monitor string) (siteFixture, *externalNATS) {
	n := startNATS(t)
	waitForNATS := func(preparedSite *testkit.Site) error {
		siteFixture{preparedSite, t}.waitUntilNoError(n.checkHealth)
		return nil
	}
	options := testkit.SiteOptions{Servers: servers, Agents: 1, ServerFlags: n.buildServerFlags(monitor), Prepare: waitForNATS}
	return startSite(t, options), n
}

func TestExternalNATSRequiresOneHeddleServerAndNATSQuorum(t *testing.T) {
	markParallelUnlessShort(t)
	s, n := startOnNATS(t, 3, "http://%s:8222")
	id := s.submitJob(s.buildShellJob("echo >> starts; await finish"))
	s.waitForLines("starts", 1)
	probe := func() { s.waitForFinalState(s.submitJob(s.buildShellJob("echo >> probes")), client.Succeeded) }
	firstLeader := s.waitForLeader()
	firstLeader.Kill()
	probe()
	n.killServer(0)
	probe()

	// A Heddle server can start while one NATS server is down.
	for _, server := range s.Servers {
		server.Kill()
	}
	testutil.RequireNoError(t, firstLeader.Start())
	probe()

	n.killServer(1)
	s.touchFile("finish")
	s.waitForRejection(firstLeader, "2 of its 3 NATS servers must be running")
	n.startServer(0)
	n.startServer(1)
	probe()
	s.waitForFinalState(id, client.Succeeded)
	s.assertLineCount("starts", 1)
	s.assertLineCount("probes", 4)
	s.waitForZeroUsage()
}

func TestStoppedNATSServerCountsTowardReplicaCount(t *testing.T) {
	markParallelUnlessShort(t)
	s, n := startOnNATS(t, 1, "nats://sys:hunter2@%s:4222")
	n.killServer(2)
	testutil.RequireNoError(t, s.Servers[0].Restart())
	s.waitForFinalState(s.submitJob(s.buildShellJob("true")), client.Succeeded)
	n.killServer(1)
	s.waitForRejection(s.Servers[0], "2 of its 3 NATS servers must be running")
}
