package policy

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// A blocked ask that excludes nodes by label, version, host or rack can fit a node's free capacity and still be unable
// to use it. Such asks are grouped by constraint, and indexed under boundConstrained with the bits of their groups. An
// offer looks up the groups that its node satisfies, and its scan skips the asks of all others.

// groupAnchor is an attribute that a node must have to satisfy a group. At most one field is set; the zero value
// applies to every node.
type groupAnchor struct {
	host  messages.NodeName
	rack  messages.Rack
	label messages.Label
}

type groupKey struct {
	// location is the host or the rack of a strict ask.
	location      groupAnchor
	encodedLabels string
	features      messages.Features
}

// constraintGroup represents the blocked asks that have the same groupKey.
type constraintGroup struct {
	key    groupKey
	anchor groupAnchor
	labels []messages.Label
	// bitIndex is the group's bit in a treap.GroupSet. Several groups may share a bit.
	bitIndex int
	// minSize is at most the size of each ask.
	minSize  treap.Bound
	askCount int
	// avoidCounts is the number of asks that avoid each node.
	avoidCounts map[messages.NodeName]int
}

// groupMembership records what addAsk has counted for one ask. It is the zero value for an ask without constraints.
type groupMembership struct {
	groups       []*constraintGroup
	bits         treap.GroupSet
	avoidedNodes map[messages.NodeName]struct{}
}

// constraintGroups indexes the constraint groups of one partition.
type constraintGroups struct {
	byKey           map[groupKey]*constraintGroup
	byAnchor        map[groupAnchor][]*constraintGroup
	groupCountByBit [treap.GroupBitCount]int
}

// listLocations returns the hosts and racks to which a is restricted, or the zero groupAnchor if there are none.
func (a *ask) listLocations() (locations []groupAnchor) {
	if !a.IsStrict || a.hosts == nil {
		return []groupAnchor{{}}
	}
	for _, host := range a.Hosts {
		locations = append(locations, groupAnchor{host: messages.NodeName(host.Name)})
	}
	for _, rack := range actors.SortedKeys(a.racks) {
		locations = append(locations, groupAnchor{rack: rack})
	}
	return locations
}

func (c *constraintGroups) addAsk(pendingAsk *ask) (membership groupMembership) {
	if pendingAsk.ResizedSerial == 0 {
		membership.avoidedNodes = pendingAsk.getApp().avoidedNodes
	}
	if len(pendingAsk.RequiredLabels)+len(membership.avoidedNodes) == 0 && !pendingAsk.IsStrict &&
		pendingAsk.isSupportedEverywhere() {
		return groupMembership{}
	}
	key := groupKey{features: pendingAsk.Features}
	for _, label := range pendingAsk.RequiredLabels {
		key.encodedLabels += fmt.Sprintf("%q=%q", label.Key, label.Value)
	}
	size := pendingAsk.getBound()
	for _, key.location = range pendingAsk.listLocations() {
		group := c.ensureGroup(key, pendingAsk.RequiredLabels)
		group.minSize.LowerTo(&size)
		group.askCount++
		for name := range membership.avoidedNodes {
			group.avoidCounts[name]++
		}
		membership.groups, membership.bits = append(membership.groups, group), membership.bits|1<<group.bitIndex
	}
	return membership
}

func (c *constraintGroups) ensureGroup(key groupKey, labels []messages.Label) *constraintGroup {
	if group := c.byKey[key]; group != nil {
		return group
	}
	if c.byKey == nil {
		c.byKey, c.byAnchor = map[groupKey]*constraintGroup{}, map[groupAnchor][]*constraintGroup{}
	}
	group := &constraintGroup{
		key: key, anchor: key.location, labels: labels, minSize: treap.EmptyBound,
		bitIndex:    slices.Index(c.groupCountByBit[:], slices.Min(c.groupCountByBit[:])),
		avoidCounts: map[messages.NodeName]int{},
	}
	if key.location == (groupAnchor{}) && len(labels) > 0 {
		// Choosing the label with the fewest groups keeps the list of a common label short.
		group.anchor.label = slices.MinFunc(labels, func(a, b messages.Label) int {
			return len(c.byAnchor[groupAnchor{label: a}]) - len(c.byAnchor[groupAnchor{label: b}])
		})
	}
	c.byKey[key], c.byAnchor[group.anchor] = group, append(c.byAnchor[group.anchor], group)
	c.groupCountByBit[group.bitIndex]++
	return group
}

func (c *constraintGroups) removeAsk(membership groupMembership) {
	for _, group := range membership.groups {
		for name := range membership.avoidedNodes {
			if group.avoidCounts[name]--; group.avoidCounts[name] == 0 {
				delete(group.avoidCounts, name)
			}
		}
		group.askCount--
		if group.askCount > 0 {
			continue
		}
		delete(c.byKey, group.key)
		c.groupCountByBit[group.bitIndex]--
		c.byAnchor[group.anchor] = deleteLast(c.byAnchor[group.anchor], group)
		if len(c.byAnchor[group.anchor]) == 0 {
			delete(c.byAnchor, group.anchor)
		}
	}
}

// findSatisfiedGroups returns the bits of the groups that may have an ask which can use freeBound on n.
func (c *constraintGroups) findSatisfiedGroups(n *node, freeBound treap.Bound) (bits treap.GroupSet) {
	if len(c.byKey) == 0 {
		return 0
	}
	info := &n.view.Info
	visitAnchor := func(anchor groupAnchor) {
		for _, group := range c.byAnchor[anchor] {
			n.partition.engine.operationCount++
			if group.minSize.IsWithin(&freeBound) && group.avoidCounts[info.Name] < group.askCount &&
				info.GetUsableFeatures().Has(group.key.features) && n.hasLabels(group.labels) {
				bits |= 1 << group.bitIndex
			}
		}
	}
	visitAnchor(groupAnchor{})
	visitAnchor(groupAnchor{host: info.Name})
	visitAnchor(groupAnchor{rack: info.Rack})
	for _, label := range info.Labels {
		visitAnchor(groupAnchor{label: label})
	}
	return bits
}

// newOfferFilter returns the filter for the eligible asks that fit in freeBound and are unconstrained or in groups.
func newOfferFilter(freeBound treap.Bound, groups treap.GroupSet) treap.Filter {
	f := treap.NewFilter(boundEligible, freeBound)
	f.IsEnabled[boundConstrained], f.Limits[boundConstrained] = groups != 0, freeBound.WithGroups(groups)
	return f
}
