package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// These constants are the kinds of bound in the index entry of an application, a user or a queue. Each is the
// per-resource minimum size of a subset of the asks below the entry.
const (
	boundEligible    = iota // boundEligible covers the eligible asks that are in no constraint group.
	boundSearching          // boundSearching covers the eligible asks in the state askSearching.
	boundReserving          // boundReserving covers the eligible asks that need a reservation.
	boundConstrained        // boundConstrained covers the eligible asks that are in a constraint group.
)

// searchState specifies how an ask gets a node. It makes the cost of a plan proportional to what changed: an ask
// searches the node index until that fails, and afterwards receives only offers of changed nodes.
//
//	askSearching -> askBlockedOnNodes, askBlockedOnLimit   markBlocked
//	askBlockedOnNodes -> askBlockedOnLimit                 unblockAsks, if a limit now rejects the ask
//	askBlockedOnNodes, askBlockedOnLimit -> askSearching   unblockAsk
type searchState uint8

const (
	// askSearching means that the allocate phase searches the node index for the ask.
	askSearching searchState = iota
	// askBlockedOnNodes means that no node had capacity for the ask, and every changed node has since been offered.
	askBlockedOnNodes
	// askBlockedOnLimit means that a limit rejected the ask. The ask can miss node offers in this state, so it returns
	// to askSearching once the limits allow a grant.
	askBlockedOnLimit
)

// exclusionSet holds the reasons for which an ask is excluded from scheduling. They are independent of each other and
// of the searchState.
type exclusionSet uint8

const (
	// excludedByMasterLimit is set from enqueueMaster until admitMaster.
	excludedByMasterLimit exclusionSet = 1 << iota
	// excludedAsInfeasible means that the nodes could not run the ask even if they were empty. It is cleared when the
	// nodes, the configuration or the ask's constraints change.
	excludedAsInfeasible
)

// ask is an application's resource request, less the grants that have been proposed for it.
type ask struct {
	messages.Ask
	appState *appState
	// requestedSize is the Size that the application reported. It differs from Size only for an exclusive ask.
	requestedSize messages.Resources
	// hasSkippedNode is set if a limit rejected an exclusive grant that is larger than Size.
	hasSkippedNode bool
	// ignoresAdvanceReservations is set only in the copy that a query makes.
	ignoresAdvanceReservations bool

	searchState  searchState
	exclusions   exclusionSet
	blockedEntry blockedEntry

	// hosts and racks point into Hosts and Racks. An implied rack maps to nil.
	hosts         map[messages.NodeName]*messages.LocalityPreference
	racks         map[messages.Rack]*messages.LocalityPreference
	localityDelay localityDelay
	timerDeadline messages.Time

	nodeReservations, partialReservations []*reservation
	// renewalCount counts the offers of the ask's reserved nodes since it last lost a node reservation.
	renewalCount int64
	// queueReservation is for a queue's max, and userReservation for a user_max.
	queueReservation, userReservation queueReservation
	gangReservation                   gangReservation
	// nextTakeoverTime is the monotonic time from which the ask may search for a reservation to take over.
	nextTakeoverTime messages.Time
	// hasLostStalledReservation is set from the takeover of a stalled reservation of the ask until its next grant.
	hasLostStalledReservation bool
	// isReservationDeferred is set while the ask leaves its attempts to reserve to the asks behind it.
	isReservationDeferred bool

	// candidates caches further matches from a long node search.
	candidates []*node
	// lastReservePass is the number of the last pass in which the ask failed to reserve.
	lastReservePass uint64
	// feasibleMemberCount is the ContainerCount at which a gang without host preferences was last found feasible.
	feasibleMemberCount int32
	// failedVersion is the last partition version at which findGangNodes is known to fail.
	failedVersion uint64
	// failedBorrowVersion is the sum of the lending partitions' versions at which borrowing last failed, and
	// failedBorrowPartition is the last partition, in name order, in which it did.
	failedBorrowVersion   uint64
	failedBorrowPartition messages.Partition
}

func (a *ask) isBlocked() bool { return a.searchState != askSearching }

func (a *ask) awaitsMasterAdmission() bool { return a.exclusions&excludedByMasterLimit != 0 }

func (a *ask) getApp() *app { return a.appState.app }

func (a *ask) getEngine() *Engine { return a.appState.getPartition().engine }

func (a *app) findAsk(key messages.AskKey) *ask {
	index, found := slices.BinarySearchFunc(a.asks, key, func(pendingAsk *ask, key messages.AskKey) int {
		return cmp.Compare(pendingAsk.Key, key)
	})
	if !found {
		return nil
	}
	return a.asks[index]
}

// isUnconstrained reports whether any node with enough free capacity can serve a.
func (a *ask) isUnconstrained() bool {
	return len(a.Hosts)+len(a.Racks)+len(a.RequiredLabels)+len(a.getApp().avoidedNodes) == 0 &&
		a.MaxPerNode == 0 && !a.IsGang && !a.IsMaster && !a.IsExclusive
}

// distinguishesNodes reports whether a can decline one node and accept an equivalent one; see isEquivalentTo.
func (a *ask) distinguishesNodes() bool {
	return a.hosts != nil || len(a.RequiredLabels)+len(a.getApp().avoidedNodes) > 0 || a.MaxPerNode != 0 ||
		a.ResizedSerial != 0
}

