package replay

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// slowdownFloor is the minimum denominator of a slowdown, so that very short jobs do not dominate the mean.
	slowdownFloor = 10 * time.Second
	// maxSmallJobTasks is the maximum number of tasks, or gang members, in a small job.
	maxSmallJobTasks        = 10
	maxListedUnfinishedJobs = 20
	plotPoints              = 200
)

// Report contains the metrics of a workload under one configuration.
type Report struct {
	Config string `json:"config"`
	Metrics
	MakespanSeconds float64 `json:"makespan_s"`
	// Utilisation is the mean fraction of cores in use during the makespan.
	Utilisation float64       `json:"utilisation"`
	Queues      []QueueReport `json:"queues"`
	// SkippedRows counts the invalid trace rows, which Jobs excludes. Skipped and Unfinished list only the first
	// entries.
	SkippedRows    int                `json:"skipped_rows"`
	Skipped        []trace.SkippedRow `json:"skipped"`
	UnfinishedJobs []trace.SkippedRow `json:"unfinished"`
	// PlacedByRules counts the jobs whose trace queue rejected them or is not in the configuration.
	PlacedByRules int `json:"placed_by_rules"`

	// utilisationSeries is the utilisation in equal intervals of the makespan. waitQuantiles contains evenly spaced
	// quantiles of the wait time.
	utilisationSeries, waitQuantiles []float64
}

// QueueReport contains the metrics of one leaf queue.
type QueueReport struct {
	Queue messages.QueuePath `json:"queue"`
	Metrics
	Utilisation float64 `json:"utilisation"`
}

// Metrics summarises a set of jobs. Times include only the finished jobs.
type Metrics struct {
	Jobs          int `json:"jobs"`
	FinishedCount int `json:"finished"`
	// WaitMean is the mean time from a job's submission to its first task start.
	WaitMean float64 `json:"wait_mean_s"`
	WaitP50  float64 `json:"wait_p50_s"`
	WaitP95  float64 `json:"wait_p95_s"`
	WaitMax  float64 `json:"wait_max_s"`
	// WideJobs counts the finished jobs that need over half of the cores at once, and WideJobWaitMean is their mean wait.
	WideJobs        int     `json:"wide_jobs"`
	WideJobWaitMean float64 `json:"wide_job_wait_mean_s"`
	// SlowdownMean is the mean ratio of a job's response time to its run time on an empty cluster of unlimited size.
	SlowdownMean float64 `json:"slowdown_mean"`
	SlowdownP95  float64 `json:"slowdown_p95"`
	// SmallJobs counts the small jobs that finished, and SmallJobMeanResponseSeconds is their mean time from
	// submission to end.
	SmallJobs                   int     `json:"small_jobs"`
	SmallJobMeanResponseSeconds float64 `json:"small_job_response_mean_s"`
	// HostLocality and RackLocality are fractions of the tasks that have preferred hosts, or nil if no task has any.
	HostLocality *float64 `json:"host_locality"`
	RackLocality *float64 `json:"rack_locality"`
	// Fairness is Jain's index of the inverse slowdowns. It is 1 if all jobs have the same slowdown.
	Fairness    float64 `json:"fairness"`
	Preemptions int     `json:"preemptions"`
	CoreHours   float64 `json:"core_hours"`
}

// getIdealRunTime returns the job's run time if all tasks of a stage start simultaneously.
func (j *jobState) getIdealRunTime() (total messages.Duration) {
	var longestRunTime messages.Duration
	for _, stage := range j.Stages {
		if stage.WaitsForPrevious {
			total, longestRunTime = total+longestRunTime, 0
		}
		for _, task := range stage.Tasks {
			longestRunTime = max(longestRunTime, task.RunTime)
		}
	}
	return total + longestRunTime
}

func computeMean(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum / float64(max(1, len(values)))
}

// computeQuantile returns the quantile of sortedValues at fraction, by the nearest-rank method.
func computeQuantile(sortedValues []float64, fraction float64) float64 {
	if len(sortedValues) == 0 {
		return 0
	}
	return sortedValues[max(0, int(math.Ceil(fraction*float64(len(sortedValues))))-1)]
}

// isWideJob reports whether j needs more than half of the cluster's cores at once.
func (r *replayer) isWideJob(j *jobState) bool {
	stage := &j.Stages[0]
	size := stage.Size
	if j.IsGang {
		size = size.Times(int64(len(stage.Tasks)))
	}
	return 2*size.CPU > r.cluster.Size.Times(int64(r.cluster.Nodes)).CPU
}

