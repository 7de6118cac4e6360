package application

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// admitJob handles a submission. The job's key, id and specification are committed atomically before the response.
func (p *Parent) admitJob(input actors.Input, m *messages.Admit, effects *actors.Effects) {
	submit := &m.Submit
	spec, user := &submit.Spec, submit.Caller.User
	if id := p.findDuplicate(submit); id != 0 && !submit.DryRun {
		effects.Send(input.Sender, &messages.Submitted{App: id, IdempotencyKey: spec.IdempotencyKey, IsExisting: true})
		return
	}
	if err := p.checkAdmission(m); err != nil {
		rejection := messages.AsFailure(err)
		rejection.RequestID = submit.RequestID
		effects.Send(input.Sender, rejection)
		return
	}
	spec.Process.User = user
	if submit.DryRun {
		p.addSingletonDependency(spec)
		effects.Send(input.Sender, &messages.Submitted{IdempotencyKey: spec.IdempotencyKey, Spec: spec})
		return
	}
	id := cmp.Or(submit.ID, p.lastID+1)
	state := newState(id, input.Now, m)
	defer messages.Release(state)
	p.createApp(state, effects)
	effects.EmitEvent(messages.Event{
		Time: input.Now, Kind: "submitted", RequestingUser: cmp.Or(submit.RequestingUser, user), Owner: user,
		App: id, Queue: spec.Queue, Trigger: spec.Trigger, Message: spec.Name,
	})
	effects.Send(input.Sender, &messages.Submitted{App: id, IdempotencyKey: spec.IdempotencyKey})
}

func (p *Parent) createApp(state *messages.AppState, effects *actors.Effects) {
	summary := state.Summary
	effects.Record(p, &messages.AppIndexEntry{
		ID: summary.ID, User: summary.User, IdempotencyKey: summary.IdempotencyKey,
		SpecBytes: state.Spec.EstimateMemory(), TaskCount: state.Spec.TaskCount(),
		Artifacts: messages.ListDigests(state.Spec.Process.Uploads),
	})
	effects.Create(summary.ID.Address(), state)
	summary.Listing = buildInitialListing(state)
	p.directory.upsertSummary(&summary)
}

// findDuplicate returns the id of the job that an earlier submission with the same id or key created, or zero.
func (p *Parent) findDuplicate(submit *messages.Submit) messages.AppID {
	if entry := p.entries[submit.ID]; entry != nil && !entry.IsIDOnly && entry.User == submit.Caller.User {
		return entry.ID
	}
	return p.idsByKey[userKey{submit.Caller.User, submit.Spec.IdempotencyKey}]
}

func (p *Parent) checkAdmission(m *messages.Admit) error {
	if m.Rejection != nil {
		return m.Rejection
	}
	submit := &m.Submit
	queue, user := submit.Spec.Queue, submit.Caller.User
	reservedEntry := p.entries[submit.ID]
	isReservedForCaller := reservedEntry != nil && reservedEntry.IsIDOnly &&
		(reservedEntry.User == user || reservedEntry.User == submit.RequestingUser)
	if submit.ID != 0 && !isReservedForCaller {
		return messages.Invalid("job id %s was not reserved for user %s; reserve a new id", submit.ID, user)
	}
	for _, dependency := range submit.Spec.Dependencies {
		if entry := p.entries[dependency.App]; entry == nil || entry.IsIDOnly {
			return messages.Invalid("dependency %s does not exist or is no longer retained; "+
				"`heddle app list --all` lists the jobs", dependency.App)
		}
	}
	return cmp.Or(p.checkLiveLimits(m.Limits, queue, user), p.checkSpecMemory(user, &submit.Spec),
		p.checkSingletonOrder(cmp.Or(submit.ID, p.lastID+1), user, &submit.Spec))
}

// needsDirectory reports whether spec can be admitted only after every job has reported its queue and its name: if
// limits includes a queue limit, or spec is a singleton.
func needsDirectory(limits messages.LiveLimits, spec *messages.JobSpec) bool {
	return limits.QueueLimit >= 0 || limits.QueueUserLimit >= 0 || spec.IsSingleton
}

func (p *Parent) checkLiveLimits(limits messages.LiveLimits, queue messages.QueuePath, user messages.UserName) error {
	newLimitError := func(count, limit int32, scope string) error {
		return messages.Fail(messages.CodeLimit,
			"%s has %d live jobs (limit %d); retry after a job ends, or submit many tasks as one array",
			scope, count, limit)
	}
	switch queueJobCount, userJobCount := p.directory.countJobsInQueue(queue), p.directory.countByUser[queueUser{queue, user}]; {
	case limits.ClusterLimit > 0 && p.liveCount >= int(limits.ClusterLimit):
		return newLimitError(int32(p.liveCount), limits.ClusterLimit, "the cluster")
	case limits.UserLimit > 0 && p.liveCountByUser[user] >= limits.UserLimit:
		return newLimitError(p.liveCountByUser[user], limits.UserLimit, string(user))
	case limits.QueueLimit >= 0 && queueJobCount >= limits.QueueLimit:
		return newLimitError(queueJobCount, limits.QueueLimit, fmt.Sprintf("queue %q", queue))
	case limits.QueueUserLimit >= 0 && userJobCount >= limits.QueueUserLimit:
		return newLimitError(userJobCount, limits.QueueUserLimit, fmt.Sprintf("in queue %q, user %s", queue, user))
	}
	return nil
}

