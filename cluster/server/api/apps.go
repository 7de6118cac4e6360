package api

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// longPollTimeout is how long a request waits for a change before it responds with the current state.
	longPollTimeout = 20 * time.Second
	// busyPollInterval is the delay between queries to a job whose task counts change continuously.
	busyPollInterval = 20 * time.Millisecond
)

func (s *Server) addAppRoutes() {
	s.addAppListRoutes()
	Handle(s, Route{Pattern: "GET /v1/apps/{id}", Summary: "Describe a job", Access: JobViewers}, s.showApp)
	Handle(s, Route{Pattern: "GET /v1/apps/{id}/tasks", Summary: "List a job's tasks", Access: JobViewers}, s.listTasks)
	Handle(s, Route{
		Pattern: "GET /v1/apps/{id}/why", Summary: "Explain why a job is pending", Access: JobViewers,
	}, s.explainApp)
	Handle(s, Route{
		Pattern: "GET /v1/apps/{id}/wait", Summary: "Wait up to 20 seconds for a job to end", Access: JobViewers,
	}, s.waitForEnd)
	Handle(s, Route{
		Pattern: "GET /v1/apps/{id}/change",
		Summary: "Wait up to 20 seconds for a job's state or task counts to change", Access: JobViewers,
	}, s.waitForChange)
}

// AppPath is the path parameter of a route for one job. Other inputs embed it.
type AppPath struct {
	ID appParameter `path:"id" doc:"A job's id, such as app-12."`
}

// appParameter parses a job ID in a path or query.
type appParameter struct{ messages.AppID }

func (p *appParameter) UnmarshalText(text []byte) (err error) {
	p.AppID, err = messages.ParseAppID(string(text))
	return err
}

// stateParameter parses a job or task state in a query.
type stateParameter struct{ messages.State }

func (p *stateParameter) UnmarshalText(text []byte) (err error) {
	p.State, err = messages.ParseState(string(text))
	return err
}

// Paging is embedded in the input of a paginated route.
type Paging struct {
	Limit int32 `query:"limit" default:"100" minimum:"1" maximum:"1000" doc:"The maximum number of items in a page."`
}

func (s *Server) showApp(ctx context.Context, caller *Caller, input *AppPath) (client.AppDetail, error) {
	job, err := s.GetJob(ctx, input.ID.AppID)
	if err != nil {
		return client.AppDetail{}, err
	}
	detail := ConvertAppDetail(job, caller)
	if !job.Summary.State.IsEnded() && job.Summary.Counts.Pending > 0 && detail.WaitReason == "" {
		detail.WaitReason, err = s.getBudgetWaitReason(ctx, input.ID.AppID)
	}
	return detail, err
}

// getBudgetWaitReason returns the wait reason from the listing, because a job's actor does not know the budgets.
func (s *Server) getBudgetWaitReason(ctx context.Context, id messages.AppID) (string, error) {
	list, err := Ask[*messages.AppList](ctx, s, messages.Apps, &messages.ListApps{AfterId: id - 1, BeforeId: id + 1})
	if err != nil || len(list.Apps) == 0 || list.Apps[0].Listing == nil {
		return "", err
	}
	if reason := list.Apps[0].Listing.WaitReason; reason == messages.ReasonBudget || reason == messages.ReasonGPUBudget {
		return string(reason), nil
	}
	return "", nil
}

type tasksInput struct {
	AppPath
	State         stateParameter `query:"state"`
	IsStartedOnly bool           `query:"started" doc:"List only the tasks that have had an attempt."`
	Indices       string         `query:"tasks" doc:"Task indices, such as 3,5-7. The default is all tasks."`
	StartIndex    int32          `query:"from" minimum:"0" doc:"The first task index, such as the next field of the previous page."`
	Paging
}

func (s *Server) listTasks(ctx context.Context, caller *Caller, input *tasksInput) (_ client.TaskPage, err error) {
	var indices messages.IndexList
	if input.Indices != "" {
		indices, err = messages.ParseIndexList(input.Indices)
		if err != nil {
			return client.TaskPage{}, err
		}
	}
	list, err := s.ListJobTasks(ctx, input.ID.AppID, &messages.ListTasks{
		StartIndex: messages.TaskIndex(input.StartIndex), Limit: input.Limit, State: input.State.State,
		IsGrantedOnly: input.IsStartedOnly, IncludesCommands: true, Indices: indices,
	})
	if err != nil {
		return client.TaskPage{}, err
	}
	job, err := s.GetJob(ctx, input.ID.AppID)
	if err != nil {
		return client.TaskPage{}, err
	}
	tasks := mapSlice(list.Tasks, func(t *messages.Task) client.Task { return ConvertTask(t, job, caller) })
	if caller.IsOwnerOrAdmin(job.Summary.User) {
		setTaskCommands(tasks, &job.Spec, list.Commands)
	}
	return client.TaskPage{Tasks: tasks, Next: int32(list.NextIndex)}, nil
}

