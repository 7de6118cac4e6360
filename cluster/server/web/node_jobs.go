package web

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

// nodeJobsPageSize is the number of rows in each list of a node's page.
const nodeJobsPageSize = 50

// nodeJobs contains one page of a node's tasks and, if the node is lost, one page of the affected jobs.
type nodeJobs struct {
	Tasks []nodeTask `json:"tasks"`
	// NextTask is the parameter from_task of the next page, or empty on the last page.
	NextTask         string        `json:"next_task"`
	AffectedJobs     []affectedJob `json:"affected_jobs"`
	AffectedJobCount int           `json:"affected_job_count"`
}

// jobReference contains only fields that every user may read.
type jobReference struct {
	ID    client.AppID       `json:"id"`
	Name  string             `json:"name"`
	User  messages.UserName  `json:"user"`
	Queue messages.QueuePath `json:"queue"`
	State string             `json:"state"`
}

type nodeTask struct {
	Job       jobReference       `json:"job"`
	Index     messages.TaskIndex `json:"index"`
	Resources client.Resources   `json:"resources"`
	StartTime time.Time          `json:"started"`
}

type affectedJob struct {
	jobReference
	LostTaskCount int `json:"lost_tasks"`
}

// taskCursor is the first task of a page. Its text form is "app-12:3".
type taskCursor struct {
	job   messages.AppID
	index messages.TaskIndex
}

func (c taskCursor) String() string { return c.job.String() + ":" + strconv.Itoa(int(c.index)) }

func parseTaskCursor(cursorText string) (taskCursor, error) {
	if cursorText == "" {
		return taskCursor{}, nil
	}
	jobText, indexText, _ := strings.Cut(cursorText, ":")
	job, jobErr := messages.ParseAppID(jobText)
	index, indexErr := strconv.ParseUint(indexText, 10, 31)
	if jobErr != nil || indexErr != nil {
		return taskCursor{}, messages.Invalid("invalid from_task=%.50q; expected JOB:INDEX, such as app-12:3", cursorText)
	}
	return taskCursor{job, messages.TaskIndex(index)}, nil
}

func (p *UI) getNodeJobs(r *http.Request) (nodeJobs, error) {
	ctx, name := r.Context(), messages.NodeName(r.PathValue("name"))
	page := nodeJobs{Tasks: []nodeTask{}, AffectedJobs: []affectedJob{}}
	if err := messages.CheckName("node", name); err != nil {
		return page, err
	}
	cursor, err := parseTaskCursor(r.URL.Query().Get("from_task"))
	if err != nil {
		return page, err
	}
	jobOffset, err := parseRowOffset(r)
	if err != nil {
		return page, err
	}
	list, err := api.Ask[*messages.NodeList](ctx, p.API, messages.PlannerAt(0), &messages.ListNodes{Name: name})
	if err != nil || len(list.Nodes) == 0 {
		return page, err
	}
	if list.Nodes[0].State == messages.NodeLost {
		if err := p.addAffectedJobs(ctx, &page, name, jobOffset); err != nil {
			return page, err
		}
	}
	err = p.addNodeTasks(ctx, &page, name, list.Apps, cursor)
	return page, err
}

// addNodeTasks adds the tasks of jobIDs that have a container on node, starting at cursor.
func (p *UI) addNodeTasks(
	ctx context.Context, page *nodeJobs, node messages.NodeName, jobIDs []messages.AppID, cursor taskCursor,
) error {
	startIndex, _ := slices.BinarySearch(jobIDs, cursor.job)
	for _, id := range jobIDs[startIndex:] {
		query := messages.ListTasks{Node: node, Limit: int32(nodeJobsPageSize - len(page.Tasks))}
		if id == cursor.job {
			query.StartIndex = cursor.index
		}
		if query.Limit == 0 {
			page.NextTask = taskCursor{job: id}.String()
			return nil
		}
		job, err := p.getJobReference(ctx, id)
		if err != nil {
			return err
		}
		list, err := p.API.ListJobTasks(ctx, id, &query)
		if err != nil {
			return err
		}
		for i := range list.Tasks {
			// The list also has tasks whose containers have not started, and ended tasks if the job has just ended.
			if task := &list.Tasks[i]; task.State == messages.Running {
				attempt := &task.Attempts[len(task.Attempts)-1]
				page.Tasks = append(page.Tasks,
					nodeTask{job, task.Index, api.ConvertResources(attempt.Size), attempt.GrantTime.Std()})
			}
		}
		if list.NextIndex != 0 {
			page.NextTask = taskCursor{id, list.NextIndex}.String()
			return nil
		}
	}
	return nil
}

// addAffectedJobs adds the jobs that lost tasks with node, newest first, starting at the row offset.
func (p *UI) addAffectedJobs(ctx context.Context, page *nodeJobs, node messages.NodeName, offset int) error {
	taskCounts, err := p.lostTasks.getOrLoad(ctx, node, func(context.Context) (map[messages.AppID]int, error) {
		return p.countLostTasks(node)
	})
	if err != nil {
		return err
	}
	ids := slices.Sorted(maps.Keys(taskCounts))
	slices.Reverse(ids)
	page.AffectedJobCount, ids = len(ids), ids[min(offset, len(ids)):]
	for _, id := range ids[:min(nodeJobsPageSize, len(ids))] {
		job, err := p.getJobReference(ctx, id)
		if err != nil {
			return err
		}
		page.AffectedJobs = append(page.AffectedJobs, affectedJob{job, taskCounts[id]})
	}
	return nil
}

// countLostTasks counts, by job, the task attempts that have ended on node since its latest node_lost event.
func (p *UI) countLostTasks(node messages.NodeName) (map[messages.AppID]int, error) {
	lossEvents, err := p.API.History.ListEvents(history.EventQuery{
		Substring: string(messages.EventNodeLost), NewestCount: 1,
		Match: func(event *messages.Event) bool { return event.Kind == messages.EventNodeLost && event.Node == node },
	})
	if err != nil || len(lossEvents) == 0 {
		return nil, err
	}
	taskEvents, err := p.API.History.ListEvents(history.EventQuery{
		Substring: string(node), AfterSequence: lossEvents[0].Sequence,
		Match: func(event *messages.Event) bool {
			return event.Node == node && slices.Contains(attemptEndKinds, event.Kind)
		},
	})
	taskCounts := map[messages.AppID]int{}
	for i := range taskEvents {
		taskCounts[taskEvents[i].App]++
	}
	return taskCounts, err
}

// attemptEndKinds are the kinds of event that report the end of one container.
var attemptEndKinds = []messages.EventKind{"task_ended", "preempted", "refused"}

// getJobReference returns only the ID of a job that the history no longer retains.
func (p *UI) getJobReference(ctx context.Context, id messages.AppID) (jobReference, error) {
	job, err := p.API.GetJob(ctx, id)
	if api.HasCode(err, messages.CodeNotFound) {
		return jobReference{ID: api.ConvertAppID(id)}, nil
	} else if err != nil {
		return jobReference{}, err
	}
	summary := &job.Summary
	return jobReference{api.ConvertAppID(id), summary.Name, summary.User, summary.Queue, summary.State.String()}, nil
}
