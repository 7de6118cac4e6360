package messages

import "time"

// A chain is a sequence of one job's containers that share one allocation, and run one at a time in the order of their
// serials. Its first container is the planner's grant, and the others are successors that the application grants in
// advance. The node thus starts the next short task without waiting for two commits.

// ChainWindow is how long after a node has received a chain a successor may start. The node then rejects the remaining
// successors, so ChainWindow bounds how much longer than a single task a chain keeps its allocation from other jobs.
const ChainWindow = 500 * time.Millisecond

// IsSuccessor reports whether c is in a chain, and is not its first container.
func (c *Container) IsSuccessor() bool { return c.Chain != 0 && c.Chain != c.ID.Serial }

// GetChainID returns the id of the first container of c's chain.
func (c *Container) GetChainID() ContainerID {
	return ContainerID{Cluster: c.ID.Cluster, App: c.ID.App, Serial: c.Chain}
}

// ContinuesChain reports whether a successor may start after a container that ended with r. After any other result,
// such as a preemption, the allocation returns to the planner.
func (r *Result) ContinuesChain() bool { return r.Cause == CauseExit && r.KeptDirectory == "" }

// NewUnusedSuccessorResult returns the result of a successor whose chain ended or expired before it started.
func NewUnusedSuccessorResult(now Time) *Result {
	return &Result{IsRejected: true, Message: "its chain ended before it started", EndTime: now}
}
