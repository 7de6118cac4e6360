package application

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// checkMove checks a move against the queue limits that depend on other jobs. It skips the queues that already contain
// the job, because their totals do not change.
func (d *directory) checkMove(m *messages.Move) error {
	job, isLive := d.entries.Get(m.App)
	if !isLive {
		return nil // The job's actor returns the error, or the parent does if the actor does not exist.
	}
	for i := range m.QueueChain {
		queue := &m.QueueChain[i]
		if job.Queue.IsWithin(queue.Path) {
			continue
		}
		var liveCount, runningCount, userLiveCount, userRunningCount int32
		usedResources := job.UsedResources
		d.entries.Scan(func(_ messages.AppID, otherEntry *directoryEntry) bool {
			if otherEntry.Queue.IsWithin(queue.Path) {
				startedCount, sameUser := boolToInt(otherEntry.StartTime != 0), boolToInt(otherEntry.User == job.User)
				liveCount, userLiveCount = liveCount+1, userLiveCount+sameUser
				runningCount, userRunningCount = runningCount+startedCount, userRunningCount+startedCount*sameUser
				usedResources = usedResources.Add(otherEntry.UsedResources)
			}
			return true
		})
		isAtLimit := func(count, limit int32) bool { return limit >= 0 && count >= limit }
		isAtRunningLimit := isAtLimit(runningCount, queue.MaxRunningApps) ||
			isAtLimit(userRunningCount, queue.MaxRunningAppsPerUser)
		isExceeded := func(bound messages.ResourceBound) bool {
			return !bound.IsPercent && usedResources.Get(bound.Resource) > bound.Value
		}
		switch {
		case isAtLimit(liveCount, queue.MaxApps) || isAtLimit(userLiveCount, queue.MaxAppsPerUser):
			return messages.Fail(messages.CodeLimit, "queue %q is at its limit of live jobs: "+
				"%d in total (max_apps=%s), %d of user %s (max_apps_per_user=%s); retry after a job ends", queue.Path,
				liveCount, formatJobLimit(queue.MaxApps), userLiveCount, job.User, formatJobLimit(queue.MaxAppsPerUser))
		case job.StartTime != 0 && isAtRunningLimit:
			return messages.Fail(messages.CodeLimit, "queue %q is at its limit of running jobs: "+
				"%d in total (max_running_apps=%s), %d of user %s (max_running_apps_per_user=%s); "+
				"retry after a job ends", queue.Path, runningCount, formatJobLimit(queue.MaxRunningApps),
				userRunningCount, job.User, formatJobLimit(queue.MaxRunningAppsPerUser))
		case !job.UsedResources.IsZero() && slices.ContainsFunc(queue.Max.Bounds, isExceeded):
			bound := queue.Max.Bounds[slices.IndexFunc(queue.Max.Bounds, isExceeded)]
			return messages.Fail(messages.CodeLimit, "with %s, queue %q would use %s, "+
				"which is above its max of %s=%s; move the job when the queue has free capacity",
				m.App, queue.Path, usedResources, bound.Resource, messages.FormatAmount(bound.Resource, bound.Value))
		}
	}
	return nil
}

// formatJobLimit formats a queue's limit on a job count. A negative limit means unlimited.
func formatJobLimit(limit int32) string {
	if limit < 0 {
		return "unlimited"
	}
	return strconv.Itoa(int(limit))
}

func boolToInt(condition bool) int32 {
	if condition {
		return 1
	}
	return 0
}

// checkQueue returns an error if the queue at the end of chain would have rejected the job's submission.
func (j *job) checkQueue(chain []messages.Queue) error {
	spec, leaf := j.getSpec(), &chain[len(chain)-1]
	switch timeout := spec.Process.Timeout; {
	case !leaf.MayUse(spec.Partition):
		return messages.Fail(messages.CodeForbidden, "queue %q has no access to %s, where the job runs; choose another queue",
			leaf.Path, spec.Partition.Describe())
	case leaf.MaxTimeout > 0 && (timeout == 0 || timeout > leaf.MaxTimeout):
		return messages.Invalid("the job's --timeout is %s, but queue %q allows at most %s (max_timeout); "+
			"submit a new job to that queue with a lower --timeout",
			messages.FormatDuration(cmp.Or(timeout, messages.Never)), leaf.Path,
			messages.FormatDuration(leaf.MaxTimeout))
	case spec.IsGang:
		return messages.CheckQueueLimits(chain, spec.Partition, "the gang", spec.Size.Times(int64(spec.TaskCount())))
	}
	return messages.CheckQueueLimits(chain, spec.Partition, "each task", spec.Size)
}

func (a *App) moveToQueue(now messages.Time, m *messages.Move, effects *actors.Effects) error {
	sourceQueue := a.state.Summary.Queue
	a.pendingReports.needsSummary = true
	if m.Queue == sourceQueue {
		return nil
	}
	if err := a.checkQueue(m.QueueChain); err != nil {
		// The parent counts the job toward the target queue until it receives this rejection.
		effects.Send(messages.Apps, &messages.MoveRejected{App: a.getID(), Queue: m.Queue})
		return err
	}
	a.recordUsage(now, effects)
	effects.Send(sourceQueue.Address(), &messages.UsageReport{AckedSequence: a.queueAck})
	effects.Record(a, &messages.QueueChanged{
		Queue: m.Queue, Priority: a.state.Summary.Priority,
		IsPriorityAdministrative: a.state.Summary.IsPriorityAdministrative && m.Caller.MayAdminister(m.QueueChain),
	})
	a.queueAck = messages.SequenceID{}
	a.sendQueueUsage(true, effects)
	// The summary precedes the response, so the parent removes the job from sourceQueue before it handles the client's
	// next request. A summary from Flush would follow the response.
	a.sendSummary(now, effects)
	a.emitEvent(now, messages.Event{Kind: "moved", RequestingUser: m.Caller.User, Message: "from " +
		string(sourceQueue)}, effects)
	return nil
}
