package trace

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	exportVersion = 1
	// exportBatchSize bounds the number of jobs whose tasks are in memory.
	exportBatchSize = 256
)

// ExportedJob is one ended job of a cluster's history, without its command or environment.
type ExportedJob struct {
	Version     int             `json:"heddle_trace"`
	ID          client.AppID    `json:"id"`
	User        string          `json:"user"`
	Queue       string          `json:"queue"`
	Priority    int32           `json:"priority,omitempty"`
	SubmitTime  time.Time       `json:"submitted"`
	Timeout     client.Duration `json:"timeout,omitempty"`
	MaxParallel int32           `json:"max_parallel,omitempty"`
	IsGang      bool            `json:"gang,omitempty"`
	Groups      []ExportedTasks `json:"tasks"`
}

// ExportedTasks is a group of consecutive tasks of one size. Seconds lists the run time of each task's last attempt.
type ExportedTasks struct {
	Resources client.Resources `json:"resources"`
	Seconds   []float64        `json:"seconds"`
}

// Export writes to output one JSON line for each ended job submitted at or after startTime, newest first.
func Export(ctx context.Context, c *client.Client, startTime time.Time, output io.Writer) (jobCount int, err error) {
	var ids []client.AppID
	for app, err := range c.StreamApps(ctx, client.AppQuery{All: true, Since: startTime}) {
		if err != nil {
			return 0, err
		}
		if app.State.Ended() && app.Started != nil && !app.Submitted.Before(startTime) {
			ids = append(ids, app.ID)
		}
	}
	encoder := json.NewEncoder(output)
	for batch := range slices.Chunk(ids, exportBatchSize) {
		records, err := parallel.Map(ctx, batch, func(ctx context.Context, id client.AppID) (*ExportedJob, error) {
			record, err := exportJob(ctx, c, id)
			if client.CodeOf(err) == client.CodeNotFound {
				return nil, nil //nolint:nilnil // The job was evicted from the history after it was listed.
			}
			return record, err
		})
		if err != nil {
			return jobCount, err
		}
		for _, record := range slices.DeleteFunc(records, func(record *ExportedJob) bool { return record == nil }) {
			if err := encoder.Encode(record); err != nil {
				return jobCount, err
			}
			jobCount++
		}
	}
	return jobCount, nil
}

func exportJob(ctx context.Context, c *client.Client, id client.AppID) (*ExportedJob, error) {
	app, err := c.App(ctx, id)
	if err != nil {
		return nil, err
	}
	record := &ExportedJob{
		Version: exportVersion, ID: id, User: app.User, Queue: app.Queue, Priority: app.Priority, SubmitTime: app.Submitted,
		Timeout: app.Job.Timeout, MaxParallel: app.Job.MaxParallel, IsGang: app.Job.Gang,
	}
	for task, err := range c.Tasks(ctx, id, client.TaskQuery{Limit: client.MaxPage}) {
		if err != nil {
			return nil, err
		}
		if task.Started == nil || task.Ended == nil {
			continue
		}
		lastIndex := len(record.Groups) - 1
		if lastIndex < 0 || record.Groups[lastIndex].Resources.String() != task.Resources.String() {
			record.Groups = append(record.Groups, ExportedTasks{Resources: task.Resources})
		}
		group := &record.Groups[len(record.Groups)-1]
		group.Seconds = append(group.Seconds, max(0, task.Ended.Sub(*task.Started).Round(time.Millisecond).Seconds()))
	}
	return record, nil
}

func (e *ExportedJob) convertToJob() (Job, error) {
	job := Job{
		Name: string(e.ID), User: messages.UserName(e.User), Queue: messages.QueuePath(e.Queue), Priority: messages.Priority(e.Priority),
		Submit: e.SubmitTime.Sub(time.Unix(0, 0)), MaxParallel: e.MaxParallel, IsGang: e.IsGang,
	}
	if limit := time.Duration(e.Timeout); limit != messages.Never {
		job.TimeLimit = limit
	}
	var largestSize messages.Resources
	sizes := make([]messages.Resources, len(e.Groups))
	for i, group := range e.Groups {
		cores, err := messages.ConvertCores(group.Resources.CPU)
		if err != nil {
			return Job{}, err
		}
		size := messages.Resources{CPU: cores, Mem: messages.MiB(group.Resources.MemMiB), GPU: group.Resources.GPU}
		for name, amount := range group.Resources.Custom {
			if err := messages.CheckName("resource", name); err != nil {
				return Job{}, fmt.Errorf("invalid task size: %w", err)
			}
			size = size.With(messages.ResourceName(name), amount)
		}
		sizes[i], largestSize = size, largestSize.Max(size)
		if err := largestSize.Check(); err != nil {
			return Job{}, fmt.Errorf("invalid task size: %w", err)
		}
	}
	for i, group := range e.Groups {
		if e.IsGang || e.MaxParallel > 0 {
			sizes[i] = largestSize // A replay applies Gang and MaxParallel only to a job with a single task size.
		}
		for _, seconds := range group.Seconds {
			job.addTask(sizes[i], false, Task{RunTime: convertDuration(seconds, time.Second)})
		}
	}
	return job, nil
}
