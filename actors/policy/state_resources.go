package policy

import (
	"math"

	"github.com/heddle-scheduler/heddle/messages"
)

func computeRatio(amount, total int64) float64 {
	if total <= 0 {
		return 0
	}
	return float64(amount) / float64(total)
}

// getTopTwoRatios returns the two largest per-resource ratios of amount to total.
func getTopTwoRatios(amount, total messages.Resources) (dominantRatio, secondRatio float64) {
	record := func(r float64) {
		if r > dominantRatio {
			dominantRatio, secondRatio = r, dominantRatio
		} else if r > secondRatio {
			secondRatio = r
		}
	}
	record(computeRatio(int64(amount.CPU), int64(total.CPU)))
	record(computeRatio(int64(amount.Mem), int64(total.Mem)))
	record(computeRatio(amount.GPU, total.GPU))
	if !amount.CustomAmounts.IsZero() {
		for name, customAmount := range (messages.Resources{CustomAmounts: amount.CustomAmounts}).All() {
			record(computeRatio(customAmount, total.Get(name)))
		}
	}
	return dominantRatio, secondRatio
}

func getDominantRatio(amount, total messages.Resources) float64 {
	dominantRatio, _ := getTopTwoRatios(amount, total)
	return dominantRatio
}

// computeScalarShare converts amount to a fraction of the partition, using the configured resource calculator.
func (p *partition) computeScalarShare(amount messages.Resources) float64 {
	if p.engine.config.Calculator == messages.ByMemory {
		return computeRatio(int64(amount.Mem), int64(p.total.Mem))
	}
	return getDominantRatio(amount, p.total)
}

func (p *partition) selectLarger(a, b messages.Resources) messages.Resources {
	if p.computeScalarShare(a) >= p.computeScalarShare(b) {
		return a
	}
	return b
}

// countFittingContainers returns the number of containers of size that fit in availableResources.
func countFittingContainers(size, availableResources messages.Resources) int64 {
	count := int64(math.MaxInt32)
	limitCount := func(amount, availableAmount int64) {
		// The division is slow, and is needed only if the resource lowers count below its present value.
		if amount != 0 && (count > 1 || availableAmount < amount) {
			count = min(count, max(0, availableAmount)/amount)
		}
	}
	limitCount(int64(size.CPU), int64(availableResources.CPU))
	limitCount(int64(size.Mem), int64(availableResources.Mem))
	limitCount(size.GPU, availableResources.GPU)
	if !size.CustomAmounts.IsZero() {
		for name, amount := range (messages.Resources{CustomAmounts: size.CustomAmounts}).All() {
			limitCount(amount, availableResources.Get(name))
		}
	}
	return count
}

// getShortfall returns the resources that must be freed for requiredSize to fit in availableResources.
// availableResources may be negative.
func getShortfall(requiredSize, availableResources messages.Resources) messages.Resources {
	return requiredSize.Combine(availableResources, func(amount, availableAmount int64) int64 {
		return max(0, min(amount, 1)*(amount-availableAmount))
	})
}

// isBelowTarget reports whether amount is below target in every resource that target names.
func isBelowTarget(amount, target messages.Resources) bool {
	for name, desiredAmount := range target.All() {
		if amount.Get(name) >= desiredAmount {
			return false
		}
	}
	return !target.IsZero()
}

// getMinAllocation returns the smallest allocation, to which the Capacity Scheduler's limits are rounded.
func (e *Engine) getMinAllocation() messages.Resources {
	return e.config.Allocation.Min.Max(messages.Resources{CPU: 1, Mem: 1})
}

func roundUp(r, granularity messages.Resources) messages.Resources {
	return r.Combine(granularity, func(amount, step int64) int64 {
		step = max(step, 1)
		return (amount + step - 1) / step * step
	})
}

func roundDown(r, granularity messages.Resources) messages.Resources {
	return r.Combine(granularity, func(amount, step int64) int64 { step = max(step, 1); return amount / step * step })
}

// scaleResourcesUp multiplies r by factor and rounds up, unlike Resources.Scale.
func scaleResourcesUp(r messages.Resources, factor float64) messages.Resources {
	return r.Map(func(amount int64) int64 { return int64(min(math.Ceil(float64(amount)*factor-1e-6), 1<<60)) })
}

// deficit is the difference between target and used, in the resources that target names.
type deficit struct {
	target, usedResources messages.Resources
	// isGuaranteed is set if target is a queue's min, which takes precedence over any fair share.
	isGuaranteed bool
}

// countFittingContainers returns the number of containers of size that fit in the deficit.
func (d *deficit) countFittingContainers(size messages.Resources) (count int64) {
	isBounded := false
	for name, desiredAmount := range d.target.All() {
		if amountPerContainer := size.Get(name); amountPerContainer > 0 {
			if fittingCount := max(0, desiredAmount-d.usedResources.Get(name)) / amountPerContainer; !isBounded ||
				fittingCount < count {
				count, isBounded = fittingCount, true
			}
		}
	}
	return count
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
