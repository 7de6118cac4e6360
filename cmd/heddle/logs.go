package main

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func newLogsCommand() *cobra.Command {
	var options client.LogOptions
	var task int32
	var showsLabels, isRaw bool
	cmd := &cobra.Command{
		Use: "logs ID", Short: "Print a job's output", Args: validateArguments,
		Long: `Print a job's output: each task's latest attempt, in order of index, and for a job with a master the master's.
What the tasks wrote to standard error goes to standard output too.
The exit status is 1 if any of that output is missing.`,
		Example: "  heddle logs app-12\n  heddle logs app-12 --task 3 --attempt 1\n  heddle logs app-12 --follow",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if cmd.Flags().Changed("task") {
				options.Task = &task
			}
			if task < 0 || cmd.Flags().Changed("attempt") && options.Attempt < 1 {
				return newUsageErrorf("--task is %d and --attempt is %d; task indexes start at 0 and attempts at 1", task,
					options.Attempt)
			}
			if isJSONRequested(cmd) {
				return printLogsAsJSON(cmd, c, client.AppID(args[0]), options)
			}
			return printLogs(cmd, c, client.AppID(args[0]), options, showsLabels, isRaw)
		}),
	}
	cmd.Flags().Int32Var(&task, "task", 0, "print only the task with index `N`")
	cmd.Flags().Int32Var(&options.Attempt, "attempt", 0, "print attempt `N`, starting at 1 (default: the latest)")
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "stream the output until the job has ended")
	cmd.Flags().BoolVar(&showsLabels, "label", false, "prefix each line with its task's index")
	cmd.Flags().BoolVar(&isRaw, "raw", false, "do not escape control characters on a terminal (colours are never escaped)")
	return cmd
}

func printLogs(
	cmd *cobra.Command, c *client.Client, id client.AppID, options client.LogOptions, showsLabels, isRaw bool,
) error {
	s := newJobDisplay(cmd, false, showsLabels)
	if getTerminalWidth(s.stdout) > 0 && !isRaw {
		defer fmt.Fprint(s.stdout, "\x1b[m") // Reset any colour attribute that the task output set.
		s.stdout = sanitizingWriter{s.stdout}
	}
	s.stderr = s.stdout
	options.Progress = func(app client.App) { s.isMultiTask = options.Task == nil && !app.Master && app.Counts.Total() > 1 }
	var hasMissingOutput bool
	app, err := c.Logs(cmd.Context(), id, options, func(entry client.LogEntry) error {
		hasMissingOutput = hasMissingOutput || isMissingOutput(entry)
		return s.printEntry(entry)
	})
	switch {
	case err == nil && hasMissingOutput:
		return exitStatus(exitFailed)
	case err == nil && app.Started == nil && !app.State.Ended():
		printNoticef(cmd, "%s has not started; `heddle why %[1]s` explains why it is pending", id)
	case err == nil && app.Started == nil:
		printNoticef(cmd, "no task ran: %s", formatFinalState(app))
	}
	return err
}

// logLine is the JSON form of one client.LogEntry.
type logLine struct {
	Task    int32  `json:"task"`
	Attempt int32  `json:"attempt"`
	Stream  string `json:"stream"`
	Text    string `json:"text"`
	// Data contains the raw output bytes, in base64, if the output is not valid UTF-8.
	Data         []byte `json:"data,omitempty"`
	DroppedBytes int64  `json:"dropped,omitempty"`
	Problem      string `json:"problem,omitempty"`
}

// printLogsAsJSON streams the output of job id as a JSON array or, with options.Follow, as one object per line.
func printLogsAsJSON(cmd *cobra.Command, c *client.Client, id client.AppID, options client.LogOptions) error {
	list := &jsonStream{output: cmd.OutOrStdout(), isLineDelimited: options.Follow}
	var isMissing bool
	_, err := c.Logs(cmd.Context(), id, options, joinRunes(func(e client.LogEntry) error {
		isMissing = isMissing || isMissingOutput(e)
		line := logLine{
			Task: e.Task, Attempt: e.Attempt, Stream: "stdout", Text: string(e.Data),
			DroppedBytes: e.Dropped, Problem: e.Problem,
		}
		if e.Stderr {
			line.Stream = "stderr"
		}
		if !utf8.Valid(e.Data) {
			line.Data = e.Data
		}
		if line.Text == "" && line.DroppedBytes == 0 && line.Problem == "" {
			return nil
		}
		return list.writeItem(line)
	}))
	if err := list.close(err); err != nil || !isMissing {
		return err
	}
	return exitStatus(exitFailed)
}

func isMissingOutput(entry client.LogEntry) bool { return entry.Dropped > 0 || entry.Problem != "" }

// getSafeSequencePattern matches the control sequences that task output may send to a terminal: colours, tabs and
// line ends.
var getSafeSequencePattern = messages.CompileLazily(`\x1b\[[0-9;]*m|[\t\n\r]+`)

// sanitizingWriter escapes all control characters except those that getSafeSequencePattern matches.
type sanitizingWriter struct{ io.Writer }

func (t sanitizingWriter) Write(data []byte) (int, error) {
	var escapedText strings.Builder
	offset := 0
	for _, span := range getSafeSequencePattern().FindAllIndex(data, -1) {
		escapedText.WriteString(messages.Printable(string(data[offset:span[0]])))
		escapedText.Write(data[span[0]:span[1]])
		offset = span[1]
	}
	_, err := io.WriteString(t.Writer, escapedText.String()+messages.Printable(string(data[offset:])))
	return len(data), err
}
