package testkit

import "fmt"

// listChain returns the containers of c's chain, other than c, that have no recorded result.
func (app *trackedApp) listChain(c *trackedContainer) (members []*trackedContainer) {
	if c.Chain == 0 {
		return nil
	}
	for serial := c.Chain; app.containers[serial] != nil; serial++ {
		if member := app.containers[serial]; member != c && member.Chain == c.Chain && member.result == nil {
			members = append(members, member)
		}
	}
	return members
}

// findChainViolation describes why the successor c may not share the allocation of its chain, or returns "".
func (app *trackedApp) findChainViolation(c *trackedContainer) string {
	switch first := app.containers[c.Chain]; {
	case first == nil || first.result != nil || first.grantTime != c.grantTime:
		return fmt.Sprintf("container %d, the first of its chain, was not granted with it", c.Chain)
	case first.Node != c.Node || first.Size != c.Size || first.Partition != c.Partition:
		return fmt.Sprintf("%s, the first of its chain, has another node, size or partition", first.id)
	case app.spec.FailsOnLoss():
		return "its job fails a lost task, and a successor can be lost without having started"
	}
	return ""
}

// transferAllocation passes the allocation of c, which has ended, to its successor, if it has one.
func (app *trackedApp) transferAllocation(c *trackedContainer) {
	if members := app.listChain(c); !c.isWaiting && len(members) > 0 {
		members[0].isWaiting = false
		app.updateUsage(members[0], 1)
	}
}

// checkChainStart verifies that c, whose process starts, is the only running container of its chain.
func (a *auditor) checkChainStart(app *trackedApp, c *trackedContainer) {
	for _, member := range app.listChain(c) {
		if member.process != nil && member.process.Result == nil {
			a.reportViolation("%s started while %s, which shares its allocation, was running", c.id, member.id)
		}
	}
}
