// Command heddle shares Linux machines between teams. The binary contains the server, the agent and the client.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// These constants are the non-zero exit statuses of the command.
const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	os.Exit(executeCommandLine(os.Args[1:], os.Stdout, os.Stderr))
}

// exitStatus is an error that ends the command with this exit status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError reports an invalid command line, for which the command exits with exitUsage.
type usageError struct{ error }

func newUsageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// wrapUsageError wraps err in a usageError. It returns nil if err is nil.
func wrapUsageError(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// executeCommandLine runs the command line args and returns the exit status.
// Any failure before RunE starts is a usage error.
func executeCommandLine(args []string, stdout, stderr io.Writer) int {
	root := newRootCommand(args...)
	root.SetArgs(escapeNegativePriority(append([]string{}, args...)))
	root.SetOut(stdout)
	root.SetErr(stderr)
	hasStarted := false
	walkCommands(root, func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				hasStarted = true
				return run(cmd, args)
			}
		}
	})
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, found := errors.AsType[exitStatus](err); found {
		return int(status)
	}
	printNoticef(root, "%s", strings.TrimSpace(err.Error()))
	if _, isUsage := errors.AsType[usageError](err); isUsage || !hasStarted {
		fmt.Fprintf(stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

func walkCommands(cmd *cobra.Command, visitCommand func(*cobra.Command)) {
	visitCommand(cmd)
	for _, child := range cmd.Commands() {
		walkCommands(child, visitCommand)
	}
}

// newSignalContext returns a context that the first SIGINT or SIGTERM cancels. A second signal terminates the process.
func newSignalContext(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
