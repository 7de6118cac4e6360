package relay

import (
	"context"
	"sync/atomic"
)

// Target is the address of the active server's Hadoop RPC port. While it is unset, new connections wait.
type Target struct {
	currentDestination atomic.Pointer[destination]
}

type destination struct {
	address string
	ctx     context.Context
	cancel  context.CancelFunc
}

// Set directs new connections to address, and closes those to the previous one.
func (t *Target) Set(address string) {
	ctx, cancel := context.WithCancel(context.Background())
	t.replaceDestination(&destination{address: address, ctx: ctx, cancel: cancel})
}

// Clear closes the connections to the current address, so that their clients retry and reach the next active server.
func (t *Target) Clear() { t.replaceDestination(nil) }

func (t *Target) replaceDestination(newDestination *destination) {
	if oldDestination := t.currentDestination.Swap(newDestination); oldDestination != nil {
		oldDestination.cancel()
	}
}
