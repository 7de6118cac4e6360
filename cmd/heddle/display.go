package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/heapfloor"
)

const (
	redrawInterval       = 100 * time.Millisecond
	progressLineInterval = 5 * time.Second
	progressBarWidth     = 24
	eraseLineSequence    = "\r\x1b[K"
)

// jobDisplay prints a job's output and progress: a progress bar on a terminal, periodic lines otherwise.
type jobDisplay struct {
	cmd            *cobra.Command
	stdout, stderr io.Writer
	// isMultiTask makes the output line-buffered, because tasks share the streams. prefixLines adds the task index.
	isMultiTask, prefixLines bool

	mu               sync.Mutex
	app              client.App
	partialLines     map[outputKey]*partialLine
	attempt          int32
	hasPrintedOutput bool
	lastProgressTime time.Time
	isBarVisible     bool
	isClosed         bool
}

type outputKey struct {
	task, attempt int32
	isStderr      bool
}

func newJobDisplay(cmd *cobra.Command, isMultiTask, showsLabels bool) *jobDisplay {
	return &jobDisplay{
		cmd: cmd, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), isMultiTask: isMultiTask, prefixLines: showsLabels,
		partialLines: map[outputKey]*partialLine{}, lastProgressTime: time.Now(),
	}
}

// getTerminalWidth returns the column count of w, or zero unless w is a terminal with cursor movement.
func getTerminalWidth(w io.Writer) int {
	file, isFile := w.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(file.Fd())) {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

func (s *jobDisplay) getLatestApp() client.App {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.app
}

func (s *jobDisplay) printNoticef(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isClosed {
		s.eraseBar()
		printNoticef(s.cmd, format, args...)
	}
}

func (s *jobDisplay) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eraseBar()
	s.isClosed = true
}

func (s *jobDisplay) eraseBar() {
	if s.isBarVisible {
		fmt.Fprint(s.stderr, eraseLineSequence)
		s.isBarVisible = false
	}
}

func (s *jobDisplay) updateProgress(app client.App) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isFirst := s.app.ID == ""
	s.app = app
	switch {
	case !s.isMultiTask || app.State.Ended():
	case getTerminalWidth(s.stderr) > 0:
		if isFirst {
			s.redrawBar()
		}
	case isFirst || time.Since(s.lastProgressTime) >= progressLineInterval:
		s.lastProgressTime = time.Now()
		printNoticef(s.cmd, "%s: %d of %d done (%s)", app.ID, app.Counts.Ended(), app.Counts.Total(), formatTaskCounts(app.Counts))
	}
}

// redrawBar draws the progress bar, and reschedules itself every redrawInterval until the display is closed.
func (s *jobDisplay) redrawBar() {
	if s.isClosed {
		return
	}
	line := formatProgressBar(s.app, time.Now())
	fmt.Fprint(s.stderr, eraseLineSequence+line[:min(len(line), max(1, getTerminalWidth(s.stderr))-1)])
	s.isBarVisible = true
	time.AfterFunc(redrawInterval, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.redrawBar()
	})
}

func formatProgressBar(app client.App, now time.Time) string {
	c := app.Counts
	countCells := func(tasks int32) int { return int(int64(tasks) * progressBarWidth / int64(max(1, c.Total()))) }
	endedCells, activeCells := countCells(c.Ended()), countCells(c.Ended()+c.Running)
	line := fmt.Sprintf("%s [%s%s%s] %d/%d, %d running", app.ID, strings.Repeat("#", endedCells),
		strings.Repeat("+", activeCells-endedCells),
		strings.Repeat(".", progressBarWidth-activeCells), c.Ended(), c.Total(), c.Running)
	if c.Failed > 0 {
		line += fmt.Sprintf(", %d failed", c.Failed)
	}
	if runTime := app.GetRunTime(now); c.Ended() > 0 && runTime > time.Second {
		remainingSeconds := runTime.Seconds() / float64(c.Ended()) * float64(c.Total()-c.Ended())
		line += fmt.Sprintf(", about %s left", client.Duration(time.Duration(min(remainingSeconds, 1e9))*time.Second))
	}
	return line
}

// printEntry prints the data of entry, and a notice if it reports dropped or missing output.
func (s *jobDisplay) printEntry(entry client.LogEntry) error {
	heapfloor.RecordTransfer(len(entry.Data))
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isMultiTask && entry.Attempt != s.attempt {
		if s.attempt != 0 {
			printNoticef(s.cmd, "attempt %d", entry.Attempt)
		}
		s.attempt = entry.Attempt
	}
	key := outputKey{entry.Task, entry.Attempt, entry.Stderr}
	err := s.writeOutput(key, entry.Data, false)
	if entry.End || entry.Dropped > 0 {
		for _, key.isStderr = range []bool{false, true} {
			if err == nil {
				err = s.writeOutput(key, nil, true)
			}
		}
	}
	if entry.Dropped > 0 {
		s.eraseBar()
		printNoticef(s.cmd, "task %d: %d bytes of output were dropped here; --output writes all output to a file",
			entry.Task, entry.Dropped)
	}
	if entry.Problem != "" {
		s.eraseBar()
		printNoticef(s.cmd, "task %d: output is missing: %s", entry.Task, entry.Problem)
	}
	return err
}

// writeOutput prints the complete lines of data and buffers the partial last line. If shouldFlush is true, the partial
// line is printed too.
func (s *jobDisplay) writeOutput(key outputKey, data []byte, shouldFlush bool) error {
	if !s.isMultiTask && !s.prefixLines {
		if len(data) == 0 {
			return nil
		}
		_, err := s.beginOutput(key).Write(data)
		return err
	}
	line := s.partialLines[key]
	if line == nil {
		line = &partialLine{}
	} else if shouldFlush {
		data = append(data, '\n')
	}
	if completeLineBytes := bytes.LastIndexByte(data, '\n') + 1; completeLineBytes > 0 {
		delete(s.partialLines, key)
		if err := line.flushTo(s.beginOutput(key), data[:completeLineBytes]); err != nil {
			return err
		}
		line, data = &partialLine{}, data[completeLineBytes:]
	}
	if len(data) == 0 {
		return nil
	}
	s.partialLines[key] = line
	return line.append(data)
}

// beginOutput erases the progress bar, and returns the writer for the output stream key.
func (s *jobDisplay) beginOutput(key outputKey) io.Writer {
	s.eraseBar()
	s.hasPrintedOutput = true
	output := s.stdout
	if key.isStderr {
		output = s.stderr
	}
	if s.prefixLines {
		return &labelWriter{output: output, task: key.task}
	}
	return output
}
