package messages

import (
	"cmp"
	"strings"
)

// The Linux limits on execve(2). A process within these limits and MaxProcessBytes can be executed.
const (
	// MaxArgumentBytes is the maximum length of an argument or NAME=VALUE entry: MAX_ARG_STRLEN minus the final NUL.
	MaxArgumentBytes = 128<<10 - 1
	// MaxProcessEntries bounds the number of arguments plus environment variables. Each entry uses one pointer of
	// Linux's default 2 MiB limit, which must also fit a worker's variables and an --env-file.
	MaxProcessEntries = 50_000
	// MaxPathBytes is PATH_MAX minus the terminating NUL.
	MaxPathBytes = 4095
)

// checkExecLimits rejects a process that no node could execute.
func (p *Process) checkExecLimits() error {
	if count := len(p.Command) + len(p.Env); count > MaxProcessEntries {
		return Invalid("the command and its environment have %d arguments and variables (limit %d); move the excess to a file",
			count, MaxProcessEntries)
	}
	for index, argument := range p.Command {
		if len(argument) > MaxArgumentBytes {
			return Invalid("argument %d of the command has %d bytes (Linux limit %d); put it in a file",
				index, len(argument), MaxArgumentBytes)
		}
	}
	for _, entry := range p.Env {
		if len(entry) > MaxArgumentBytes {
			name, _, _ := strings.Cut(entry, "=")
			return Invalid("environment variable %.100q has %d bytes with its name (Linux limit %d); put the value in a file",
				name, len(entry), MaxArgumentBytes)
		}
	}
	var program string
	if len(p.Command) > 0 {
		program = p.Command[0]
	}
	return cmp.Or(checkPathLength("the program's name", program), checkPathLength("--chdir", p.Dir),
		checkPathLength("--output", p.OutputPath), checkPathLength("--env-file", p.EnvFile),
		checkPathLength("--error", p.ErrorPath))
}

func checkPathLength(parameter, path string) error {
	if len(path) > MaxPathBytes {
		return Invalid("%s has %d bytes (Linux limit %d); use a shorter path", parameter, len(path), MaxPathBytes)
	}
	return nil
}
