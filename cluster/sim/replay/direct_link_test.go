package replay

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// generateWorkload returns jobCount jobs of up to maxCores cores, from five users in two queues, that use about three
// quarters of maxCores. All times are multiples of tickSeconds, so a larger value makes more events simultaneous.
func generateWorkload(t testing.TB, seed uint64, jobCount, maxCores, tickSeconds int) *trace.Workload {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	sampleSeconds := func(limit int) int { return random.IntN(limit/tickSeconds+1) * tickSeconds }
	var traceText strings.Builder
	submitTime := 0
	for number := range jobCount {
		submitTime += sampleSeconds(100)
		runSeconds, cores := sampleSeconds(400), 1+random.IntN(maxCores)>>random.IntN(6)
		fmt.Fprintf(&traceText, "%d %d 0 %d %d -1 -1 %[4]d %d -1 1 %d 1 -1 %d 1 -1 -1\n", number+1, submitTime,
			runSeconds, cores, runSeconds+sampleSeconds(400), 1+random.IntN(5), 1+random.IntN(2))
	}
	return parseWorkload(t, traceText.String())
}

func TestDirectLinksAndDiscardedRecordsDoNotChangeReport(t *testing.T) {
	t.Parallel()
	configs := []string{
		"", fifoConfig, "max_timeout: 5m",
		"preemption: {grace: 10s}\nqueues: [queue1, {name: queue2, min: 50%, min_timeout: 10s}, default]",
		"queues: [{name: queue1, max: 75%}, {name: queue2, policy: fair}, default]",
	}
	for seed := range 15 {
		cluster, tickSeconds := newCluster(6, 2), []int{1, 10, 50}[seed%3]
		workload := generateWorkload(t, uint64(seed), 60, 12, tickSeconds)
		yaml := configs[seed%len(configs)]
		replayWorkload := func(isReducedModel bool) *Report {
			options := sim.Options{
				Config: testutil.Must(config.Parse(yaml)), UseDirectLinks: isReducedModel, DiscardRecords: isReducedModel,
			}
			return testutil.Must(runWorkload(t.Context(), workload, cluster, options, func(int) {}))
		}
		if actual, expected := replayWorkload(true), replayWorkload(false); !reflect.DeepEqual(actual, expected) {
			t.Errorf("seed %d, config %q: the metrics with direct links are\n%+v, expected\n%+v",
				seed, yaml, actual.Metrics, expected.Metrics)
		}
	}
}
