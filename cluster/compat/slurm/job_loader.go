package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os/user"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
	"github.com/heddle-scheduler/heddle/messages"
)

var errInvalidJobID = errors.New("Invalid job id specified") //nolint:staticcheck // Tools match Slurm's text.

// jobLoader builds the records of a listing. It fetches a job's tasks and settings only when a field needs them.
type jobLoader struct {
	ctx    context.Context
	client *client.Client
	now    time.Time
	// expandsGroups gives each array element its own record, even if it has not started.
	expandsGroups bool
	// startEstimates is set by loadStartEstimates.
	startEstimates map[client.AppID]*time.Time

	tasks    map[client.AppID][]client.Task
	details  map[client.AppID]*client.AppDetail
	accounts map[string]*user.User
	// err is the first error of getTasks or getDetail. The caller checks it after it has used the records.
	err error
}

func (call *invocation) newJobLoader(ctx context.Context) *jobLoader {
	return &jobLoader{
		ctx: ctx, client: call.client, now: time.Now(),
		tasks: map[client.AppID][]client.Task{}, details: map[client.AppID]*client.AppDetail{},
		accounts: map[string]*user.User{},
	}
}

func (l *jobLoader) getTasks(app *client.App) []client.Task {
	if _, isLoaded := l.tasks[app.ID]; !isLoaded {
		l.tasks[app.ID] = slices.Collect(l.iterateTasks(app, 0, math.MaxInt32))
	}
	return l.tasks[app.ID]
}

// iterateTasks yields the tasks of app whose indices are between firstIndex and lastIndex inclusive.
func (l *jobLoader) iterateTasks(app *client.App, firstIndex, lastIndex int32) iter.Seq[client.Task] {
	return func(yield func(client.Task) bool) {
		query := client.TaskQuery{From: firstIndex, Limit: min(int(lastIndex-firstIndex)+1, client.MaxPage)}
		for task, err := range l.client.Tasks(l.ctx, app.ID, query) {
			l.err = cmp.Or(l.err, err)
			if err != nil || task.Index > lastIndex || !yield(task) || task.Index == lastIndex {
				return
			}
		}
	}
}

func (l *jobLoader) getDetail(app *client.App) *client.AppDetail {
	if l.details[app.ID] == nil {
		l.details[app.ID] = &client.AppDetail{}
		if l.err == nil {
			*l.details[app.ID], l.err = l.client.App(l.ctx, app.ID)
		}
	}
	return l.details[app.ID]
}

// maxStartEstimates limits the estimates of one listing, as Slurm's bf_max_job_test does. Each simulates the jobs
// ahead, so the planner's work for all of them would be quadratic.
const maxStartEstimates = 500

// loadStartEstimates estimates the start of the first pending jobs of records.
func (l *jobLoader) loadStartEstimates(records []*jobRecord) error {
	l.startEstimates = map[client.AppID]*time.Time{}
	for _, r := range records {
		if _, isLoaded := l.startEstimates[r.app.ID]; isLoaded || r.state != statePending {
			continue
		}
		explanation, err := l.client.Why(l.ctx, r.app.ID)
		l.startEstimates[r.app.ID] = explanation.EstimatedStart
		if err != nil || len(l.startEstimates) == maxStartEstimates {
			return err
		}
	}
	return nil
}

// loadReferences returns the records of the jobs and elements that references name and that exist.
func (l *jobLoader) loadReferences(references []syntax.JobReference) (records []*jobRecord, err error) {
	fetchDetail := func(ctx context.Context, reference syntax.JobReference) (client.AppDetail, error) {
		detail, err := l.client.App(ctx, reference.Job.GetAppID())
		if client.CodeOf(err) == client.CodeNotFound {
			return client.AppDetail{}, nil
		}
		return detail, err
	}
	details, err := parallel.Map(l.ctx, references, fetchDetail)
	if err != nil {
		return nil, err
	}
	for index := range details {
		if detail := &details[index]; detail.ID != "" && l.err == nil {
			l.details[detail.ID] = detail
			records = l.appendRecords(records, &detail.App, references[index].Indices)
		}
	}
	return records, l.err
}

// loadReference returns the records of the job or the elements that reference names, or errInvalidJobID.
func (l *jobLoader) loadReference(reference syntax.JobReference) ([]*jobRecord, error) {
	records, err := l.loadReferences([]syntax.JobReference{reference})
	if err == nil && len(records) == 0 {
		return nil, errInvalidJobID
	}
	return records, err
}

// loadRecords returns the records that references name and that exist, or without references those that query selects.
// They are in ascending order of job id.
func (l *jobLoader) loadRecords(references []syntax.JobReference, query client.AppQuery) ([]*jobRecord, error) {
	if len(references) > 0 {
		return l.loadReferences(mergeReferences(references))
	}
	var records []*jobRecord
	for app, err := range l.client.StreamApps(l.ctx, query) {
		if err != nil {
			return nil, err
		}
		recordCount := len(records)
		records = l.appendRecords(records, &app, nil)
		slices.Reverse(records[recordCount:])
	}
	slices.Reverse(records)
	return records, l.err
}

