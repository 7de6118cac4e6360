package api

import (
	"context"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addRetryRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/retry", Summary: "Retry the tasks that did not succeed", Access: JobManagers,
	}, s.retryTasks)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/retry-with-dependents",
		Summary: "Retry a job, and the jobs that were cancelled because of it", Access: JobManagers,
	}, s.retryWithDependents)
}

type retryInput struct {
	AppPath
	Tasks      string `query:"tasks" doc:"Task indices, such as 3,5-7. The default is all tasks that did not succeed."`
	ShouldHold bool   `query:"hold" doc:"Also hold the job, so that the tasks start only after its release."`
}

func (s *Server) retryTasks(ctx context.Context, caller *Caller, input *retryInput) (_ Done, err error) {
	scope := messages.RetryScope{ShouldHold: input.ShouldHold}
	if input.Tasks != "" {
		scope.Tasks, err = messages.ParseIndexList(input.Tasks)
		if err != nil {
			return Done{}, err
		}
	}
	return Done{}, s.retryJob(ctx, caller, input.ID.AppID, scope)
}

func (s *Server) retryJob(ctx context.Context, caller *Caller, id messages.AppID, scope messages.RetryScope) error {
	if err := s.checkSubmitPermission(ctx, caller, id); err != nil {
		return err
	}
	if err := s.checkPrerequisites(ctx, id, scope.Tasks); err != nil {
		return err
	}
	_, err := AskOnce[*messages.Done](ctx, s, id.Address(), &messages.Retry{RequestingUser: caller.User, Scope: scope})
	if !HasCode(err, messages.CodeEnded) {
		return err
	}
	state, err := s.History.App(id)
	if err == nil {
		err = s.checkPinnedNode(ctx, state)
	}
	if err == nil {
		_, err = AskOnce[*messages.Done](ctx, s, messages.Queues,
			&messages.RetryArchivedApp{RequestingUser: caller.User, State: *state, Scope: scope})
	}
	return err
}

// checkPrerequisites rejects a retry of job id if its per-task dependencies would cancel every retried task again. The
// applications' parent checks the other dependencies. An empty selection means all tasks.
func (s *Server) checkPrerequisites(ctx context.Context, id messages.AppID, selection messages.IndexList) error {
	job, err := s.GetJob(ctx, id)
	if err != nil || job.Summary.Counts.Failed > 0 && len(selection) == 0 {
		return err
	}
	var prerequisites []*messages.TaskOutcomes
	for _, dependency := range job.Spec.Dependencies {
		if dependency.IsPerTask {
			outcomes, err := Ask[*messages.TaskOutcomes](ctx, s, dependency.App.Address(), &messages.WatchTasks{})
			if err != nil {
				return err
			}
			prerequisites = append(prerequisites, outcomes)
		}
	}
	if len(prerequisites) == 0 {
		return nil
	}
	var failedID messages.AppID
	var blockedCount int
	for query := (messages.ListTasks{State: messages.Cancelled}); ; {
		page, err := s.ListJobTasks(ctx, id, &query)
		if err != nil {
			return err
		}
		for i := range page.Tasks {
			if len(selection) > 0 && !selection.Contains(page.Tasks[i].Index) {
				continue
			}
			failedID = findFailedPrerequisite(&page.Tasks[i], prerequisites)
			if failedID == 0 {
				return nil
			}
			blockedCount++
		}
		query.StartIndex = page.NextIndex
		if page.NextIndex == 0 {
			break
		}
	}
	mayIncludeFailedTask := job.Summary.Counts.Failed > 0 && blockedCount < selection.Count()
	if failedID == 0 || mayIncludeFailedTask {
		return nil
	}
	return messages.Fail(messages.CodeConflict, "cannot retry %s: the prerequisites of its cancelled tasks in %s did "+
		"not succeed, which would cancel them again; run `heddle app retry %[2]s --dependents`", id, failedID)
}

// findFailedPrerequisite returns the id of a job in prerequisites that would cancel task, or zero.
func findFailedPrerequisite(task *messages.Task, prerequisites []*messages.TaskOutcomes) messages.AppID {
	if task.AttemptCount > 0 {
		return 0
	}
	for _, outcomes := range prerequisites {
		hasJobFailed := outcomes.FinalState != 0 && outcomes.FinalState != messages.Succeeded
		if messages.IndexList(outcomes.UnsuccessfulTasks).Contains(task.Index) ||
			hasJobFailed && !messages.IndexList(outcomes.SucceededTasks).Contains(task.Index) {
			return outcomes.App
		}
	}
	return 0
}

// retryWithDependents retries the dependents in order of id, in which every job follows its dependencies. A job that
// has succeeded or has nothing to retry counts as retried, so that the request can be repeated after a partial failure.
func (s *Server) retryWithDependents(ctx context.Context, caller *Caller, input *AppPath) (client.RetryResult, error) {
	result := client.RetryResult{Retried: []client.AppID{}, Skipped: []client.SkippedRetry{}}
	root, err := s.GetJob(ctx, input.ID.AppID)
	if err != nil {
		return result, err
	}
	if summary := &root.Summary; hasTasksToRetry(summary) {
		if err := s.retryJob(ctx, caller, summary.ID, messages.RetryScope{}); err != nil {
			return result, err
		}
		result.Retried = append(result.Retried, ConvertAppID(summary.ID))
	}
	candidateIDs, err := s.listJobsWithFailedDependency(ctx, input.ID.AppID)
	if err != nil {
		return result, err
	}
	isAffected := map[messages.AppID]bool{input.ID.AppID: true}
	dependsOnAffected := func(d messages.Dependency) bool { return isAffected[d.App] && d.RequiresSuccess() }
	for _, id := range candidateIDs {
		job, err := s.GetJob(ctx, id)
		if err != nil {
			return result, err
		}
		if job.Summary.CancellingUser != "" || !slices.ContainsFunc(job.Spec.Dependencies, dependsOnAffected) {
			continue
		}
		isAffected[id] = true
		err = checkManagePermission(ctx, s, caller, job)
		if err == nil {
			err = s.retryJob(ctx, caller, id, messages.RetryScope{})
		}
		if err != nil {
			result.Skipped = append(result.Skipped, client.SkippedRetry{ID: ConvertAppID(id), Reason: err.Error()})
		} else {
			result.Retried = append(result.Retried, ConvertAppID(id))
		}
	}
	if len(result.Retried)+len(result.Skipped) == 0 {
		return result, messages.Fail(messages.CodeConflict,
			"%s has no failed task to retry, and no job was cancelled because of it", input.ID)
	}
	return result, nil
}

func hasTasksToRetry(job *messages.AppSummary) bool {
	if job.State.IsEnded() {
		return job.State != messages.Succeeded
	}
	return !job.HasMaster && job.Counts.Failed+job.Counts.Cancelled > 0
}

// listJobsWithFailedDependency returns the ids above afterID of the jobs that a dependency has cancelled wholly or
// partly, in ascending order.
func (s *Server) listJobsWithFailedDependency(ctx context.Context, afterID messages.AppID) ([]messages.AppID, error) {
	var ids []messages.AppID
	query := messages.ListApps{HasFailedDependency: true, AfterId: afterID, Limit: client.MaxPage}
	for {
		page, err := s.ListJobs(ctx, query, true)
		if err != nil {
			return nil, err
		}
		for i := range page {
			query.BeforeId = page[i].ID
			ids = append(ids, page[i].ID)
		}
		if len(page) < client.MaxPage {
			slices.Reverse(ids)
			return ids, nil
		}
	}
}
