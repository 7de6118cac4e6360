package sim

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// chain models a sequence of containers that share one allocation; see messages.ChainWindow.
type chain struct {
	id messages.ContainerID
	// current is the container that holds the allocation, and successors are those that wait for it.
	current    *containerRecord
	successors []messages.Start
	deadline   messages.Time
	timer      timer
}

// joinChain adds the container of start to its chain, if it has one, and reports whether the container must not start.
func (k *keeper) joinChain(start *messages.Start, r *containerRecord) (isSuccessor bool) {
	id := start.Container.GetChainID()
	switch {
	case start.Container.Chain == 0:
		return false
	case !start.Container.IsSuccessor():
		k.beginChain(id, r)
		return false
	case k.chains[id] == nil:
		k.endContainer(r, messages.NewUnusedSuccessorResult(k.now()))
	default:
		k.records[r.status.ID] = r
		k.chains[id].successors = append(k.chains[id].successors, *start)
	}
	return true
}

func (k *keeper) beginChain(id messages.ContainerID, r *containerRecord) {
	r.chain = &chain{id: id, current: r, deadline: k.world.now.Add(messages.ChainWindow)}
	r.chain.timer.callback = func() {
		if k.isRunning && !k.isPaused {
			k.endChain(r.chain)
		}
	}
	k.world.setTimer(&r.chain.timer, messages.ChainWindow)
	if k.chains == nil {
		k.chains = map[messages.ContainerID]*chain{}
	}
	k.chains[id] = r.chain
}

// advanceChain starts the successor of r, which has ended, or ends its chain.
func (k *keeper) advanceChain(r *containerRecord) {
	ch := r.chain
	if ch == nil || ch.current != r {
		return
	}
	ch.successors = slices.DeleteFunc(ch.successors, func(start messages.Start) bool { return !k.isWaiting(&start) })
	if len(ch.successors) == 0 || !r.status.Result.ContinuesChain() || k.world.now > ch.deadline {
		k.endChain(ch)
		return
	}
	start := &ch.successors[0]
	ch.current, ch.successors = k.records[start.Container.ID], ch.successors[1:]
	ch.current.chain = ch
	k.startTask(start, ch.current)
}

// isWaiting reports whether the successor of start has not been stopped.
func (k *keeper) isWaiting(start *messages.Start) bool {
	r := k.records[start.Container.ID]
	return r != nil && r.status.Phase != messages.PhaseEnded
}

func (k *keeper) endChain(ch *chain) {
	k.world.cancelTimer(&ch.timer)
	delete(k.chains, ch.id)
	for _, start := range ch.successors {
		if k.isWaiting(&start) {
			k.endContainer(k.records[start.Container.ID], messages.NewUnusedSuccessorResult(k.now()))
		}
	}
	ch.successors = nil
}

func (k *keeper) endAllChains() {
	for _, id := range slices.SortedFunc(maps.Keys(k.chains), messages.ContainerID.Compare) {
		k.endChain(k.chains[id])
	}
}

// discardChains models a crash, after which the successors are lost like the other containers.
func (k *keeper) discardChains() {
	for _, ch := range k.chains {
		k.world.cancelTimer(&ch.timer)
		ch.successors = nil
	}
	k.chains = nil
}
