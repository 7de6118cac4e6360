// Package trace reads recorded workloads: Standard Workload Format, SWIM, YARN's SLS and Rumen, and
// Heddle's own history. It is internal.
package trace

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/messages"
)

// These constants limit the size of a trace.
const (
	MaxJobs  = 2_000_000
	MaxTasks = 20_000_000
	// maxRowBytes limits one line of a tabular trace, and maxObjectBytes one job of a JSON trace.
	maxRowBytes    = 64 << 10
	maxObjectBytes = 256 << 20
	// MaxStages limits the number of stages in one job.
	MaxStages = 8
	// maxListedSkips limits the length of Workload.Skips. All skipped rows are counted.
	maxListedSkips = 100
)

// Workload is a list of jobs sorted by submit time, with the first at time zero.
type Workload struct {
	Format string
	Jobs   []Job
	// SkippedCount counts the invalid rows, and Skips lists the first maxListedSkips of them.
	SkippedCount int
	Skips        []SkippedRow
	taskCount    int
	hosts        map[string]Host
}

// SkippedRow identifies an invalid row and the reason why it was skipped.
type SkippedRow struct {
	Row    string `json:"row"`
	Reason string `json:"reason"`
}

// Job is one job of a trace.
type Job struct {
	Name     string
	User     messages.UserName
	Group    messages.GroupName
	Queue    messages.QueuePath
	Priority messages.Priority
	Submit   messages.Duration
	// TimeLimit is each task's time limit, or zero for none.
	TimeLimit   messages.Duration
	MaxParallel int32
	IsGang      bool
	// IsDivisible allows the job's single task to be split into a gang if it is larger than a node.
	IsDivisible bool
	Stages      []Stage
}

// Stage is a group of tasks of equal size.
type Stage struct {
	Size  messages.Resources
	Tasks []Task
	// WaitsForPrevious makes the stage start only after all earlier stages have ended.
	WaitsForPrevious bool
}

// Task is one task's run time and the hosts that store its input.
type Task struct {
	RunTime messages.Duration
	Hosts   []Host
}

// Host identifies a machine of the trace. A replay maps it to one of its nodes.
type Host uint32

func (w *Workload) recordSkippedRow(row string, reason error) {
	w.SkippedCount++
	if len(w.Skips) < maxListedSkips {
		w.Skips = append(w.Skips, SkippedRow{Row: row, Reason: messages.Printable(reason.Error())})
	}
}

var errTooLarge = fmt.Errorf("the trace exceeds the limit of %d jobs or %d tasks; split the file", MaxJobs, MaxTasks)

// addJob appends job, or records row as skipped if rowErr is set or job is invalid.
func (w *Workload) addJob(row string, job Job, rowErr error) error {
	rowErr = cmp.Or(rowErr, job.validate())
	if rowErr != nil {
		w.recordSkippedRow(row, rowErr)
		return nil
	}
	w.taskCount += job.TaskCount()
	if len(w.Jobs) == MaxJobs || w.taskCount > MaxTasks {
		return errTooLarge
	}
	w.Jobs = append(w.Jobs, job)
	return nil
}

// TaskCount returns the number of tasks in all stages.
func (j *Job) TaskCount() (count int) {
	for i := range j.Stages {
		count += len(j.Stages[i].Tasks)
	}
	return count
}

func (j *Job) validate() error {
	j.User = cmp.Or(j.User, "user")
	switch count := j.TaskCount(); {
	case count == 0:
		return errors.New("the job has 0 executed tasks, expected at least 1")
	case count > messages.MaxTasks:
		return fmt.Errorf("the job has %d tasks (limit %d)", count, messages.MaxTasks)
	case len(j.Stages) > MaxStages:
		return fmt.Errorf("the job has %d distinct task sizes (limit %d)", len(j.Stages), MaxStages)
	case j.Submit < 0 || j.Submit > messages.MaxDuration:
		return fmt.Errorf("the submit time of job %.40q is missing or outside the range 0s to 100 years", j.Name)
	}
	for _, stage := range j.Stages {
		if err := stage.Size.Check(); err != nil {
			return err
		}
		for index, task := range stage.Tasks {
			if task.RunTime < 0 || task.RunTime > messages.MaxDuration {
				return fmt.Errorf("the run time of task %d is missing or outside the range 0s to 100 years", index)
			}
		}
	}
	return messages.CheckName("user", j.User)
}

// addTask appends task to the stage with the same size and phase, creating that stage if necessary.
func (j *Job) addTask(size messages.Resources, waitsForPrevious bool, task Task) {
	secondPhaseIndex := slices.IndexFunc(j.Stages, func(s Stage) bool { return s.WaitsForPrevious })
	startIndex := 0
	if waitsForPrevious {
		startIndex = secondPhaseIndex
		if secondPhaseIndex < 0 {
			startIndex = len(j.Stages)
		}
	}
	for i := startIndex; i < len(j.Stages); i++ {
		if j.Stages[i].Size == size {
			j.Stages[i].Tasks = append(j.Stages[i].Tasks, task)
			return
		}
	}
	if len(j.Stages) <= MaxStages {
		j.Stages = append(j.Stages, Stage{Size: size, Tasks: []Task{task}, WaitsForPrevious: waitsForPrevious && secondPhaseIndex < 0})
	}
}

func (w *Workload) internHost(name string) Host {
	name = name[strings.LastIndexByte(name, '/')+1:]
	host, isKnown := w.hosts[name]
	if !isKnown {
		host = Host(len(w.hosts))
		w.hosts[name] = host
	}
	return host
}

// convertDuration returns amount times unit, or -1 if the result is out of range.
func convertDuration(amount float64, unit messages.Duration) messages.Duration {
	if nanoseconds := amount * float64(unit); nanoseconds >= 0 && nanoseconds <= float64(messages.MaxDuration) {
		return messages.Duration(nanoseconds)
	}
	return -1
}

// Read parses a trace in any supported format, which it detects from the content of file.
func Read(file io.Reader) (*Workload, error) {
	reader := bufio.NewReaderSize(textfile.NewReader(file), maxRowBytes)
	start, _ := reader.Peek(maxRowBytes) // A read error recurs when the file is parsed.
	w := &Workload{hosts: map[string]Host{}}
	readTrace := w.readTable
	start = bytes.TrimSpace(start)
	if len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		readTrace = w.readJSON
	}
	if err := readTrace(reader); err != nil {
		return nil, err
	}
	if len(w.Jobs) == 0 {
		cause := "the file has no rows"
		if len(w.Skips) > 0 {
			cause = w.Skips[0].Row + ": " + w.Skips[0].Reason
		}
		return nil, fmt.Errorf("the trace has no valid job (%s); pass an uncompressed trace in SWF, SWIM, "+
			"SLS or Rumen format, "+
			"or one from `heddle app export`", cause)
	}
	slices.SortStableFunc(w.Jobs, func(a, b Job) int { return cmp.Compare(a.Submit, b.Submit) })
	firstSubmitTime := w.Jobs[0].Submit
	for i := range w.Jobs {
		w.Jobs[i].Submit -= firstSubmitTime
	}
	return w, nil
}
