package registry

import (
	"math"
	"testing"
	"time"
)

const day = 24 * time.Hour

func TestFloorsFitTheirFormats(t *testing.T) {
	const age = 40 * 365 * day
	if idFloor := computeJobIDFloor(100_000_000, age); idFloor > math.MaxInt32 {
		t.Errorf("job id floor %d exceeds YARN's 32-bit application id", idFloor)
	}
	if sequenceFloor := computeEventSequenceFloor(1<<40, age); sequenceFloor >= 1<<53 {
		t.Errorf("event sequence floor %d is not exact in JavaScript", sequenceFloor)
	}
}

func TestJobIDFloorIncreasesWithBackupAge(t *testing.T) {
	for age, expectedGap := range map[time.Duration]uint64{0: 60_000, day: 6000, 100 * day: 600, 1000 * day: 60} {
		firstFloor, secondFloor := computeJobIDFloor(7, age), computeJobIDFloor(7, age+time.Minute)
		if firstFloor < 7+floorMargin || uint64(secondFloor-firstFloor) != expectedGap {
			t.Errorf("backup age %s: floors are %d and, a minute later, %d; expected a gap of %d", age, firstFloor,
				secondFloor, expectedGap)
		}
	}
}
