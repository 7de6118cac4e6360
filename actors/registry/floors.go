package registry

import (
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// The job ids and event sequence numbers issued after a backup, by the original cluster or by an earlier restore of the
// same backup, are unknown. A restore therefore skips floorMargin values, plus a range that grows with the backup's age
// faster than a cluster plausibly allocates values.
const (
	floorMargin = 1_000_000
	// eventsPerSecond keeps sequence numbers below 2^53, and so exact in JavaScript, for thousands of years.
	eventsPerSecond = 100_000
)

// jobRates lists the number of job ids skipped per second of a backup's age, up to each maxAge. YARN's application ids
// are 32-bit signed integers, so the rate decreases: a 40-year-old backup still yields an id below 2^31.
var jobRates = []struct {
	maxAge        time.Duration
	ratePerSecond float64
}{
	{time.Hour, 1000},
	{30 * 24 * time.Hour, 100},
	{365 * 24 * time.Hour, 10},
	{messages.Never, 1},
}

func computeJobIDFloor(lastID messages.AppID, backupAge time.Duration) messages.AppID {
	idFloor := lastID + floorMargin
	var minAge time.Duration
	for _, rate := range jobRates {
		interval := max(0, min(backupAge, rate.maxAge)-minAge)
		idFloor += messages.AppID(interval.Seconds() * rate.ratePerSecond)
		minAge = rate.maxAge
	}
	return idFloor
}

func computeEventSequenceFloor(lastSequence uint64, backupAge time.Duration) uint64 {
	return lastSequence + floorMargin + uint64(backupAge.Seconds()*eventsPerSecond)
}
