//go:build unix

package client

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// getSignalName returns a name such as "SIGINT". Signals are sent by name, because their numbers vary by platform.
func getSignalName(signal os.Signal) string {
	number, _ := signal.(syscall.Signal)
	return cmp.Or(unix.SignalName(number), signal.String())
}
