//go:build linux

package keeper

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// chain is a sequence of containers that share one allocation; see messages.ChainWindow.
type chain struct {
	id messages.ContainerID
	// successors are in stageQueued, but not in the launch queue.
	successors []*container
	deadline   time.Time
	timer      *time.Timer
}

// chainSet contains the chains in which a successor can still start.
type chainSet struct {
	chains         map[messages.ContainerID]*chain
	successorCount int
}

// enqueueLaunch appends c to the launch queue or, if c is a successor, to its chain.
func (k *keeper) enqueueLaunch(c *container) {
	requestedContainer := &c.startCommand.Container
	id := requestedContainer.GetChainID()
	switch {
	case requestedContainer.Chain == 0:
		k.launchQueue = append(k.launchQueue, c)
	case !requestedContainer.IsSuccessor():
		c.chain = k.beginChain(id)
		k.launchQueue = append(k.launchQueue, c)
	case k.chains[id] == nil:
		k.endContainer(c, messages.NewUnusedSuccessorResult(getCurrentTime()))
	default:
		c.chain = k.chains[id]
		c.chain.successors = append(c.chain.successors, c)
		k.successorCount++
	}
}

func (k *keeper) beginChain(id messages.ContainerID) *chain {
	ch := &chain{id: id, deadline: time.Now().Add(messages.ChainWindow)}
	ch.timer = time.AfterFunc(messages.ChainWindow, k.wrapWithLock(func() { k.endChain(ch) }))
	k.chains[id] = ch
	return ch
}

// advanceChain handles the end of c with result. It reports whether the allocation of c remains in use.
func (k *keeper) advanceChain(c *container, result *messages.Result) (isAllocationInUse bool) {
	ch := c.chain
	if ch == nil {
		return false
	}
	if index := slices.Index(ch.successors, c); index >= 0 {
		ch.successors = slices.Delete(ch.successors, index, index+1)
		k.successorCount--
		return true
	}
	if len(ch.successors) == 0 || !result.ContinuesChain() || time.Now().After(ch.deadline) {
		k.endChain(ch)
		return false
	}
	k.launchQueue, ch.successors = append(k.launchQueue, ch.successors[0]), ch.successors[1:]
	k.successorCount--
	k.wakeLaunchers(1)
	return true
}

// endChain rejects the successors of ch. It is idempotent.
func (k *keeper) endChain(ch *chain) {
	ch.timer.Stop()
	delete(k.chains, ch.id)
	for len(ch.successors) > 0 {
		k.endContainer(ch.successors[0], messages.NewUnusedSuccessorResult(getCurrentTime()))
	}
}

// endAllChains precedes a snapshot, from which the node computes its free resources without knowing of chains.
func (k *keeper) endAllChains() {
	for _, ch := range k.chains {
		k.endChain(ch)
	}
}
