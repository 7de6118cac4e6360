package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/application"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

// Access rules for routes whose path has a job's {id}.
var (
	// JobViewers grants read access to a job, except for its command, environment and output.
	JobViewers = Access{description: "any user, and the job's master", allowsMasters: true}
	// JobReaders grants read access to every field and the output of a job.
	JobReaders = newJobAccess("the job's owner and master, and admins", true,
		func(_ context.Context, _ *Server, caller *Caller, job *messages.AppDetail) error {
			return requirePermission(caller.IsOwnerOrAdmin(job.Summary.User), job, "only they and admins may read its output")
		})
	// JobManagers grants permission to modify a job.
	JobManagers = newJobAccess("the job's owner, its queue's administrators, and admins", false, checkManagePermission)
)

// newJobAccess returns a rule that applies checkAccess to the job in the path. Admins pass without a job lookup.
func newJobAccess(
	description string, allowsMasters bool, checkAccess func(context.Context, *Server, *Caller, *messages.AppDetail) error,
) Access {
	return Access{description: description, allowsMasters: allowsMasters,
		checkAccess: func(s *Server, r *http.Request, caller *Caller) error {
			id, err := messages.ParseAppID(r.PathValue("id"))
			if err != nil || caller.IsAdmin {
				return err
			}
			job, err := s.GetJob(r.Context(), id)
			if err != nil {
				return err
			}
			return checkAccess(r.Context(), s, caller, job)
		}}
}

// CheckManagePermission applies the rule JobManagers outside a route.
func (s *Server) CheckManagePermission(ctx context.Context, caller *Caller, job *messages.AppDetail) error {
	return checkManagePermission(ctx, s, caller, job)
}

func checkManagePermission(ctx context.Context, s *Server, caller *Caller, job *messages.AppDetail) error {
	if caller.IsOwnerOrAdmin(job.Summary.User) {
		return nil
	}
	isAdministrator, err := s.administersQueue(ctx, caller, job.Summary.Queue)
	if err != nil {
		return err
	}
	return requirePermission(isAdministrator, job, "only they, its queue's administrators and admins may change it")
}

func (s *Server) administersQueue(ctx context.Context, caller *Caller, path messages.QueuePath) (bool, error) {
	config, err := Ask[*messages.Config](ctx, s, messages.Queues, &messages.GetConfig{})
	return err == nil && caller.MayAdminister(config.GetChain(path)), err
}

func requirePermission(isAllowed bool, job *messages.AppDetail, rule string) error {
	if isAllowed {
		return nil
	}
	return messages.Fail(messages.CodeForbidden, "%s belongs to %s; %s", job.Summary.ID, job.Summary.User, rule)
}

// IsOwnerOrAdmin reports whether the caller is user or an admin.
func (c *Caller) IsOwnerOrAdmin(user messages.UserName) bool { return c.IsAdmin || c.User == user }

// GetJob returns the details of a live or ended job.
func (s *Server) GetJob(ctx context.Context, id messages.AppID) (*messages.AppDetail, error) {
	job, err := queryJob(ctx, s, id, &messages.ShowApp{}, func(job *history.StoredJob) *messages.AppDetail {
		return application.BuildDetail(job.Header)
	})
	if err == nil {
		redactMessage(ctx, &job.Summary)
	}
	return job, err
}

// redactMessage replaces a job message that contains paths or a master's own text, unless the caller is the owner or
// an admin.
func redactMessage(ctx context.Context, job *messages.AppSummary) {
	caller := GetCaller(ctx)
	switch {
	case caller == nil || caller.IsOwnerOrAdmin(job.User):
	case hasPrivateMessage(job.Cause):
		job.Message = publicMessages[job.Cause]
	case job.MasterOutcome != 0 && job.State.IsEnded():
		job.Message = messages.DefaultFinishMessage
	}
}

// publicMessages maps a cause to the text that replaces a job message containing paths.
var publicMessages = map[messages.Cause]string{
	messages.CauseLaunchFailed:     "a task could not be launched",
	messages.CauseMissingDirectory: "a task left files on a node that lacks the submit directory",
}

func hasPrivateMessage(cause messages.Cause) bool { return publicMessages[cause] != "" }

// ListJobTasks returns the tasks that match query, for a live or ended job.
func (s *Server) ListJobTasks(ctx context.Context, id messages.AppID, query *messages.ListTasks) (*messages.TaskList, error) {
	return queryJob(ctx, s, id, query, func(job *history.StoredJob) *messages.TaskList {
		return application.ListArchivedTasks(job.Header, job, query)
	})
}

