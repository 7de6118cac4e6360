package testkit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxInjectedDelay bounds how long the simulation delays a message or a mailbox.
	maxInjectedDelay = 8 * time.Second
	// simulatedLongLease is short enough to expire within one simulation.
	simulatedLongLease = 2 * time.Minute
	// completionTimeout is how long the jobs may take to end after fault injection has stopped.
	completionTimeout = 30 * time.Minute
)

// Tally contains the statistics of one simulation.
type Tally struct {
	Steps   int
	Elapsed time.Duration
	// Counts maps each action, logged event and process exit cause to its number of occurrences.
	Counts map[string]int
	// Digest is a hash of all journal records. Runs with the same seed have the same Digest.
	Digest uint64
}

// Simulate generates a cluster, a workload and faults from seed, and runs them, checking the invariants after every
// step. Then fault injection stops, and all jobs must end and release all usage. A failure message includes the seed.
// Trace is the only useful option.
func Simulate(t T, seed uint64, options ...Option) Tally {
	if t == nil {
		t = panicReporter{}
	}
	t.Helper()
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 1)), counts: map[string]int{}}
	s.Cluster = New(seedReporter{t, seed}, slices.Concat([]Option{
		Seed(seed), Planners(pickItem(s, 1, 1, 2, 3)), Config(s.generateConfig()), Behave(s.chooseOutcome),
		NodeTimeout(pickItem(s, 9*time.Second, 18*time.Second)),
		CommitDelay(pickItem(s, 0, time.Millisecond, 20*time.Millisecond)),
		func(c *Cluster) { c.options.StepTime, c.options.LongLease = 10*time.Microsecond, simulatedLongLease },
	}, options)...)
	startTime := s.simulator.Now()
	s.areExitsDisabled = s.drawOneIn(4)
	s.proposals = Watch(s.Cluster, isPlainGrant)
	s.addNodes()
	s.runRandomActions()
	s.stopFaults()
	s.checkCompletion()
	return s.buildStatistics(s.simulator.Now().Sub(startTime))
}

// seedReporter adds the seed to each failure message.
type seedReporter struct {
	T
	seed uint64
}

func (s seedReporter) Fatalf(format string, args ...any) {
	s.Helper()
	s.T.Fatalf("seed %d: %s\nreplay it with: go test ./testkit -run 'TestSimulation$' -v -seed %[1]d",
		s.seed, fmt.Sprintf(format, args...))
}

type simulation struct {
	*Cluster
	*rand.Rand
	counts map[string]int
	// originalHosts lists the cluster's configured machines. Every other host is a clone of an original host.
	originalHosts []*Host
	jobs          []*simulatedJob
	proposals     *Probe[*messages.Proposal]
	// pendingRequestCount is the number of requests that a client is still retrying.
	pendingRequestCount int
	areFaultsStopped    bool
	// areExitsDisabled prevents tasks from exiting without a stop signal.
	areExitsDisabled bool
}

// action is one user command or injected fault.
type action struct {
	name   string
	weight int
	run    func(*simulation)
}

func pickItem[V any](s *simulation, values ...V) V { return values[s.IntN(len(values))] }

func (s *simulation) drawOneIn(n int) bool { return s.IntN(n) == 0 }

func (s *simulation) drawDuration(d time.Duration) time.Duration {
	return time.Duration(s.Int64N(int64(d)))
}

// runRandomActions executes random actions. Each run disables some kinds of action, because a permanent fault masks the
// bugs that occur only without that fault. Most actions start before the cluster is idle, so they interleave with the
// effects of the previous action.
func (s *simulation) runRandomActions() {
	var weightedActions []*action
	for _, actions := range [][]action{workActions, faultActions} {
		for i := range actions {
			if actions[i].name == "submit" || s.drawOneIn(2) {
				weightedActions = append(weightedActions, slices.Repeat([]*action{&actions[i]}, actions[i].weight)...)
			}
		}
	}
	for range 8 + s.IntN(pickItem(s, 12, 12, 40)) {
		nextAction := pickItem(s, weightedActions...)
		s.counts[nextAction.name]++
		s.reportChange("action: %s", nextAction.name)
		nextAction.run(s)
		steps := s.IntN(80)
		if s.drawOneIn(4) {
			s.Advance(s.drawDuration(3 * time.Second))
		} else {
			s.runUntil(s.simulator.Now().Add(time.Second), func() bool {
				steps--
				return steps < 0
			})
		}
	}
}

