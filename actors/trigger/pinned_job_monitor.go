package trigger

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const pollInterval = time.Minute

// pinnedJobMonitor cancels jobs that are pinned to a node that was removed or changed partition, because such jobs
// would remain pending indefinitely. Polling is independent of firings, and each poll retries any lost message.
type pinnedJobMonitor struct {
	nextPoll messages.Time
	// cancelReasons maps each job with an outstanding ShowApp request to the reason for cancelling that job.
	cancelReasons map[messages.AppID]string
}

// hasPinnedJob reports whether run has a submitted job that is pinned to a node, and so requires monitoring.
func hasPinnedJob(run *messages.Run) bool {
	return run.IsPinned && run.Stage == messages.StageSubmitted
}

// pollNodesIfDue requests the node list if pollInterval has elapsed, and reports whether it sent the request.
func (l *pinnedJobMonitor) pollNodesIfDue(now messages.Time, effects *actors.Effects) bool {
	isDue := l.nextPoll != 0 && (now >= l.nextPoll || l.nextPoll.Sub(now) > pollInterval)
	if isDue {
		requestNodes(effects)
	}
	if isDue || l.nextPoll == 0 {
		l.nextPoll = now.Add(pollInterval)
	}
	effects.WakeAt(l.nextPoll)
	return isDue
}

func (l *pinnedJobMonitor) handleNodeList(nodes []messages.NodeView, runs []*messages.Run, effects *actors.Effects) {
	partitions := make(map[messages.NodeName]messages.Partition, len(nodes))
	for i := range nodes {
		partitions[nodes[i].Info.Name] = nodes[i].Info.Partition
	}
	l.cancelReasons = map[messages.AppID]string{}
	for _, run := range runs {
		switch partition, nodeExists := partitions[run.Node]; {
		case !hasPinnedJob(run) || nodeExists && partition == run.Partition:
			continue
		case nodeExists:
			l.cancelReasons[run.App] = fmt.Sprintf("node %s, which it waited for, has moved to %s", run.Node, partition.Describe())
		default:
			l.cancelReasons[run.App] = fmt.Sprintf("node %s, which it waited for, was removed", run.Node)
		}
		effects.Send(run.App.Address(), &messages.ShowApp{})
	}
}

// handleJobSummary cancels job if it is in cancelReasons and has no running task. A running task moves with its node.
func (l *pinnedJobMonitor) handleJobSummary(job *messages.AppSummary, effects *actors.Effects) {
	if cause := l.cancelReasons[job.ID]; cause != "" && job.Counts.Running == 0 {
		effects.Send(job.ID.Address(), &messages.Cancel{Reason: cause})
	}
	delete(l.cancelReasons, job.ID)
}
