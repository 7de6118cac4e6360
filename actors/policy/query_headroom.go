package policy

import "github.com/heddle-scheduler/heddle/messages"

// GetHeadroom returns the additional resources that can be allocated to application id now. The result is never
// negative.
func (e *Engine) GetHeadroom(id messages.AppID) messages.Resources {
	a := e.apps[id]
	if a == nil {
		return messages.Resources{}
	}
	s := e.getPrimaryAppState(a)
	e.refreshIndexes()
	qs, p := s.getLeaf(), s.getPartition()
	freeResources := p.freeResources
	if qs.queue.usesCapacityRules() {
		headroom := qs.getHeadroom()
		if limit, hasLimit := s.userState.getUserLimitPerResource(); hasLimit {
			headroom = headroom.Min(limit.ExcessOver(s.userState.getCountedUsage(p)))
		}
		return roundDown(headroom, e.getMinAllocation()).Min(freeResources)
	}
	for name := range a.avoidedNodes {
		if n := e.nodes[name]; n != nil && n.partition == p {
			freeResources = freeResources.Sub(n.indexedFree)
		}
	}
	headroom := computeFairHeadroom(
		qs.queue.traits.resources, qs.getPotentialFairShare(), qs.bounds.Max, qs.usedResources, freeResources,
	)
	return headroom.Min(qs.bounds.UserMax.ExcessOver(qs.getUserUsage(a.info.User)))
}

// getPrimaryAppState returns a's state in the partition of its asks or, if a has no asks, of its containers.
func (e *Engine) getPrimaryAppState(a *app) *appState {
	switch {
	case len(a.asks) > 0:
		return a.asks[len(a.asks)-1].appState
	case len(a.states) > 0:
		return a.states[0]
	}
	return e.ensureAppState(a, e.ensurePartition(a.queue.DefaultPartition))
}

func computeFairHeadroom(
	model resourceModel, share, maximum, usedResources, freeResources messages.Resources,
) messages.Resources {
	headroom := maximum.ExcessOver(usedResources).Min(freeResources)
	if unusedShare := share.ExcessOver(usedResources); model == allResources {
		headroom = headroom.Min(unusedShare)
	} else {
		headroom.Mem = min(headroom.Mem, unusedShare.Mem)
	}
	return headroom
}
