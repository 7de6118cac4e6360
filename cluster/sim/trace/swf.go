package trace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// These constants are the column indices of the Standard Workload Format. A column value of -1 means unknown.
const (
	swfJobNumber           = 0
	swfSubmitTime          = 1
	swfRunTime             = 3
	swfAllocatedProcessors = 4
	swfUsedMemory          = 6
	swfRequestedProcessors = 7
	swfRequestedTime       = 8
	swfRequestedMemory     = 9
	swfStatus              = 10
	swfUser                = 11
	swfGroup               = 12
	swfQueue               = 14
)

// The statuses from swfFirstPartial to swfLastPartial mark one execution of a checkpointed or swapped job.
const (
	swfFirstPartial = 2
	swfLastPartial  = 4
	swfCancelled    = 5
)

// unknownKiBPerProcessor is the memory per processor of a job that specifies no memory. It is small enough never to
// delay a job, and keeps memory shares proportional to cores.
const unknownKiBPerProcessor = 1024

// parseSWFJob parses the fields of one Standard Workload Format row.
func parseSWFJob(fields []string) (Job, error) {
	row, err := parseNumbers(fields, 1)
	if err != nil {
		return Job{}, err
	}
	return newSWFJob(fields[swfJobNumber], row)
}

func newSWFJob(name string, row []float64) (Job, error) {
	runSeconds := row[swfRunTime]
	if row[swfStatus] == swfCancelled && runSeconds <= 0 {
		return Job{}, fmt.Errorf("the job was cancelled before it started (status %d, run time %g s)",
			swfCancelled, runSeconds)
	}
	cores := cmp.Or(max(row[swfAllocatedProcessors], 0), max(row[swfRequestedProcessors], 0))
	if cores < 1 || cores > messages.MaxAmount/float64(messages.Core) {
		return Job{}, fmt.Errorf("invalid processor count: allocated %g, requested %g; expected 1 to %d",
			row[swfAllocatedProcessors], row[swfRequestedProcessors], messages.MaxAmount/messages.Core)
	}
	kibPerCore := cmp.Or(max(row[swfRequestedMemory], 0), max(row[swfUsedMemory], 0), unknownKiBPerProcessor)
	size := messages.Resources{
		CPU: messages.Millicores(cores) * messages.Core,
		Mem: messages.MiB(min(max(1, kibPerCore*cores/1024), messages.MaxAmount)),
	}
	job := Job{
		Name: name, User: messages.UserName(formatNumberedName("user", row[swfUser])),
		Group:  messages.GroupName(formatNumberedName("group", row[swfGroup])),
		Queue:  messages.QueuePath(formatNumberedName("queue", row[swfQueue])),
		Submit: convertDuration(row[swfSubmitTime], time.Second), IsDivisible: true,
		Stages: []Stage{{Size: size, Tasks: []Task{{RunTime: convertDuration(runSeconds, time.Second)}}}},
	}
	if limit := row[swfRequestedTime]; limit > 0 {
		// A job that exceeded its requested time runs to completion, as it did in the trace.
		job.TimeLimit = max(0, convertDuration(max(limit, runSeconds+1), time.Second))
	}
	return job, nil
}

func formatNumberedName(prefix string, number float64) string {
	if number < 0 {
		return ""
	}
	return fmt.Sprintf("%s%.0f", prefix, number)
}

// partialExecutions merges the rows of partial executions by job number. These rows duplicate the job's summary row, so
// they are used only if the summary row is missing.
type partialExecutions map[string]*mergedRow

// mergedRow is a job's first partial execution, with the total run time of all its partial executions.
type mergedRow struct {
	lineNumber int
	values     []float64
}

// addRow merges fields into p if the row is a partial execution, and reports whether the row was merged.
func (p partialExecutions) addRow(lineNumber int, fields []string) bool {
	status, err := strconv.ParseFloat(fields[swfStatus], 64)
	if err != nil || status < swfFirstPartial || status > swfLastPartial {
		return false
	}
	row, err := parseNumbers(fields, 1)
	if err != nil {
		return false
	}
	switch mergedExecution := p[fields[swfJobNumber]]; {
	case mergedExecution != nil:
		mergedExecution.values[swfRunTime] += max(0, row[swfRunTime])
	case len(p) == MaxJobs:
		return false // The row is counted as a job, so the trace eventually exceeds MaxJobs.
	default:
		p[fields[swfJobNumber]] = &mergedRow{lineNumber, row}
	}
	return true
}

func (w *Workload) addUnsummarizedJobs(partials partialExecutions) error {
	for i := range w.Jobs {
		delete(partials, w.Jobs[i].Name)
	}
	compareLineNumbers := func(a, b string) int { return cmp.Compare(partials[a].lineNumber, partials[b].lineNumber) }
	for _, name := range slices.SortedFunc(maps.Keys(partials), compareLineNumbers) {
		job, rowErr := newSWFJob(name, partials[name].values)
		if err := w.addJob("line "+strconv.Itoa(partials[name].lineNumber), job, rowErr); err != nil {
			return err
		}
	}
	return nil
}
