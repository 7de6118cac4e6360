//go:build linux

package failures

import (
	"io"
	"net/http"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTerminalIsNotRawDuringAPull(t *testing.T) {
	s := startImageSite(t, 1)
	job := s.buildImageJob(s.registry.Push("shell:1", buildMarkedImage("marker", "")), "await end")
	s.registry.Intercept(func(writer http.ResponseWriter, _ *http.Request, _ http.Handler) {
		writer.WriteHeader(http.StatusServiceUnavailable)
	})
	id := s.submitJob(job)
	testutil.Must(s.Client.WaitUntilStarted(s.newContext(), id))
	step := testutil.Must(s.Client.CreateStep(s.newContext(), id, client.StepRequest{Tasks: []int32{0}}))
	masterFD, slaveFD, err := attach.OpenTerminal(nil, &messages.WindowSize{Rows: 24, Columns: 80})
	testutil.RequireNoError(t, err)
	master, slave := os.NewFile(uintptr(masterFD), "master"), os.NewFile(uintptr(slaveFD), "slave")
	defer master.Close()
	defer slave.Close()
	isRaw := func() bool { return testutil.Must(unix.IoctlGetTermios(slaveFD, unix.TCGETS)).Lflag&unix.ISIG == 0 }
	exit, err := s.Client.RunTerminal(s.newContext(), step, client.TerminalOptions{
		StepProcess: client.StepProcess{Command: []string{"sh", "-c", "echo started; exit 3"}}, Stdin: slave,
		Stdout: writerFunc(func() { testutil.AssertEqual(t, "is the terminal raw after the start", isRaw(), true) }),
		OnStartDelay: func() {
			testutil.AssertEqual(t, "is the terminal raw during the pull", isRaw(), false)
			s.registry.Intercept(nil)
		},
	})
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the exit code", exit.ExitCode, 3)
}

// writerFunc is an io.Writer that calls the function and discards the data.
type writerFunc func()

func (observeWrite writerFunc) Write(data []byte) (int, error) {
	observeWrite()
	return io.Discard.Write(data)
}

func TestTerminalJobReportsAMissingImage(t *testing.T) {
	s := startImageSite(t, 1)
	_, err := s.runInImage(s.registry.Host+"/absent:1", "true", "--pty")
	testutil.AssertError(t, err, "not found in registry")
}
