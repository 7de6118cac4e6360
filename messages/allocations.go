package messages

import (
	"cmp"
	"time"
)

const (
	// DefaultClientTimeout is the JobSpec.ClientTimeout of an allocation that sets none.
	DefaultClientTimeout = time.Minute
	minClientTimeout     = time.Second
	maxClientTimeout     = time.Hour

	// BinaryCommand, as the first word of a command, denotes the node's heddle binary.
	BinaryCommand = "$HEDDLE_BIN"

	maxExitCode = 255
)

// IsClientAllocation reports whether the job is an allocation without a command, which its client renews and ends.
func (s *JobSpec) IsClientAllocation() bool { return s.IsAllocation && len(s.Process.Command) == 0 }

// IsIdleTask reports whether the container of task has no main process.
func (s *JobSpec) IsIdleTask(task TaskIndex) bool {
	return s.IsAllocation && s.IsGang && task != 0 || s.IsClientAllocation()
}

// GetClientTimeout returns ClientTimeout, or its default.
func (s *JobSpec) GetClientTimeout() Duration { return cmp.Or(s.ClientTimeout, DefaultClientTimeout) }

func (s *JobSpec) checkAllocation() error {
	switch timeout := s.GetClientTimeout(); {
	case s.ClientTimeout != 0 && !s.IsClientAllocation():
		return Invalid("client_timeout requires an allocation without a command; for any other job use --timeout")
	case !s.IsAllocation:
		return nil
	case timeout < minClientTimeout || timeout > maxClientTimeout:
		return Invalid("client_timeout is %s; it must be between %s and %s",
			timeout, minClientTimeout, FormatDuration(maxClientTimeout))
	case s.HasMaster || len(s.Commands) > 0:
		return Invalid("--allocation runs one command in task 0; omit --master and --commands")
	case len(s.Array) > 0 && s.IsClientAllocation():
		return Invalid("an allocation without a command cannot be an array; omit --array")
	case s.TaskCount() > 1 && !s.IsGang && len(s.Array) == 0:
		return Invalid("an allocation of %d tasks must be a gang; pass --gang", s.TaskCount())
	case s.IsClientAllocation() && (s.Process.AttachStdin || s.MaxRetries > 0):
		return Invalid("attach_stdin and --retries require a command, but the allocation has none; omit them")
	case !s.IsClientAllocation() && s.Process.Command[0] == "":
		return Invalid("the first word of the allocation's command is empty; pass a program after --")
	}
	return nil
}

func (s *JobSpec) checkJobToken() error {
	command := s.Process.Command
	switch {
	case s.Process.NeedsJobToken && s.HasMaster:
		return Invalid("the job has both --job-token and --master, which each set HEDDLE_CONTEXT; pass only one")
	case !s.Process.NeedsJobToken && len(command) > 0 && command[0] == BinaryCommand:
		return Invalid("the command %s requires --job-token", BinaryCommand)
	}
	return nil
}

// Check validates the state, and its consistency with the exit code.
func (m *EndAllocation) Check() error {
	switch {
	case !m.State.IsEnded():
		return Invalid("the allocation's final state is %q; use succeeded, failed or cancelled", m.State)
	case m.State == Succeeded && m.ExitCode != 0, m.State == Failed && m.ExitCode == 0:
		return Invalid("state is %s but exit_code is %d; use 0 with succeeded, and 1 to %d with failed",
			m.State, m.ExitCode, maxExitCode)
	}
	return checkRange("exit_code", int(m.ExitCode), maxExitCode)
}
