// Package slurm implements Slurm's user commands as adapters over the Go client. docs/from-slurm.md describes them.
//
// A job's command is the launcher in package launch, which completes the SLURM_* variables on the node. The attributes
// of a job that only Slurm has are stored in its tags.
package slurm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch/batch"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// slurmVersion is the release of Slurm whose behaviour the commands match.
	slurmVersion = "22.05.8"
	clusterName  = "heddle"

	exitFailed = 1
	// exitInvalidOption is the status with which sbatch, srun and salloc reject a command line.
	exitInvalidOption = 255
)

// command is one of Slurm's programs.
type command struct {
	name, synopsis string
	run            func(*invocation, context.Context, []string) error
}

func listCommands() []command {
	return []command{
		{"sbatch", "[OPTION...] [SCRIPT [ARG...]]", (*invocation).runSbatch},
		{"srun", "[OPTION...] COMMAND [ARG...]", (*invocation).runSrun},
		{"salloc", "[OPTION...] [COMMAND [ARG...]]", (*invocation).runSalloc},
		{"squeue", "[OPTION...]", (*invocation).runSqueue},
		{"scancel", "[OPTION...] [JOB_ID...]", (*invocation).runScancel},
		{"sacct", "[OPTION...]", (*invocation).runSacct},
		{"sinfo", "[OPTION...]", (*invocation).runSinfo},
		{"scontrol", "[OPTION...] show|hold|release|requeue|requeuehold|update|ping ...", (*invocation).runScontrol},
		{"sacctmgr", "[OPTION...] list user|association|account|qos|cluster ...", (*invocation).runSacctmgr},
	}
}

// ListCommandNames returns the names of the Slurm commands.
func ListCommandNames() []string {
	var names []string
	for _, command := range listCommands() {
		names = append(names, command.name)
	}
	return names
}

// invocation is one execution of a command.
type invocation struct {
	command
	openStdin      func() (StdinSource, error)
	stdout, stderr io.Writer
	// isQuiet suppresses notices, but not warnings or errors.
	isQuiet bool
	// client is nil until connect is called.
	client *client.Client
}

// statusError ends a command with a specific exit status. If cause is nil, nothing is printed.
type statusError struct {
	status int
	cause  error
}

func (e statusError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.cause.Error()
}

func convertToStatusError(err error) statusError {
	if failure, hasStatus := errors.AsType[statusError](err); hasStatus {
		return failure
	}
	return statusError{exitFailed, err}
}

// IsCommand reports whether name is that of a Slurm command or of the launcher.
func IsCommand(name string) bool {
	return name == launch.CommandName || slices.Contains(ListCommandNames(), name)
}

// Run executes the command argv[0], for which IsCommand must be true, and returns its exit status. openStdin returns
// nil if there is no input.
func Run(argv []string, openStdin func() (StdinSource, error), stdout, stderr io.Writer) int {
	if argv[0] == launch.CommandName {
		return launch.Run(argv[1:], stderr, launch.Hooks{InstallCommands: Install, PrepareScript: batch.PrepareScript})
	}
	commands := listCommands()
	index := slices.IndexFunc(commands, func(command command) bool { return command.name == argv[0] })
	call := &invocation{command: commands[index], openStdin: openStdin, stdout: stdout, stderr: stderr}
	err := call.run(call, context.Background(), argv[1:])
	if err == nil {
		return 0
	}
	failure := convertToStatusError(err)
	if failure.cause != nil {
		call.printError(failure.cause)
	}
	return failure.status
}

// connectClient sets call.client. It does not contact the cluster. In a job, its requests outlast a server outage.
func (call *invocation) connectClient() (err error) {
	call.client, err = client.Open("")
	if err == nil && os.Getenv("HEDDLE_APP_ID") != "" {
		call.client.Patience = unlimitedRetryTimeout
	}
	return err
}

func (call *invocation) printError(err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintf(call.stderr, "%s: error: %s\n", call.name, messages.Printable(line))
	}
}

func (call *invocation) printWarningf(format string, args ...any) {
	fmt.Fprintf(call.stderr, "%s: warning: %s\n", call.name, fmt.Sprintf(format, args...))
}

func (call *invocation) printNoticef(format string, args ...any) {
	if !call.isQuiet {
		fmt.Fprintf(call.stderr, "%s: %s\n", call.name, fmt.Sprintf(format, args...))
	}
}
