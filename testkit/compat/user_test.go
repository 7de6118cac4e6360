//go:build compat

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	// loadEnvironment lets later commands in a script use the output of runYARNEnv.
	loadEnvironment = ". ~/exports && "
	// hadoopJava precedes the name of a class in Hadoop's client.
	hadoopJava = `java -XX:TieredStopAtLevel=1 -cp "$HADOOP_CONF_DIR:$SPARK_HOME/jars/*" `
	// yarnCommand is what Hadoop's `yarn` script executes for `yarn application`.
	yarnCommand = hadoopJava + "org.apache.hadoop.yarn.client.cli.ApplicationCLI"
	// sparkSubmit reduces the memory and the compilation time of the JVMs, and waits for the initial executors.
	sparkSubmit = "spark-submit --master yarn --driver-memory 512m --executor-memory 512m " +
		"--driver-java-options -XX:TieredStopAtLevel=1 --conf spark.yarn.am.extraJavaOptions=-XX:TieredStopAtLevel=1 " +
		"--conf spark.executor.defaultJavaOptions=-XX:TieredStopAtLevel=1 " +
		"--conf spark.scheduler.minRegisteredResourcesRatio=1 " +
		"--conf spark.scheduler.maxRegisteredResourcesWaitingTime=5m "
)

// user has a token, and runs scripts on the workstation.
type user struct {
	*site
	name, home, workingDirectory string
	// shellCommand precedes the text of a script.
	shellCommand, environment []string
}

// addUser adds a user of Spark, whose home directory is on the workstation.
func (s *site) addUser(name string) *user {
	home := s.createDirectory("workstation/"+name, 0o700)
	searchPath := []string{
		filepath.Dir(s.binary), filepath.Join(*sparkHome, "bin"), filepath.Join(s.pythonPrefix, "bin"),
		os.Getenv("PATH"),
	}
	return &user{
		site: s, name: name, home: home, workingDirectory: filepath.Dir(home), shellCommand: []string{"bash", "-c"},
		environment: []string{
			"PATH=" + strings.Join(searchPath, ":"), "HOME=" + home, "SPARK_HOME=" + *sparkHome,
			"SPARK_LOCAL_DIRS=" + home, client.ContextVariable + "=" + s.writeContext(name, home),
		},
	}
}

// writeContext writes to directory a context file with a new token of userName, and returns its path.
func (s *site) writeContext(userName, directory string) string {
	context := s.Client.Context()
	context.Token = testutil.Must(s.Client.CreateToken(s.t.Context(), client.TokenRequest{User: userName})).Secret
	context.Servers = nil
	for _, server := range s.Servers {
		context.Servers = append(context.Servers, "https://"+server.Address)
	}
	path := filepath.Join(directory, "context.json")
	testutil.RequireNoError(s.t, context.Save(path))
	return path
}

// runYARNEnv stages Spark's jars, and saves the variables for loadEnvironment.
func (u *user) runYARNEnv() {
	u.runScript(`heddle yarn-env --out ~/"hadoop conf" --spark-home "$SPARK_HOME" >~/exports`)
}

// script is a bash script that runs on the workstation.
type script struct {
	*site
	scriptText, outputPath string
	exitSignal             chan struct{}
	// err is set before exitSignal is closed.
	err error
}

func (u *user) startScript(scriptText string) *script {
	output := testutil.Must(os.CreateTemp(u.home, "output-"))
	defer output.Close()
	arguments := u.buildUnshareArguments("workstation", u.shellCommand[0], u.shellCommand[1:]...)
	cmd := exec.Command("unshare", append(arguments, scriptText)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = u.workingDirectory, u.environment, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testutil.RequireNoError(u.t, u.workstation.StartCommand(cmd))
	s := &script{site: u.site, scriptText: scriptText, outputPath: output.Name(), exitSignal: make(chan struct{})}
	go func() {
		s.err = cmd.Wait()
		close(s.exitSignal)
	}()
	u.t.Cleanup(func() {
		if !s.hasExited() {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // An error means that the script has just exited.
		}
		<-s.exitSignal
		if u.t.Failed() {
			u.t.Logf("output of %s:\n%s", scriptText, getTail(s.readOutput()))
		}
	})
	return s
}

// runScript returns the output of a script that must succeed.
func (u *user) runScript(scriptText string) string {
	u.t.Helper()
	return u.startScript(scriptText).waitForSuccess()
}

// runFailingScript returns the output of a script that must fail.
func (u *user) runFailingScript(scriptText string) string {
	u.t.Helper()
	s := u.startScript(scriptText)
	if s.waitForExit() == nil {
		u.t.Errorf("%s succeeded, expected a failure", scriptText)
	}
	return s.readOutput()
}

func (s *script) readOutput() string { return string(testutil.Must(os.ReadFile(s.outputPath))) }

func (s *script) hasExited() bool {
	select {
	case <-s.exitSignal:
		return true
	default:
		return false
	}
}

func (s *script) waitForExit() error {
	s.t.Helper()
	select {
	case <-s.exitSignal:
	case <-time.After(timeout):
		s.t.Fatalf("%s has not exited after %s", s.scriptText, timeout)
	}
	return s.err
}

func (s *script) waitForSuccess() string {
	s.t.Helper()
	if err := s.waitForExit(); err != nil {
		s.t.Fatalf("%s: %v", s.scriptText, err)
	}
	return s.readOutput()
}

func getTail(output string) string { return output[max(0, len(output)-6000):] }
