package application

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	initialRetryDelay   = time.Second
	maxRetryDelay       = 5 * time.Minute
	maxRetainedReleases = 8
)

// retryDecision is the action that a container's result requires for its task.
type retryDecision int

const (
	decisionSucceed retryDecision = iota
	// decisionRequeue reruns the task immediately, without counting a failure.
	decisionRequeue
	// decisionRetry counts a failure, and reruns the task after a back-off.
	decisionRetry
	decisionFail
)

func (j *job) applyResult(now messages.Time, containerResult *messages.ContainerResult) {
	c, result := j.liveContainers.findContainer(containerResult.Serial), containerResult.Result
	successor := j.liveContainers.removeContainer(c)
	if successor != nil && successor.DesiredState == messages.DesiredRunning {
		j.markRunning(now, successor)
	}
	j.workerSpecs.releaseSpec(c.WorkerDigest)
	j.workerSpecs.releaseSpec(c.CommandDigest)
	task := j.tasks.findTask(c.Task)
	getLastAttempt(task).Result = &result
	j.tailBytes += len(result.OutputTail)
	j.addTaskStatistics(c, &result)
	if result.Cause == messages.CausePreempted {
		summary := &j.state.Summary
		summary.PreemptionCount++
		summary.PreemptedSize = summary.PreemptedSize.Add(c.Size)
		if c.Key == messages.MasterKey {
			summary.MasterPreemptionCount++
		}
	}
	if result.KeptDirectory != "" {
		j.excludeNode(c.Node)
	}
	if result.IsRejected {
		j.undoAttempt(c, task, &result)
	}
	switch {
	case j.isFatalImageError(&result):
		j.failForImageError(now, c, &result)
	case j.isWorker(c.Task):
		j.endWorker(c, &result)
	case j.state.ClosingRecord != nil:
		j.tasks.setState(c.Task, getFinalState(&result))
		j.replaceClientFailure(c.Task, &result)
	case c.RequestedCause == messages.CauseCancelled && !result.Succeeded():
		j.tasks.cancelGrantedTask(task)
	case j.getSpec().HasMaster:
		j.endMaster(now, &result)
	case j.getSpec().IsGang:
		j.endGangMember(now, c, &result)
	default:
		j.endTask(now, task, &result)
	}
}

// undoAttempt removes the attempt of a container that never started. A worker's attempt is kept, so that its master
// receives the result.
func (j *job) undoAttempt(c *container, task *messages.Task, result *messages.Result) {
	summary := &j.state.Summary
	task.AttemptCount--
	if !j.isWorker(c.Task) {
		task.Attempts = task.Attempts[:len(task.Attempts)-1]
	}
	if result.IsRejectedByLimiter {
		otherNodes := slices.DeleteFunc(summary.RejectingNodes, func(node messages.NodeName) bool { return node == c.Node })
		summary.RejectingNodes = append(otherNodes[max(0, len(otherNodes)+1-maxRetainedReleases):], c.Node)
	}
	if j.tasks.isFirstTask(c.Task) && task.AttemptCount == 0 {
		summary.Node = ""
	}
	hasAttempt := func(t messages.Task) bool { return t.AttemptCount > 0 }
	if j.liveContainers.countContainers() == 0 && !slices.ContainsFunc(j.tasks.list, hasAttempt) {
		summary.StartTime = 0
	}
}

// getFinalState returns the state of a task that ended with result and will not be retried.
func getFinalState(result *messages.Result) messages.State {
	switch {
	case result.Succeeded():
		return messages.Succeeded
	case result.IsRejected, result.Cause == messages.CauseCancelled, result.Cause == messages.CauseRequeued,
		result.Cause == messages.CausePreempted, result.Cause == messages.CauseDrained:
		return messages.Cancelled
	}
	return messages.Failed
}

func (j *job) decideRetry(result *messages.Result, failureCount int32) retryDecision {
	spec := j.getSpec()
	switch {
	case result.Succeeded():
		return decisionSucceed
	case result.KeptDirectory != "":
		return decisionFail
	case result.HasConsumedStdin:
		return decisionFail
	case spec.IsClientAllocation() && !result.IsRejected:
		return decisionFail // The client has the locations of the containers.
	case spec.IsRequeueDisabled && wasEvicted(result):
		return decisionFail
	case getFinalState(result) == messages.Cancelled:
		return decisionRequeue
	case result.Cause == messages.CauseLost:
		if spec.FailsOnLoss() {
			return decisionFail
		}
		return decisionRequeue
	case failureCount < max(spec.MaxRetries, spec.MaxAttempts-1):
		return decisionRetry
	}
	return decisionFail
}

