//go:build linux

package slurm_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// shellPrelude defines the functions that every test script may use. read_fifo blocks until a job writes a line to a
// FIFO.
const shellPrelude = `exec 2>&1
wait_for_job() { heddle wait "app-$1" >/dev/null 2>&1 || true; }
replace_id() { sed "s/$1/ID/g"; }
read_fifo() { read -r line <"$1"; echo "$line"; }
`

// cluster is a site with two nodes of 4 CPUs, and the Slurm commands.
type cluster struct {
	site             *testkit.Site
	commandDirectory string
}

// scriptCase is a shell script with its expected output. In the output, DIR replaces the working directory, and "..."
// matches any text within a line.
type scriptCase struct{ name, script, expectedOutput string }

func startCluster(t *testing.T) *cluster {
	t.Helper()
	site, err := testkit.StartSite(t.Context(), testkit.SiteOptions{})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(site.Logs(10))
		}
		testutil.RequireNoError(t, site.Close())
	})
	testutil.Must(site.AddAgent(t.Context(), "node-1", "--hostname", "node-1", "--resource", "fpga=2", "--gpu", "4"))
	testutil.Must(site.AddAgent(t.Context(), "node-2", "--hostname", "node-2", "--label", "disk=ssd"))
	testutil.RequireNoError(t, site.AwaitNodes(t.Context(), 2))
	c := &cluster{site, filepath.Join(site.Dir, "slurm")}
	testutil.Must(site.Run(t.Context(), "slurm", "install", c.commandDirectory))
	binary := testutil.Must(testkit.FindBinary())
	testutil.RequireNoError(t, os.Symlink(binary, filepath.Join(c.commandDirectory, "heddle")))
	return c
}

// runCases runs the cases in sequence, because they share the cluster's CPUs. Each gets an empty working directory.
func (c *cluster) runCases(t *testing.T, cases []scriptCase) {
	for _, testCase := range cases {
		t.Run(testCase.name, func(t *testing.T) {
			output := c.runScript(t, testCase.script)
			expectedOutput := strings.TrimPrefix(testCase.expectedOutput, "\n")
			pattern := strings.ReplaceAll(regexp.QuoteMeta(expectedOutput), `\.\.\.`, ".*")
			if !regexp.MustCompile("^" + pattern + "\n?$").MatchString(output) {
				t.Errorf("the output is\n%s\nexpected\n%s", output, expectedOutput)
			}
		})
	}
}

// runScript returns the output of script, without trailing spaces. It then cancels the jobs that script left.
func (c *cluster) runScript(t *testing.T, script string) string {
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout/6)
	defer cancel()
	directory := t.TempDir()
	outputFile := testutil.Must(os.Create(filepath.Join(t.TempDir(), "output")))
	defer outputFile.Close()
	shell := exec.CommandContext(ctx, "bash", "-c", shellPrelude+script)
	shell.Dir, shell.Stdout = directory, outputFile
	shell.Env = []string{
		"PATH=" + c.commandDirectory + ":/usr/bin:/bin", "HEDDLE_CONTEXT=" + c.site.ContextFile, "LC_ALL=C",
	}
	if err := shell.Run(); err != nil {
		t.Errorf("the script failed: %v", err)
	}
	testutil.Must(c.site.Run(t.Context(), "cancel", "--mine", "--wait"))
	output := strings.ReplaceAll(string(testutil.Must(os.ReadFile(outputFile.Name()))), directory, "DIR")
	// On a loaded machine, any allocation can take long enough for these notices.
	output = regexp.MustCompile(`(?m)^\w+: job \d+ (queued and waiting for|has been allocated) resources\r?\n`).
		ReplaceAllString(output, "")
	return regexp.MustCompile(`(?m)[ \r]+$`).ReplaceAllString(output, "")
}
