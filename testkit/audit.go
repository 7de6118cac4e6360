package testkit

import (
	"fmt"
	"hash"
	"hash/fnv"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/messages"
)

// auditor checks Heddle's invariants without reading any actor's state. The auditor derives its state from journal
// records, responses to clients and simulated processes, and compares these sources.
type auditor struct {
	cluster *Cluster
	// failure describes the first invariant violation.
	failure string

	apps        map[messages.AppID]*trackedApp
	appsInOrder []*trackedApp
	appsByKey   map[userKey]messages.AppID
	reservedIDs map[messages.AppID]bool
	nodes       map[messages.NodeName]*messages.NodeRecord
	hosts       map[*sim.Machine]*trackedHost
	limits      limitTracker
	// leaseEndedEarly is the set of nodes that were removed under a long lease.
	leaseEndedEarly     map[messages.NodeName]bool
	triggers            map[messages.TriggerName]*trackedTrigger
	restore             trackedRestore
	ledger              trackedLedger
	artifacts           trackedArtifacts
	advanceReservations trackedReservations
	notifications       trackedNotifications
	// submittingRuns lists the trigger runs whose job has not been accepted yet.
	submittingRuns []*trackedRun
	events         []messages.Event
	usage          []messages.Usage
	digest         hash.Hash64
}

type userKey struct {
	user messages.UserName
	key  string
}

type trackedApp struct {
	id                  messages.AppID
	user                messages.UserName
	queue               messages.QueuePath
	spec                messages.JobSpec
	admissionTime       messages.Time
	hasChangedTimeLimit bool
	// archivedState is non-nil while the job is in the history. A retry resets archived to nil.
	archivedState                     *messages.AppState
	hasEnded, hasSucceeded, isExpired bool
	// hasEverFailed is set if the job has ended without succeeding, before any retry.
	hasEverFailed        bool
	isClosing, wasClosed bool
	// masterOutcome is the final state that the job's master has set, which replaces the state of the master's result.
	masterOutcome messages.State

	usage trackedUsage

	containers      map[messages.Serial]*trackedContainer
	tasks           map[messages.TaskIndex]*trackedTask
	liveCount       int32
	liveCountByNode map[messages.NodeName]int32
	// allocatedResources excludes borrowed containers, to which no queue limit applies.
	allocatedResources map[messages.Partition]messages.Resources
	startedTasks       []*Task
	// excludedNodes lists the nodes on which a task has left files since the last retry.
	excludedNodes []messages.NodeName
	allocation    trackedAllocation
	control       trackedControl
	demand        trackedDemand
	// lastBarrier is the latest PMI barrier of a gang.
	lastBarrier messages.PMIBarrier
	// imageDigests contains the job's ImagePin records.
	imageDigests map[messages.ImageReference]messages.ImageDigest
}

type trackedTask struct {
	latestContainer *trackedContainer
	failureCount    int32
	// finalReason is the reason that the task must not run again, or empty if the task may run again.
	finalReason string
}

type trackedContainer struct {
	messages.Grant
	id        messages.ContainerID
	grantTime messages.Time
	// releaseTime is the time at which result was recorded.
	releaseTime messages.Time
	mayRun      bool
	process     *Task
	// countedSize is the size that the process contributes to trackedHost.used.
	countedSize messages.Resources
	result      *messages.Result
	// formerTimeLimits lists the time limits that its job has replaced since the grant.
	formerTimeLimits []messages.Duration
	// isReleasedIdle is true for an idle container whose result is that of its allocation.
	isReleasedIdle bool
	// isWaiting is true until the container inherits the allocation of its chain.
	isWaiting bool
}

type trackedHost struct {
	*Host
	usedResources messages.Resources
	gpus          map[int32]*Task
}

func newAuditor(c *Cluster) *auditor {
	return &auditor{
		cluster: c, apps: map[messages.AppID]*trackedApp{}, appsByKey: map[userKey]messages.AppID{},
		reservedIDs: map[messages.AppID]bool{},
		nodes:       map[messages.NodeName]*messages.NodeRecord{}, hosts: map[*sim.Machine]*trackedHost{}, limits: newLimitTracker(),
		triggers: map[messages.TriggerName]*trackedTrigger{}, artifacts: newTrackedArtifacts(),
		digest: fnv.New64a(), leaseEndedEarly: map[messages.NodeName]bool{},
	}
}

func (a *auditor) getCurrentTime() messages.Time { return a.cluster.simulator.Now() }

func (a *auditor) reportViolation(format string, args ...any) {
	if a.failure == "" {
		a.failure = fmt.Sprintf("at %s: ", a.getCurrentTime().Std().Format(time.RFC3339Nano)) + fmt.Sprintf(format, args...)
	}
}

var submittedTag = (&messages.Submitted{}).MessageTag()

