package journal

import (
	"maps"
	"sync"
	"time"
)

var latencyBucketBounds = []float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10}

// CommitLatencies is a histogram of the time that the commits of a term took to become durable.
type CommitLatencies struct {
	Count   uint64
	Seconds float64
	// Buckets maps an upper bound in seconds to the cumulative count of commits.
	Buckets map[float64]uint64
	// InFlight is the age of the commit in progress, or zero.
	InFlight time.Duration
}

type latencyRecorder struct {
	mu        sync.Mutex
	startTime time.Time
	latencies CommitLatencies
}

func (s *latencyRecorder) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startTime = time.Now()
}

func (s *latencyRecorder) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	elapsedSeconds := time.Since(s.startTime).Seconds()
	if s.latencies.Buckets == nil {
		s.latencies.Buckets = map[float64]uint64{}
	}
	for _, bound := range latencyBucketBounds {
		if elapsedSeconds <= bound {
			s.latencies.Buckets[bound]++
		}
	}
	s.startTime, s.latencies.Count, s.latencies.Seconds = time.Time{}, s.latencies.Count+1,
		s.latencies.Seconds+elapsedSeconds
}

// CommitLatencies returns the histogram for the commits of the actors' records.
func (t *Term) CommitLatencies() CommitLatencies {
	s := &t.latency
	s.mu.Lock()
	defer s.mu.Unlock()
	latencies := s.latencies
	latencies.Buckets = map[float64]uint64{}
	for _, bound := range latencyBucketBounds {
		latencies.Buckets[bound] = 0
	}
	maps.Copy(latencies.Buckets, s.latencies.Buckets)
	if !s.startTime.IsZero() {
		latencies.InFlight = time.Since(s.startTime)
	}
	return latencies
}
