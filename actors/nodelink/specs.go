package nodelink

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxTransferBytes is the size at which no more specs are added to a transfer.
const maxTransferBytes = 1 << 20

// transferStage is the progress of a link's one transfer of shared specs from an application to the node.
type transferStage int

const (
	stageIdle transferStage = iota
	// stageCollecting means that the current flush is collecting the keys of the missing specs.
	stageCollecting
	// stageRequested means that the fetch is waiting for admission by transferBudget, or for the application's
	// response.
	stageRequested
	// stageFetched means that the specs have arrived. The next flush forwards them to the node.
	stageFetched
	// stageSent means that the specs were sent, and that the node has not confirmed them yet.
	stageSent
	stageConfirmed
)

// specTransfer is the state of a link's current transfer of shared specs.
type specTransfer struct {
	stage         transferStage
	request       messages.FetchSpecs
	requestedKeys map[messages.SpecKey]bool
	fetchedSpecs  messages.SpecTable
	// byteCount is the size of the requested specs. After the fetch, it is the size of the copies made for an older
	// node.
	byteCount      int
	retryTime      messages.Time
	commandsNumber uint64
}

// sharedSpecs delivers to the node the shared specs of the containers that it must start. The link stores only their
// keys.
type sharedSpecs struct {
	specTransfer
	// keysOnNode lists, for each job, the specs that were sent in this session and have not been released.
	session    messages.Session
	keysOnNode map[messages.AppID][]messages.SpecKey
	// deferredJobs lists the jobs to reconcile when the transfer ends, in FIFO order.
	deferredJobs []messages.AppID
	// blockedJob is the job with a start command that lacks a spec in this flush. The job's later start commands are
	// also deferred, to preserve their order.
	blockedJob messages.AppID
}

func (l *Link) supportsSharedSpecs() bool {
	return l.record.Info.Features.Has(messages.FeatureTaskCommand)
}

func (l *Link) handleFetchedSpecs(app messages.AppID, m *messages.FetchedSpecs) {
	if t := &l.specs; t.stage == stageRequested && t.request.App == app {
		t.stage, t.byteCount = stageFetched, 0
		t.fetchedSpecs.Add(m.Specs...)
		l.markDirty(app)
	}
}

// confirmSpecs completes the transfer if m acknowledges its commands. Any report from an older node completes the
// transfer, because such a node does not set LastCommandNumber.
func (l *Link) confirmSpecs(m *messages.NodeReport) {
	t := &l.specs
	isAcknowledged := m.LastCommandNumber >= t.commandsNumber || !l.supportsSharedSpecs()
	if t.stage == stageSent && m.Session == t.session && isAcknowledged {
		t.stage = stageConfirmed
	}
}

// beginSpecFlush ends a transfer that is complete or whose session has ended, and marks the waiting jobs dirty.
func (l *Link) beginSpecFlush(effects *actors.Effects) {
	t := &l.specs
	hasSessionEnded := t.session != l.session.id || !l.session.isSynced()
	if hasSessionEnded {
		t.session, t.keysOnNode = l.session.id, nil
	}
	t.blockedJob = 0
	if t.stage == stageConfirmed || t.stage >= stageFetched && hasSessionEnded {
		effects.Send(messages.Links, &messages.SpecsDelivered{})
		t.specTransfer = specTransfer{}
		for _, app := range t.deferredJobs {
			if l.jobs[app] != nil {
				l.markDirty(app)
			}
		}
		t.deferredJobs = nil
	}
}

// endSpecFlush sends or resends the fetch. It must be called before the flush sends its NodeCommands.
func (l *Link) endSpecFlush(now messages.Time, commands *messages.NodeCommands, effects *actors.Effects) {
	t := &l.specs
	isRetryDue := now >= t.retryTime || t.retryTime > now.Add(transferTimeout)
	switch {
	case t.stage == stageCollecting || t.stage == stageRequested && isRetryDue:
		t.stage, t.requestedKeys, t.retryTime = stageRequested, nil, now.Add(transferTimeout)
		effects.Send(messages.Links, &t.request)
	case t.stage == stageFetched:
		t.stage, t.fetchedSpecs, t.commandsNumber = stageSent, nil, l.session.sentNumber+1
		l.isHeartbeatDue = true
	}
	if t.stage == stageRequested {
		effects.WakeAt(t.retryTime)
	}
	l.isHeartbeatDue = l.isHeartbeatDue || len(commands.ReleasedSpecs) > 0
}

