//go:build !linux

package keeper

import (
	"context"
	"fmt"
	"runtime"

	"github.com/heddle-scheduler/heddle/messages"
)

func openGroup(Options, func(messages.Message)) (Client, error) {
	return nil, fmt.Errorf("tasks run only on Linux, not on %s; use `heddle dev --simulate`, "+
		"or log in to a Linux cluster", runtime.GOOS)
}

// StopAllKeepers does nothing, because keepers run only on Linux.
func StopAllKeepers(context.Context, string) error { return nil }

func runKeeperProcess(string) int { return 1 }