// requestWithRetry resends m until a response arrives, as a client does. onResponse receives every response.
func (s *simulation) requestWithRetry(recipient messages.Address, m messages.Message, onResponse func(messages.Message)) {
	isDone := false
	s.pendingRequestCount++
	var sendRequest func()
	sendRequest = func() {
		if isDone {
			return
		}
		s.simulator.Request(recipient, m, func(response messages.Message) {
			if !isDone {
				isDone = true
				s.pendingRequestCount--
			}
			onResponse(response)
		})
		s.simulator.After(2*actors.RetryInterval, sendRequest)
	}
	sendRequest()
}

func (s *simulation) stopFaults() {
	s.reportChange("action: stop fault injection")
	s.areFaultsStopped, s.panicInjectors = true, nil
	s.SetFaults(Faults{})
	s.proposals.Stop()
	if !s.simulator.HasActiveServer() {
		s.simulator.StartServer(0)
	}
	for _, host := range s.hosts[len(s.originalHosts):] {
		host.machine.PowerOff()
	}
	for _, host := range s.originalHosts {
		host.Reconnect()
		host.machine.PauseKeeper(false)
		host.FailLaunches("")
		host.machine.SetReadings(messages.MachineMetrics{})
	}
	s.superviseAgents()
	s.releaseHeldJobs()
	if len(s.auditor.restore.suspendedActors) > 0 {
		s.resumeCluster()
	}
	// Delayed commands must be delivered before they can be reverted.
	s.RunUntilIdle()
	s.Await(5*time.Minute, func() bool {
		isUnregistered := func(h *Host) bool { return s.auditor.nodes[h.Name()] == nil }
		return s.pendingRequestCount == 0 && !slices.ContainsFunc(s.originalHosts, isUnregistered)
	})
	s.removeBudgets()
	for _, host := range s.originalHosts {
		if record := s.auditor.nodes[host.Name()]; record.IsDraining {
			host.Resume()
		}
		if record := s.auditor.nodes[host.Name()]; record.IsRelabelled {
			host.Relabel(host.machine.Info().Partition)
		}
	}
}

// superviseAgents periodically restarts agents that have exited, as systemd does.
func (s *simulation) superviseAgents() {
	for _, host := range s.originalHosts {
		if !host.machine.AgentUp() {
			host.machine.StartAgent()
		}
	}
	s.simulator.After(5*time.Second, s.superviseAgents)
}

func (s *simulation) checkCompletion() {
	s.checkWaitReasons(false)
	s.stopTriggers()
	if s.areExitsDisabled {
		s.checkQuiescentStates()
	}
	deadline := s.simulator.Now().Add(completionTimeout)
	s.waitForRuns(deadline)
	for _, app := range s.auditor.appsInOrder {
		s.runUntil(deadline, func() bool { return app.archivedState != nil })
	}
	// Nodes that were disconnected, and processes that are recorded as lost, may need more time to clean up.
	s.runUntil(deadline, func() bool {
		hasRecords := func(h *Host) bool { return len(h.machine.Records()) > 0 }
		return s.simulator.IsIdle() && !slices.ContainsFunc(s.originalHosts, hasRecords)
	})
	s.Advance(2 * actors.RetryInterval)
	s.CheckAtRest()
	s.checkLedgerAtRest()
	s.checkOutboxAtRest()
	for _, job := range s.jobs {
		s.checkOutcome(job)
	}
}

func (s *simulation) checkOutcome(job *simulatedJob) {
	if job.id == 0 {
		return
	}
	summary := &s.auditor.apps[job.id].archivedState.Summary
	if summary.State != messages.Succeeded && !job.mayFail && !strings.Contains(summary.Message, "injected panic") {
		s.t.Fatalf("%s was expected to succeed, but ended as: %s", job.id, summary)
	}
}

func (s *simulation) buildStatistics(elapsed time.Duration) Tally {
	statistics := Tally{Elapsed: elapsed, Counts: s.counts, Digest: s.auditor.digest.Sum64()}
	for _, steps := range s.stepCounts {
		statistics.Steps += steps
	}
	for _, event := range s.auditor.events {
		statistics.Counts["event "+string(event.Kind)]++
	}
	for _, app := range s.auditor.appsInOrder {
		for _, task := range app.startedTasks {
			statistics.Counts["process"]++
			if task.Result != nil {
				statistics.Counts["cause "+task.Result.Cause.String()]++
			}
		}
	}
	return statistics
}
