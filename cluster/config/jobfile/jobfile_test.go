package jobfile

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const fullJob = `# Trains the model.
name: train
queue: ml.gpu
command: [python, train.py, --rate, 0.10]
cpu: 0.5
mem: 2GiB
resources: {fpga: 1}
tasks: 8
max-parallel: 2
env:
  SEED: 007
  EMPTY: ""
require: [zone=a]
prefer_hosts: [n1, n2]
after: app-3
timeout: 1h30m
grace: 0s
gang: false
`

var expectedFullJob = client.Job{
	Name: "train", Queue: "ml.gpu", Command: []string{"python", "train.py", "--rate", "0.10"}, Tasks: 8, MaxParallel: 2,
	Resources: client.Resources{CPU: 0.5, MemMiB: 2048, Custom: map[string]int64{"fpga": 1}},
	Env:       map[string]string{"SEED": "007", "EMPTY": ""}, Require: map[string]string{"zone": "a"},
	PreferHosts: []string{"n1", "n2"}, After: []client.AppID{"app-3"}, Timeout: client.Duration(90 * time.Minute),
	Grace: new(client.Duration),
}

var invalidJobs = map[string]string{
	"name: a\nmemm: 2G":              `line 2: unknown key "memm"; did you mean "mem"?`,
	"mem: 2048":                      `line 1: mem: "2048" is not a size`,
	"command: echo hello":            "expected a list",
	"command: [a, [b]]":              "expected a scalar",
	"tasks: 9223372036854775807":     "too large",
	"tasks: [1]":                     "expected a scalar",
	"timeout:":                       "the value is missing",
	"gang: maybe":                    "neither true nor false",
	"env: {A=B: c}":                  "equals sign",
	"after: {a: b}":                  "expected a list",
	"cpu: 1\ncpu: 2":                 "already set on line 1",
	"- a":                            "expected a map",
	"commands: no-such-file":         "no such file",
	"a: " + strings.Repeat("[", 1e5): "line 1",
}

func writeFile(t *testing.T, dir, name, fileContent string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	testutil.RequireNoError(t, os.WriteFile(path, []byte(fileContent), 0o600))
	return path
}

// buildEncodingVariants returns sourceText in the encodings and line ends that editors produce.
func buildEncodingVariants(sourceText string) map[string]string {
	utf16Text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sourceText)
	return map[string]string{
		"clean": sourceText, "CRLF": strings.ReplaceAll(sourceText, "\n", "\r\n"), "byte-order mark": "\ufeff" +
			sourceText, "UTF-16": utf16Text,
		"blank lines":      "\n" + strings.ReplaceAll(sourceText, "\n", "\n\n"),
		"no last line end": strings.TrimSuffix(sourceText, "\n"),
	}
}

func TestEncodingVariantsYieldSameJob(t *testing.T) {
	for variant, sourceText := range buildEncodingVariants(fullJob) {
		var job client.Job
		if err := Read(&job, writeFile(t, t.TempDir(), "job.yaml", sourceText)); err != nil ||
			!reflect.DeepEqual(job, expectedFullJob) {
			t.Errorf("%s: unexpected job %+v, error %v", variant, job, err)
		}
	}
}

func TestCommandsPathIsRelativeToJobFileInAnyEncoding(t *testing.T) {
	for variant, sourceText := range buildEncodingVariants("echo é\n  # a note\nexit 3 # kept\n") {
		dir := t.TempDir()
		writeFile(t, dir, "list", sourceText)
		var job client.Job
		if err := Read(&job, writeFile(t, dir, "job.yaml", "commands: list")); err != nil ||
			!reflect.DeepEqual(job.Commands, []string{"echo é", "exit 3 # kept"}) {
			t.Errorf("%s: unexpected commands %q, error %v", variant, job.Commands, err)
		}
	}
}

func TestJobFileErrorsIncludeCause(t *testing.T) {
	for inputText, expected := range invalidJobs {
		if err := Parse(&client.Job{}, inputText, t.TempDir()); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: actual %v, expected %q", inputText, err, expected)
		}
	}
}

func TestInvalidCommandsFilesAreRejected(t *testing.T) {
	dir := t.TempDir()
	for path, expected := range map[string]string{
		writeFile(t, dir, "latin1", "echo \xe9"): "not UTF-8",
		writeFile(t, dir, "empty", "\n# x\n"):    "has no commands",
		dir:                                      "is a directory",
		"/dev/zero":                              "exceeds the size limit",
	} {
		if err := setCommands(&client.Job{}, path); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %q", path, err, expected)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(fullJob)
	for inputText := range invalidJobs {
		f.Add(inputText[:min(len(inputText), 200)])
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		if strings.Contains(strings.ToLower(inputText), "commands") {
			t.Skip("the commands key could refer to any file")
		}
		var firstJob, secondJob client.Job
		err := Parse(&firstJob, inputText, "")
		if secondErr := Parse(&secondJob, inputText+"\n", ""); err == nil && secondErr == nil &&
			!strings.ContainsAny(inputText, "|>\\") &&
			!reflect.DeepEqual(firstJob, secondJob) {
			t.Errorf("a trailing newline changes %+v to %+v", firstJob, secondJob)
		}
		if err != nil && !strings.Contains(err.Error(), "line ") {
			t.Errorf("the error names no line: %v", err)
		}
	})
}
