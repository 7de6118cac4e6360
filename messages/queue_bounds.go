package messages

import (
	"math"
	"slices"
)

// Bounds are a queue's guaranteed and maximum resources in one partition.
type Bounds struct {
	Min, Max Resources
	// UserMax is the limit on one user's usage.
	UserMax Resources
	// minBase is the base amount for a percentage in a child queue's min.
	minBase Resources
}

// ResolveBounds resolves the settings of the last queue of a chain against a partition's size.
func ResolveBounds(chain []Queue, partition Partition, total Resources) Bounds {
	bounds := ResolveRootBounds(&chain[0], total)
	for i := 1; i < len(chain); i++ {
		bounds = bounds.ResolveChild(&chain[i], partition, total)
	}
	return bounds
}

func ResolveRootBounds(root *Queue, total Resources) Bounds {
	return Bounds{Min: total, Max: total, UserMax: resolveAmount(root.UserMax, total, total, total), minBase: total}
}

func (b Bounds) ResolveChild(queue *Queue, partition Partition, total Resources) Bounds {
	minimum, limit := getPartitionBounds(queue, partition)
	maximum := resolveAmount(limit, b.Max, total, b.Max).Min(b.Max)
	bounds := Bounds{
		Min:     resolveAmount(minimum, b.minBase, total, Resources{}).Min(maximum),
		Max:     maximum,
		UserMax: resolveAmount(queue.UserMax, maximum, total, total),
	}
	bounds.minBase = bounds.Min
	// A template's percentages refer to the queue that declares it, at every level of created queues.
	if bounds.Min.IsZero() || queue.IsAutoCreated {
		bounds.minBase = b.minBase.Min(maximum)
	}
	return bounds
}

func getPartitionBounds(queue *Queue, partition Partition) (minimum, limit Amount) {
	for _, limits := range queue.Partitions {
		if limits.Partition == partition {
			return limits.Min, limits.Max
		}
	}
	return queue.Min, queue.Max
}

// resolveAmount resolves each resource to its own bound in amount, or else to the bound for all resources, or else to
// its value in fallback.
func resolveAmount(amount Amount, parent, total, fallback Resources) Resources {
	resolvedAmount := fallback
	resolvePercent := func(term ResourceBound) Resources {
		base := parent
		if term.IsRelativeToCluster {
			base = total
		}
		return base.Scale(term.Percent / 100)
	}
	for _, term := range amount.Bounds {
		if term.Resource == "" && term.IsPercent {
			resolvedAmount = resolvePercent(term)
		}
	}
	for _, term := range amount.Bounds {
		switch {
		case term.Resource == "":
		case term.IsPercent:
			resolvedAmount = resolvedAmount.With(term.Resource, resolvePercent(term).Get(term.Resource))
		default:
			resolvedAmount = resolvedAmount.With(term.Resource, term.Value)
		}
	}
	return resolvedAmount
}

// Scale multiplies each amount by factor and rounds down, with a tolerance for floating-point error.
func (r Resources) Scale(factor float64) Resources {
	return r.Map(func(amount int64) int64 { return int64(min(math.Floor(float64(amount)*factor+1e-6), 1<<60)) })
}

// CheckQueueLimits rejects an amount that exceeds an absolute maximum of any queue in chain.
func CheckQueueLimits(chain []Queue, partition Partition, description string, requiredAmount Resources) error {
	for i := range chain {
		_, limit := getPartitionBounds(&chain[i], partition)
		for _, term := range slices.Concat(limit.Bounds, chain[i].UserMax.Bounds) {
			if name := term.Resource; !term.IsPercent && requiredAmount.Get(name) > term.Value {
				return Invalid("%s needs %s=%s, but queue %q allows at most %s; reduce the request, "+
					"or find a larger queue with `heddle queue list`",
					description, name, FormatAmount(name, requiredAmount.Get(name)),
					chain[i].Path, FormatAmount(name, term.Value))
			}
		}
	}
	return nil
}

// GetUsableBounds returns v.Min and v.Max, or zero amounts if the queue is barred from the partition.
func (v *QueueView) GetUsableBounds() (minimum, maximum Resources) {
	if v.IsBarred {
		return Resources{}, Resources{}
	}
	return v.Min, v.Max
}

// MayUse reports whether a queue has access to a partition.
func (queue *Queue) MayUse(partition Partition) bool {
	return partition == "" || slices.Contains(queue.AccessiblePartitions, AnyPartition) || slices.Contains(queue.AccessiblePartitions, partition)
}
