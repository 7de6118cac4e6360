//go:build compat

package compat

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/net"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var (
	sparkHome = flag.String("spark-home", "", "the absolute path of the Spark installation to test")
	python    = flag.String("python", "python3", "the Python interpreter for PySpark")
)

const (
	nodeCount = 2
	// rpcAddress is inside each server's network namespace.
	rpcAddress = "0.0.0.0:8032"
	// timeout bounds each wait. A JVM can take a minute to start on a loaded machine.
	timeout = 8 * time.Minute
)

// site is a cluster with TLS. Its servers, nodes and workstation each have a network namespace, on a bridge with no
// route out.
type site struct {
	*testkit.Site
	t           *testing.T
	workstation testkit.Machine
	// binary is a copy of heddle that every account can execute.
	binary       string
	pythonPrefix string
}

// startSite starts a site for Spark, which has serverCount servers and the queue configuration config.
func startSite(t *testing.T, serverCount int, config string) *site {
	if *sparkHome == "" {
		t.Fatal("-spark-home is required; run make test-compat")
	}
	prefix, err := exec.Command(*python, "-c", "import sys; print(sys.base_prefix, end='')").Output()
	testutil.RequireNoError(t, err)
	s := startServers(t, config, testkit.SiteOptions{
		Servers: serverCount, ServerFlags: []string{"--yarn-rpc", rpcAddress}, Prepare: disableGCTuning,
	})
	s.pythonPrefix = string(prefix)
	s.startNodes("HIDDEN_SPARK_HOME="+*sparkHome, "PYTHON_PREFIX="+s.pythonPrefix)
	s.writePrograms()
	return s
}

// startServers starts a site that has the queue configuration config, a workstation and no node.
func startServers(t *testing.T, config string, options testkit.SiteOptions) *site {
	options.Partitionable = true
	startedSite, err := testkit.StartSite(t.Context(), options)
	testutil.RequireNoError(t, err)
	s := &site{Site: startedSite, t: t}
	t.Cleanup(s.close)
	_, err = s.Client.ApplyConfig(t.Context(), client.Config{YAML: config})
	testutil.RequireNoError(t, err)
	s.workstation = testutil.Must(s.AddMachine())
	s.binary = filepath.Join(s.createDirectory("bin", 0o755), "heddle")
	testutil.RequireNoError(t, exec.Command("install", testutil.Must(testkit.FindBinary()), s.binary).Run())
	return s
}

// disableGCTuning makes a server's peak memory proportional to its live heap. During a transfer, its own tuning allows
// eight times as much garbage, which is about the size of Spark's jars.
func disableGCTuning(s *testkit.Site) error {
	for _, server := range s.Servers {
		server.Env = append(server.Env, "GOGC=100")
	}
	return nil
}

func (s *site) close() {
	if s.t.Failed() {
		s.logJobOutput()
		s.t.Log(s.Logs(30))
	}
	if err := s.Crashes(); err != nil {
		s.t.Error(err)
	}
	testutil.RequireNoError(s.t, s.Close())
}

// startNodes starts nodes of three cores each, and passes variables to enter-machine.sh. It passes neither --hostname
// nor --yarn-port, so that the tests cover the defaults.
func (s *site) startNodes(variables ...string) {
	token := testutil.Must(s.Client.CreateJoinToken(s.t.Context(), client.JoinTokenRequest{}))
	hosts := fmt.Sprintf("127.0.0.1 localhost\n%s workstation\n", s.workstation.IP())
	for index := range nodeCount {
		name := fmt.Sprintf("node-%d", index+1)
		agent := testutil.Must(s.NewAgent(name, "--join", token.Token, "--cpu", "3", "--mem", "12G"))
		agent.Binary, agent.Args = "unshare", s.buildUnshareArguments(name, s.binary, agent.Args...)
		agent.Env = append([]string{"TMPDIR=" + s.createDirectory(name+"-tmp", 0o777|os.ModeSticky)}, variables...)
		hosts += agent.Machine().IP() + " " + name + "\n"
	}
	testutil.RequireNoError(s.t, os.Chmod(s.Dir, 0o711))
	s.createDirectory("workstation", 0o711)
	s.createDirectory("etc", 0o755)
	s.writeFile("etc/hosts", hosts)
	s.writeFile("etc/group", "root:x:0:\nusers:x:100:\n")
	s.writeFile("etc/passwd", "root:x:0:0::/root:/bin/sh\nalice:x:42001:100::/:/bin/sh\nbob:x:42002:100::/:/bin/sh\n")
	for _, agent := range s.Agents {
		testutil.RequireNoError(s.t, agent.Start())
	}
	testutil.RequireNoError(s.t, s.AwaitNodes(s.t.Context(), nodeCount))
}

func (s *site) buildUnshareArguments(hostname, program string, arguments ...string) []string {
	script := testutil.Must(filepath.Abs("testdata/enter-machine.sh"))
	return slices.Concat([]string{"--mount", "--uts", script, s.Dir, hostname, program}, arguments)
}

func (s *site) createDirectory(name string, mode os.FileMode) string {
	path := filepath.Join(s.Dir, name)
	testutil.RequireNoError(s.t, os.MkdirAll(path, 0o700))
	testutil.RequireNoError(s.t, os.Chmod(path, mode))
	return path
}

func (s *site) writeFile(name, content string) {
	path := filepath.Join(s.Dir, name)
	testutil.RequireNoError(s.t, os.WriteFile(path, []byte(content), 0o644))
	testutil.RequireNoError(s.t, os.Chmod(path, 0o644))
}

// waitUntilNoError polls check until it returns nil, and ends the test with its last error after timeout.
func (s *site) waitUntilNoError(check func() error) {
	s.t.Helper()
	deadline := time.Now().Add(timeout)
	for ticks := time.Tick(100 * time.Millisecond); ; <-ticks {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("timed out after %s: %v", timeout, err)
		}
	}
}

// assertJarsReceivedOnce compares the bytes that each node has received with the size of Spark's jars.
func (s *site) assertJarsReceivedOnce() {
	var jarBytes int64
	for _, path := range testutil.Must(filepath.Glob(filepath.Join(*sparkHome, "jars", "*.jar"))) {
		jarBytes += testutil.Must(os.Stat(path)).Size()
	}
	for _, agent := range s.Agents {
		interfaces := testutil.Must(net.IOCountersByFile(true, fmt.Sprintf("/proc/%d/net/dev", agent.PID())))
		index := slices.IndexFunc(interfaces, func(counters net.IOCountersStat) bool { return counters.Name == "eth0" })
		ratio := float64(interfaces[index].BytesRecv) / float64(jarBytes)
		s.t.Logf("%s received %.2f times the %d MB of jars", agent.Name, ratio, jarBytes/1e6)
		if ratio < 1 || ratio > 1.2 {
			s.t.Errorf("%s received %.2f times the size of the jars, expected 1 to 1.2", agent.Name, ratio)
		}
	}
}

// assertServerMemoryBounded checks each server's peak resident memory against a limit well below the jars' size.
func (s *site) assertServerMemoryBounded() {
	const limitMiB = 300
	for _, server := range s.Servers {
		status := testutil.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID())))
		_, field, _ := strings.Cut(string(status), "VmHWM:")
		var peakKiB int
		testutil.Must(fmt.Sscan(field, &peakKiB))
		s.t.Logf("%s used at most %d MiB", server.Name, peakKiB>>10)
		if peakKiB>>10 > limitMiB {
			s.t.Errorf("%s used %d MiB, expected at most %d", server.Name, peakKiB>>10, limitMiB)
		}
	}
}
