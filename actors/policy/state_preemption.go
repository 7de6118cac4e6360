package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// preemptionState holds the schedule of preemption rounds and the set of terminating containers.
type preemptionState struct {
	// isEnabled is set if the configuration enables preemption and has a guarantee or a share_timeout.
	isEnabled bool
	// hasStateChanged is set if the state has changed since the last round.
	hasStateChanged bool
	// earliestRound is the earliest time of the next round. deadline is the time at which a round is needed even
	// without a change.
	earliestRound, deadline messages.Time
	terminatingContainers   map[*container]struct{}
}

func (p *preemptionState) applyConfig(config *messages.Config) {
	p.hasStateChanged = true
	p.isEnabled = config.Preemption.IsEnabled && slices.ContainsFunc(config.Queues, func(q messages.Queue) bool {
		return len(q.Min.Bounds)+len(q.Partitions) > 0 || q.ShareTimeout != messages.Never
	})
}

func (p *preemptionState) trackContainer(c *container) {
	if c.isTerminating() {
		p.terminatingContainers[c] = struct{}{}
	} else if len(p.terminatingContainers) > 0 {
		delete(p.terminatingContainers, c)
	}
}

func (p *preemptionState) scheduleRound(deadline messages.Time) {
	if deadline != infiniteTime && (p.deadline == 0 || deadline < p.deadline) {
		p.deadline = deadline
	}
}

func (p *preemptionState) listTerminatingContainers() []*container {
	return slices.SortedFunc(maps.Keys(p.terminatingContainers), func(a, b *container) int {
		return cmp.Or(cmp.Compare(a.appState.app.id, b.appState.app.id), cmp.Compare(a.Serial, b.Serial))
	})
}

// proposeMarkChange proposes the mark, unmark or preempt decision d for c, and applies it to the view.
func (e *Engine) proposeMarkChange(c *container, d messages.Decision) {
	d.Container, d.Node = c.Serial, c.Node
	draft := e.addDecision(c.appState.app, d)
	draft.markUndoLog = append(draft.markUndoLog, markUndoRecord{c, c.PlacedContainer})
	c.PreemptorId, c.IsStopping = d.PreemptorId, d.Action == messages.ActionPreempt
	c.MarkTime = cmp.Or(c.MarkTime, e.now)
	if d.PreemptorId == 0 {
		c.MarkTime = 0
	}
	if c.IsStopping {
		e.counters.PreemptionCount++
	}
	e.preemption.trackContainer(c)
	e.markNodeDirty(c.node, d.Action == messages.ActionUnmark)
}

// idealAssignment is a queueState's result in one round of the Capacity Scheduler's preemption.
type idealAssignment struct {
	assignedResources messages.Resources
	// minResources is the usage below which a leaf is not preempted, and resourcesToPreempt is the amount to mark in
	// this round.
	minResources, resourcesToPreempt messages.Resources
}
