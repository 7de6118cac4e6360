package queue

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// usageTable sums the children's absolute usage reports and the proposals that they have not yet acknowledged, so a
// lost or duplicated message cannot leak capacity.
type usageTable struct {
	children     map[messages.Address]*childUsage
	total        map[messages.Partition]messages.Resources
	usageByUser  map[userKey]messages.Resources
	pendingCount int
}

type userKey struct {
	user      messages.UserName
	partition messages.Partition
}

type childUsage struct {
	reportedUsage    []messages.UserUsage
	pendingProposals []pendingProposal
}

type pendingProposal struct {
	sequenceNumber uint64
	amounts        []messages.UserUsage
}

func newUsageTable() usageTable {
	return usageTable{
		children:    map[messages.Address]*childUsage{},
		total:       map[messages.Partition]messages.Resources{},
		usageByUser: map[userKey]messages.Resources{},
	}
}

func (c *usageTable) addAmounts(amounts []messages.UserUsage, sign int64) {
	for _, usage := range amounts {
		amount, key := usage.Amount.Times(sign), userKey{usage.User, usage.Partition}
		c.total[key.partition] = c.total[key.partition].Add(amount)
		if sum := c.usageByUser[key].Add(amount); sum.IsZero() {
			delete(c.usageByUser, key)
		} else {
			c.usageByUser[key] = sum
		}
	}
}

func (c *usageTable) getChild(address messages.Address) *childUsage {
	if c.children[address] == nil {
		c.children[address] = &childUsage{}
	}
	return c.children[address]
}

func (c *usageTable) addPendingProposal(recipient messages.Address, sequenceNumber uint64, amounts []messages.UserUsage) {
	if len(amounts) > 0 {
		child := c.getChild(recipient)
		child.pendingProposals = append(child.pendingProposals, pendingProposal{sequenceNumber, amounts})
		c.addAmounts(amounts, 1)
		c.pendingCount++
	}
}

// applyReport replaces a child's reported usage, and drops its pending proposals with numbers up to ackedNumber. It
// reports whether the child still has pending proposals.
func (c *usageTable) applyReport(childAddress messages.Address, usage []messages.UserUsage, ackedNumber uint64) bool {
	child := c.getChild(childAddress)
	c.addAmounts(usage, 1)
	c.addAmounts(child.reportedUsage, -1)
	child.reportedUsage = usage
	for len(child.pendingProposals) > 0 && child.pendingProposals[0].sequenceNumber <= ackedNumber {
		c.addAmounts(child.pendingProposals[0].amounts, -1)
		child.pendingProposals = child.pendingProposals[1:]
		c.pendingCount--
	}
	if len(child.reportedUsage) == 0 && len(child.pendingProposals) == 0 {
		delete(c.children, childAddress)
	}
	return len(child.pendingProposals) > 0
}

// listOverdueChildren returns the children with an unacknowledged proposal whose number is at most sequenceNumber.
func (c *usageTable) listOverdueChildren(sequenceNumber uint64) []messages.Address {
	var overdueChildren []messages.Address
	for address, child := range c.children {
		if len(child.pendingProposals) > 0 && child.pendingProposals[0].sequenceNumber <= sequenceNumber {
			overdueChildren = append(overdueChildren, address)
		}
	}
	slices.SortFunc(overdueChildren, messages.Address.Compare)
	return overdueChildren
}

func (c *usageTable) listUsage() []messages.UserUsage {
	usage := make([]messages.UserUsage, 0, len(c.usageByUser))
	for key, amount := range c.usageByUser {
		usage = append(usage, messages.UserUsage{User: key.user, Partition: key.partition, Amount: amount})
	}
	slices.SortFunc(usage, func(a, b messages.UserUsage) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Partition, b.Partition))
	})
	return usage
}
