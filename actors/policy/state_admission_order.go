package policy

import (
	"cmp"

	"github.com/tidwall/btree"
)

// slotCandidate is the first of one user's applications that wait for a slot in a leaf.
type slotCandidate struct {
	app *app
	// The remaining fields are set only under userSharing. runningCount and standing describe the user in the leaf, and
	// are zero for a promoted candidate.
	isPromoted   bool
	runningCount int32
	standing     float64
}

func (e *Engine) newSlotCandidate(a *app) slotCandidate {
	candidate := slotCandidate{app: a}
	candidate.isPromoted = e.isPromotedForSlot(a)
	if a.queue.sharesByUser() && !candidate.isPromoted {
		us := a.asks[0].appState.userState
		candidate.runningCount = a.queue.runningByUser[a.info.User]
		candidate.standing = us.leaf.partition.computeWeightedStanding(us.usedResources, us.meter, us.getUserWeight())
	}
	return candidate
}

// isPromotedForSlot reports whether a, which waits for a slot, is due for a promotion that its user's debt allows.
func (e *Engine) isPromotedForSlot(a *app) bool {
	s := a.asks[0].appState
	return a.queue.sharesByUser() && a.priority == 0 && s.getPromotionTime() <= e.now &&
		e.canPayForPromotion(s.userState)
}

// isBefore orders the candidates of one leaf.
func (c slotCandidate) isBefore(other slotCandidate) bool {
	return cmp.Or(cmp.Compare(other.app.priority, c.app.priority), compareBools(other.isPromoted, c.isPromoted),
		cmp.Compare(c.runningCount, other.runningCount), cmp.Compare(c.standing, other.standing),
		compareSeniority(c.app, other.app)) < 0
}

// admissionOrder yields candidates in the order in which they receive slots: each leaf selects one of its users, and
// seniority decides between the leaves.
type admissionOrder struct {
	candidatesByLeaf map[*queue]*btree.BTreeG[slotCandidate]
	// leafHeads contains the application of the first candidate of each leaf.
	leafHeads *btree.BTreeG[*app]
}

func newAdmissionOrder() admissionOrder {
	isSenior := func(x, y *app) bool { return compareSeniority(x, y) < 0 }
	return admissionOrder{
		candidatesByLeaf: map[*queue]*btree.BTreeG[slotCandidate]{},
		leafHeads:        btree.NewBTreeGOptions(isSenior, btree.Options{NoLocks: true}),
	}
}

func (o *admissionOrder) addHead(candidate slotCandidate) {
	candidates := o.candidatesByLeaf[candidate.app.queue]
	if candidates == nil {
		candidates = btree.NewBTreeGOptions(slotCandidate.isBefore, btree.Options{NoLocks: true})
		o.candidatesByLeaf[candidate.app.queue] = candidates
	} else if previousHead, exists := candidates.Min(); exists {
		o.leafHeads.Delete(previousHead.app)
	}
	candidates.Set(candidate)
	head, _ := candidates.Min()
	o.leafHeads.Set(head.app)
}

// popFirst removes and returns the application of the first candidate, or nil.
func (o *admissionOrder) popFirst() *app {
	first, exists := o.leafHeads.PopMin()
	if !exists {
		return nil
	}
	candidates := o.candidatesByLeaf[first.queue]
	candidates.PopMin()
	if nextHead, exists := candidates.Min(); exists {
		o.leafHeads.Set(nextHead.app)
	}
	return first
}
