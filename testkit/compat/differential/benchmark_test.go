//go:build compat

package differential

import (
	"strconv"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	queuedJobCount        = 100_000
	maxSqueueMilliseconds = 1000

	// timerFunction prints the microseconds for which a command runs, including the start of its process.
	timerFunction = `print_duration() {
		local start=${EPOCHREALTIME/./}
		"$@" >.stdout || exit
		echo $((${EPOCHREALTIME/./} - start))
	}
	export -f print_duration
	`
	sbatchScript = `for _ in 1 2 3; do
		write_script job.sh '#SBATCH -J timed -t 5 -o /dev/null' "true $EPOCHREALTIME"
		print_duration sbatch job.sh
		wait_for_jobs
	done`
	// stepScript waits on a FIFO, because polling would compete with the steps for the processor.
	stepScript = `mkfifo durations
	write_script job.sh 'for _ in 1 2 3; do print_duration srun true; done >durations'
	submit_job job.sh
	cat durations
	wait_for_jobs`
	heddleCommand = `"$(realpath "$(command -v srun)")"`
	// runScript and srunScript run a command outside a job.
	runScript  = `for _ in 1 2 3; do print_duration ` + heddleCommand + ` run -- true; done`
	srunScript = `for _ in 1 2 3; do print_duration srun true; done`
)

// BenchmarkBesideSlurm alternates between the two clusters, and compares the medians.
func BenchmarkBesideSlurm(b *testing.B) {
	slurm := startSlurm(b)
	heddle, _ := startHeddle(b)
	for _, measure := range []struct {
		name, heddleScript, slurmScript string
		maxRatio                        float64
	}{
		{"sbatch", sbatchScript, sbatchScript, 0.5},
		{"step", stepScript, stepScript, 0.5},
		{"run", runScript, srunScript, 0.4},
	} {
		b.Run(measure.name, func(b *testing.B) {
			var heddleDurations, slurmDurations []float64
			for b.Loop() {
				heddleDurations = append(heddleDurations, heddle.measureMilliseconds(b, measure.heddleScript)...)
				slurmDurations = append(slurmDurations, slurm.measureMilliseconds(b, measure.slurmScript)...)
			}
			heddleMedian, slurmMedian := testutil.ComputeMedian(heddleDurations), testutil.ComputeMedian(slurmDurations)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(heddleMedian, "heddle-ms")
			b.ReportMetric(slurmMedian, "slurm-ms")
			b.ReportMetric(heddleMedian/slurmMedian, "ratio")
			if heddleMedian > measure.maxRatio*slurmMedian {
				b.Errorf("Heddle takes %.1f ms and Slurm %.1f ms: the ratio is %.2f, expected at most %.2f",
					heddleMedian, slurmMedian, heddleMedian/slurmMedian, measure.maxRatio)
			}
		})
	}
}

// BenchmarkSqueue lists copies of a job that sbatch submitted. Two of them occupy the nodes, and the others wait.
func BenchmarkSqueue(b *testing.B) {
	heddle, site := startHeddle(b)
	id := strings.TrimSpace(heddle.runScript(b, "sbatch --parsable -c4 -o /dev/null --wrap='exec sleep 3600'").stdout)
	job := testutil.Must(site.Client.App(b.Context(), client.AppID("app-"+id))).Job
	repeatConcurrently(b, queuedJobCount-1, func() error {
		_, err := site.Client.Submit(b.Context(), job)
		return err
	})
	rowCount := strings.TrimSpace(heddle.runScript(b, "squeue --noheader | wc -l").stdout)
	testutil.AssertEqual(b, "the number of rows", rowCount, strconv.Itoa(queuedJobCount))
	var durations []float64
	for b.Loop() {
		durations = append(durations, heddle.measureMilliseconds(b, "print_duration squeue")...)
	}
	median := testutil.ComputeMedian(durations)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median, "heddle-ms")
	if median >= maxSqueueMilliseconds {
		b.Errorf("squeue takes %.0f ms, expected less than %d", median, maxSqueueMilliseconds)
	}
}

// measureMilliseconds returns the durations that script prints with print_duration.
func (c *cluster) measureMilliseconds(b *testing.B, script string) (durations []float64) {
	result := c.runScript(b, timerFunction+script)
	if result.exitStatus != 0 || result.stdout == "" {
		b.Fatalf("the timed script failed: %+v", result)
	}
	for field := range strings.FieldsSeq(result.stdout) {
		durations = append(durations, testutil.Must(strconv.ParseFloat(field, 64))/1000)
	}
	return durations
}
