// Package idlekeeper is the keeper of a simulated node, which starts no process. It is internal.
package idlekeeper

import (
	"strconv"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Isolation is the isolation mode that a simulated node reports.
const Isolation = "simulated"

type idleKeeper struct {
	node    messages.Address
	onStart func(count int)
	history messages.KeeperHistory
	epoch   messages.Epoch
	records actors.ContainerMap[containerRecord]
	sizes   actors.SizeInterner
}

// containerRecord is compact, because a simulated cluster may have a million containers.
type containerRecord struct {
	phase     messages.Phase
	revision  int32
	startTime messages.Time
	size      *messages.Resources
	gpus      *[]int32
	result    *messages.Result
}

func (r *containerRecord) buildStatus(id messages.ContainerID) messages.ContainerStatus {
	status := messages.ContainerStatus{ID: id, Phase: r.phase, Size: *r.size, Revision: r.revision, Result: r.result}
	if r.gpus != nil {
		status.GPUs = *r.gpus
	}
	return status
}

// New returns a keeper actor for the node name that starts no process: a task runs until it is stopped. It stores
// nothing on disk, so each incarnation has a new history. If onStart is not nil, it is called with the number of tasks
// that each KeeperCommands message started.
func New(name messages.NodeName, onStart func(count int)) actors.Actor {
	return &idleKeeper{node: name.Address(), onStart: onStart}
}

func (k *idleKeeper) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		k.history = messages.KeeperHistory(strconv.FormatUint(uint64(m.Incarnation), 36))
		if m.CrashCount > 0 {
			effects.Send(k.node, &messages.KeeperLost{})
		}
	case *messages.Attach:
		k.handleAttach(m, effects)
	case *messages.KeeperCommands:
		update := messages.Acquire[messages.KeeperStatusUpdate]()
		defer messages.Release(update)
		k.executeCommands(input.Now, m, update)
		if len(update.Statuses) > 0 {
			effects.Send(k.node, update)
		}
	}
}

func (k *idleKeeper) handleAttach(m *messages.Attach, effects *actors.Effects) {
	if m.Epoch != (messages.Epoch{}) {
		k.epoch = m.Epoch
	}
	snapshot := messages.KeeperSnapshot{
		Nonce: m.Nonce, History: k.history, Epoch: k.epoch, Isolation: Isolation, Features: messages.JobFeatures,
		ImageSupport: messages.ImageSupport{Runtime: Isolation},
	}
	for id, r := range k.records.All {
		snapshot.Statuses = append(snapshot.Statuses, r.buildStatus(id))
	}
	effects.Send(k.node, &snapshot)
}

func (k *idleKeeper) executeCommands(now messages.Time, m *messages.KeeperCommands, update *messages.KeeperStatusUpdate) {
	if startCount := k.startContainers(now, m.Starts, update); startCount > 0 && k.onStart != nil {
		k.onStart(startCount)
	}
	for _, rejection := range m.Rejections {
		if k.records.Find(rejection.ID) == nil {
			k.storeStatus(now, rejection, update)
		}
	}
	for _, resize := range m.Resizes {
		if r := k.records.Find(resize.ID); r != nil && r.phase != messages.PhaseEnded {
			r.size, r.revision = new(resize.Size), resize.Revision
			update.Statuses = append(update.Statuses, r.buildStatus(resize.ID))
		}
	}
	for _, stop := range m.Stops {
		if r := k.records.Find(stop.ID); r != nil && r.phase != messages.PhaseEnded {
			r.result = &messages.Result{Cause: stop.Cause, ExitCode: ExitTerminated, StartTime: r.startTime, EndTime: now}
			if r.phase == messages.PhaseHeld {
				r.result = NewStoppedResult(now)
			}
			r.phase = messages.PhaseEnded
			update.Statuses = append(update.Statuses, r.buildStatus(stop.ID))
		}
	}
	for _, id := range m.ContainersToForget {
		if r := k.records.Find(id); r != nil && r.phase == messages.PhaseEnded {
			k.records.Delete(id)
		}
	}
}

func (k *idleKeeper) startContainers(
	now messages.Time, startCommands []messages.Start, update *messages.KeeperStatusUpdate,
) (startCount int) {
	for i := range startCommands {
		status := BuildStatus(&startCommands[i])
		if r := k.records.Find(status.ID); r != nil && (r.phase != messages.PhaseHeld || status.Phase == messages.PhaseHeld) {
			continue
		}
		k.storeStatus(now, status, update)
		if status.Phase == messages.PhaseRunning {
			startCount++
		}
	}
	return startCount
}

func (k *idleKeeper) storeStatus(now messages.Time, status messages.ContainerStatus, update *messages.KeeperStatusUpdate) {
	r := containerRecord{
		phase: status.Phase, revision: status.Revision, startTime: now, size: k.sizes.Intern(status.Size), result: status.Result,
	}
	if len(status.GPUs) > 0 {
		r.gpus = new(status.GPUs)
	}
	k.records.Set(status.ID, r)
	update.Statuses = append(update.Statuses, status)
}

// The exit codes of a process ended by SIGTERM and by SIGKILL.
const (
	ExitTerminated = 143
	ExitKilled     = 137
)

// BuildStatus returns the status of a container after start has been executed.
func BuildStatus(start *messages.Start) messages.ContainerStatus {
	c := &start.Container
	status := messages.ContainerStatus{ID: c.ID, Phase: messages.PhaseRunning, Size: c.Size, Revision: c.Revision, GPUs: start.GPUs}
	if c.DesiredState == messages.DesiredHeld {
		status.Phase = messages.PhaseHeld
	}
	return status
}

// NewStoppedResult returns the result of a held container that is stopped before it starts.
func NewStoppedResult(now messages.Time) *messages.Result {
	return &messages.Result{IsRejected: true, Message: "stopped before it started", EndTime: now}
}