func (r *replayer) computeMetrics(jobs []*jobState) (f Metrics, waitTimes []float64) {
	var slowdowns, smallJobResponses, wideJobWaits, speeds, squares []float64
	var localityTaskCount, hostLocalCount, rackLocalCount int
	for _, j := range jobs {
		localityTaskCount += j.localityTaskCount
		hostLocalCount += j.hostLocalCount
		rackLocalCount += j.rackLocalCount
		f.Preemptions, f.CoreHours = f.Preemptions+j.preemptions, f.CoreHours+j.coreSeconds/3600
		if j.endTime == 0 {
			continue
		}
		submitTime := r.startTime.Add(j.Submit)
		response := j.endTime.Sub(submitTime).Seconds()
		slowdown := max(1, response/max(j.getIdealRunTime(), slowdownFloor).Seconds())
		waitTimes, slowdowns = append(waitTimes, j.startTime.Sub(submitTime).Seconds()), append(slowdowns, slowdown)
		speeds, squares = append(speeds, 1/slowdown), append(squares, 1/slowdown/slowdown)
		if r.isWideJob(j) {
			wideJobWaits = append(wideJobWaits, j.startTime.Sub(submitTime).Seconds())
		}
		if max(j.TaskCount(), len(j.isTaskDone)) <= maxSmallJobTasks {
			smallJobResponses = append(smallJobResponses, response)
		}
	}
	slices.Sort(waitTimes)
	slices.Sort(slowdowns)
	f.Jobs, f.FinishedCount, f.SmallJobs = len(jobs), len(waitTimes), len(smallJobResponses)
	f.SmallJobMeanResponseSeconds = computeMean(smallJobResponses)
	f.WaitMean, f.WaitP50, f.WaitP95 = computeMean(waitTimes), computeQuantile(waitTimes, 0.5),
		computeQuantile(waitTimes, 0.95)
	f.WaitMax, f.WideJobs, f.WideJobWaitMean = computeQuantile(waitTimes, 1), len(wideJobWaits), computeMean(wideJobWaits)
	f.SlowdownMean, f.SlowdownP95 = computeMean(slowdowns), computeQuantile(slowdowns, 0.95)
	if f.FinishedCount > 0 {
		f.Fairness = computeMean(speeds) * computeMean(speeds) / computeMean(squares)
	}
	if localityTaskCount > 0 {
		f.HostLocality = new(float64(hostLocalCount) / float64(localityTaskCount))
		f.RackLocality = new(float64(rackLocalCount) / float64(localityTaskCount))
	}
	return f, waitTimes
}

func (r *replayer) buildReport(workload *trace.Workload) *Report {
	report := &Report{
		SkippedRows: workload.SkippedCount, Skipped: append([]trace.SkippedRow{}, workload.Skips...),
		UnfinishedJobs: []trace.SkippedRow{}, Queues: []QueueReport{},
	}
	jobsByQueue, end := map[messages.QueuePath][]*jobState{}, r.startTime
	for _, j := range r.jobs {
		end = max(end, j.endTime)
		if j.id != 0 {
			jobsByQueue[j.queue] = append(jobsByQueue[j.queue], j)
		}
		if j.isPlacedByRules {
			report.PlacedByRules++
		}
		if j.endTime == 0 && len(report.UnfinishedJobs) < maxListedUnfinishedJobs {
			unfinishedRow := trace.SkippedRow{Row: "job " + messages.Printable(j.Name), Reason: r.explainUnfinishedJob(j)}
			report.UnfinishedJobs = append(report.UnfinishedJobs, unfinishedRow)
		}
	}
	if len(r.usage.changes) > 0 {
		end = max(end, r.usage.changes[len(r.usage.changes)-1].timestamp)
	}
	var waitTimes []float64
	report.Metrics, waitTimes = r.computeMetrics(r.jobs)
	report.MakespanSeconds = end.Sub(r.startTime).Seconds()
	cores := r.cluster.Size.CPU.Cores() * float64(r.cluster.Nodes)
	computeUtilisation := func(f *Metrics) float64 { return min(1, f.CoreHours*3600/cores/max(report.MakespanSeconds, 1e-9)) }
	report.Utilisation = computeUtilisation(&report.Metrics)
	for _, queue := range slices.Sorted(maps.Keys(jobsByQueue)) {
		metrics, _ := r.computeMetrics(jobsByQueue[queue])
		report.Queues = append(report.Queues, QueueReport{queue, metrics, computeUtilisation(&metrics)})
	}
	report.utilisationSeries = r.usage.computeUtilisation(r.startTime, end, cores)
	for i := range plotPoints + 1 {
		report.waitQuantiles = append(report.waitQuantiles, computeQuantile(waitTimes, float64(i)/plotPoints))
	}
	return report
}

func (r *replayer) explainUnfinishedJob(j *jobState) string {
	if j.failureReason != "" {
		return j.failureReason
	}
	if explanation, ok := r.sendRequest(j.id.Address(), &messages.Explain{}).(*messages.Explanation); ok && len(explanation.Reasons) > 0 {
		return explanation.Reasons[0].Message
	}
	return "the job ended before all of its tasks had run"
}

// usageSeries records the number of cores in use over time.
type usageSeries struct{ changes []usageSample }

type usageSample struct {
	timestamp messages.Time
	cores     messages.Millicores
}

func (u *usageSeries) recordChange(changeTime messages.Time, delta messages.Millicores) {
	lastIndex := len(u.changes) - 1
	switch {
	case lastIndex < 0:
		u.changes = append(u.changes, usageSample{changeTime, delta})
	case u.changes[lastIndex].timestamp == changeTime:
		u.changes[lastIndex].cores += delta
	default:
		u.changes = append(u.changes, usageSample{changeTime, u.changes[lastIndex].cores + delta})
	}
}

// computeUtilisation returns the mean fraction of cores in use in each of plotPoints equal intervals from start to
// end.
func (u *usageSeries) computeUtilisation(start, end messages.Time, cores float64) []float64 {
	fractions := make([]float64, plotPoints)
	getPosition := func(sampleTime messages.Time) float64 {
		return plotPoints * float64(sampleTime-start) / float64(max(1, end-start))
	}
	for i := 0; i+1 < len(u.changes); i++ {
		startPosition, endPosition := getPosition(u.changes[i].timestamp), getPosition(u.changes[i+1].timestamp)
		for sliceIndex := int(startPosition); float64(sliceIndex) < min(endPosition, plotPoints); sliceIndex++ {
			fractions[sliceIndex] += (min(endPosition, float64(sliceIndex+1)) - max(startPosition,
				float64(sliceIndex))) * u.changes[i].cores.Cores() / cores
		}
	}
	return fractions
}
