package testkit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// updateUsage adds container c to the job's usage if sign is 1, and subtracts it if sign is -1.
func (app *trackedApp) updateUsage(c *trackedContainer, sign int32) {
	if c.isWaiting {
		return
	}
	app.liveCount += sign
	app.liveCountByNode[c.Node] += sign
	if !c.IsBorrowed {
		app.allocatedResources[c.Partition] = app.allocatedResources[c.Partition].Add(c.Size.Times(int64(sign)))
	}
}

func (a *auditor) applyGrant(app *trackedApp, id messages.ContainerID, grant messages.Grant) {
	c := &trackedContainer{Grant: grant, id: id, grantTime: a.getCurrentTime(),
		mayRun: grant.DesiredState == messages.DesiredRunning}
	c.isWaiting = grant.Chain != 0 && grant.Chain != grant.Serial
	violation := cmp.Or(a.findRunViolation(app, c), a.findPlacementViolation(app, c), a.findControlViolation(app, c))
	violation = cmp.Or(violation, a.findReservationViolation(app, c))
	if c.isWaiting {
		violation = cmp.Or(violation, app.findChainViolation(c))
	}
	if violation != "" {
		a.reportViolation("%s was granted for task %d on %s, but %s", id, c.Task, c.Node, violation)
	}
	if app.tasks[c.Task] == nil {
		app.tasks[c.Task] = &trackedTask{}
	}
	app.containers[c.Serial], app.tasks[c.Task].latestContainer = c, c
	app.updateUsage(c, 1)
	a.checkLimits(app, c, c.Size)
	a.checkBudgets(app, c)
}

func (a *auditor) findRunViolation(app *trackedApp, c *trackedContainer) string {
	switch task := app.tasks[c.Task]; {
	case app.containers[c.Serial] != nil:
		return "that container id was already granted"
	case app.isClosing || app.archivedState != nil || app.masterOutcome != 0:
		return "its job is ending"
	case task != nil && task.latestContainer.result == nil:
		return fmt.Sprintf("the task still has live container %s", task.latestContainer.id)
	case task != nil && task.latestContainer.process != nil && task.latestContainer.process.StdinBytes > 0:
		return fmt.Sprintf("%s has consumed its stdin", task.latestContainer.id)
	case task != nil && task.finalReason != "":
		return task.finalReason
	case !app.spec.HasMaster && !c.isWaiting && app.spec.MaxParallel > 0 && app.liveCount >= app.spec.MaxParallel:
		return "its job has reached --max-parallel"
	}
	for _, dependency := range app.spec.Dependencies {
		prerequisite := a.apps[dependency.App]
		hasEnded := prerequisite != nil && prerequisite.hasEnded
		isSatisfied := hasEnded && (dependency.AcceptsAnyOutcome ||
			dependency.RequiresFailure && prerequisite.hasEverFailed || dependency.RequiresSuccess() && prerequisite.hasSucceeded)
		if !dependency.IsPerTask && !isSatisfied {
			return fmt.Sprintf("its dependency %s is not satisfied", dependency.App)
		}
	}
	return ""
}

func (a *auditor) findPlacementViolation(app *trackedApp, c *trackedContainer) string {
	spec, node := &app.spec, a.nodes[c.Node]
	isMissingLabel := func(label messages.Label) bool { return !slices.Contains(node.Info.Labels, label) }
	switch {
	case slices.Contains(spec.AvoidedHosts, c.Node):
		return "its job lists that node in --avoid-host"
	case slices.Contains(app.excludedNodes, c.Node):
		return "a task of its job left files on that node"
	case spec.HasMaster && c.Task > 0:
	case spec.MaxPerNode > 0 && app.liveCountByNode[c.Node] >= spec.MaxPerNode:
		return "its job has reached --max-per-node"
	case node == nil || node.Generation != c.NodeGeneration:
	case spec.HasStrictLocality && !slices.Contains(spec.PreferredHosts, c.Node) &&
		!slices.Contains(spec.PreferredRacks, node.Info.Rack):
		return "its job has --strict-locality and does not prefer that node or rack"
	case slices.ContainsFunc(spec.RequiredLabels, isMissingLabel):
		return "that node lacks a label that its job requires"
	}
	return ""
}

func (a *auditor) getLiveContainer(app *trackedApp, serial messages.Serial) *trackedContainer {
	c := app.containers[serial]
	if c == nil || c.result != nil {
		a.reportViolation("the journal updates container %d of %s, which is not live", serial, app.id)
		return nil
	}
	return c
}

