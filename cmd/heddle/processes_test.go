package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestInvalidProcessFlagsCreateNoDataDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	t.Setenv("HEDDLE_DATA_DIR", dir)
	t.Setenv("HEDDLE_LISTEN", "127.0.0.1:0")
	for _, c := range []struct {
		line           string
		status         int
		expectedStderr string
	}{
		{"dev --nodes -1", exitUsage, "from 0 to"},
		{"dev --nodes 9223372036854775807 --simulate", exitUsage, "from 0 to"},
		{"dev --mem 4", exitUsage, "--mem"},
		{"dev --resource licence", exitUsage, "NAME=N"},
		{"dev --max-load NaN", exitUsage, "above 0"},
		{"dev --log-level loud", exitUsage, "use trace"},
		{"dev --config missing.yaml", exitFailed, "missing.yaml"},
		{"server --planners 0", exitUsage, "cannot be zero"},
		{"server --planners 100", exitUsage, "from 1 to"},
		{"server --node-timeout 10ms", exitUsage, "1s or more"},
		{"server --listen 7460", exitUsage, "HOST:PORT"},
		{"server --cluster missing.json", exitFailed, "missing.json"},
		{"server --tls-cert cert.pem", exitFailed, "--tls-key"},
		{"agent", exitFailed, "pass --join"},
		{"agent --join secret", exitFailed, "not a join token"},
		{"agent --join heddle-join.eyJj", exitFailed, "corrupt or truncated"},
		{"agent --join @missing", exitFailed, "cannot read the join token"},
		{"agent --name a/b", exitUsage, "not a valid node name"},
		{"agent --label ssd", exitUsage, "K=V"},
		{"cluster init --server a:7460 --server b:7460 --out " + dir, exitUsage, "1, 3 or 5"},
	} {
		var stdout, stderr strings.Builder
		status := executeCommandLine(strings.Fields(c.line), &stdout, &stderr)
		if status != c.status || stdout.Len() > 0 || !strings.Contains(stderr.String(), c.expectedStderr) {
			t.Errorf("%s: status %d and %q, expected %d and %q", c.line, status, &stderr, c.status, c.expectedStderr)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Fatalf("%s created the data directory", c.line)
		}
	}
}

func TestEnvironmentVariablesSetFlags(t *testing.T) {
	for name, value := range map[string]string{
		"CPU": "2", "RACK": "r1", "LABEL": "disk=ssd, zone=a", "RESOURCE": "licence=4", "MAX_LOAD": "1.5", "LOG_JSON": "true",
	} {
		t.Setenv("HEDDLE_"+name, value)
	}
	cmd := &cobra.Command{RunE: func(*cobra.Command, []string) error { return nil }, SilenceErrors: true, SilenceUsage: true}
	process, node := addProcessFlags(cmd, "data"), addNodeFlags(cmd)
	node.addPlacementFlags()
	cmd.SetArgs([]string{"--rack", "r2"})
	expected := agent.Description{
		Amounts: map[messages.ResourceName]int64{messages.CPU: 2000, "licence": 4}, Rack: "r2", MaxLoad: 1.5,
		Labels: []messages.Label{{Key: "disk", Value: "ssd"}, {Key: "zone", Value: "a"}},
	}
	if err := cmd.Execute(); err != nil || !process.logJSON || !reflect.DeepEqual(node.description, expected) {
		t.Errorf("node description %+v, expected %+v; error %v", node.description, expected, err)
	}
	t.Setenv("HEDDLE_MEM", "4")
	testutil.AssertError(t, cmd.Execute(), "HEDDLE_MEM")
}

func TestClusterInitWritesPrivateFilesWithPinnedCA(t *testing.T) {
	dir := t.TempDir()
	var output strings.Builder
	if executeCommandLine(strings.Fields("cluster init --server a:7460 --server b:7460 c:7460 --out "+dir), &output, &output) != 0 {
		t.Fatal(&output)
	}
	admin, err := client.LoadContext(filepath.Join(dir, "admin.json"))
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the servers", strings.Join(admin.Servers, " "), "https://a:7460 https://b:7460 https://c:7460")
	testutil.AssertContains(t, admin.CA, "CERTIFICATE")
	for _, name := range []string{"admin.json", "cluster.json"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s is not private: %v", name, err)
		}
	}
}
