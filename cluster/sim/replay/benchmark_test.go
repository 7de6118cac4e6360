package replay

import (
	"math"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
)

// BenchmarkReplay replays the public traces, and a generated workload on ten times the nodes of the KTH trace.
func BenchmarkReplay(b *testing.B) {
	replayWorkload := func(b *testing.B, workload *trace.Workload, cluster Cluster) {
		for b.Loop() {
			if report := runReplay(b, workload, cluster, ""); report.FinishedCount != report.Jobs {
				b.Fatalf("%d of %d jobs finished", report.FinishedCount, report.Jobs)
			}
		}
		b.ReportMetric(float64(b.N*len(workload.Jobs))/b.Elapsed().Seconds(), "jobs/s")
	}
	for _, publicTrace := range []struct {
		name, fileName string
		cluster        Cluster
	}{
		{"KTH", "kth-sp2.swf", newCluster(100, 1)},
		{"HPC2N", "hpc2n.swf", newCluster(120, 2)},
		{"Facebook", "FB-2009_samples_24_times_1hr_0.tsv", newCluster(600, 4)},
	} {
		b.Run(publicTrace.name, func(b *testing.B) {
			replayWorkload(b, loadPublicTrace(b, publicTrace.fileName, math.MaxInt), publicTrace.cluster)
		})
	}
	b.Run("Generated", func(b *testing.B) {
		replayWorkload(b, generateWorkload(b, 1, 500, 4000, 1), newCluster(1000, 4))
	})
}
