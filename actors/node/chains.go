package node

import "github.com/heddle-scheduler/heddle/messages"

// chainTable tracks the chains whose first container was admitted in this session; see messages.ChainWindow. Earlier
// chains need no entry, because the keeper rejects their successors before it sends a snapshot.
type chainTable map[messages.ContainerID]*chain

// chain holds the resources of one allocation until its last container has ended.
type chain struct {
	id        messages.ContainerID
	liveCount int
}

// joinChain returns the chain of c with c counted, or nil if c has none.
func (t *containerTable) joinChain(c *messages.Container) *chain {
	if c.Chain == 0 {
		return nil
	}
	id := c.GetChainID()
	if t.chains[id] == nil {
		if t.chains == nil {
			t.chains = chainTable{}
		}
		t.chains[id] = &chain{id: id}
	}
	t.chains[id].liveCount++
	return t.chains[id]
}

// leaveChain counts the end of a container of ch, which may be nil. It reports whether the resources are now free.
func (t *containerTable) leaveChain(ch *chain) (isLastContainer bool) {
	if ch == nil {
		return true
	}
	ch.liveCount--
	if ch.liveCount == 0 {
		delete(t.chains, ch.id)
	}
	return ch.liveCount == 0
}
