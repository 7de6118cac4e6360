// Package heapfloor reduces garbage collection while a process with a small heap relays bulk data. Without it, such a
// process collects after every few megabytes. The package is internal.
package heapfloor

import (
	"sync"
	"time"
)

const (
	// minTransferBytes is the size from which one buffer indicates a bulk transfer.
	minTransferBytes = 64 << 10
	// thresholdBytes is the transferred size from which the ballast saves more time than its allocation takes.
	thresholdBytes = 16 << 20
	ballastBytes   = 32 << 20
	// idleTimeout is the time after the last bulk transfer at which the ballast is released.
	idleTimeout = 5 * time.Second
)

var state struct {
	sync.Mutex
	// ballast is never accessed. It counts as live heap, which raises the collector's goal. Unlike a GC percentage, it
	// does not interfere with a server in the same process.
	ballast          []byte
	transferredBytes int64
	releaseTimer     *time.Timer
}

// RecordTransfer counts a buffer of byteCount bytes. During a bulk transfer it raises the heap goal.
func RecordTransfer(byteCount int) {
	if byteCount < minTransferBytes {
		return
	}
	state.Lock()
	defer state.Unlock()
	state.transferredBytes += int64(byteCount)
	if state.ballast == nil && state.transferredBytes >= thresholdBytes {
		state.ballast = make([]byte, ballastBytes)
	}
	if state.releaseTimer == nil {
		state.releaseTimer = time.AfterFunc(idleTimeout, releaseBallast)
	}
	state.releaseTimer.Reset(idleTimeout)
}

func releaseBallast() {
	state.Lock()
	defer state.Unlock()
	state.ballast, state.transferredBytes = nil, 0
}