// mergeReferences returns one reference for each job, in ascending order.
func mergeReferences(references []syntax.JobReference) []syntax.JobReference {
	compareJobs := func(a, b syntax.JobReference) int { return cmp.Compare(a.Job, b.Job) }
	var merged []syntax.JobReference
	for _, reference := range slices.SortedFunc(slices.Values(references), compareJobs) {
		if len(merged) == 0 || merged[len(merged)-1].Job != reference.Job {
			reference.Indices = slices.Clone(reference.Indices)
			merged = append(merged, reference)
			continue
		}
		previousReference := &merged[len(merged)-1]
		if previousReference.Indices == nil || reference.Indices == nil {
			previousReference.Indices = nil
		} else {
			previousReference.Indices = append(previousReference.Indices, reference.Indices...)
		}
	}
	for _, reference := range merged {
		slices.Sort(reference.Indices)
	}
	return merged
}

// isArray reports whether each task of app is presented as a Slurm job.
func isArray(app *client.App) bool {
	return app.Array != "" || app.Counts.Total() > 1 && !app.Gang && !app.Master
}

// appendRecords appends the records of app. Unless selectedIndices is nil, it appends only those array elements.
func (l *jobLoader) appendRecords(
	records []*jobRecord, app *client.App, selectedIndices []syntax.ArrayIndex,
) []*jobRecord {
	id := syntax.ConvertAppID(app.ID)
	if !isArray(app) {
		if selectedIndices != nil {
			return records
		}
		state := convertState(app.State, app.Cause)
		if state == stateRunning && app.Counts.Running == 0 && app.Counts.Pending > 0 {
			state = statePending // The job has been requeued.
		}
		return append(records, &jobRecord{loader: l, app: app, id: id, state: state})
	}
	groups := map[jobState][]syntax.ArrayIndex{}
	for task := range l.iterateElements(app, selectedIndices) {
		index, state := syntax.ArrayIndex(task.Index), convertState(task.State, task.Cause)
		if _, isSelected := slices.BinarySearch(selectedIndices, index); !isSelected && selectedIndices != nil {
			continue
		}
		if task.Attempts == 0 && state != stateRunning && !l.expandsGroups && selectedIndices == nil {
			groups[state] = append(groups[state], index)
			continue
		}
		record := jobRecord{loader: l, app: app, id: id, state: state, indices: []syntax.ArrayIndex{index}}
		record.task = new(task)
		records = append(records, &record)
	}
	for _, state := range listJobStates() {
		if indices := groups[state]; indices != nil {
			records = append(records, &jobRecord{
				loader: l, app: app, id: id, state: state, indices: indices, isGroup: true,
			})
		}
	}
	return records
}

// iterateElements yields at least the tasks of an array that have selectedIndices, or all if that is nil. It requests
// no pending task without an attempt, because an array may have millions.
func (l *jobLoader) iterateElements(app *client.App, selectedIndices []syntax.ArrayIndex) iter.Seq[client.Task] {
	if selectedIndices != nil {
		return l.iterateTasks(app, int32(selectedIndices[0]), int32(selectedIndices[len(selectedIndices)-1]))
	}
	if app.Counts.Pending == 0 || app.Master {
		return l.iterateTasks(app, 0, math.MaxInt32)
	}
	return func(yield func(client.Task) bool) {
		indices, err := messages.ParseIndexList(cmp.Or(app.Array, fmt.Sprint("0-", app.Counts.Total()-1)))
		l.err = cmp.Or(l.err, err)
		changedTasks := l.loadChangedTasks(app)
		for index := range indices.All() {
			task := client.Task{Index: int32(index), State: client.Pending}
			if changedTask := changedTasks[task.Index]; changedTask != nil {
				task = *changedTask
			}
			if l.err != nil || !yield(task) {
				return
			}
		}
	}
}

// loadChangedTasks returns, by index, the tasks of app that have had an attempt or were cancelled.
func (l *jobLoader) loadChangedTasks(app *client.App) map[int32]*client.Task {
	tasks := map[int32]*client.Task{}
	addTasks := func(query client.TaskQuery) {
		query.Limit = client.MaxPage
		for task, err := range l.client.Tasks(l.ctx, app.ID, query) {
			l.err, tasks[task.Index] = cmp.Or(l.err, err), &task
		}
	}
	if app.Started != nil || app.Counts.Pending < app.Counts.Total() {
		addTasks(client.TaskQuery{Started: true})
	}
	if app.Counts.Cancelled > 0 {
		addTasks(client.TaskQuery{State: client.Cancelled})
	}
	return tasks
}
