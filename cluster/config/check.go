package config

import (
	"cmp"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

func errorIf(condition bool, format string, args ...any) error {
	if condition {
		return messages.Invalid(format, args...)
	}
	return nil
}

// locateAtKey attributes err to key in the map node, or to node itself if the value was inherited.
func locateAtKey(node *yaml.Node, key string, err error) error {
	if err == nil {
		return nil
	}
	return yamldoc.Locate(err, cmp.Or(findValue(node, key), node), key)
}

// checkQueue returns an error if the settings of q conflict with each other or with the settings of parent.
func checkQueue(q *messages.Queue, node *yaml.Node, parent *messages.Queue) error {
	const leafOnly = "this limit applies only to leaf queues, and %q is a parent queue; set it on its child queues"
	order := q.GetEffectiveOrder()
	err := cmp.Or(
		locateAtKey(node, "policy", errorIf(q.IsParent &&
			q.Order == messages.OrderFIFO, "fifo applies only to leaf queues, and %q is a parent queue; "+
			"set it on its child queues", q.Path)),
		locateAtKey(node, "policy", errorIf(parent != nil && parent.Order == messages.OrderFair &&
			(order == messages.OrderDRF || order == messages.OrderFairShare),
			"queue %q cannot use %s under a fair parent, which divides only memory; use fair on this queue, "+
				"or drf on the parent", q.Path, order)),
		locateAtKey(node, "max_apps", errorIf(q.IsParent && q.MaxApps >= 0, leafOnly, q.Path)),
		locateAtKey(node, "max_apps_per_user", errorIf(q.IsParent && q.MaxAppsPerUser >= 0, leafOnly, q.Path)),
		locateAtKey(node, "min", checkRange(q.Min, q.Max)),
		locateAtKey(node, "max_timeout", errorIf(q.MaxTimeout > 0 && q.DefaultTimeout > q.MaxTimeout,
			"%s is below the default timeout of %s; raise it, or lower this queue's defaults.timeout",
			messages.FormatDuration(q.MaxTimeout),
			messages.FormatDuration(q.DefaultTimeout))),
		locateAtKey(node, "default_partition", errorIf(!q.MayUse(q.DefaultPartition),
			"queue %q has no access to %s; add it to accessible_partitions", q.Path, q.DefaultPartition.Describe())),
	)
	for _, limits := range q.Partitions {
		err = cmp.Or(err, locateAtKey(node, "partitions", checkRange(limits.Min, limits.Max)))
	}
	return err
}

// Exceeds reports whether the minimum lowerBound is above the maximum upperBound for every cluster size.
func Exceeds(lowerBound, upperBound messages.ResourceBound) bool {
	isSameBase := lowerBound.IsPercent == upperBound.IsPercent && lowerBound.IsPercent == lowerBound.IsRelativeToCluster &&
		lowerBound.IsRelativeToCluster == upperBound.IsRelativeToCluster
	return lowerBound.Resource == upperBound.Resource && isSameBase &&
		(lowerBound.Value > upperBound.Value || lowerBound.Percent > upperBound.Percent)
}

func checkRange(minAmount, maxAmount messages.Amount) error {
	for _, lowerBound := range minAmount.Bounds {
		for _, upperBound := range maxAmount.Bounds {
			if Exceeds(lowerBound, upperBound) {
				return messages.Invalid("the min of %s is %s, above the max of %s; lower it, or raise max",
					cmp.Or(lowerBound.Resource, allResources), formatBound(lowerBound), formatBound(upperBound))
			}
		}
	}
	return nil
}

func getPercentOfParent(a messages.Amount) float64 {
	for _, bound := range a.Bounds {
		if bound.Resource == "" && !bound.IsRelativeToCluster {
			return bound.Percent
		}
	}
	return 0
}

func isAccessEmpty(a *messages.Access) bool {
	return !a.AllowsEveryone && len(a.Users)+len(a.Groups) == 0
}

func checkCluster(c *messages.Config, document *yaml.Node) error {
	for resource, maxQuantity := range c.Allocation.Max.All() {
		if c.Allocation.Min.Get(resource) > maxQuantity {
			return locateAtKey(document, "allocation",
				messages.Invalid("the min of %s is above its max (%s > %s); lower it, or raise max", resource,
					messages.FormatAmount(resource, c.Allocation.Min.Get(resource)), messages.FormatAmount(resource, maxQuantity)))
		}
	}
	rulesNode := findValue(document, "rules")
	if rulesNode == nil {
		return nil
	}
	if len(c.Rules) == 0 {
		return locateAtKey(document, "rules", messages.Invalid("the list is empty, so no job could be placed; "+
			"add a rule, or remove the key"))
	}
	nodes, _ := yamldoc.GetItems(rulesNode) // c.Rules was parsed from rulesNode, so GetItems cannot fail.
	index := NewIndex(c.Queues)
	for i := range c.Rules {
		if err := index.CheckRule(&c.Rules[i]); err != nil {
			return yamldoc.Locate(err, nodes[i], "rules")
		}
	}
	return nil
}