// setTaskCommands sets each task's command: its element of lines if the job has a commands file, or else the job's.
func setTaskCommands(tasks []client.Task, spec *messages.JobSpec, lines []string) {
	job := ConvertJobSpec(spec)
	commonCommand := job.FormatCommand()
	for i := range tasks {
		isWorker := spec.HasMaster && tasks[i].Index > 0
		if i < len(lines) {
			tasks[i].Command = lines[i]
		} else if !isWorker {
			tasks[i].Command = commonCommand
		}
	}
}

type explainInput struct {
	AppPath
	OmitsEstimate bool `query:"reasons_only" doc:"Omit the estimated start, which is expensive to compute."`
}

func (s *Server) explainApp(ctx context.Context, _ *Caller, input *explainInput) (client.Explanation, error) {
	id := input.ID.AppID
	request := &messages.Explain{App: id, OmitsEstimate: input.OmitsEstimate}
	explanation, err := Ask[*messages.Explanation](ctx, s, id.Address(), request)
	if err != nil && !HasCode(err, messages.CodeEnded) {
		return client.Explanation{}, err
	}
	summary, err := s.pollSummary(ctx, id, &messages.AwaitApp{})
	if err != nil {
		return client.Explanation{}, err
	}
	if summary.Cause == messages.CauseDependency {
		explanation, err = s.explainFailedDependencies(ctx, id)
	}
	return convertExplanation(cmp.Or(explanation, &messages.Explanation{}), summary.State), err
}

type waitForChangeInput struct {
	AppPath
	KnownVersion string `query:"from" doc:"The version in the previous response. If omitted, the response is immediate."`
}

func (s *Server) waitForChange(ctx context.Context, _ *Caller, input *waitForChangeInput) (client.App, error) {
	var lastSeen messages.AwaitApp
	c := &lastSeen.Counts
	_, err := fmt.Sscanf(input.KnownVersion, versionFormat, &lastSeen.State, &c.Pending, &c.Running, &c.Succeeded, &c.Failed,
		&c.Cancelled)
	if err != nil && input.KnownVersion != "" {
		return client.App{}, messages.Invalid(
			"from=%.100q is not a job's version; pass the version in the previous response, or omit it", input.KnownVersion,
		)
	}
	return s.waitForSummary(ctx, input.ID.AppID, &lastSeen, func(*messages.AppSummary) bool { return true })
}

func (s *Server) waitForEnd(ctx context.Context, _ *Caller, input *AppPath) (client.App, error) {
	return s.waitForSummary(ctx, input.ID.AppID, &messages.AwaitApp{}, func(job *messages.AppSummary) bool {
		return job.State.IsEnded()
	})
}

// waitForSummary returns the first changed summary that satisfies condition, or the current one after longPollTimeout.
func (s *Server) waitForSummary(
	ctx context.Context, id messages.AppID, lastSeen *messages.AwaitApp, condition func(*messages.AppSummary) bool,
) (client.App, error) {
	pollContext, cancel := context.WithTimeout(ctx, longPollTimeout)
	defer cancel()
	if lastSeen.State.IsEnded() {
		lastSeen = &messages.AwaitApp{}
	}
	for {
		job, err := s.pollSummary(pollContext, id, lastSeen)
		hasTimedOut := pollContext.Err() != nil
		if hasTimedOut {
			job, err = s.pollSummary(ctx, id, &messages.AwaitApp{})
		}
		if err != nil {
			return client.App{}, err
		}
		if hasTimedOut || condition(job) {
			return ConvertApp(job), nil
		}
		if lastSeen.State != 0 && job.Counts.Pending+job.Counts.Running > 10 {
			time.Sleep(busyPollInterval)
		}
		lastSeen = &messages.AwaitApp{State: job.State, Counts: job.Counts}
	}
}
