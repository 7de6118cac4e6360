//go:build linux

package launch

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const testMasterToken = "heddle-master.12.2.c2lnbmF0dXJl"

// newMasterProcess prepares the process that a node would start for a submission.
func newMasterProcess(t *testing.T, command string, variables ...Variable) *exec.Cmd {
	t.Helper()
	return newProcess(t, Context{Command: command, Variables: variables}, "")
}

func newProcess(t *testing.T, master Context, caPEM string) *exec.Cmd {
	t.Helper()
	job, err := (&Submission{ID: 12, Master: master}).buildJob(17, caPEM)
	testutil.RequireNoError(t, err)
	contextPath := filepath.Join(t.TempDir(), "context.json")
	contextJSON := `{"servers":["http://127.0.0.1:1"],"token":"` + testMasterToken + `","ca":""}`
	testutil.RequireNoError(t, os.WriteFile(contextPath, []byte(contextJSON), 0o600))
	process := exec.CommandContext(t.Context(), job.Command[0], job.Command[1:]...)
	process.Dir = t.TempDir()
	process.Env = []string{
		"PATH=/usr/bin:/bin", "HEDDLE_NODE=node1", "HEDDLE_TASK_ATTEMPT=2", "HEDDLE_TASK_INDEX=0",
		"HEDDLE_CONTEXT=" + contextPath,
	}
	for name, value := range job.Env {
		process.Env = append(process.Env, name+"="+value)
	}
	return process
}

func TestLauncherMatchesNodeManagerBehaviour(t *testing.T) {
	for name, test := range map[string]struct {
		command   string
		variables []Variable
		expected  string
	}{
		"bash": {command: "source /dev/null && [[ a == a ]] && echo bash", expected: "bash\n"},
		"NodeManager variables": {
			command:  `echo $CONTAINER_ID $NM_HOST; test -d "$LOG_DIRS" -a "$LOCAL_DIRS" = "$PWD" -a $JVM_PID = $$`,
			expected: "container_17_0012_02_000001 node1\n",
		},
		"self reference": {"ls -d /; echo $PATH", []Variable{{"PATH", "$PATH:/opt/bin"}}, "/\n/usr/bin:/bin:/opt/bin\n"},
		"dependency order": {
			`echo {{A}} "$PLAIN"`,
			[]Variable{{"A", "{{B}}<CPS>a"}, {"B", "${C}b"}, {"C", "$D-c"}, {"D", "d"}, {"PLAIN", `"x"<CPS>\`}},
			"d-cb:a \"x\":\\\n",
		},
		"quotes and escapes": {`echo "$A"`, []Variable{{"A", `{"node": "$NM_HOST", "price": "\$5"}\`}},
			`{"node": "node1", "price": "$5"}\` + "\n"},
		"command substitution": {`echo "$A"`, []Variable{{"A", "$(echo \"a  b\"):`echo c`"}}, "a  b:c\n"},
		"redirects":            {command: "echo a 1><LOG_DIR>/out 2><LOG_DIR>/err; echo 2 > <LOG_DIR>/sub/out", expected: "a\n2\n"},
		"log file read again":  {command: "echo a > <LOG_DIR>/f; cd /; wc -l < '<LOG_DIR>/f'", expected: "1\n\n==> f <==\na\n"},
		"log files": {
			`echo a > <LOG_DIR>/out.$NM_HOST; mkdir $LOG_DIRS/gc; echo b > $GC_LOG`,
			[]Variable{{"GC_LOG", "<LOG_DIR>/gc/log"}},
			"\n==> gc/log <==\nb\n\n==> out.node1 <==\na\n",
		},
	} {
		actual, err := newMasterProcess(t, test.command, test.variables...).CombinedOutput()
		if err != nil || string(actual) != test.expected {
			t.Errorf("%s: the output is %q (error %v), expected %q", name, actual, err, test.expected)
		}
	}
}

func TestCommandLineOmitsEnvironmentValues(t *testing.T) {
	process := newMasterProcess(t, "true", Variable{"KEY", "{{HOME}}/secret"})
	if slices.ContainsFunc(process.Args, func(argument string) bool { return strings.Contains(argument, "secret") }) {
		t.Errorf("the command line %q has an environment value", process.Args)
	}
}

func TestStoppedCommandKeepsGracePeriodExitStatusAndLogs(t *testing.T) {
	process := newMasterProcess(t, `trap 'echo saved > $LOG_DIRS/last; exit 7' TERM; echo ready; while :; do sleep 0.05; done`)
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := process.StdoutPipe()
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, process.Start())
	output := bufio.NewReader(pipe)
	if _, err := output.ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	testutil.RequireNoError(t, syscall.Kill(-process.Process.Pid, syscall.SIGTERM))
	remainingOutput, readErr := io.ReadAll(output)
	waitErr := process.Wait()
	if process.ProcessState.ExitCode() != 7 || !strings.HasSuffix(string(remainingOutput), "saved\n") {
		t.Errorf("the output is %q (errors %v, %v), expected the log file and exit status 7", remainingOutput, readErr,
			waitErr)
	}
}

func TestQuotedCommandIsEvaluatedTwice(t *testing.T) {
	// The arguments are escaped as Spark escapes them.
	command := `printf '[%s]' 'a b' '\$HOME' '\"q\"' 'it'\''s' {{GREETING}} $NM_HOST 1> <LOG_DIR>/stdout 2> <LOG_DIR>/stderr`
	master := Context{Command: command, IsQuoted: true, Variables: []Variable{{"GREETING", "hello"}}}
	output, err := newProcess(t, master, "").CombinedOutput()
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the output", string(output), `[a b][$HOME]["q"][it's][hello][node1]`)
}

func TestNodeAddressIsNotInheritedFromTheLoginEnvironment(t *testing.T) {
	master := Context{Command: "echo [$SPARK_LOCAL_IP] [$SPARK_PUBLIC_DNS]", IsQuoted: true}
	master.Variables = []Variable{{"SPARK_PUBLIC_DNS", "requested"}}
	process := newProcess(t, master, "")
	process.Env = append(process.Env, "SPARK_LOCAL_IP=10.0.0.1")
	testutil.AssertEqual(t, "the output", string(testutil.Must(process.CombinedOutput())), "[] [requested]\n")
}

func TestJavaHomeIsDerivedFromPath(t *testing.T) {
	root := t.TempDir()
	for _, directory := range []string{"jdk/bin", "path"} {
		testutil.RequireNoError(t, os.MkdirAll(filepath.Join(root, directory), 0o700))
	}
	testutil.RequireNoError(t, os.WriteFile(root+"/jdk/bin/java", []byte("#!/bin/sh\necho $JAVA_HOME"), 0o700))
	runWithPath := func() string {
		process := newMasterProcess(t, "{{JAVA_HOME}}/bin/java --version")
		process.Env = append(process.Env, "PATH="+root+"/path")
		output, _ := process.CombinedOutput()
		return string(output)
	}
	testutil.AssertContains(t, runWithPath(), "node node1 has no java in "+root+"/path")
	testutil.RequireNoError(t, os.Symlink("../jdk/bin/java", root+"/path/java"))
	testutil.AssertEqual(t, "JAVA_HOME", runWithPath(), root+"/jdk\n")
}
