package getopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const testDefinitions = "n|noheader u|user|uid= j|jobs= mem= mem-per-cpu= K|kill?"

func TestParseInterspersed(t *testing.T) {
	for commandLine, expected := range map[string]string{
		"-nu alice":              "[{noheader } {user alice}] []",
		"-nualice 41":            "[{noheader } {user alice}] [41]",
		"41 --job 1,2 -j3":       "[{jobs 1,2} {jobs 3}] [41]",
		"--mem 1 --mem-p=2 --u=": "[{mem 1} {mem-per-cpu 2} {user }] []",
		"-K 1 -K0 --kill=1":      "[{kill } {kill 0} {kill 1}] [1]",
		"-u -n - -- -n":          "[{user -n}] [- -n]",
		"--me=1":                 "option '--me' is ambiguous; possibilities: '--mem' '--mem-per-cpu'",
		"--noheader=1":           "option '--noheader' doesn't allow an argument",
		"--user":                 "option '--user' requires an argument",
		"-nu":                    "option requires an argument -- 'u'",
		"-nz":                    "invalid option -- 'z'",
		"--=1":                   "unrecognized option '--'",
	} {
		settings, operands, err := DefineOption(testDefinitions).ParseInterspersed(strings.Fields(commandLine))
		actual := fmt.Sprint(settings, operands)
		if err != nil {
			actual = err.Error()
		}
		testutil.AssertEqual(t, commandLine, actual, expected)
	}
}

func TestParseUntilOperandKeepsLaterOptions(t *testing.T) {
	settings, operands, err := DefineOption(testDefinitions).ParseUntilOperand(strings.Fields("-j1,2 -j3 script -n --"))
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "operands", strings.Join(operands, " "), "script -n --")
	testutil.AssertEqual(t, "last value", settings.Get("jobs"), "3")
	testutil.AssertEqual(t, "list", strings.Join(settings.GetList("jobs"), " "), "1 2 3")
}

func FuzzParseReturnsOnlyDefinedOptions(f *testing.F) {
	f.Add("-nu alice --mem-p=2 -K0 -- x")
	table := DefineOption(testDefinitions)
	f.Fuzz(func(t *testing.T, commandLine string) {
		settings, _, _ := table.ParseInterspersed(strings.Split(commandLine, " "))
		for _, setting := range settings {
			if _, isDefined := table.FindOption(setting.Name); !isDefined {
				t.Errorf("option %q is not defined", setting.Name)
			}
		}
	})
}
