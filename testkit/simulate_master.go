package testkit

import (
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// simulatedMaster simulates one attempt of an application master that requests desiredCount workers.
type simulatedMaster struct {
	*simulation
	process *Task
	ask     messages.WorkerAsk
	// launchRequest is the request for each allocated container, if ask is deferred.
	launchRequest messages.LaunchWorkers
	desiredCount  int32
	cursor        uint64
	requestCount  int
	// workers maps each worker of this attempt to whether it counts toward desiredCount. A rejected worker does not.
	workers map[messages.TaskIndex]bool
}

func (m *simulatedMaster) countMissingWorkers() int32 {
	missingCount := m.desiredCount
	for _, isCounted := range m.workers {
		if isCounted {
			missingCount--
		}
	}
	return missingCount
}

func (m *simulatedMaster) sendAllocate() {
	if m.process.Result != nil {
		return
	}
	m.ask.Ask.ContainerCount = max(0, m.countMissingWorkers())
	request := &messages.Allocate{
		Attempt: m.process.Container.Attempt, Cursor: m.cursor, Asks: []messages.WorkerAsk{m.ask}, ShouldWait: true,
	}
	if workers := actors.SortedKeys(m.workers); len(workers) > 0 && m.drawOneIn(4) {
		request.Releases = []messages.TaskIndex{pickItem(m.simulation, workers...)}
	} else if len(workers) > 0 && m.drawOneIn(4) {
		request.Resizes = []messages.Resize{*m.generateResize(pickItem(m.simulation, workers...))}
	} else if m.drawOneIn(8) {
		request.SetBlacklist, request.Blacklist = true, []messages.NodeName{m.pickHost().Name()}
	} else if m.drawOneIn(16) {
		request.FinalState = messages.Succeeded
	}
	m.requestCount++
	requestNumber := m.requestCount
	resend := func() {
		if m.requestCount == requestNumber {
			m.sendAllocate()
		}
	}
	m.simulator.After(3*time.Second, resend)
	m.simulator.Request(m.process.Container.ID.App.Address(), request, func(response messages.Message) {
		if allocation, ok := response.(*messages.Allocation); ok && m.requestCount == requestNumber {
			m.applyAllocation(allocation)
			m.simulator.After(m.drawDuration(time.Second), resend)
		}
	})
}

func (m *simulatedMaster) applyAllocation(allocation *messages.Allocation) {
	m.cursor = allocation.Cursor
	for _, task := range allocation.ChangedTasks {
		if task.State == messages.Pending && m.ask.IsDeferred() {
			m.scheduleLaunch(task.Index)
		}
		if attempt := task.Attempts[len(task.Attempts)-1]; attempt.Attempt == m.process.Container.Attempt {
			m.counts["worker update"]++
			m.workers[task.Index] = attempt.Result == nil || !attempt.Result.IsRejected
		}
	}
	if m.countMissingWorkers() < 0 {
		m.auditor.reportViolation("application master %s requested %d workers in total, but was granted %v",
			m.process.Container.ID, m.desiredCount, m.workers)
	}
}

// startMaster simulates the master that runs as process. Half of all masters launch their workers separately.
func (s *simulation) startMaster(process *Task) {
	workers := s.addConstraint(Job("").Runs(s.drawDuration(4 * time.Second)).CPU(pickItem(s, 0.5, 1, 3)))
	master := &simulatedMaster{
		simulation: s, process: process, ask: workers.Ask(0), desiredCount: 1 + s.Int32N(4),
		workers: map[messages.TaskIndex]bool{},
	}
	if s.drawOneIn(2) {
		ask := &master.ask
		master.launchRequest = messages.LaunchWorkers{Attempt: process.Container.Attempt, Command: ask.Command, Env: ask.Env}
		ask.Command, ask.Env, ask.LaunchTimeout = nil, nil, pickItem(s, time.Second, time.Minute)
	}
	s.simulator.After(0, master.sendAllocate)
}

// scheduleLaunch sends a launch request for task up to three times, at random delays that may pass its deadline.
func (m *simulatedMaster) scheduleLaunch(task messages.TaskIndex) {
	request := m.launchRequest
	request.Tasks = []messages.TaskIndex{task}
	for range m.IntN(4) {
		m.simulator.After(m.drawDuration(1500*time.Millisecond), func() {
			m.simulator.Request(m.process.Container.ID.App.Address(), &request, func(response messages.Message) {
				if _, isDone := response.(*messages.Done); isDone {
					m.counts["worker launch"]++
				}
			})
		})
	}
}
