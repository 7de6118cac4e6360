package actors

import (
	"sync"
	"time"
)

// timerResolution is the granularity to which a timerSet rounds deadlines up.
const timerResolution = time.Millisecond

// timerSet holds the wake-up timers of a System's mailboxes. Mailboxes with the same deadline share one runtime timer,
// because each runtime timer starts a goroutine when it fires, and the ticks of all node links are aligned.
type timerSet struct {
	clock     Clock
	startTime time.Time

	mu sync.Mutex
	// buckets is keyed by the deadline, as a duration since startTime.
	buckets map[time.Duration]*timerBucket
}

type timerBucket struct {
	deadline  time.Duration
	timer     *time.Timer
	mailboxes []*mailbox
}

// timerSlot is the position of a mailbox in a timerSet, and is guarded by that set's mutex.
type timerSlot struct {
	// bucket is nil if the mailbox has no timer.
	bucket *timerBucket
	index  int
}

func newTimerSet(clock Clock) *timerSet {
	return &timerSet{clock: clock, startTime: clock(), buckets: map[time.Duration]*timerBucket{}}
}

// setTimer replaces the timer of m with one that calls m.postWake after at least delay.
func (s *timerSet) setTimer(m *mailbox, delay time.Duration) {
	const maxDelay = 100 * 365 * 24 * time.Hour // The bound prevents an overflow of deadline.
	elapsedTime := s.clock().Sub(s.startTime)
	deadline := (elapsedTime + min(delay, maxDelay)).Truncate(timerResolution) + timerResolution
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeMailbox(m)
	bucket := s.buckets[deadline]
	if bucket == nil {
		bucket = &timerBucket{deadline: deadline}
		bucket.timer = time.AfterFunc(deadline-elapsedTime, func() { s.fireBucket(bucket) })
		s.buckets[deadline] = bucket
	}
	m.timerSlot = timerSlot{bucket, len(bucket.mailboxes)}
	bucket.mailboxes = append(bucket.mailboxes, m)
}

// stopTimer cancels the timer of m, if it has one.
func (s *timerSet) stopTimer(m *mailbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeMailbox(m)
}

func (s *timerSet) removeMailbox(m *mailbox) {
	slot := m.timerSlot
	if slot.bucket == nil {
		return
	}
	mailboxes, lastIndex := slot.bucket.mailboxes, len(slot.bucket.mailboxes)-1
	mailboxes[slot.index] = mailboxes[lastIndex]
	mailboxes[slot.index].timerSlot.index = slot.index
	mailboxes[lastIndex] = nil
	slot.bucket.mailboxes, m.timerSlot = mailboxes[:lastIndex], timerSlot{}
	if lastIndex == 0 {
		slot.bucket.timer.Stop()
		delete(s.buckets, slot.bucket.deadline)
	}
}

func (s *timerSet) fireBucket(bucket *timerBucket) {
	s.mu.Lock()
	mailboxes := bucket.mailboxes
	// An empty bucket was already removed, and another may have its deadline.
	if len(mailboxes) > 0 {
		delete(s.buckets, bucket.deadline)
	}
	for _, m := range mailboxes {
		m.timerSlot = timerSlot{}
	}
	s.mu.Unlock()
	for _, m := range mailboxes {
		m.postWake()
	}
}
