package install

import (
	"io"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestUnitQuotesEachArgument(t *testing.T) {
	var unit strings.Builder
	flags := []string{"--cpu=4", "--label=a=50% of $HOME", "--rack=x\nUser=\"root\\"}
	err := Unit{Process: "agent", Program: "/opt/my tools/heddle", Flags: flags}.Write(&unit)
	expected := `ExecStart="/opt/my tools/heddle" agent --cpu=4 "--label=a=50%% of $$HOME" "--rack=x\nUser=\"root\\"` + "\n"
	testutil.RequireNoError(t, err)
	testutil.AssertContains(t, unit.String(), expected)
}

func TestUnitRejectsInvalidProgramOrAccount(t *testing.T) {
	for _, unit := range []Unit{{Program: "heddle"}, {Program: "/a'b/heddle"}, {Program: "/usr/bin/heddle", Account: "a\nb"}} {
		if unit.Write(io.Discard) == nil {
			t.Errorf("%+v was accepted", unit)
		}
	}
}

func TestStampedCommit(t *testing.T) {
	settings := []debug.BuildSetting{{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: "true"}}
	testutil.AssertEqual(t, "the commit", getStampedCommit(settings), "0123456789ab-dirty")
}
