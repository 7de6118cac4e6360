package messages

// FindPartitionAmount returns the amount for partition, and whether the list has an entry for it.
func FindPartitionAmount(amounts []PartitionAmount, partition Partition) (amount Resources, found bool) {
	for _, entry := range amounts {
		if entry.Partition == partition {
			return entry.Amount, true
		}
	}
	return amount, false
}

// Latest returns the later of two sequence ids from one sender.
func (s SequenceID) Latest(otherID SequenceID) SequenceID {
	if s.Covers(otherID) {
		return s
	}
	return otherID
}

// Covers reports whether acknowledging s also acknowledges otherID.
func (s SequenceID) Covers(otherID SequenceID) bool {
	return s.Incarnation > otherID.Incarnation || s.Incarnation == otherID.Incarnation && s.Number >= otherID.Number
}

// The keys of the asks that Heddle creates. A master's own keys start at 0.
const (
	TaskKey   AskKey = 0
	MasterKey AskKey = -1
)

// GrowthKey returns the key of the ask that resizes a container upward.
func GrowthKey(container Serial) AskKey { return MasterKey - AskKey(container) }

// Consume subtracts count from the ask's total, and from the host and rack preferences that the grant's locality
// satisfies.
func (a *Ask) Consume(node NodeName, rack Rack, locality Locality, count int32) {
	a.ContainerCount = max(0, a.ContainerCount-count)
	decrement := func(preferences []LocalityPreference, name string) {
		for i := range preferences {
			if preferences[i].Name == name {
				preferences[i].ContainerCount = max(0, preferences[i].ContainerCount-count)
			}
		}
	}
	if locality == OnHost {
		decrement(a.Hosts, string(node))
	}
	if locality != Anywhere {
		decrement(a.Racks, string(rack))
	}
}