func (a *auditor) applyGrantUpdate(app *trackedApp, grant messages.Grant) {
	c := a.getLiveContainer(app, grant.Serial)
	if c == nil {
		return
	}
	if grant.Partition != c.Partition {
		a.limits.addExemption(a.getCurrentTime(), c.Size)
	}
	sizeIncrease := grant.Size.ExcessOver(c.Size)
	app.updateUsage(c, -1)
	c.Grant, c.mayRun = grant, c.mayRun || grant.DesiredState == messages.DesiredRunning
	app.updateUsage(c, 1)
	a.checkLimits(app, c, sizeIncrease)
}

// applyLaunch verifies that a container is launched at most once, and only before its launch deadline.
func (a *auditor) applyLaunch(app *trackedApp, serial messages.Serial, launchTime messages.Time) {
	c := a.getLiveContainer(app, serial)
	if c == nil {
		return
	}
	if c.mayRun || c.DesiredState != messages.DesiredHeld || launchTime >= c.LaunchDeadline {
		a.reportViolation("%s was launched at %s, but it is not awaiting a launch, or its deadline was %s",
			c.id, launchTime, c.LaunchDeadline)
	}
	c.DesiredState, c.LaunchDeadline, c.mayRun = messages.DesiredRunning, 0, true
}

func (a *auditor) applyResult(app *trackedApp, serial messages.Serial, result *messages.Result) {
	c := a.getLiveContainer(app, serial)
	if c == nil {
		return
	}
	c.result, c.releaseTime = result, a.getCurrentTime()
	a.checkAllocationResult(app, c)
	app.updateUsage(c, -1)
	app.transferAllocation(c)
	if mismatch := a.findResultMismatch(c); mismatch != "" {
		a.reportViolation("the journal records that %s on %s ended with {%s}, but %s", c.id, c.Node, result, mismatch)
	}
	a.checkLostContainer(app, c)
	task, spec := app.tasks[c.Task], &app.spec
	isInterrupted := result.Cause == messages.CausePreempted || result.Cause == messages.CauseDrained ||
		result.Cause == messages.CauseCancelled || result.Cause == messages.CauseRequeued
	isEvicted := result.Cause == messages.CausePreempted || result.Cause == messages.CauseDrained ||
		result.Cause == messages.CauseLost
	switch {
	case result.Cause == messages.CauseImage:
		app.isClosing, app.wasClosed = true, true
	case result.KeptDirectory != "":
		task.finalReason, app.excludedNodes = "the task left files in a fallback directory", append(app.excludedNodes, c.Node)
	case c.Task == 0 && app.masterOutcome != 0: // The job ends, and a retry may run its master again.
	case spec.IsGang: // All gang members restart together, including those that succeeded.
	case result.Succeeded():
		task.finalReason = "the task has succeeded"
	case spec.IsRequeueDisabled && isEvicted && !result.IsRejected:
		task.finalReason = "the task was preempted, drained or lost, and its job has --no-requeue"
	case result.IsRejected || isInterrupted:
	case result.Cause == messages.CauseLost:
		if spec.LossPolicy == messages.LostFail || spec.LossPolicy == "" && spec.Trigger != "" {
			task.finalReason = "the task was lost and its --on-lost policy is fail"
		}
	default:
		task.failureCount++
		if task.failureCount > max(spec.MaxRetries, spec.MaxAttempts-1) {
			task.finalReason = "the task has exhausted its retries"
		}
	}
}

// findResultMismatch describes how the recorded result of c differs from its process, or returns "" if they match.
func (a *auditor) findResultMismatch(c *trackedContainer) string {
	switch result := c.result; {
	case result.IsRejected && c.process != nil:
		return "its process was started"
	case result.IsRejected && result.Message == "", !result.IsRejected && result.Cause == 0:
		return "the result has no cause or message"
	case result.IsRejected:
	case result.Cause == messages.CauseLost:
		if !a.wasLost(c) {
			return "its node had no failure"
		}
	case c.isReleasedIdle, result.Cause == messages.CauseImage && c.process == nil:
	case c.process == nil || c.process.Result == nil:
		return "its process has not ended, or never started"
	case result.Cause == messages.CauseUnfinished && c.process.Result.Succeeded():
	case result.Cause == messages.CauseRequeued && c.RequestedCause == messages.CauseRequeued:
	case c.process.Result.Cause != result.Cause || c.process.Result.ExitCode != result.ExitCode:
		return fmt.Sprintf("its process ended with {%s}", c.process.Result)
	}
	return ""
}

