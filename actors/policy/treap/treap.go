// Package treap is the scheduling engine's index: an ordered set in which each subtree stores the minimum of its
// entries' resource bounds, so that a scan skips every subtree in which nothing can match. The available tree libraries
// do not maintain such aggregates.
package treap

import "math/bits"

// Tree is an intrusive treap ordered by Rank. The zero value is an empty tree. Its shape is deterministic: heap
// priorities are a hash of the insertion count.
type Tree[T any] struct {
	root        *Entry[T]
	insertCount uint64
}

// Entry is a node of a Tree. It is usually embedded in its Item, so that an update allocates nothing.
type Entry[T any] struct {
	Item T
	// Rank and OwnBounds are the arguments of the last Upsert, and are read-only.
	Rank      Rank
	OwnBounds BoundSet

	subtreeMin                    BoundSet
	leftChild, rightChild, parent *Entry[T]
	heapPriority                  uint64
	isLinked                      bool
}

// IsLinked reports whether e is in a tree.
func (e *Entry[T]) IsLinked() bool { return e.isLinked }

// IsEmpty reports whether t has no entry.
func (t *Tree[T]) IsEmpty() bool { return t.root == nil }

// GetMinBounds returns the component-wise minimum of the bounds of all entries. The result is read-only.
func (t *Tree[T]) GetMinBounds() *BoundSet {
	if t.root == nil {
		return &EmptyBoundSet
	}
	return &t.root.subtreeMin
}

// First returns the entry with the lowest rank, or nil.
func (t *Tree[T]) First() *Entry[T] { return t.root.findLeftmost() }

func (e *Entry[T]) findLeftmost() *Entry[T] {
	for e != nil && e.leftChild != nil {
		e = e.leftChild
	}
	return e
}

// Next returns the in-order successor of e, or nil.
func (e *Entry[T]) Next() *Entry[T] {
	if e.rightChild != nil {
		return e.rightChild.findLeftmost()
	}
	for e.parent != nil && e.parent.rightChild == e {
		e = e.parent
	}
	return e.parent
}

// Upsert inserts e with rank and bounds, or updates it if it is already in t.
func (t *Tree[T]) Upsert(e *Entry[T], rank Rank, bounds *BoundSet) {
	isOnlyEntry := t.root == e && e.leftChild == nil && e.rightChild == nil
	if e.isLinked && (isOnlyEntry || e.Rank == rank) {
		e.Rank = rank
		if e.OwnBounds != *bounds {
			e.OwnBounds = *bounds
			e.propagateMin()
		}
		return
	}
	t.Remove(e)
	t.insertCount++
	highBits, lowBits := bits.Mul64(t.insertCount*0x9e3779b97f4a7c15, t.insertCount^0xbf58476d1ce4e5b9)
	e.Rank, e.OwnBounds, e.subtreeMin, e.heapPriority, e.isLinked = rank, *bounds, *bounds, highBits^lowBits, true
	link := &t.root
	for *link != nil {
		e.parent = *link
		link = &e.parent.rightChild
		if rank.Less(&e.parent.Rank) {
			link = &e.parent.leftChild
		}
	}
	*link = e
	e.parent.propagateMin()
	for e.parent != nil && e.heapPriority > e.parent.heapPriority {
		t.rotateEntryUp(e)
	}
}

// Remove removes e from t. It does nothing if e is not linked.
func (t *Tree[T]) Remove(e *Entry[T]) {
	if !e.isLinked {
		return
	}
	for e.leftChild != nil && e.rightChild != nil {
		if e.leftChild.heapPriority > e.rightChild.heapPriority {
			t.rotateEntryUp(e.leftChild)
		} else {
			t.rotateEntryUp(e.rightChild)
		}
	}
	child, parent := e.leftChild, e.parent
	if child == nil {
		child = e.rightChild
	}
	t.replaceSubtree(e, child)
	e.leftChild, e.rightChild, e.parent, e.isLinked = nil, nil, nil, false
	parent.propagateMin()
}

func (t *Tree[T]) replaceSubtree(oldSubtree, replacement *Entry[T]) {
	switch {
	case oldSubtree.parent == nil:
		t.root = replacement
	case oldSubtree.parent.leftChild == oldSubtree:
		oldSubtree.parent.leftChild = replacement
	default:
		oldSubtree.parent.rightChild = replacement
	}
	if replacement != nil {
		replacement.parent = oldSubtree.parent
	}
}

// rotateEntryUp rotates e above its parent.
func (t *Tree[T]) rotateEntryUp(e *Entry[T]) {
	parent := e.parent
	t.replaceSubtree(parent, e)
	var movedSubtree *Entry[T]
	if parent.leftChild == e {
		movedSubtree, parent.leftChild, e.rightChild = e.rightChild, e.rightChild, parent
	} else {
		movedSubtree, parent.rightChild, e.leftChild = e.leftChild, e.leftChild, parent
	}
	parent.parent = e
	if movedSubtree != nil {
		movedSubtree.parent = parent
	}
	e.subtreeMin = parent.subtreeMin
	parent.recomputeMin()
}

func (e *Entry[T]) recomputeMin() (hasChanged bool) {
	subtreeMin := e.OwnBounds
	if e.leftChild != nil {
		subtreeMin.LowerTo(&e.leftChild.subtreeMin)
	}
	if e.rightChild != nil {
		subtreeMin.LowerTo(&e.rightChild.subtreeMin)
	}
	hasChanged, e.subtreeMin = subtreeMin != e.subtreeMin, subtreeMin
	return hasChanged
}

// propagateMin recomputes subtreeMin from e, which may be nil, toward the root, until a value is unchanged.
func (e *Entry[T]) propagateMin() {
	for e != nil && e.recomputeMin() {
		e = e.parent
	}
}

// Scan calls visitItem on each item that matches f, in ascending rank, until visitItem returns false. It reports
// whether the scan completed. A nil f matches every item. visitItem must not modify t.
func (t *Tree[T]) Scan(f *Filter, visitItem func(T) bool) bool {
	return t.root.scan(f, false, visitItem)
}

// ScanUpTo is Scan of the entries that do not follow rankLimit, which may be nil. f must not be nil.
func (t *Tree[T]) ScanUpTo(f *Filter, rankLimit *Rank, visitItem func(T) bool) bool {
	if rankLimit == nil {
		return t.Scan(f, visitItem)
	}
	for e := t.root; e != nil && f.matches(&e.subtreeMin); {
		if rankLimit.Less(&e.Rank) {
			e = e.leftChild
			continue
		}
		if !e.leftChild.scan(f, false, visitItem) || f.matches(&e.OwnBounds) && !visitItem(e.Item) {
			return false
		}
		e = e.rightChild
	}
	return true
}

// ScanReverse is Scan in descending rank.
func (t *Tree[T]) ScanReverse(f *Filter, visitItem func(T) bool) bool {
	return t.root.scan(f, true, visitItem)
}

func (e *Entry[T]) scan(f *Filter, shouldReverse bool, visitItem func(T) bool) bool {
	for e != nil && (f == nil || f.matches(&e.subtreeMin)) {
		firstChild, secondChild := e.leftChild, e.rightChild
		if shouldReverse {
			firstChild, secondChild = secondChild, firstChild
		}
		if !firstChild.scan(f, shouldReverse, visitItem) || (f == nil || f.matches(&e.OwnBounds)) && !visitItem(e.Item) {
			return false
		}
		e = secondChild
	}
	return true
}
