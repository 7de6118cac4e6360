package policy

import (
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// recentRunWeight is the weight of the latest task in a user's mean run time.
	recentRunWeight = 0.2
	// A predicted backfill must end, by its time limit, within maxDelayPeriods aging periods of the start of the
	// reserving job's wait, and within maxPredictionDelay.
	maxDelayPeriods    = 4
	maxPredictionDelay = 72 * time.Hour
)

// runTimeHistory is an exponential moving average of the run times of one user's tasks.
type runTimeHistory struct {
	mean        messages.Duration
	sampleCount int
}

// recordRunTime adds the run time of c, which has ended, to its user's history. A gang counts once, not per member.
func (e *Engine) recordRunTime(c *container) {
	a := c.appState.app
	if c.IsMaster || c.PreemptorId != 0 || a.info.IsGang && c.GrantTime == a.sampledGrantTime {
		return
	}
	a.sampledGrantTime = c.GrantTime
	history := &c.appState.userState.meter.runTimes
	history.sampleCount++
	weight := max(recentRunWeight, 1/float64(history.sampleCount))
	history.mean += messages.Duration(weight * float64(max(e.now.Sub(c.GrantTime), time.Second)-history.mean))
}

// getDelayLimit returns the time until which a wrong prediction may delay a, or 0 if its queue makes no predictions.
func (a *ask) getDelayLimit() messages.Time {
	s := a.appState
	if !s.getLeaf().queue.sharesByUser() {
		return 0
	}
	return s.app.waitStartTime.Add(min(maxDelayPeriods*s.aging.period, maxPredictionDelay))
}

// isPredictedToEndBy reports whether the tasks of us have recently been short enough for one to end by endTime.
func (us *userState) isPredictedToEndBy(endTime messages.Time) bool {
	return us.meanRunTime > 0 && !us.hasLongBacklog() && us.leaf.partition.engine.now.Add(us.meanRunTime) <= endTime
}

// getBackfillEnd returns the time by which the time limit of a task of us must end, for it to use the resources that
// owner has reserved and could use at start.
func (us *userState) getBackfillEnd(owner *ask, start messages.Time) messages.Time {
	if us.leaf == owner.appState.getLeaf() && us.isPredictedToEndBy(start) {
		return max(start, owner.getDelayLimit())
	}
	return start
}
