package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

// capacitySpec is a parsed capacity value: a percentage, a weight or an absolute amount, either for all resources or
// per resource.
type capacitySpec struct {
	source  *entry
	bounds  []messages.ResourceBound
	weights map[messages.ResourceName]float64
}

// parseCapacity parses "40", "3w" or "[memory=10Gi, vcores=50%, gpu=2w]".
func (c *capacityImporter) parseCapacity(e *entry) capacitySpec {
	result := capacitySpec{source: e, weights: map[messages.ResourceName]float64{}}
	if e == nil || e.trimText() == "-1" || e.trimText() == "-1.0" {
		return result
	}
	addBound := func(resource messages.ResourceName, valueText string) {
		part := *e
		if digits, isWeight := strings.CutSuffix(strings.ToLower(valueText), "w"); isWeight {
			part.valueText = digits
			result.weights[resource] = c.parseNumberInRange(&part, 0, 0, config.MaxWeight)
		} else if digits, isPercent := strings.CutSuffix(valueText, "%"); isPercent || resource == "" {
			part.valueText = digits
			result.bounds = append(result.bounds, newPercentBound(resource, c.parseNumberInRange(&part, 0, 0, 100)))
		} else {
			result.bounds = append(result.bounds,
				messages.ResourceBound{Resource: resource, Value: c.parseQuantity(e, resource, valueText)})
		}
	}
	vector, isVector := strings.CutPrefix(e.trimText(), "[")
	if !isVector {
		addBound("", e.trimText())
		return result
	}
	items := splitList(strings.TrimSuffix(vector, "]"))
	if len(items) > messages.MaxResources {
		c.recordError(e, "%d resource types exceed the limit of %d", len(items), messages.MaxResources)
		return result
	}
	for _, item := range items {
		name, valueText, _ := strings.Cut(item, "=")
		addBound(c.parseResourceName(e, name), strings.TrimSpace(valueText))
	}
	return result
}

// capacityTotals sums the capacities of sibling queues for one resource.
type capacityTotals struct{ percent, weight, amount float64 }

// siblingCapacities contains the capacities of one parent's children in one partition.
type siblingCapacities struct {
	specs []capacitySpec
	// totals is keyed by resource name. The empty key stores the capacities that apply to all resources.
	totals map[messages.ResourceName]capacityTotals
}

func (s capacityTotals) add(o capacityTotals) capacityTotals {
	return capacityTotals{s.percent + o.percent, s.weight + o.weight, s.amount + o.amount}
}

func (d *siblingCapacities) addSpec(spec capacitySpec) {
	d.specs = append(d.specs, spec)
	for resource, weight := range spec.weights {
		d.totals[resource] = d.totals[resource].add(capacityTotals{weight: weight})
	}
	for _, bound := range spec.bounds {
		d.totals[bound.Resource] = d.totals[bound.Resource].add(capacityTotals{percent: bound.Percent, amount: float64(bound.Value)})
	}
}

func (d *siblingCapacities) getTotals(resource messages.ResourceName) capacityTotals {
	return d.totals[resource].add(d.totals[""])
}

// resolveBounds converts the weights in spec to percentages of the capacity that remains after the siblings'
// percentages. It also returns spec as a fraction of the parent's memory.
func (d *siblingCapacities) resolveBounds(spec capacitySpec) (bounds []messages.ResourceBound, fraction float64) {
	bounds = slices.Clone(spec.bounds)
	buildBound := func(resource messages.ResourceName, weight float64) messages.ResourceBound {
		s := d.getTotals(cmp.Or(resource, messages.Mem))
		return newPercentBound(resource, max(0, 100-s.percent)*weight/max(weight, s.weight))
	}
	for resource, weight := range spec.weights {
		if weight > 0 {
			bounds = append(bounds, buildBound(resource, weight))
		}
	}
	// A weight for all resources yields a different CPU share when siblings specify CPU separately.
	if weight := spec.weights[""]; weight > 0 && d.getTotals(messages.CPU) != d.getTotals(messages.Mem) {
		bounds = append(bounds, buildBound(messages.CPU, weight))
	}
	for _, bound := range bounds {
		if bound.Resource == "" || bound.Resource == messages.Mem {
			fraction = bound.Percent/100 + float64(bound.Value)/max(1, float64(bound.Value), d.getTotals(messages.Mem).amount)
		}
	}
	return bounds, fraction
}

