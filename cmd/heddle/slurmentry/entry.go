// Package slurmentry runs a Slurm command from its init function, if the command line names one.
//
// Go initializes packages in the order of their import paths, each after its imports. This package therefore precedes
// the NATS server, the NATS client, Prometheus and protoactor-go, which a Slurm command does not use.
package slurmentry

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm"
	"github.com/heddle-scheduler/heddle/cmd/heddle/stdin"
)

// gcPercent is high because a listing retains most of what it allocates, so a collection frees little.
const gcPercent = 400

// init accepts a command as the program's name, or after `heddle slurm`.
func init() {
	if len(os.Args) == 0 {
		return
	}
	argv := append([]string{filepath.Base(os.Args[0])}, os.Args[1:]...)
	if len(argv) > 2 && argv[1] == "slurm" && !slices.Contains(slurm.ListCommandNames(), argv[0]) {
		argv = argv[2:]
	}
	if !slurm.IsCommand(argv[0]) {
		return
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	// This goroutine is locked to its thread during initialization, so each of its wake-ups would switch threads.
	go func() {
		openStdin := func() (slurm.StdinSource, error) { return stdin.Open(os.Stdin) }
		os.Exit(slurm.Run(argv, openStdin, os.Stdout, os.Stderr))
	}()
	select {}
}