// pendingRetry is a retry of an archived job that has passed its queue's checks. The entry expires, because the request
// never returns to the parent if the job is live.
type pendingRetry struct {
	app    messages.AppID
	queue  messages.QueuePath
	expiry messages.Time
}

func (p *Parent) dropExpiredRetries(now messages.Time) {
	p.pendingRetries = slices.DeleteFunc(p.pendingRetries, func(retry pendingRetry) bool { return retry.expiry < now })
}

func (p *Parent) addPendingRetry(now messages.Time, job *messages.AppSummary) {
	p.dropExpiredRetries(now)
	p.pendingRetries = append(p.pendingRetries, pendingRetry{job.ID, job.Queue, now.Add(time.Minute)})
}

func (p *Parent) listOccupancy(now messages.Time) []messages.QueueOccupancy {
	p.dropExpiredRetries(now)
	occupancy := p.directory.listOccupancy()
	for _, retry := range p.pendingRetries {
		occupancy = append(occupancy, messages.QueueOccupancy{Queue: retry.queue, JobCount: 1,
			Apps: []messages.AppID{retry.app}})
	}
	return occupancy
}

// retryArchivedApp restores a job from the history, to rerun the tasks that did not succeed.
func (p *Parent) retryArchivedApp(now messages.Time, m *messages.RetryArchivedApp, effects *actors.Effects) error {
	summary := m.State.Summary
	switch entry := p.entries[summary.ID]; {
	case summary.State == messages.Succeeded:
		return messages.Fail(messages.CodeConflict,
			"cannot retry %s: it succeeded; submit a new job instead", summary.ID)
	case m.State.Spec.IsUnmanaged:
		return messages.Fail(messages.CodeConflict,
			"%s cannot be retried: its master is unmanaged and ran outside the cluster; submit a new job instead", summary.ID)
	case summary.ID > p.lastID || entry != nil && entry.EndTime != summary.EndTime:
		return messages.Fail(messages.CodeConflict,
			"%s was retried concurrently; check its state, then repeat the request", summary.ID)
	}
	if err := p.checkLiveLimits(m.Limits, summary.Queue, summary.User); err != nil {
		return err
	}
	if err := cmp.Or(checkStdinUnconsumed(&m.State), checkHasCommand(&m.State)); err != nil {
		return err
	}
	if err := p.checkSpecMemory(summary.User, &m.State.Spec); err != nil {
		return err
	}
	if err := p.checkAwaitedJobs(&m.State); err != nil {
		return err
	}
	var restoredState job
	restoredState.Apply(&m.State)
	err := cmp.Or(restoredState.checkRetryScope(&m.Scope), p.checkSingletonOrder(summary.ID, summary.User, &m.State.Spec))
	if err != nil {
		return err
	}
	restoredState.Apply(&messages.Reopened{Time: now, Scope: m.Scope})
	if restoredState.hasEnded() {
		return messages.Fail(messages.CodeConflict,
			"cannot retry %s: all its tasks succeeded before it was stopped; submit a new job instead", summary.ID)
	}
	p.createApp(restoredState.buildSnapshot(), effects)
	effects.EmitEvent(messages.Event{Time: now, Kind: "retried", RequestingUser: m.RequestingUser, Owner: summary.User,
		App:   summary.ID,
		Queue: summary.Queue})
	return nil
}

// checkAwaitedJobs rejects a retry that one of the job's dependencies would cancel immediately.
func (p *Parent) checkAwaitedJobs(state *messages.AppState) error {
	for _, dependency := range state.PendingDependencies {
		switch entry := p.entries[dependency.App]; {
		case dependency.AcceptsAnyOutcome || isLive(entry):
		case entry == nil:
			return messages.Fail(messages.CodeConflict, "cannot retry %s: its dependency %s is no longer retained; "+
				"submit a new job instead", state.Summary.ID, dependency.App)
		case dependency.IsSatisfiedBy(entry.State):
		case dependency.RequiresFailure:
			return messages.Fail(messages.CodeConflict, "cannot retry %s: its dependency %s succeeded, which would "+
				"cancel it again; submit a new job instead", state.Summary.ID, dependency.App)
		default:
			return messages.Fail(messages.CodeConflict, "cannot retry %s: its dependency %s did not succeed, which "+
				"would cancel it again; run `heddle app retry %[2]s --dependents`", state.Summary.ID, dependency.App)
		}
	}
	return nil
}
