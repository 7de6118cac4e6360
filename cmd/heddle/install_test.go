package main

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestSystemdUnits(t *testing.T) {
	t.Chdir("/")
	for line, c := range map[string]struct {
		status int
		parts  []string
	}{
		"agent --program /bin/heddle --join @etc/token --label a=1 --label b=2 --log-json": {0, []string{
			"\nExecStart=/bin/heddle agent --join @/etc/token --label a=1 --label b=2 --log-json=true\n",
			"\nKillMode=process\n", "\nDelegate=yes\n",
		}},
		"server --cluster keys/cluster.json --account heddle": {0, []string{" server --cluster /keys/cluster.json\nUser=heddle\n"}},
		"agent --join secret": {0, []string{"pass --join @FILE"}},
		"agent --mem 4":       {exitUsage, []string{"is not a size"}},
		"server --cpu 4":      {exitUsage, []string{"unknown flag"}},
	} {
		var output strings.Builder
		if status := executeCommandLine(strings.Fields("systemd "+line), &output, &output); status != c.status {
			t.Errorf("%s exits %d: %s", line, status, &output)
		}
		testutil.AssertContains(t, output.String(), c.parts...)
	}
}
