//go:build linux

package keeper

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

// processUmaskLock is held for writing while the umask of the whole process is not the default.
var processUmaskLock sync.RWMutex

// runWithUmask calls operation with mask as the umask. The goroutine must stay locked to its thread permanently,
// because the thread unshares its file system attributes. If a seccomp filter forbids unshare, as container runtimes do
// by default, runWithUmask sets the process's umask and blocks other launches instead.
func runWithUmask(mask messages.Umask, operation func() error) error {
	if mask.Bits() == messages.DefaultUmaskBits {
		processUmaskLock.RLock()
		defer processUmaskLock.RUnlock()
		return operation()
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		processUmaskLock.Lock()
		defer processUmaskLock.Unlock()
	}
	previousMask := unix.Umask(int(mask.Bits()))
	defer unix.Umask(previousMask)
	return operation()
}