// checkSentMessage verifies that the job in each Submitted response is already in the journal.
func (a *auditor) checkSentMessage(envelope *messages.Envelope) {
	if envelope.Tag != submittedTag {
		return
	}
	m := mustDecode[*messages.Submitted](envelope.Tag, envelope.Body)
	if app := a.apps[m.App]; m.Spec == nil && !a.reservedIDs[m.App] &&
		(app == nil || app.spec.IdempotencyKey != m.IdempotencyKey) {
		a.reportViolation("%s received Submitted for %s with key %q, but the journal has no such job",
			envelope.Recipient, m.App, m.IdempotencyKey)
	}
}

func (a *auditor) handleCommit(records []messages.Record) {
	for i := range records {
		record := &records[i]
		a.digest.Write(record.Body)
		if record.Op == messages.OpDelete {
			a.handleDeletion(record.Key)
			continue
		}
		if record.Op == messages.OpCheckpoint && record.Key.Kind == messages.KindApp && a.isLive(messages.AppID(record.Key.ID)) {
			continue
		}
		m := mustDecode[messages.Message](record.Tag, record.Body)
		if a.cluster.trace != nil {
			a.cluster.trace(fmt.Sprintf("journal %s: %s", record.Key, formatMessage(m)))
		}
		a.applyRecord(record, m)
	}
	isTriggerChange := func(r messages.Record) bool {
		return r.Op == messages.OpChange && r.Key.Kind == messages.KindTrigger
	}
	if index := slices.IndexFunc(records, isTriggerChange); index >= 0 {
		a.checkDueTimes(a.triggers[messages.TriggerName(records[index].Key.Name)])
	}
}

func (a *auditor) isLive(id messages.AppID) bool {
	return a.apps[id] != nil && a.apps[id].archivedState == nil
}

func (a *auditor) handleDeletion(key messages.Address) {
	switch id := messages.AppID(key.ID); {
	case key.Kind == messages.KindApp && a.isLive(id):
		a.reportViolation("the records of %s were deleted before it was archived", id)
	case key.Kind == messages.KindTrigger:
		delete(a.triggers, messages.TriggerName(key.Name))
	case key.Kind == messages.KindLink:
		delete(a.nodes, messages.NodeName(key.Name))
	}
}

func (a *auditor) applyRecord(record *messages.Record, m messages.Message) {
	a.checkRestore(record, m)
	a.checkArtifacts(record, m)
	a.checkAdvanceReservations(m)
	a.checkNotifications(m)
	switch m := m.(type) {
	case *messages.Event:
		a.events = append(a.events, *m)
		if m.Kind == "node_removed" && m.Message != "" {
			a.leaseEndedEarly[m.Node] = true
		}
	case *messages.Usage:
		a.usage = append(a.usage, *m)
		a.applyUsage(a.apps[messages.AppID(record.Key.ID)], m)
	case *messages.NodeRecord:
		a.nodes[messages.NodeName(record.Key.Name)] = m
		a.limits.applyNodeRecord(m)
	case *messages.QueueTree:
		a.limits.applyQueueTree(a.getCurrentTime(), m)
		a.ledger.spentBudgets = nil
	case *messages.Ledger:
		a.applyLedger(m)
	case *messages.Queue:
		a.limits.applyQueue(m)
	case *messages.AppIndexEntry:
		a.reservedIDs[m.ID] = m.IsIDOnly
	case *messages.AppState:
		if record.Op == messages.OpArchive {
			a.applyArchival(m)
		} else if !m.Summary.State.IsEnded() {
			a.applyAdmission(m)
		}
	default:
		if app := a.apps[messages.AppID(record.Key.ID)]; app != nil && record.Key.Kind == messages.KindApp {
			a.applyAllocationRecord(app, m)
			a.applyAppRecord(app, m)
		} else if record.Key.Kind == messages.KindTrigger {
			a.applyTriggerRecord(messages.TriggerName(record.Key.Name), m)
		}
	}
}

func (a *auditor) applyAdmission(state *messages.AppState) {
	id, key := state.Summary.ID, userKey{state.Summary.User, state.Spec.IdempotencyKey}
	if existingID, isUsed := a.appsByKey[key]; isUsed && existingID != id && key.key != "" {
		a.reportViolation("%s and %s were both created from user %s's idempotency key %q",
			existingID, id, key.user, key.key)
	}
	a.appsByKey[key] = id
	if app := a.apps[id]; app != nil {
		if app.spec.IdempotencyKey != state.Spec.IdempotencyKey || app.archivedState.LastSerial != state.LastSerial {
			a.reportViolation("%s was retried with a different key or from a stale state", id)
		}
		app.archivedState, app.control.isHeld = nil, app.control.isHeld || state.Summary.IsHeld
		app.resetForRetry()
		return
	}
	app := &trackedApp{
		id: id, user: state.Summary.User, queue: state.Summary.Queue, spec: state.Spec,
		admissionTime: a.getCurrentTime(),
		control:       newTrackedControl(&state.Summary),
		containers:    map[messages.Serial]*trackedContainer{}, tasks: map[messages.TaskIndex]*trackedTask{},
		liveCountByNode: map[messages.NodeName]int32{}, allocatedResources: map[messages.Partition]messages.Resources{},
	}
	a.apps[id], a.appsInOrder = app, append(a.appsInOrder, app)
	if app.spec.Trigger != "" {
		a.matchRunToJob(app)
	}
}