// wasEvicted reports whether a preemption or a drain stopped a process that had started.
func wasEvicted(result *messages.Result) bool {
	return !result.IsRejected && (result.Cause == messages.CausePreempted || result.Cause == messages.CauseDrained)
}

// recordFailure increments task.Failures, and returns the end of the back-off before the task's next attempt.
func recordFailure(now messages.Time, task *messages.Task) messages.Time {
	task.FailureCount++
	return now.Add(min(maxRetryDelay, initialRetryDelay<<min(task.FailureCount-1, 16)))
}

func (j *job) endTask(now messages.Time, task *messages.Task, result *messages.Result) {
	switch j.decideRetry(result, task.FailureCount) {
	case decisionSucceed:
		j.tasks.setState(task.Index, messages.Succeeded)
	case decisionRequeue:
		j.tasks.requeueTask(task.Index, 0)
	case decisionRetry:
		j.tasks.requeueTask(task.Index, recordFailure(now, task))
	case decisionFail:
		j.tasks.setState(task.Index, messages.Failed)
	}
}

// endGangMember handles the result of a gang member: if one member does not succeed, all are stopped. The gang's
// failures are counted on task 0.
func (j *job) endGangMember(now messages.Time, c *container, result *messages.Result) {
	if j.state.IsGangRestarting && result.KeptDirectory == "" {
		j.tasks.requeueTask(c.Task, 0)
		return
	}
	firstTask, earliestStartTime := &j.tasks.list[0], messages.Time(0)
	switch j.decideRetry(result, firstTask.FailureCount) {
	case decisionSucceed:
		j.tasks.setState(c.Task, messages.Succeeded)
		if j.getSpec().IsAllocation {
			j.closeAllocation(now)
		}
		return
	case decisionFail:
		j.tasks.setState(c.Task, messages.Failed)
		reason := fmt.Sprintf("task %d of the gang failed: %s", c.Task, describeResult(result))
		j.applyClosing(&messages.Closing{Time: now, State: messages.Failed, Cause: result.Cause, Message: reason})
		return
	case decisionRetry:
		earliestStartTime = recordFailure(now, firstTask)
	}
	j.state.IsGangRestarting = true
	j.tasks.requeueTask(c.Task, earliestStartTime)
	if result.Cause == messages.CausePreempted || result.Cause == messages.CauseDrained {
		j.stopAllContainers(result.Cause)
	} else {
		j.stopAllContainers(messages.CauseCancelled)
	}
	for i := range j.tasks.list {
		if task := &j.tasks.list[i]; task.State == messages.Succeeded {
			j.tasks.requeueTask(task.Index, 0)
		}
	}
}

func (j *job) endMaster(now messages.Time, result *messages.Result) {
	if outcome := j.state.Summary.MasterOutcome; outcome != 0 {
		j.tasks.setState(0, outcome)
		j.applyClosing(j.buildMasterClosing(now))
		return
	}
	master := &j.tasks.list[0]
	j.endTask(now, master, result)
	switch {
	case master.State == messages.Succeeded:
		j.applyClosing(&messages.Closing{Time: now, State: messages.Succeeded, Cause: messages.CauseExit})
	case master.State == messages.Failed:
		reason := "its master failed: " + describeResult(result)
		j.applyClosing(&messages.Closing{Time: now, State: messages.Failed, Cause: result.Cause, Message: reason})
	case !result.IsRejected:
		j.beginNextAttempt()
	}
}

func (j *job) endWorker(c *container, result *messages.Result) {
	j.tasks.setState(c.Task, getFinalState(result))
	j.logWorkerChange(c.Task)
	ask := j.findWorkerAsk(c.Key)
	isCurrentAttempt := c.attempt == j.state.Summary.Attempt
	if result.IsRejected && ask != nil && isCurrentAttempt && c.DesiredState != messages.DesiredStopped &&
		ask.Ask.Size == c.Size {
		ask.Ask.Consume(c.Node, c.Rack, c.Locality, -1)
	}
}

// describeResult returns a short description of result for messages and events.
func describeResult(result *messages.Result) string {
	switch result.Cause {
	case messages.CauseExit:
		return joinClauses(fmt.Sprintf("exit code %d", result.ExitCode), result.Message)
	case 0:
		return result.Message
	}
	return cmp.Or(result.Message, result.Cause.String())
}

// joinClauses joins the parts of a message, either of which may be empty.
func joinClauses(firstClause, secondClause string) string {
	if firstClause == "" || secondClause == "" {
		return firstClause + secondClause
	}
	return firstClause + "; " + secondClause
}
