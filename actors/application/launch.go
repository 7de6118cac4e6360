package application

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// launchGroup identifies the containers of one LaunchWorkers request that get equal specs.
type launchGroup struct {
	// timeLimit counts from the grant, and remainingTime is what is left of it. Both are zero if there is no limit.
	timeLimit, remainingTime messages.Duration
}

// isUnlaunched reports whether c was allocated without a process, and no LaunchWorkers request has started it.
func (c *container) isUnlaunched() bool { return c.LaunchDeadline != 0 }

// getLaunchDeadline returns the time at which a container that is granted to ask at now expires unless it is launched.
func getLaunchDeadline(now messages.Time, ask *messages.WorkerAsk) messages.Time {
	return now.Add(min(ask.LaunchTimeout, cmp.Or(ask.Timeout, messages.Never)))
}

// launchWorkers starts the containers of m.Tasks. If it returns an error, it has started none of them.
func (a *App) launchWorkers(now messages.Time, m *messages.LaunchWorkers, effects *actors.Effects) error {
	if err := cmp.Or(a.checkAttempt(a.resolveAttempt(m.Attempt)), m.Check(), a.checkImageCount(m.Image)); err != nil {
		return err
	}
	a.extendMasterDeadline(now)
	var groups []launchGroup
	serialsByGroup := map[launchGroup][]messages.Serial{}
	for _, task := range slices.Compact(slices.Sorted(slices.Values(m.Tasks))) {
		c, err := a.findLaunchTarget(now, task, m)
		if err != nil {
			return err
		}
		if c == nil {
			continue
		}
		group := launchGroup{timeLimit: a.workerSpecs.getProcess(c.WorkerDigest).Timeout}
		if group.timeLimit > 0 {
			group.remainingTime = min(group.timeLimit, c.grantTime.Add(group.timeLimit).Sub(now))
		}
		if serialsByGroup[group] == nil {
			groups = append(groups, group)
		}
		serialsByGroup[group] = append(serialsByGroup[group], c.Serial)
	}
	if err := a.checkMasterBytes(nil, len(groups)*m.ProtoSize()); len(groups) > 0 && err != nil {
		return err
	}
	for _, group := range groups {
		environment := &messages.Process{
			Env: m.Env, Uploads: m.Uploads, IsStandalone: m.IsStandalone, Timeout: group.timeLimit, Image: m.Image,
		}
		command := &messages.Process{Command: m.Command, Timeout: group.remainingTime}
		effects.Record(a, &messages.WorkersLaunched{
			Time: now, Serials: serialsByGroup[group],
			Environment: a.workerSpecs.omitStoredProcess(messages.NewSharedSpec(a.getID(), environment)),
			Command:     a.workerSpecs.omitStoredProcess(messages.NewSharedSpec(a.getID(), command)),
		})
	}
	return nil
}

// findLaunchTarget returns the container of task. It returns nil, and no error, if m is a retry for that task.
func (a *App) findLaunchTarget(now messages.Time, task messages.TaskIndex, m *messages.LaunchWorkers) (*container, error) {
	if err := a.checkWorkerIndex(task); err != nil {
		return nil, err
	}
	attempt := getLastAttempt(&a.tasks.list[task])
	if result := attempt.Result; result != nil {
		if result.IsRejected {
			return nil, a.newReleasedError(task, describeResult(result))
		}
		return nil, nil
	}
	c := a.liveContainers.findContainer(attempt.Container.Serial)
	switch {
	case !c.isUnlaunched():
		return nil, a.checkSameLaunch(c, m)
	case c.DesiredState == messages.DesiredStopped:
		return nil, a.newReleasedError(task, describeUnlaunchedStop(c, c.StopCause))
	case now >= c.LaunchDeadline:
		return nil, a.newReleasedError(task, describeUnlaunchedStop(c, messages.CauseTimeout))
	}
	return c, nil
}

