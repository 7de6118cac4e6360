//go:build linux

package keeper

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestEnvFileQuoting(t *testing.T) {
	for inputText, expected := range map[string]string{
		`V="{\"limit\": 1}"`:                      `{"limit": 1}`,
		`V="one\ntwo\t\\n"`:                       "one\ntwo\t\\n",
		`V="\d+ \${BASE} \\"`:                     `\d+ ${BASE} \`,
		`V="say "hi" twice" # comment`:            `say "hi" twice`,
		"V=\"one \n\n  # two\nB=3\" # comment":    "one \n\n  # two\nB=3",
		"V='one\n\\ntwo'":                         "one\n\\ntwo",
		"V=\"one\\\ntwo\"":                        "onetwo",
		"A=1\nA=${A}2\nV=\"${A}-${BASE}\"":        "12-report",
		"A='${BASE}'\nV=${A}":                     "${BASE}",
		"E=\nV=${E:-a}${E-b}${NONE-c}${BASE:-no}": "acreport",
		`V='p${BASE}\n\'`:                         `p${BASE}\n\`,
		`V="pa$$word$BASE"`:                       "pa$$word$BASE",
		`V=a\n$BASE${b`:                           `a\n$BASE${b`,
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			env, err := parseEnvFile(strings.ReplaceAll(inputText+"\nLAST=1", "\n", lineEnd), "BASE=report")
			if err != nil || env.getVariable("V") != expected || env.getVariable("LAST") != "1" {
				t.Errorf("%q gives %q, %v; expected V=%q", inputText, env, err, expected)
			}
		}
	}
}

func TestEnvFileErrorsIncludeLineNumberButNoValue(t *testing.T) {
	for inputText, expected := range map[string]string{
		"A=1\nV=\"secret\n${NONE}\"":                      "line 3 refers to the undefined variable NONE",
		"A='1\n2'\nV=${A%secret}":                         "line 3 has an unsupported reference",
		"V=\"secret\nB=\"2\"":                             "line 1 has an unterminated quote",
		"V=\"secret\" x\nB=2\"":                           "line 1 has an unterminated quote",
		"A=secret\n" + strings.Repeat("A=${A}${A}\n", 99): "line 16 expands the references to",
	} {
		_, err := parseEnvFile(inputText)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.40q gives %v; expected %q", inputText, err, expected)
		}
	}
}

func TestEnvFileReferencesTheTaskEnvironment(t *testing.T) {
	f := newDefaultFixture(t)
	f.writeFile("valid.env", "V=\"${FLAG}/${HEDDLE_NODE}\"\nHEDDLE_NODE=other\n", 0o600)
	command := f.buildShellStart("echo $V $HEDDLE_NODE")
	command.Process.Env, command.Process.EnvFile = []string{"FLAG=flag"}, "valid.env"
	testutil.AssertContains(f, f.runToSuccess(command), "flag/n1 n1\n")

	command = f.buildShellStart("true")
	command.Process.EnvFile = "valid.env"
	f.assertLaunchFailure(command, "line 1", "FLAG")
}

func TestLoginEnvironmentSkipsOnlyInvalidLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "environment")
	fileContent := "A=1\nsource /opt/site.sh\nexport B=\"${A}\\n\" # comment\nC=\"open\nNUL=\x00\n# comment \\\nD=one\\\ntwo\r\nE=5"
	testutil.RequireNoError(t, os.WriteFile(path, []byte(fileContent), 0o600))
	env := buildLoginEnvironment(&account{name: "bob", home: "/home/bob", shell: "/bin/sh"}, []string{path, path + ".missing"})
	expected := environment{
		"PATH=" + loginPath, "A=1", `B=${A}\n`, "C=open", "D=onetwo", "E=5",
		"HOME=/home/bob", "USER=bob", "LOGNAME=bob", "SHELL=/bin/sh",
	}
	if !slices.Equal(env, expected) {
		t.Errorf("the environment is %q; expected %q", env, expected)
	}
}
