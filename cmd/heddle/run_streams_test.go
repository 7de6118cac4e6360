//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// formatSequence returns the output of `seq 1 count`.
func formatSequence(count int) string {
	var outputBytes []byte
	for number := range count {
		outputBytes = fmt.Appendln(outputBytes, number+1)
	}
	return string(outputBytes)
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// startWithBlockedStdout starts a command whose stdout is not read until the returned function is called.
func startWithBlockedStdout(t *testing.T, command *childProcess) (waitForResult func() commandResult) {
	command.Stdout = nil
	pipe := testutil.Must(command.StdoutPipe())
	command.start(t)
	return func() commandResult {
		testutil.Must(io.Copy(&command.stdout, pipe))
		return command.waitForResult()
	}
}

func TestSlowReaderAppliesBackpressureWithoutLoss(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--task-output", "1M")
	waitForResult := startWithBlockedStdout(t,
		s.newProcess("run", "--", "sh", "-c", `seq 1 1500000; echo note >&2; touch "$0"`, s.getPath("done")))
	testutil.WaitUntil(t, "the log has overflowed", func() bool {
		return strings.Contains(s.runCommand("logs", "app-1").stderr, "dropped")
	})
	testutil.AssertEqual(t, "whether the task finished before its output was read", fileExists(s.getPath("done")), false)
	testutil.AssertEqual(t, "the result", waitForResult(), commandResult{0, formatSequence(1500000), "note\n"})

	logs := s.expectExit(1, "bytes of output were dropped", "logs", "app-1").stdout
	testutil.AssertContains(t, logs, "1\n2\n3\n", "1499999\n1500000\n")
	s.expectExit(1, "", "logs", "app-1", "--json")
}

func TestArrayOutputIsCompleteAboveNodeLogLimit(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--node-output", "1M")
	const taskCount, lineBytes = 24, 1_000_000
	waitForResult := startWithBlockedStdout(t, s.newProcess("run", "--tasks", fmt.Sprint(taskCount), "--",
		"sh", "-c", fmt.Sprintf(`head -c %d /dev/zero | tr '\0' $((HEDDLE_TASK_INDEX %% 10)); echo`, lineBytes)))
	testutil.WaitUntil(t, "the node buffers more than its logs can hold", func() bool {
		return s.runCommand("app", "show", "app-1").status == 0 && s.getApp("app-1").Counts.Succeeded >= 10
	})
	result := waitForResult()
	testutil.AssertEqual(t, "the status", result.status, 0)
	testutil.AssertEqual(t, "the byte count", len(result.stdout), taskCount*(lineBytes+1))
	for line := range strings.Lines(result.stdout) {
		testutil.AssertEqual(t, "the bytes of one task in a line", strings.Count(line, line[:1]), lineBytes)
	}
	s.expectExit(1, "bytes of output were dropped", "logs", "app-1", "--task", "0")
}

func TestInterruptCancelsJobWithBlockedReader(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	run := s.newProcess("run", "--tasks", "100", "--", "head", "-c", "1000000", "/dev/urandom")
	waitForResult := startWithBlockedStdout(t, run)
	testutil.WaitUntil(t, "the job's buffer is full", func() bool {
		return s.runCommand("app", "show", "app-1").status == 0 && s.getApp("app-1").Counts.Succeeded >= 12
	})
	_ = run.Process.Signal(os.Interrupt)
	s.expectExit(1, "cancelled", "wait", "app-1")
	testutil.AssertEqual(t, "the status", waitForResult().status, 130)
}

func TestLongArrayLinesAreNotInterleaved(t *testing.T) {
	t.Parallel()
	var stdout bytes.Buffer
	cmd := newRunCommand()
	cmd.SetOut(&stdout)
	display := newJobDisplay(cmd, true, true)
	for _, suffix := range []string{"", "", "\nrest"} {
		for task := range int32(2) {
			data := []byte(strings.Repeat(fmt.Sprint(task), 50_000) + suffix)
			testutil.RequireNoError(t,
				display.printEntry(client.LogEntry{Task: task, Chunk: client.Chunk{Data: data}, End: suffix != ""}))
		}
	}
	expected := fmt.Sprintf("[0] %s\n[0] rest\n[1] %s\n[1] rest\n", strings.Repeat("0", 150_000), strings.Repeat("1", 150_000))
	testutil.AssertEqual(t, "the output", stdout.String(), expected)
}

func TestRunFailsWhenStdoutIsNotExact(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	const succeedSecond = `; [ $HEDDLE_TASK_ATTEMPT = 2 ] && echo result`
	var runs sync.WaitGroup
	var repeatedResult, exactResult commandResult
	runs.Go(func() {
		repeatedResult = s.runCommand("run", "--retries", "1", "--", "sh", "-c", "echo row"+succeedSecond)
	})
	runs.Go(func() {
		exactResult = s.runCommand("run", "--retries", "1", "--", "sh", "-c", "echo row >&2"+succeedSecond)
	})
	runs.Wait()
	testutil.AssertEqual(t, "the status after repeated stdout", repeatedResult.status, 1)
	testutil.AssertContains(t, repeatedResult.stderr, "task 0 ran again after attempt 1 had written to stdout")
	testutil.AssertEqual(t, "the result after repeated stderr", fmt.Sprint(exactResult.status, " ", exactResult.stdout), "0 result\n")

	run := s.newProcess("run", "--", "sh", "-c", "echo row; sleep 600")
	fullDevice := testutil.Must(os.OpenFile("/dev/full", os.O_WRONLY, 0))
	defer fullDevice.Close()
	run.Stdout = fullDevice
	result := run.start(t).waitForResult()
	testutil.AssertEqual(t, "the status after a failed write", result.status, 1)
	testutil.AssertContains(t, result.stderr, "no space left on device")
	s.expectExit(1, "cancelled", "wait", "app-3")
}

func TestJSONLogsPreserveBytes(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	// The output exceeds one response, and the response boundary splits a multi-byte character.
	s.mustRun("run", "--quiet", "--", "sh", "-c", `yes € | tr -d '\n' | head -c 900000; printf '\377\342' >&2`)
	var textOutput, data []byte
	for _, line := range runAndDecodeJSON[[]logLine](s, "logs", "app-1") {
		if line.Stream == "stdout" {
			textOutput = append(textOutput, line.Text...)
		}
		data = append(data, line.Data...)
	}
	testutil.AssertEqual(t, "the text", string(textOutput), strings.Repeat("€", 300000))
	testutil.AssertEqual(t, "the bytes that are not UTF-8", string(data), "\xff\xe2")
}
