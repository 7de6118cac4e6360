//go:build linux

package bench

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTaskLoadCountsEveryTask(t *testing.T) {
	rate, err := TaskLoad{Tasks: 50, Slots: 8}.Run(t.Context())
	if err != nil || rate.Count != 50 || rate.PerSecond <= 0 || rate.Isolation == "" {
		t.Errorf("the result is %+v, %v", rate, err)
	}
}

// BenchmarkTasksVersusXargs alternates between Heddle and xargs at the same concurrency, and compares the median
// rates.
func BenchmarkTasksVersusXargs(b *testing.B) {
	server.ConfigureGC()
	const rounds = 5
	for _, slots := range []int{8, 16, 256} {
		b.Run(strconv.Itoa(slots)+"slots", func(b *testing.B) {
			load := TaskLoad{Tasks: 5000, Slots: slots}
			var heddleRates, xargsRates []float64
			for range rounds * b.N {
				rate, err := load.Run(b.Context())
				testutil.RequireNoError(b, err)
				heddleRates, xargsRates = append(heddleRates, rate.PerSecond), append(xargsRates, measureXargsRate(b, load))
			}
			slices.Sort(heddleRates)
			slices.Sort(xargsRates)
			medianIndex := len(heddleRates) / 2
			b.ReportMetric(heddleRates[medianIndex], "tasks/s")
			b.ReportMetric(xargsRates[medianIndex], "xargs-tasks/s")
			b.ReportMetric(heddleRates[medianIndex]/xargsRates[medianIndex], "x-xargs")
		})
	}
}

func measureXargsRate(b *testing.B, load TaskLoad) float64 {
	xargs := exec.Command("xargs", "-n1", "-P", strconv.Itoa(load.Slots), "/bin/true")
	xargs.Stdin, xargs.Env = strings.NewReader(strings.Repeat("x\n", load.Tasks)), []string{}
	startTime := time.Now()
	testutil.RequireNoError(b, xargs.Run())
	return float64(load.Tasks) / time.Since(startTime).Seconds()
}
