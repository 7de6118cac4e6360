//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var submittedPattern = regexp.MustCompile(`Submitted application (application_\d+_0*(\d+))`)

// job is a Spark application, and the script that submitted it.
type job struct {
	*script
	id     client.AppID
	yarnID string
	// controlDirectory is visible on every machine. Only a ControlledJob has one.
	controlDirectory string
}

// submitJob runs a script that calls spark-submit, and returns once the cluster has accepted the job.
func (u *user) submitJob(scriptText string) *job {
	u.t.Helper()
	j := &job{script: u.startScript(scriptText)}
	j.waitWhileRunning(func() error {
		match := submittedPattern.FindStringSubmatch(j.readOutput())
		if match == nil {
			return errors.New("spark-submit has not submitted an application")
		}
		j.yarnID, j.id = match[1], client.AppID("app-"+match[2])
		return nil
	})
	return j
}

// submitControlledJob submits ControlledJob with additional spark-submit flags.
func (u *user) submitControlledJob(flags string) *job {
	u.t.Helper()
	directory := testutil.Must(os.MkdirTemp(u.Dir, "control-"))
	testutil.RequireNoError(u.t, os.Chmod(directory, 0o777))
	j := u.submitJob(loadEnvironment + sparkSubmit + flags +
		" --files modulus.txt --class ControlledJob programs.jar " + strconv.Quote(directory))
	j.controlDirectory = directory
	return j
}

// waitWhileRunning is waitUntilNoError, but ends the test as soon as spark-submit has exited.
func (j *job) waitWhileRunning(check func() error) {
	j.t.Helper()
	j.waitUntilNoError(func() error {
		hasExited := j.hasExited()
		err := check()
		if err != nil && hasExited {
			j.t.Fatalf("spark-submit has exited (%v): %v", j.err, err)
		}
		return err
	})
}

func (j *job) sendCommand(command string) {
	temporaryPath := filepath.Join(j.controlDirectory, "command.new")
	testutil.RequireNoError(j.t, os.WriteFile(temporaryPath, []byte(command), 0o644))
	testutil.RequireNoError(j.t, os.Chmod(temporaryPath, 0o644))
	testutil.RequireNoError(j.t, os.Rename(temporaryPath, filepath.Join(j.controlDirectory, "command")))
}

func (j *job) assertResult(expected string) {
	j.t.Helper()
	path := filepath.Join(j.controlDirectory, "result")
	j.waitWhileRunning(func() error {
		_, err := os.Stat(path)
		return err
	})
	testutil.AssertEqual(j.t, "result", string(testutil.Must(os.ReadFile(path))), expected)
	testutil.RequireNoError(j.t, os.Remove(path))
}

func (j *job) assertComputesSums() {
	j.t.Helper()
	j.sendCommand(fmt.Sprint("sum ", numberCount))
	j.assertResult(computeSquareSums(numberCount))
}

func (j *job) releaseBlockedTasks() {
	j.t.Helper()
	testutil.RequireNoError(j.t, os.WriteFile(filepath.Join(j.controlDirectory, "release"), nil, 0o644))
	j.assertResult("released")
}

// assertSucceeds returns the output of spark-submit.
func (j *job) assertSucceeds() string {
	j.t.Helper()
	output := j.waitForSuccess()
	app := testutil.Must(j.Client.Wait(j.t.Context(), j.id))
	testutil.AssertEqual(j.t, "state of "+j.yarnID, app.State, client.Succeeded)
	return output
}

// listTasks returns the master, followed by the executors.
func (j *job) listTasks() []client.Task {
	return testutil.Must(client.Collect(j.Client.Tasks(j.t.Context(), j.id, client.TaskQuery{}), 0))
}

func (j *job) listExecutors(matches func(client.Task) bool) []client.Task {
	return slices.DeleteFunc(j.listTasks(), func(task client.Task) bool { return task.Index == 0 || !matches(task) })
}

func (j *job) waitForExecutorCount(expected int) {
	j.t.Helper()
	j.waitWhileRunning(func() error {
		count := len(j.listExecutors(func(task client.Task) bool { return task.State == client.Running }))
		if count != expected {
			return fmt.Errorf("%s runs %d executors, expected %d", j.id, count, expected)
		}
		return nil
	})
}

// readLogs returns the output of `heddle logs` for the latest attempt of a task.
func (j *job) readLogs(taskIndex int32) string {
	j.t.Helper()
	output, err := j.Run(j.t.Context(), "logs", string(j.id), "--task", fmt.Sprint(taskIndex))
	testutil.RequireNoError(j.t, err)
	return output
}

// logJobOutput logs the tasks of every job, for the diagnosis of a failure.
func (s *site) logJobOutput() {
	ctx, cancel := context.WithTimeout(context.Background(), testutil.Timeout)
	defer cancel()
	apps, _ := client.Collect(s.Client.Apps(ctx, client.AppQuery{}), 0) // An unavailable cluster has no output.
	for _, app := range apps {
		s.t.Logf("%s is %s: %s", app.ID, app.State, app.Message)
		tasks, _ := client.Collect(s.Client.Tasks(ctx, app.ID, client.TaskQuery{}), 0)
		for _, task := range tasks {
			output, _ := s.Run(ctx, "logs", string(app.ID), "--task", fmt.Sprint(task.Index))
			s.t.Logf("task %d on %s is %s: %s %s\n%s", task.Index, task.Node, task.State, task.Cause, task.Message,
				getTail(output))
		}
	}
}