// divideCapacity sets the min and max resources in partition for each queue in children, and for template if it is not
// nil.
func (c *capacityImporter) divideCapacity(
	parent *capacityQueue, partition messages.Partition, children []*capacityQueue, template *capacityQueue, isFlexible bool,
) {
	children = slices.DeleteFunc(slices.Clone(children), func(q *capacityQueue) bool { return !q.MayUse(partition) })
	d := siblingCapacities{totals: map[messages.ResourceName]capacityTotals{}}
	for _, child := range children {
		d.addSpec(c.parseCapacity(c.getQueueSetting(child.prefixes, buildLabelKey(partition, "capacity"))))
	}
	c.checkTotals(parent, &d)
	for i, child := range children {
		c.setQueueBounds(parent, child, partition, &d, d.specs[i])
	}
	if template == nil || !template.MayUse(partition) {
		return
	}
	spec := c.parseCapacity(c.getQueueSetting(template.prefixes, buildLabelKey(partition, "capacity")))
	if isFlexible && spec.source == nil {
		spec.weights[""] = 1
	}
	if len(spec.weights) > 0 && partition == "" {
		c.addNote(nil, "a queue created below %s is served in proportion to its weight, but does not lower the min of the others", parent.Path)
	}
	c.setQueueBounds(parent, template, partition, &d, spec)
}

func (c *capacityImporter) checkTotals(parent *capacityQueue, d *siblingCapacities) {
	const roundingTolerance = 0.1
	index := slices.IndexFunc(d.specs, func(spec capacitySpec) bool { return spec.source != nil })
	if index < 0 {
		return
	}
	switch firstEntry, s := d.specs[index].source, d.getTotals(messages.Mem); {
	case s.percent > 100+roundingTolerance:
		c.recordError(firstEntry, "the capacities below %s total %.5g, which YARN also rejects; they must total 100",
			parent.Path, s.percent)
	case s.amount > 0 && s.percent+s.weight > 0:
		c.dropSetting(firstEntry, "below %s, percentages and weights now apply to the whole parent, not to the remainder after absolute capacities",
			parent.Path)
	case s.percent > 0 && s.percent < 100-roundingTolerance && s.weight == 0:
		c.addNote(firstEntry, "the capacities below %s add up to only %.5g; the remainder is not guaranteed to any queue",
			parent.Path, s.percent)
	}
}

func (c *capacityImporter) setQueueBounds(parent, q *capacityQueue, partition messages.Partition, d *siblingCapacities,
	spec capacitySpec) {
	bounds, fraction := d.resolveBounds(spec)
	q.shares[partition] = parent.shares[partition] * fraction
	if parent.shares[partition] == 0 {
		// In YARN a percentage of a zero guarantee is zero, whereas Heddle would apply it to the parent's max.
		bounds = slices.DeleteFunc(bounds, func(t messages.ResourceBound) bool { return t.IsPercent })
	}
	limit := c.parseCapacity(c.getQueueSetting(q.prefixes, buildLabelKey(partition, "maximum-capacity")))
	if len(limit.weights) > 0 {
		c.dropSetting(limit.source, "a maximum cannot be a weight")
	}
	minimum := normalizeMin(c.buildAmount(spec.source, bounds))
	maximum := c.raiseMaxToMin(spec.source, c.normalizeMax(limit.source, c.buildAmount(limit.source, limit.bounds)), minimum)
	if partition == "" {
		q.Min, q.Max = minimum, maximum
	} else {
		q.Partitions = append(q.Partitions, messages.PartitionLimits{Partition: partition, Min: minimum, Max: maximum})
	}
}
