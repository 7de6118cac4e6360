//go:build linux

package differential

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/datadriven"
)

const (
	casesDirectory = "testdata/cases"
	// caseDirective is followed by a name, a script and Slurm's transcript.
	caseDirective = "run"
	// differenceDirective follows a case that has the argument differs. Its expected value is Heddle's transcript.
	differenceDirective = "heddle"
)

// runCase returns the transcript of a case, and cancels the jobs that it leaves.
func (c *cluster) runCase(t *testing.T, data *datadriven.TestData) string {
	if data.Cmd != caseDirective || len(data.CmdArgs) == 0 {
		data.Fatalf(t, "expected `%s NAME [differs]`", caseDirective)
	}
	transcript := c.formatTranscript(t, c.runScript(t, data.Input))
	c.runScript(t, "cancel_jobs")
	return transcript
}

func assertTranscript(t *testing.T, data *datadriven.TestData, transcript string) {
	if transcript != data.Expected {
		deferErrorf(t, "%s: %s\n--- actual\n%s--- expected\n%s", data.Pos, data.CmdArgs, transcript, data.Expected)
	}
}

// deferErrorf fails the test when it ends, because datadriven skips the cases that follow a failure.
func deferErrorf(t *testing.T, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	t.Cleanup(func() { t.Error(message) })
}