// getGrantSize returns the resources that one decision allocates: one container, or all members of a gang.
func (a *ask) getGrantSize() messages.Resources {
	if a.IsGang {
		return a.Size.Times(int64(a.ContainerCount))
	}
	return a.Size
}

func (a *ask) isPending() bool {
	return a.ContainerCount > 0 && a.exclusions == 0 && a.getApp().isRunnable && !a.isOverBudget()
}

func (e *Engine) markInfeasible(pendingAsk *ask) {
	pendingAsk.exclusions |= excludedAsInfeasible
	e.markAppDirty(pendingAsk.appState)
}

// resetFeasibility discards the cached results of isFeasible, after a change of the nodes or of a's constraints.
func (a *ask) resetFeasibility() {
	a.exclusions &^= excludedAsInfeasible
	a.feasibleMemberCount = 0
}

// isEligible reports whether this planner may serve a now.
func (a *ask) isEligible() bool {
	if !a.isPending() {
		return false
	}
	e := a.getEngine()
	return !e.isBackingOff(a.getApp()) && (e.isPrimary() ||
		a.isUnconstrained() && len(a.getBudgets()) == 0 && (a.getApp().info.HasStarted || !e.admission.hasLimits))
}

func (a *ask) getBound() treap.Bound {
	if a.getEngine().advance.unexpired != nil {
		return treap.NewBound(a.Size).WithDuration(a.getIndexedLeadTime())
	}
	if a.MaxRuntime > 0 {
		return treap.NewBound(a.Size).WithDuration(a.MaxRuntime)
	}
	return treap.NewBound(a.Size)
}

// addToBounds lowers bounds, which belong to a's application, to cover a.
func (a *ask) addToBounds(bounds *treap.BoundSet) {
	if !a.isEligible() {
		return
	}
	size := a.getBound()
	if groups := a.blockedEntry.groups.bits; groups != 0 {
		bounds[boundConstrained].LowerTo(new(size.WithGroups(groups)))
	} else {
		bounds[boundEligible].LowerTo(&size)
	}
	if !a.isBlocked() {
		bounds[boundSearching].LowerTo(&size)
	}
	if a.getEngine().needsReservation(a) {
		bounds[boundReserving].LowerTo(&size)
	}
}

// hasPriorityOver reports whether a may use or take over the reservations of otherAsk, by its rank or its queue's.
func (a *ask) hasPriorityOver(otherAsk *ask) bool {
	if a.appState.getLeaf() == otherAsk.appState.getLeaf() {
		return a.appState.outranks(otherAsk.appState)
	}
	return otherAsk.IsGang && a.appState.outranksGang(otherAsk.appState) ||
		a.getApp().queue == otherAsk.getApp().queue && a.getApp().hasPriorityOver(otherAsk.getApp())
}

func (a *ask) canBorrow() bool {
	return !a.IsMaster && !a.IsGang && !a.IsExclusive && a.ResizedSerial == 0
}

func (e *Engine) hasLender(pendingAsk *ask) bool {
	return pendingAsk.Partition == "" && pendingAsk.canBorrow() && slices.ContainsFunc(e.partitions, e.isLending)
}

// isSupportedEverywhere reports whether the ask's required features exclude no present node.
// Only then does a failed search for it predict the result for other asks of the same size.
func (a *ask) isSupportedEverywhere() bool {
	if a.Features == 0 {
		return true
	}
	e := a.getEngine()
	return e.outdatedNodeCount == 0 && (e.nodeWithoutImagesCount == 0 || !a.Features.Has(messages.FeatureImages))
}

// canPlaceOn reports whether a matches n and is below its MaxPerNode there. It ignores n's free capacity.
func (a *ask) canPlaceOn(n *node) bool { return a.matchesNode(n) && a.countAllowedOn(n) > 0 }

func (a *ask) matchesNode(n *node) bool {
	if a.isRestrictedOn(n) && !a.canStartAt(n, n.partition.engine.now) {
		return false
	}
	if !a.Size.Fits(n.getCapacity()) || !n.view.Info.GetUsableFeatures().Has(a.Features) {
		return false
	}
	if a.ResizedSerial != 0 {
		if c := a.getApp().findContainer(a.ResizedSerial); c != nil && !a.Size.Fits(n.getCapacity().Sub(c.Size)) {
			return false
		}
	}
	if _, isAvoided := a.getApp().avoidedNodes[n.getName()]; isAvoided && a.ResizedSerial == 0 {
		return false
	}
	return n.hasLabels(a.RequiredLabels)
}

// countAllowedOn returns the number of additional containers of the application that MaxPerNode allows on n.
func (a *ask) countAllowedOn(n *node) int32 {
	if a.MaxPerNode == 0 {
		return max(a.ContainerCount, 1)
	}
	return a.MaxPerNode - n.countContainersOf(a.getApp())
}

// countFittingPerNode returns the number of a's containers that n can run in availableResources.
func (a *ask) countFittingPerNode(n *node, availableResources messages.Resources) int64 {
	if a.MaxPerNode > 0 {
		return min(countFittingContainers(a.getSizeOn(n), availableResources), int64(a.MaxPerNode))
	}
	return countFittingContainers(a.getSizeOn(n), availableResources)
}
