package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Parent assigns job ids, stores idempotency keys, lists the live jobs, and responds for jobs that have no actor.
type Parent struct {
	appIndex
	cluster   *actors.Cluster
	directory directory
	barrier   actors.ReportBarrier[messages.AppID]
	watchers  map[messages.AppID][]messages.Address
	// pendingRetries are the retries in transit through their job's address. The queue of a pending retry must not be
	// removed.
	pendingRetries []pendingRetry
	spentBudgets   spentBudgetIndex
	// waitingSingletons contains the jobs whose WatchSingleton has no response yet.
	waitingSingletons map[messages.AppID]struct{}
	// hasPostponedSingletons is set if a release could not be decided, because the directory was incomplete.
	hasPostponedSingletons bool
}

func newParent(cluster *actors.Cluster) *Parent {
	return &Parent{appIndex: newAppIndex(), cluster: cluster, watchers: map[messages.AppID][]messages.Address{}}
}

// Step handles one message.
func (p *Parent) Step(input actors.Input, effects *actors.Effects) {
	if input.Recipient.IsParent() {
		p.handleMessage(input, effects)
	} else {
		p.handleForMissingChild(messages.AppID(input.Recipient.ID), input, effects)
	}
	p.barrier.Resume(p, input.Now, effects)
}

func (p *Parent) handleMessage(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.AppSummary:
		p.handleSummary(m, effects)
		p.releasePostponedSingletons(effects)
	case *messages.Admit:
		if !needsDirectory(m.Limits, &m.Submit.Spec) || !p.barrier.Defer(input) {
			p.admitJob(input, m, effects)
		}
	case *messages.Started:
		liveIDs := p.listLiveIDs()
		p.barrier.Begin(liveIDs, input.Now, effects)
		if m.CrashCount > 0 {
			sendToApps(liveIDs, &messages.ReportRequest{}, effects)
			effects.Send(messages.PlannerAt(0), &messages.ReportRequest{})
		}
	case *messages.SpentBudgets:
		p.spentBudgets = indexSpentBudgets(m)
	case *messages.ReportRequest, *messages.LinkReportRequest:
		sendToApps(p.listLiveIDs(), m, effects)
	case *messages.PlannerReportRequest:
		liveIDs := p.listLiveIDs()
		sendToApps(liveIDs, m, effects)
		p.barrier.Begin(liveIDs, input.Now, effects)
	case *messages.Wake:
		// A ReportRequest makes the job resend both its AppReport and its summary.
		sendToApps(p.barrier.ListOverdue(input.Now, effects), &messages.ReportRequest{}, effects)
	case *messages.ReserveID:
		effects.Record(p, &messages.AppIndexEntry{ID: p.lastID + 1, User: m.User, IsIDOnly: true})
		effects.Send(input.Sender, &messages.Submitted{App: p.lastID})
	case *messages.MoveRejected:
		p.directory.cancelMove(m.App, m.Queue)
	case *messages.Watch:
		p.addWatcher(input.Sender, m.App, effects)
	case *messages.WatchSingleton:
		p.watchSingleton(m.App, effects)
	case *messages.TaskWatchersLost:
		for _, watcher := range p.watchers[m.App] {
			if watcher.Kind == messages.KindApp {
				effects.Send(watcher, &messages.ReportRequest{})
			}
		}
	case *messages.RetryArchivedApp:
		p.addPendingRetry(input.Now, &m.State.Summary)
		// Routed through the job's address, the request returns to the parent only after the old actor has retired.
		effects.SendAs(input.Sender, m.State.Summary.ID.Address(), m)
	default:
		if !p.barrier.Defer(input) {
			p.handleDirectoryRequest(input, effects)
		}
	}
}

func sendToApps(ids []messages.AppID, m messages.Message, effects *actors.Effects) {
	for _, id := range ids {
		effects.Send(id.Address(), m)
	}
}

// handleDirectoryRequest handles the requests that need a complete directory.
func (p *Parent) handleDirectoryRequest(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.ListApps:
		totals := p.endedCounts
		totals.Pending, totals.Running = p.directory.stateCounts.Pending, p.directory.stateCounts.Running
		summaries := p.directory.searchJobs(m)
		for i := range summaries {
			p.spentBudgets.addWaitReason(&summaries[i])
		}
		effects.Send(input.Sender, &messages.AppList{Apps: summaries, Totals: totals})
	case *messages.ListLiveUsage:
		effects.Send(input.Sender, p.directory.listLiveUsage(input.Now, m))
	case *messages.GetOccupancy:
		effects.Send(input.Sender, &messages.Occupancy{Nonce: m.Nonce, Queues: p.listOccupancy(input.Now)})
	case *messages.ArtifactScan:
		p.addArtifactUses(m)
		effects.Send(messages.Triggers, m)
	case *messages.UsageRequest:
		ids := p.directory.listJobsInQueue(m.Queue)
		effects.Send(input.Sender, &messages.ChildList{Apps: ids, Sequence: m.Sequence})
		for _, id := range ids {
			effects.SendAs(input.Sender, id.Address(), m)
		}
	case *messages.Move:
		if m.App == 0 {
			effects.Reply(input.Sender, p.newMissingJobError(m.App))
			return
		}
		if err := p.directory.checkMove(m); err != nil {
			effects.Reply(input.Sender, err)
			return
		}
		p.directory.beginMove(m.App, m.Queue)
		effects.SendAs(input.Sender, m.App.Address(), m)
	default:
		if input.Sender.Kind == messages.KindClient {
			effects.Reply(input.Sender, p.newMissingJobError(0))
		}
	}
}