// provideSpecs reports whether command can be sent now, and adds the specs that the node needs to command or to
// commands.
func (l *Link) provideSpecs(j *job, entry *containerEntry, command *messages.Container, commands *messages.NodeCommands) bool {
	t := &l.specs
	startsProcess := command.DesiredState == messages.DesiredRunning && (!entry.isOnNode || entry.sentState == messages.DesiredHeld)
	if !startsProcess {
		command.ShellCommand = ""
		return true
	}
	var hasSpecs bool
	switch {
	case t.blockedJob == j.id:
	case l.supportsSharedSpecs():
		hasSpecs = t.attachSpecs(command, commands)
	default:
		hasSpecs = t.expandSpecs(command, j.process)
	}
	if !hasSpecs {
		t.blockedJob = j.id
		t.requestSpecs(command)
	}
	return hasSpecs
}

// findSpecOnNode returns the index of key in the job's sorted entry of keysOnNode, or the index at which to insert it.
func (t *sharedSpecs) findSpecOnNode(app messages.AppID, key messages.SpecKey) (index int, found bool) {
	return slices.BinarySearchFunc(t.keysOnNode[app], key, messages.SpecKey.Compare)
}

// attachSpecs adds the specs of command that the node lacks to commands. It returns false if a required spec has not
// been fetched.
func (t *sharedSpecs) attachSpecs(command *messages.Container, commands *messages.NodeCommands) bool {
	app := command.ID.App
	for key := range command.EachSpecKey {
		index, found := t.findSpecOnNode(app, key)
		if found {
			continue
		}
		if t.fetchedSpecs[key] == nil {
			return false
		}
		if t.keysOnNode == nil {
			t.keysOnNode = map[messages.AppID][]messages.SpecKey{}
		}
		t.keysOnNode[app] = slices.Insert(t.keysOnNode[app], index, key)
		commands.Specs = append(commands.Specs, messages.SharedSpec{Key: key, Process: t.fetchedSpecs[key]})
	}
	return true
}

// expandSpecs inlines the complete process in command, because an older node does not support shared specs. The copies
// count toward maxTransferBytes, so many containers need several transfers.
func (t *sharedSpecs) expandSpecs(command *messages.Container, sentProcess *messages.Process) bool {
	byteCount := int(command.JobSpec.ByteCount + command.WorkerSpec.ByteCount)
	if byteCount > 0 && (!t.fetchedSpecs.HasSpecs(command) || t.byteCount >= maxTransferBytes) {
		return false
	}
	t.byteCount += byteCount
	if process := t.fetchedSpecs.ResolveProcess(command, sentProcess); process != sentProcess {
		command.ProcessOverride, command.ShellCommand = process, ""
		command.JobSpec, command.WorkerSpec = messages.SpecKey{}, messages.SpecKey{}
	}
	return true
}

// requestSpecs adds the missing specs of command to the next fetch, or makes its job wait for the current transfer.
func (t *sharedSpecs) requestSpecs(command *messages.Container) {
	app := command.ID.App
	if t.stage == stageIdle {
		t.stage, t.request.App, t.requestedKeys = stageCollecting, app, map[messages.SpecKey]bool{}
	}
	if t.stage != stageCollecting || t.request.App != app {
		lastIndex := len(t.deferredJobs) - 1
		if lastIndex < 0 || t.deferredJobs[lastIndex] != app && !slices.Contains(t.deferredJobs, app) {
			t.deferredJobs = append(t.deferredJobs, app)
		}
		return
	}
	if t.byteCount >= maxTransferBytes {
		return
	}
	for key := range command.EachSpecKey {
		if _, found := t.findSpecOnNode(app, key); !found && !t.requestedKeys[key] {
			t.requestedKeys[key] = true
			t.request.Keys = append(t.request.Keys, key)
			t.byteCount += int(key.ByteCount)
		}
	}
}

// releaseSpecs adds to commands the release of each spec that no container of j references.
func (t *sharedSpecs) releaseSpecs(j *job, commands *messages.NodeCommands) {
	keys := t.keysOnNode[j.id]
	if len(keys) == 0 {
		return
	}
	isUsed := make([]bool, len(keys))
	var previousContainer *messages.Container
	for i := range j.containers {
		sharedFields := j.containers[i].sharedFields
		if sharedFields == previousContainer {
			continue
		}
		previousContainer = sharedFields
		for key := range sharedFields.EachSpecKey {
			if index, found := t.findSpecOnNode(j.id, key); found {
				isUsed[index] = true
			}
		}
	}
	retainedKeys := keys[:0]
	for index, key := range keys {
		if isUsed[index] {
			retainedKeys = append(retainedKeys, key)
		} else {
			commands.ReleasedSpecs = append(commands.ReleasedSpecs, key)
		}
	}
	t.keysOnNode[j.id] = retainedKeys
	if len(retainedKeys) == 0 {
		delete(t.keysOnNode, j.id)
	}
}
