package treap

import "github.com/heddle-scheduler/heddle/messages"

// Rank is the sort key of an entry. Fields are compared in declaration order, and the lower value sorts first.
type Rank struct {
	Tier                int64
	Load, SecondaryLoad float64
	SubmitTime          messages.Time
	Ordinal             uint64
}

// Less reports whether r sorts before otherRank.
func (r *Rank) Less(otherRank *Rank) bool {
	switch {
	case r.Tier != otherRank.Tier:
		return r.Tier < otherRank.Tier
	case r.Load != otherRank.Load:
		return r.Load < otherRank.Load
	case r.SecondaryLoad != otherRank.SecondaryLoad:
		return r.SecondaryLoad < otherRank.SecondaryLoad
	case r.SubmitTime != otherRank.SubmitTime:
		return r.SubmitTime < otherRank.SubmitTime
	}
	return r.Ordinal < otherRank.Ordinal
}

// Compare returns -1, 0 or 1 as r sorts before, with or after otherRank.
func (r *Rank) Compare(otherRank *Rank) int {
	switch {
	case r.Less(otherRank):
		return -1
	case otherRank.Less(r):
		return 1
	}
	return 0
}