func (p *Parent) handleSummary(summary *messages.AppSummary, effects *actors.Effects) {
	p.barrier.RecordReport(summary.ID)
	entry := p.entries[summary.ID]
	if !summary.State.IsEnded() {
		p.directory.upsertSummary(summary)
		return
	}
	if isLive(entry) {
		endedEntry := &messages.AppIndexEntry{
			ID: entry.ID, User: entry.User, IdempotencyKey: entry.IdempotencyKey, State: summary.State,
			EndTime: summary.EndTime,
		}
		if summary.Listing != nil {
			endedEntry.SucceededTasks = summary.Listing.SucceededTasks
		}
		effects.Record(p, endedEntry)
		p.directory.removeJob(summary.ID)
		delete(p.waitingSingletons, summary.ID)
		p.releaseSingleton(userJobName{summary.User, summary.Name}, effects)
	}
	finishedMessage := &messages.Finished{App: summary.ID, State: summary.State}
	for _, watcher := range append(p.watchers[summary.ID], summary.ID.Address()) {
		effects.Send(watcher, finishedMessage)
	}
	p.sendFinalOutcomes(summary.ID, p.watchers[summary.ID], effects)
	delete(p.watchers, summary.ID)
}

func (p *Parent) addWatcher(watcher messages.Address, id messages.AppID, effects *actors.Effects) {
	switch entry := p.entries[id]; {
	case entry == nil:
		effects.Send(watcher, &messages.Finished{App: id})
	case !isLive(entry):
		effects.Send(watcher, &messages.Finished{App: id, State: entry.State})
		p.sendFinalOutcomes(id, []messages.Address{watcher}, effects)
	case !slices.Contains(p.watchers[id][max(0, len(p.watchers[id])-watcherSearchLimit):], watcher):
		p.watchers[id] = append(p.watchers[id], watcher)
	}
}

// watcherSearchLimit bounds the search for a duplicate watcher. A duplicate Finished message is harmless.
const watcherSearchLimit = 64

func (p *Parent) newMissingJobError(id messages.AppID) error {
	if entry := p.entries[id]; id == 0 || id > p.lastID || entry != nil && entry.IsIDOnly {
		return messages.Fail(messages.CodeNotFound, "unknown job %s; `heddle app list --all` lists the jobs", id)
	}
	return newEndedError(id)
}

// handleForMissingChild responds for a job that has no actor, and therefore no usage and no expected containers.
func (p *Parent) handleForMissingChild(id messages.AppID, input actors.Input, effects *actors.Effects) {
	if isLive(p.entries[id]) {
		// The job's actor is starting, and will exist when the resent message is delivered.
		effects.Spawn(input.Recipient)
		effects.SendAs(input.Sender, input.Recipient, input.Message)
		return
	}
	switch m := input.Message.(type) {
	case *messages.ExpectedContainersRequest, *messages.ContainerStatusUpdate:
		if input.Sender.IsParent() {
			return
		}
		effects.SendAs(input.Recipient, input.Sender, &messages.ExpectedContainers{})
	case *messages.FetchSpecs:
		effects.SendAs(input.Recipient, input.Sender, &messages.ExpectedContainers{})
		effects.SendAs(input.Recipient, input.Sender, &messages.FetchedSpecs{})
	case *messages.UsageRequest:
		effects.SendAs(input.Recipient, m.Queue.Address(), &messages.UsageReport{AckedSequence: m.Sequence})
	case *messages.Proposal:
		if m.QueueSequence != (messages.SequenceID{}) {
			effects.SendAs(input.Recipient, m.Queue.Address(), &messages.UsageReport{AckedSequence: m.QueueSequence})
		}
		effects.SendAs(input.Recipient, messages.PlannerAt(int(m.Planner)), &messages.AppReport{IsFinished: true})
	case *messages.RetryArchivedApp:
		if needsDirectory(m.Limits, &m.State.Spec) && p.barrier.Defer(input) {
			return
		}
		p.pendingRetries = slices.DeleteFunc(p.pendingRetries, func(retry pendingRetry) bool { return retry.app == id })
		effects.Reply(input.Sender, p.retryArchivedApp(input.Now, m, effects))
	case *messages.WatchTasks:
		effects.SendAs(input.Recipient, input.Sender, p.buildArchivedOutcomes(id))
	case *messages.ReportRequest, *messages.LinkReportRequest, *messages.PlannerReportRequest, *messages.Finished,
		*messages.TaskOutcomes, *messages.TimeLimitReview, *messages.PMIArrival, *messages.SingletonReleased:
	default:
		effects.SendAs(input.Recipient, input.Sender, messages.AsFailure(p.newMissingJobError(id)))
	}
}
