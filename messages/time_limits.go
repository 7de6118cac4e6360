package messages

import "cmp"

// GetTimeLimit returns the time limit of a container that runs process, or Never.
func (c *Container) GetTimeLimit(process *Process) Duration {
	return cmp.Or(c.TimeLimit, process.Timeout, Never)
}

// CanUpdateTimeLimits reports whether every keeper of the node applies a Container.TimeLimit.
func (n *NodeInfo) CanUpdateTimeLimits() bool {
	return (n.Features &^ n.OlderKeepersMissingFeatures).Has(FeatureTimeLimitUpdate)
}
