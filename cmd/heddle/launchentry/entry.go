// Package launchentry starts a task of a Slurm step from its init function. Its imports are so few that Go initializes
// it before nearly all libraries; package slurmentry describes that order, and handles the remaining launches.
package launchentry

import (
	"os"
	"runtime"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
)

func init() {
	// Heddle writes no heap profile, but the NATS server links the profiler, whose samples delay every start.
	runtime.MemProfileRate = 0
	if len(os.Args) < 3 || os.Args[1] != "slurm" || os.Args[2] != launch.CommandName {
		return
	}
	if status, hasRun := launch.RunWithoutHooks(os.Args[3:], os.Stderr); hasRun {
		os.Exit(status)
	}
}