func (a *auditor) wasLost(c *trackedContainer) bool {
	node := a.nodes[c.Node]
	if node == nil || node.Generation != c.NodeGeneration || c.id.Cluster != a.cluster.simulator.Epoch().Cluster {
		return true
	}
	return slices.ContainsFunc(a.cluster.hosts, func(h *Host) bool {
		return h.Name() == c.Node && h.machine.KeeperCrashed() >= c.grantTime
	})
}

func (a *auditor) handleTaskChange(task *Task) {
	id, host := task.Container.ID, a.hosts[task.Machine]
	app := a.apps[id.App]
	if app == nil || app.containers[id.Serial] == nil || app.containers[id.Serial].id != id {
		a.reportViolation("%s runs on %s, but the journal has no such grant", id, host.Name())
		return
	}
	c := app.containers[id.Serial]
	if c.process != task {
		a.checkProcessStart(app, c, task)
	}
	a.checkLostContainer(app, c)
	a.checkTimeLimit(app, c, task)
	host.usedResources, c.countedSize = host.usedResources.Sub(c.countedSize), task.Container.Size
	if task.Result != nil {
		a.checkProcessExit(app, c, task)
		return
	}
	host.usedResources = host.usedResources.Add(c.countedSize)
	if !host.usedResources.Fits(task.Machine.Info().Capacity) {
		a.reportViolation("with %s, node %s uses %s, which exceeds its capacity %s",
			id, host.Name(), host.usedResources, task.Machine.Info().Capacity)
	}
}

func (a *auditor) checkProcessStart(app *trackedApp, c *trackedContainer, task *Task) {
	host := a.hosts[task.Machine]
	switch {
	case c.process != nil:
		a.reportViolation("%s started a second process, on %s", c.id, host.Name())
	case c.Node != host.Name() || !c.mayRun:
		a.reportViolation("%s started on %s, but its grant is for %s or its desired state is held",
			c.id, host.Name(), c.Node)
	case c.result != nil && c.result.Cause != messages.CauseLost:
		a.reportViolation("%s started after the journal recorded its result {%s}", c.id, c.result)
	case task.Container.IsIdle != app.spec.IsIdleTask(c.Task):
		a.reportViolation("%s was started with idle=%t, which contradicts its job", c.id, task.Container.IsIdle)
	case len(task.Process.Command) == 0 && !task.Container.IsIdle && task.Process.Image == nil:
		a.reportViolation("%s was started with no command", c.id)
	case int64(len(task.GPUs)) != task.Container.Size.GPU:
		a.reportViolation("%s requested %d GPUs, but was assigned %v", c.id, task.Container.Size.GPU, task.GPUs)
	}
	for _, gpu := range task.GPUs {
		if host.gpus[gpu] != nil || int64(gpu) >= task.Machine.Info().Capacity.GPU {
			a.reportViolation("%s was assigned GPU %d of %s, which is in use or does not exist", c.id, gpu, host.Name())
		}
		host.gpus[gpu] = task
	}
	a.checkChainStart(app, c)
	a.checkImageDigest(app, task)
	c.process, app.startedTasks = task, append(app.startedTasks, task)
	a.cluster.reportChange("%s[%d] started node=%s attempt=%d", app.spec.Name, c.Task, c.Node, task.Container.Attempt)
}

// checkProcessExit verifies that the journal justifies the cause with which a process was stopped.
func (a *auditor) checkProcessExit(app *trackedApp, c *trackedContainer, task *Task) {
	for _, gpu := range task.GPUs {
		delete(a.hosts[task.Machine].gpus, gpu)
	}
	a.cluster.reportChange("%s[%d] ended cause=%s code=%d", app.spec.Name, c.Task, task.Result.Cause, task.Result.ExitCode)
	isJustified := c.result != nil || c.DesiredState == messages.DesiredStopped && c.StopCause == task.Stopping
	switch task.Stopping {
	case 0, messages.CauseTimeout:
		isJustified = true
	case messages.CauseLost:
		isJustified = isJustified || a.wasLost(c)
	case messages.CauseCancelled:
		isJustified = isJustified || app.wasClosed || app.spec.IsGang || app.spec.HasMaster
	case messages.CausePreempted:
		isJustified = isJustified || app.spec.IsGang
	case messages.CauseDrained:
		isJustified = isJustified || app.spec.IsGang || a.limits.hadDrainDeadline[c.Node]
	}
	if !isJustified {
		a.reportViolation("%s was stopped with cause %s, but no journal record requests that", c.id, task.Stopping)
	}
}
