package testkit

import (
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// If a planner misses a state change, the next change triggers planning anyway, so a busy cluster masks the bug. Some
// runs therefore disable task exits, and check the cluster in a quiescent state.

const (
	// quiescencePeriod exceeds every locality and preemption delay in the generated configurations.
	quiescencePeriod = 5 * time.Second
	// maxConsecutivePreemptions is the count above which preemption without any other change is treated as a livelock.
	maxConsecutivePreemptions = 60
)

func (s *simulation) isExitDisabled(task *Task) bool {
	return s.areExitsDisabled && task.Process.Timeout == 0 && task.Container.MasterToken == "" &&
		!task.Container.IsIdle
}

// checkQuiescentStates checks up to three quiescent states, exiting one task between them, and then enables task
// exits.
func (s *simulation) checkQuiescentStates() {
	for range 3 {
		s.waitForQuiescence()
		s.checkWaitReasons(true)
		s.checkTimeLimitsConverged()
		runningTasks := slices.DeleteFunc(s.Running(), func(task *Task) bool { return !s.isExitDisabled(task) })
		if len(runningTasks) == 0 {
			break
		}
		task := pickItem(s, runningTasks...)
		task.Exit(parseOutcome(task).ExitCode)
	}
	for _, task := range s.Running() {
		if s.isExitDisabled(task) {
			task.Exit(parseOutcome(task).ExitCode)
		}
	}
	s.areExitsDisabled = false
}

func (s *simulation) waitForQuiescence() {
	preemptions := 0
	for startTime := s.simulator.Now(); ; {
		eventCount := len(s.auditor.events)
		s.Advance(quiescencePeriod)
		if len(s.auditor.events) == eventCount {
			return
		}
		for _, event := range s.auditor.events[eventCount:] {
			if event.Kind == "preempted" {
				preemptions++
			}
		}
		if preemptions > maxConsecutivePreemptions || s.simulator.Now().Sub(startTime) > completionTimeout {
			s.tracePlannerSnapshot()
			s.t.Fatalf("the cluster did not become quiescent: %d preemptions; the last event is %s",
				preemptions, &s.auditor.events[len(s.auditor.events)-1])
		}
	}
}

// checkWaitReasons verifies that each waiting job has a reason. If isQuiescent, no job may remain in reason
// "starting".
func (s *simulation) checkWaitReasons(isQuiescent bool) {
	for _, appRecord := range s.auditor.appsInOrder {
		if appRecord.archivedState != nil || appRecord.liveCount > 0 && !isQuiescent {
			continue
		}
		grantCount, wasWaiting := len(appRecord.containers), appRecord.liveCount == 0
		getReasons := func() (reasons []messages.Reason, isUnchanged bool) {
			explanation, isLive := queryLiveApp[*messages.Explanation](s.App(appRecord.id),
				&messages.Explain{App: appRecord.id})
			if !isLive {
				return nil, false
			}
			return explanation.Reasons, len(appRecord.containers) == grantCount
		}
		reasons, isUnchanged := getReasons()
		if isUnchanged && wasWaiting && len(reasons) == 0 {
			s.t.Fatalf("%s is waiting, but its explanation has no reason", appRecord.id)
		}
		isStarting := func(r messages.Reason) bool { return r.Code == "starting" }
		if !isQuiescent || !isUnchanged || !slices.ContainsFunc(reasons, isStarting) {
			continue
		}
		eventCount := len(s.auditor.events)
		s.Advance(quiescencePeriod)
		reasons, isUnchanged = getReasons()
		if isUnchanged && len(s.auditor.events) == eventCount && slices.ContainsFunc(reasons, isStarting) {
			s.tracePlannerSnapshot()
			s.t.Fatalf("%s does not start despite sufficient free capacity: %v", appRecord.id, reasons)
		}
	}
}

// tracePlannerSnapshot adds the configuration and the first planner's snapshot to the trace.
func (s *simulation) tracePlannerSnapshot() {
	view := Query[*messages.Snapshot](s.Cluster, messages.PlannerAt(0), &messages.GetSnapshot{})
	config := Query[*messages.Config](s.Cluster, messages.Queues, &messages.GetConfig{})
	s.reportChange("view: %s", strings.ReplaceAll(config.Source, "\n", "; "))
	for i := range view.Nodes {
		s.reportChange("view: %s", &view.Nodes[i])
	}
	for i, id := range view.Apps {
		s.reportChange("view: %s %s", id, &view.Reports[i])
	}
}
