package application

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// watchTimeout is the maximum time that an AwaitApp blocks for a change of the job.
const watchTimeout = 20 * time.Second

// watcher is a pending AwaitApp, which completes when the job's state or counts differ from those in its request.
type watcher struct {
	requester messages.Address
	request   messages.AwaitApp
	deadline  messages.Time
}

// handleUserRequest handles a request from the API.
func (a *App) handleUserRequest(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.ShowApp:
		detail := BuildDetail(&a.state)
		detail.Summary = *a.buildSummary(input.Now)
		effects.Send(input.Sender, detail)
	case *messages.ListTasks:
		effects.Send(input.Sender, a.listLiveTasks(m))
	case *messages.AwaitApp:
		a.watchers = append(a.watchers, watcher{input.Sender, *m, input.Now.Add(watchTimeout)})
	case *messages.Explain:
		a.explainRequests = append(a.explainRequests, explainRequest{input.Sender, m.OmitsEstimate})
	case *messages.Allocate:
		if err := a.handleAllocate(input, m, effects); err != nil {
			effects.Reply(input.Sender, err)
		}
	case *messages.LaunchWorkers:
		effects.Reply(input.Sender, a.launchWorkers(input.Now, m, effects))
	case *messages.ListAsks:
		effects.Send(input.Sender, a.listAsks(m))
	case *messages.SignalTasks:
		effects.Send(input.Sender, a.acceptSignal(input.Now, m, effects))
	case *messages.SetTimeLimit:
		a.requestTimeLimit(input.Sender, m, effects)
	case *messages.CreateStep:
		effects.Send(input.Sender, a.createStep(m, effects))
	case *messages.RenewAllocation:
		effects.Reply(input.Sender, a.renewAllocation(input.Now))
	case *messages.EndAllocation:
		effects.Reply(input.Sender, a.endAllocation(input.Now, m, effects))
	case *messages.OpenStdin:
		effects.Reply(input.Sender, a.openStdin(input.Now, m, effects))
	case *messages.RetryArchivedApp:
		if a.hasEnded() {
			a.deferredRequests = append(a.deferredRequests, input)
		} else {
			effects.Reply(input.Sender, nil)
		}
	case *messages.SetHold, *messages.CancelTasks, *messages.Requeue,
		*messages.Cancel, *messages.Retry, *messages.SetPriority, *messages.Move, *messages.Resize:
		effects.Reply(input.Sender, a.handleUpdateRequest(input, effects))
	}
}

func newEndedError(id messages.AppID) error {
	return messages.Fail(messages.CodeEnded, "%s has ended", id)
}

func (a *App) handleUpdateRequest(input actors.Input, effects *actors.Effects) error {
	summary := &a.state.Summary
	if a.hasEnded() {
		return newEndedError(a.getID())
	}
	switch m := input.Message.(type) {
	case *messages.Cancel:
		if a.isActive() {
			reason := cmp.Or(m.Reason, "cancelled by "+string(cmp.Or(m.RequestingUser, "Heddle")))
			a.emitEvent(input.Now, messages.Event{Kind: "cancelling", RequestingUser: m.RequestingUser,
				Message: m.Reason}, effects)
			effects.Record(a, &messages.Closing{
				Time: input.Now, State: messages.Cancelled, Cause: messages.CauseCancelled,
				Message:        messages.Printable(reason),
				CancellingUser: m.RequestingUser,
			})
		}
	case *messages.Retry:
		return a.retryTasks(input.Now, m, effects)
	case *messages.SetHold:
		a.setHold(input.Now, m, effects)
	case *messages.CancelTasks:
		return a.cancelTasks(input.Now, m, effects)
	case *messages.Requeue:
		return a.requeueTasks(input.Now, m, effects)
	case *messages.SetPriority:
		message := fmt.Sprintf("from %d to %d", summary.Priority, m.Priority)
		a.emitEvent(input.Now, messages.Event{Kind: "priority_changed", RequestingUser: m.RequestingUser,
			Message: message}, effects)
		effects.Record(a, &messages.QueueChanged{
			Queue: summary.Queue, Priority: m.Priority, IsPriorityAdministrative: m.AdministeredQueue == summary.Queue,
		})
	case *messages.Move:
		return a.moveToQueue(input.Now, m, effects)
	case *messages.Resize:
		c := a.findRunningContainer(m.Task)
		if c == nil {
			return messages.Fail(messages.CodeConflict,
				"task %d of %s is not running; `heddle app tasks %s` lists the task states", m.Task, a.getID(), a.getID())
		}
		if err := a.normalizeSize(c, &m.Size); err != nil {
			return err
		}
		message := fmt.Sprintf("task %d to %s", m.Task, m.Size)
		a.emitEvent(input.Now, messages.Event{Kind: "resized", RequestingUser: m.RequestingUser, Node: c.Node,
			Message: message}, effects)
		a.resizeContainer(input.Now, c, m.Size, effects)
	}
	return nil
}

// findRunningContainer returns the container of task if its desired state is running, and otherwise nil.
func (j *job) findRunningContainer(task messages.TaskIndex) *container {
	if c := j.findLiveContainer(task); c != nil && c.DesiredState == messages.DesiredRunning && !c.isWaiting {
		return c
	}
	return nil
}

// findLiveContainer returns the container of task, or nil if task has none.
func (j *job) findLiveContainer(task messages.TaskIndex) *container {
	grantedTask := j.tasks.findTask(task)
	if grantedTask == nil || !hasContainer(grantedTask) {
		return nil
	}
	return j.liveContainers.findContainer(getLastAttempt(grantedTask).Container.Serial)
}

func (a *App) normalizeSize(c *container, size *messages.Resources) (err error) {
	if err := size.Check(); err != nil {
		return err
	}
	if a.getSpec().IsExclusive {
		return messages.Invalid("cannot resize a task of %s: with --exclusive, its size is that of its node", a.getID())
	}
	if a.liveContainers.hasSuccessors(c) {
		return messages.Fail(messages.CodeConflict, "cannot resize task %d of %s in its first %s, because other tasks "+
			"are queued for its allocation; repeat the request", c.Task, a.getID(), messages.ChainWindow)
	}
	if size.GPU != 0 && size.GPU != c.Size.GPU {
		return messages.Invalid("cannot resize a running task from gpu=%d to gpu=%d; change only its other resources",
			c.Size.GPU, size.GPU)
	}
	mergedSize := size.Combine(c.Size, func(requestedAmount, currentAmount int64) int64 {
		return cmp.Or(requestedAmount, currentAmount)
	})
	*size, err = a.state.Allocation.Normalize(mergedSize)
	return err
}

// resizeContainer applies any decrease from c.Size to size immediately, and records any increase as a request.
func (a *App) resizeContainer(now messages.Time, c *container, size messages.Resources, effects *actors.Effects) {
	a.updateGrants(now, []*container{c}, effects, func(g *messages.Grant) {
		if reducedSize := g.Size.Min(size); reducedSize != g.Size {
			g.Size, g.Revision = reducedSize, g.Revision+1
		}
		g.RequestedSize = size
		if size == g.Size {
			g.RequestedSize = messages.Resources{}
		}
	})
}

func (a *App) respondToWatchers(now messages.Time, effects *actors.Effects) {
	summary := &a.state.Summary
	a.watchers = slices.DeleteFunc(a.watchers, func(w watcher) bool {
		if w.request.State == summary.State && w.request.Counts == summary.Counts && now < w.deadline && !a.hasEnded() {
			effects.WakeAt(w.deadline)
			return false
		}
		effects.Send(w.requester, a.buildSummary(now))
		return true
	})
}
