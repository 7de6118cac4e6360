package policy

import "math"

// queueLevels holds a queue's standing and dominant share, each divided by its weight and quantized. They decide
// whether its asks may use a gang reservation in a sibling queue.
type queueLevels struct{ standing, usage uint64 }

// arbitratesGangs reports whether standings decide between a gang reservation below one child of q and the asks below
// another. Otherwise a sequence of gangs, each reserving while its predecessor runs, can starve the other children.
// YARN has no gangs, but a policy that is set explicitly never depends on past usage unless it is fairshare.
func (q *queue) arbitratesGangs() bool {
	return len(q.children) > 1 && (q.Order == "" || q.sharesByUser())
}

// computeLevel quantizes share/weight logarithmically, in 32 steps per doubling.
func computeLevel(share, weight float64) uint64 {
	const mantissaBits, retainedBits = 52, 5
	return math.Float64bits(share/max(weight, math.SmallestNonzeroFloat32)) >> (mantissaBits - retainedBits)
}

// updateLevels recomputes the levels of qs, which is not the root.
func (qs *queueState) updateLevels() {
	if !qs.parent.queue.arbitratesGangs() {
		return
	}
	p, weight := qs.partition, qs.queue.Weight
	levels := queueLevels{standing: computeLevel(p.computeStanding(qs.usedResources, qs.meter), weight)}
	if !qs.parent.queue.sharesByUser() {
		levels.usage = computeLevel(getDominantRatio(qs.usedResources, p.total), weight)
	}
	if levels != qs.levels && p.reservingGang != nil {
		p.reservingGang.appState.getLeaf().markRankChange()
	}
	qs.levels = levels
}

// findBranches returns the children of the lowest common ancestor of two leaves that contain them, or nil.
func findBranches(leaf, otherLeaf *queueState) (branch, otherBranch *queueState) {
	if leaf.partition != otherLeaf.partition || leaf.isWithin(otherLeaf) || otherLeaf.isWithin(leaf) {
		return nil, nil
	}
	for !otherLeaf.isWithin(leaf.parent) {
		leaf = leaf.parent
	}
	for otherLeaf.parent != leaf.parent {
		otherLeaf = otherLeaf.parent
	}
	return leaf, otherLeaf
}

// outranksGang reports whether s may use or take over the reservations of gang, which is in another leaf. A gang that is
// promoted, has an administrator's priority or is within its queue's guarantee keeps them.
func (s *appState) outranksGang(gang *appState) bool {
	branch, gangBranch := findBranches(s.getLeaf(), gang.getLeaf())
	switch tier, gangTier := s.getSharedTier(), gang.getSharedTier(); {
	case branch == nil || !branch.parent.queue.arbitratesGangs() || !gang.getLeaf().queue.sharesByUser():
		return false
	case tier == tierPromoted && gangTier == tierPromoted:
		return s.app.pendingSince < gang.app.pendingSince
	case gangTier < 0:
		return false
	case tier == tierPromoted:
		return true
	}
	return !isBelowTarget(gangBranch.usedResources, gangBranch.bounds.Min) &&
		branch.levels.standing+1 < gangBranch.levels.standing && branch.levels.usage <= gangBranch.levels.usage
}
