package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
)

// runLendPhase places asks of the default partition on idle nodes of shared partitions. It runs after the allocate
// phase of every partition, so each pending ask has been offered every node of its own partition.
func (e *Engine) runLendPhase() {
	var version uint64
	for _, p := range e.partitions {
		if e.isLending(p) {
			version += p.version
		}
	}
	if version == 0 {
		return
	}
	tryLending := func(p *partition) bool { return e.isLending(p) && e.lendOneContainer(p, version) }
	for e.decisionBudget > 0 && slices.ContainsFunc(e.partitions, tryLending) {
		e.refreshIndexes()
	}
}

func (e *Engine) lendOneContainer(p *partition, version uint64) bool {
	freeBound, hasFreeNode := p.getMaxFree()
	if !hasFreeNode || e.partitions[0].name != "" {
		return false
	}
	var lender *node
	search := askSearch{ignoresLimits: true, acceptsAsk: func(pendingAsk *ask) bool {
		if !pendingAsk.canBorrow() || pendingAsk.failedBorrowVersion == version && pendingAsk.failedBorrowPartition >= p.name {
			return false
		}
		e.advanceLocalityDelay(pendingAsk, false)
		n := e.findBestNode(pendingAsk, p)
		for n == nil && e.relaxLocality(pendingAsk) {
			n = e.findBestNode(pendingAsk, p)
		}
		if n == nil {
			pendingAsk.failedBorrowVersion, pendingAsk.failedBorrowPartition = version, p.name
		} else {
			lender = n
		}
		return n != nil
	}}
	pendingAsk := search.findFirstAsk(e.partitions[0].root, newOfferFilter(freeBound, treap.AllGroups))
	if pendingAsk == nil {
		return false
	}
	e.proposeGrant(pendingAsk, lender, pendingAsk.getLocalityOn(lender), nil)
	return true
}