func (app *trackedApp) resetForRetry() {
	app.excludedNodes = nil
	app.clearCancelledTasks()
	app.isClosing, app.masterOutcome = false, 0
	for _, task := range app.tasks {
		if result := task.latestContainer.result; result != nil && !result.Succeeded() {
			task.failureCount, task.finalReason = 0, ""
		}
	}
}

func (a *auditor) applyArchival(state *messages.AppState) {
	summary := &state.Summary
	app := a.apps[summary.ID]
	hasTasks := summary.Counts.Pending+summary.Counts.Running > 0
	hasResources := !summary.UsedResources.IsZero() || !summary.ReservedResources.IsZero()
	switch {
	case !a.isLive(summary.ID):
		a.reportViolation("%s ended twice, or was never accepted", summary.ID)
		return
	case app.liveCount > 0 || hasTasks || hasResources:
		a.reportViolation("%s ended with %d live containers, expected no tasks or resources: %s",
			app.id, app.liveCount, summary)
	case summary.Cause == 0 || summary.State != messages.Succeeded && summary.Message == "":
		a.reportViolation("%s ended in state %s without a cause or message", app.id, summary.State)
	case app.masterOutcome != 0:
		if summary.State != app.masterOutcome && summary.Cause == messages.CauseExit {
			a.reportViolation("%s ended in state %s, but its master set %s", app.id, summary.State, app.masterOutcome)
		}
	case summary.State == messages.Succeeded && app.spec.IsAllocation:
		// An idle member may be lost or preempted after the allocation has its result.
		if exitCode := app.allocation.exitCode; exitCode == nil || *exitCode != 0 {
			a.reportViolation("%s succeeded, but neither its task 0 nor its client set exit code 0", app.id)
		}
	case summary.State == messages.Succeeded:
		for index := range app.spec.GetIndices().All() {
			// Task 0 alone determines the result of a gang allocation.
			if isIgnored := index != 0 && app.spec.IsIdleTask(index); !isIgnored && !app.hasSucceededTask(index) {
				a.reportViolation("%s succeeded, but its task %d did not", app.id, index)
			}
		}
	}
	a.checkFinalCounts(app, state)
	a.checkRecordedUsage(app, summary)
	app.archivedState, app.hasEnded, app.hasSucceeded = state, true, summary.State == messages.Succeeded
	app.hasEverFailed = app.hasEverFailed || !app.hasSucceeded
	app.isExpired = app.isExpired || summary.IsExpired
	a.cluster.reportChange("%s %s", app.spec.Name, summary.State)
}

func (a *auditor) applyAppRecord(app *trackedApp, record messages.Message) {
	a.applyControlRecord(app, record)
	switch m := record.(type) {
	case *messages.Granted:
		for _, grant := range m.Grants {
			a.applyGrant(app, messages.ContainerID{Cluster: m.Cluster, App: app.id, Serial: grant.Serial}, grant)
		}
	case *messages.GrantsUpdated:
		for _, grant := range m.Grants {
			a.applyGrantUpdate(app, grant)
		}
	case *messages.Ended:
		for i := range m.Results {
			a.applyResult(app, m.Results[i].Serial, &m.Results[i].Result)
		}
	case *messages.WorkersLaunched:
		for _, serial := range m.Serials {
			a.applyLaunch(app, serial, m.Time)
		}
	case *messages.MasterFinished:
		app.masterOutcome = m.State
	case *messages.Closing:
		app.isClosing, app.wasClosed = true, true
	case *messages.Reopened:
		app.resetForRetry()
	case *messages.ImagePin:
		a.applyImagePin(app, m)
	case *messages.PMIBarrier:
		a.applyPMIBarrier(app, m)
	case *messages.TimeLimitChanged:
		app.applyTimeLimitChanged(m)
	case *messages.QueueChanged:
		if m.Queue != app.queue {
			app.queue = m.Queue
			for _, amount := range app.allocatedResources {
				a.limits.addExemption(a.getCurrentTime(), amount)
			}
		}
	}
}

func (c *Cluster) reportChange(format string, args ...any) {
	if c.trace != nil {
		c.trace(fmt.Sprintf(format, args...))
	}
	if c.onChange != nil {
		c.onChange(fmt.Sprintf(format, args...))
	}
}
