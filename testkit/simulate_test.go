package testkit_test

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/testkit"
)

var (
	seedFlag  = flag.Uint64("seed", 0, "replay this seed of the simulation; with -v, print each step")
	firstFlag = flag.Uint64("first", 1, "the simulation's first seed")
	seedsFlag = flag.Int("seeds", 200, "how many seeds to simulate")
	soakFlag  = flag.Duration("soak", 0, "simulate consecutive seeds for this duration")
)

// nonFatalReporter ends only the current goroutine on a failure, so the remaining seeds still run.
type nonFatalReporter struct{ *testing.T }

func (l nonFatalReporter) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	runtime.Goexit()
}

func simulateSeed(t *testing.T, seed uint64) (statistics testkit.Tally, hasPassed bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		statistics, hasPassed = testkit.Simulate(nonFatalReporter{t}, seed), true
	}()
	<-done
	return statistics, hasPassed
}

func TestSimulation(t *testing.T) {
	t.Parallel()
	if *seedFlag != 0 {
		var options []testkit.Option
		if testing.Verbose() {
			options = append(options, testkit.Trace(func(line ...any) { fmt.Println(line...) }))
		}
		testkit.Simulate(t, *seedFlag, options...)
		return
	}
	const maxFailures = 20
	seeds, startTime := *seedsFlag, time.Now()
	if testing.Short() {
		seeds = min(seeds, 20)
	}
	total, seedCount, failures := testkit.Tally{Counts: map[string]int{}}, 0, 0
	for ; (seedCount < seeds || time.Since(startTime) < *soakFlag) && failures < maxFailures; seedCount++ {
		statistics, hasPassed := simulateSeed(t, *firstFlag+uint64(seedCount))
		if !hasPassed {
			failures++
		}
		total.Steps, total.Elapsed = total.Steps+statistics.Steps, total.Elapsed+statistics.Elapsed
		for name, count := range statistics.Counts {
			total.Counts[name] += count
		}
	}
	t.Logf("%d seeds from %d, %d failed, in %s: %d steps, %s of virtual time\n%v",
		seedCount, *firstFlag, failures, time.Since(startTime).Round(time.Millisecond),
		total.Steps, total.Elapsed.Round(time.Second), total.Counts)
	if seedCount >= 200 {
		checkCoverage(t, total.Counts, seedCount >= 2000)
	}
}

// checkCoverage fails the test if an expected cause or event is absent from counts, which detects lost coverage.
func checkCoverage(t *testing.T, counts map[string]int, isLongRun bool) {
	names := []string{
		"cause exit", "cause timeout", "cause cancelled", "cause lost", "worker update", "event released", "event refused",
		"event moved", "event resized", "event config_applied", "event queue_created", "event skipped", "event late",
		"event node_lost", "event node_returned", "event node_removed", "event node_relabelled", "worker launch",
	}
	if isLongRun {
		names = append(names, "cause preempted", "cause drained", "event retried", "event node_unhealthy")
		names = append(names, "event trigger_updated", "event trigger_fired")
		names = append(names, "event cluster_restored", "event cluster_resumed")
	}
	for _, name := range names {
		if counts[name] == 0 {
			t.Errorf("count of %q is 0 in all seeds, expected at least 1", name)
		}
	}
}

func TestSeedIsDeterministic(t *testing.T) {
	t.Parallel()
	digests := map[uint64]bool{}
	for seed := range uint64(10) {
		firstTally, secondTally := testkit.Simulate(t, *firstFlag+seed), testkit.Simulate(t, *firstFlag+seed)
		if firstTally.Digest != secondTally.Digest || firstTally.Steps != secondTally.Steps ||
			!maps.Equal(firstTally.Counts, secondTally.Counts) {
			t.Errorf("seed %d is not deterministic:\n%v\n%v", *firstFlag+seed, firstTally, secondTally)
		}
		digests[firstTally.Digest] = true
	}
	if len(digests) != 10 {
		t.Errorf("10 seeds produced %d distinct digests, expected 10", len(digests))
	}
}