// queryJob sends request to the job's actor or, if the job is archived, builds the response from the history with
// readJob.
func queryJob[Response messages.Message](
	ctx context.Context, s *Server, id messages.AppID, request messages.Message,
	readJob func(*history.StoredJob) Response,
) (Response, error) {
	response, err := Ask[Response](ctx, s, id.Address(), request)
	if !HasCode(err, messages.CodeEnded) {
		return response, err
	}
	err = s.History.ReadJob(id, func(job *history.StoredJob) { response = readJob(job) })
	return response, err
}

// pollSummary returns a job's summary once its state or counts differ from lastSeen, or the job has ended.
func (s *Server) pollSummary(ctx context.Context, id messages.AppID, lastSeen *messages.AwaitApp) (*messages.AppSummary, error) {
	summary, err := Ask[*messages.AppSummary](ctx, s, id.Address(), lastSeen)
	if HasCode(err, messages.CodeEnded) {
		summary = new(messages.AppSummary)
		*summary, err = s.History.Summary(id)
	}
	if err == nil {
		redactMessage(ctx, summary)
	}
	return summary, err
}

// ListJobs returns the live jobs that match query, newest first, and also the ended ones if includeEnded is set.
func (s *Server) ListJobs(ctx context.Context, query messages.ListApps, includeEnded bool) ([]messages.AppSummary, error) {
	query.Queue = query.Queue.GetFullPath()
	liveJobs, err := Ask[*messages.AppList](ctx, s, messages.Apps, &query)
	if err != nil {
		return nil, err
	}
	// Read the history after the live jobs, so that a job that ends between the reads is duplicated, not omitted.
	var endedJobs []messages.AppSummary
	if includeEnded || query.State.IsEnded() {
		endedJobs, err = s.listEndedJobs(ctx, query)
	}
	allJobs := liveJobs.Apps
	if len(endedJobs) > 0 {
		allJobs = slices.Concat(allJobs, endedJobs)
		slices.SortStableFunc(allJobs, func(a, b messages.AppSummary) int { return cmp.Compare(b.ID, a.ID) })
		allJobs = slices.CompactFunc(allJobs, func(a, b messages.AppSummary) bool { return a.ID == b.ID })
	}
	if query.Limit > 0 {
		allJobs = allJobs[:min(len(allJobs), int(query.Limit))]
	}
	for i := range allJobs {
		redactMessage(ctx, &allJobs[i])
	}
	return allJobs, err
}

// listEndedJobs queries the history. It omits jobs that are being retried, whose history entries are stale.
func (s *Server) listEndedJobs(
	ctx context.Context, query messages.ListApps,
) (endedJobs []messages.AppSummary, err error) {
	// Any other query also selects the live job, which then replaces the stale entry.
	mayOmitLiveJob := query.State == messages.Failed || query.State == messages.Cancelled || query.Node != "" ||
		query.HasFailedDependency
	for {
		page, err := s.History.Apps(&query)
		if err != nil || len(page) == 0 || !mayOmitLiveJob {
			return append(endedJobs, page...), err
		}
		hasMore, oldestID := len(page) == int(query.Limit), page[len(page)-1].ID
		liveIDs, err := s.findLiveJobsInRange(ctx, oldestID, page[0].ID)
		endedJobs = append(endedJobs, slices.DeleteFunc(page, func(job messages.AppSummary) bool {
			return liveIDs[job.ID]
		})...)
		query.BeforeId = oldestID
		if err != nil || !hasMore || len(endedJobs) >= int(query.Limit) {
			return endedJobs, err
		}
	}
}

func (s *Server) findLiveJobsInRange(
	ctx context.Context, oldestID, newestID messages.AppID,
) (map[messages.AppID]bool, error) {
	liveIDs := map[messages.AppID]bool{}
	for query := (messages.ListApps{BeforeId: newestID + 1, Limit: client.MaxPage}); query.BeforeId > oldestID; {
		list, err := Ask[*messages.AppList](ctx, s, messages.Apps, &query)
		if err != nil || len(list.Apps) == 0 {
			return liveIDs, err
		}
		for i := range list.Apps {
			query.BeforeId = list.Apps[i].ID
			liveIDs[query.BeforeId] = true
		}
	}
	return liveIDs, nil
}
