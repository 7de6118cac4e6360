package install

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestAgentUnitSetsLimitsOrderingAndShutdown(t *testing.T) {
	var unit strings.Builder
	err := Unit{Process: "agent", Program: "/opt/my tools/heddle", Account: "batch",
		Flags: []string{"--data-dir", "/srv/a b"}}.Write(&unit)
	testutil.RequireNoError(t, err)
	for _, expected := range []string{
		"\nLimitNOFILE=131072\n", "\nLimitMEMLOCK=infinity\n", "\nOOMScoreAdjust=-900\n",
		"\nAfter=systemd-modules-load.service nvidia-persistenced.service",
		`--property=Before=%n "--property=After=network-online.target remote-fs.target nss-user-lookup.target" --uid=batch`,
		`"--setenv=HEDDLE_DATA_DIR=/srv/a b" "--property=ExecStop=\"/opt/my tools/heddle\" systemd stop-keepers"`,
	} {
		testutil.AssertContains(t, unit.String(), expected)
	}
}