func (a *App) newReleasedError(task messages.TaskIndex, reason string) error {
	return messages.Fail(messages.CodeConflict,
		"the container of task %d of %s is no longer allocated (%s); request another container", task, a.getID(), reason)
}

// checkSameLaunch returns an error unless the running container c was started by a request equal to m.
func (a *App) checkSameLaunch(c *container, m *messages.LaunchWorkers) error {
	environment, command := a.workerSpecs.getProcess(c.WorkerDigest), a.workerSpecs.getProcess(c.CommandDigest)
	if command != nil && slices.Equal(command.Command, m.Command) && slices.Equal(environment.Env, m.Env) &&
		slices.Equal(environment.Uploads, m.Uploads) && environment.IsStandalone == m.IsStandalone &&
		environment.Image.Equal(m.Image) {
		return nil
	}
	return messages.Fail(messages.CodeConflict,
		"task %d of %s was already started with a different command, environment, image or uploads; "+
			"a container starts only once", c.Task, a.getID())
}

func (j *job) applyWorkersLaunched(m *messages.WorkersLaunched) {
	for _, serial := range m.Serials {
		c := j.liveContainers.findContainer(serial)
		grant, askDigest := c.buildGrant(), c.WorkerDigest
		grant.DesiredState, grant.LaunchDeadline = messages.DesiredRunning, 0
		grant.WorkerDigest = j.workerSpecs.acquireSpec(m.Environment)
		grant.CommandDigest = j.workerSpecs.acquireSpec(m.Command)
		addImagePin(&j.state, j.workerSpecs.getProcess(grant.WorkerDigest).Image)
		j.workerSpecs.releaseSpec(askDigest)
		j.liveContainers.updateContainer(c, grant)
		j.markRunning(m.Time, c)
		j.logWorkerChange(c.Task)
	}
}

// expireUnlaunchedContainers stops the containers whose launch deadline has passed.
func (a *App) expireUnlaunchedContainers(now messages.Time, effects *actors.Effects) {
	if len(a.liveContainers.awaitingLaunch) == 0 {
		return
	}
	if now >= a.liveContainers.earliestLaunchDeadline {
		a.updateGrants(now, a.liveContainers.listExpiredContainers(now), effects, func(g *messages.Grant) {
			setStopped(g, messages.CauseTimeout, 0)
		})
	}
	if len(a.liveContainers.awaitingLaunch) > 0 {
		effects.WakeAt(a.liveContainers.earliestLaunchDeadline)
	}
}

// listExpiredContainers returns the entries of awaitingLaunch whose deadline has passed, and recomputes
// earliestLaunchDeadline from the other entries.
func (t *containerTable) listExpiredContainers(now messages.Time) (expiredContainers []*container) {
	t.earliestLaunchDeadline = 0
	for _, c := range sortBySerial(t.awaitingLaunch) {
		if now >= c.LaunchDeadline {
			expiredContainers = append(expiredContainers, c)
		} else {
			t.lowerLaunchDeadline(c.LaunchDeadline)
		}
	}
	return expiredContainers
}

func (t *containerTable) lowerLaunchDeadline(deadline messages.Time) {
	t.earliestLaunchDeadline = min(deadline, cmp.Or(t.earliestLaunchDeadline, deadline))
}

// annotateUnlaunchedResult marks the result of an unlaunched container as a rejection, because no process can have
// started. The cause is set only if the application stopped the container.
func annotateUnlaunchedResult(c *container, result *messages.Result) {
	result.IsRejected, result.Cause = true, 0
	if c.DesiredState == messages.DesiredStopped {
		result.Cause, result.Message = c.StopCause, describeUnlaunchedStop(c, c.StopCause)
	}
}

func describeUnlaunchedStop(c *container, cause messages.Cause) string {
	switch cause {
	case messages.CauseTimeout:
		return fmt.Sprintf("expired: its master did not launch it within %s",
			messages.FormatDuration(c.LaunchDeadline.Sub(c.grantTime)))
	case messages.CausePreempted:
		return "preempted before its master launched it"
	}
	return "released before its master launched it"
}
