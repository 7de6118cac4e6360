package policy

import (
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// evictionRetryInterval is the interval at which an eviction is proposed until its application reports it.
const evictionRetryInterval = 2 * time.Second

// runEvictPhase stops the containers on the nodes of an active advance reservation to which they do not belong.
func (e *Engine) runEvictPhase() {
	s := &e.advance
	if s.nextEviction == 0 || e.now < s.nextEviction || !e.isPrimary() {
		return
	}
	s.nextEviction = 0
	for _, name := range actors.SortedKeys(e.nodes) {
		for _, c := range e.nodes[name].containers {
			switch r := c.findEvictingReservation(); {
			case r == nil || c.Serial == 0: // The report that confirms a proposed container schedules its eviction.
			case r.StartTime > e.now:
				e.scheduleEviction(c)
			default:
				decision := messages.Decision{Action: messages.ActionEvict, Container: c.Serial}
				if proposal := e.addDecision(c.appState.app, decision).proposal; proposal.EvictionReason == "" {
					proposal.EvictionReason = "stopped for " + r.Describe()
				}
				s.nextEviction = getEarlierTime(s.nextEviction, e.now.Add(evictionRetryInterval))
			}
		}
	}
}

// getAdvanceReservationDelay returns the delay until the advance reservations need a plan, or messages.Never.
func (e *Engine) getAdvanceReservationDelay() messages.Duration {
	deadline := e.advance.nextBoundary
	if deadline == 0 {
		return messages.Never
	}
	if e.isPrimary() {
		deadline = getEarlierTime(deadline, e.advance.nextEviction)
		for _, p := range e.partitions {
			if len(p.reservations) > 0 {
				// Elapsed time alone can exclude an ask from the node that it has reserved.
				deadline = min(deadline, e.now.Add(maxReviewInterval))
			}
		}
	}
	return max(0, deadline.Sub(e.now))
}
