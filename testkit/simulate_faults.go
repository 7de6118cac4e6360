package testkit

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/messages"
)

var faultActions = []action{
	{"bad network", 2, (*simulation).injectNetworkFaults},
	{"panic", 6, (*simulation).injectPanic},
	{"panic storm", 1, (*simulation).injectPanicStorm},
	{"ambush", 4, (*simulation).injectTargetedRestart},
	{"stale proposal", 3, (*simulation).replayProposal},
	{"crash server", 2, func(s *simulation) {
		s.simulator.CrashServer()
		s.scheduleRecovery(s.electLeader)
	}},
	{"planned outage", 1, func(s *simulation) {
		s.simulator.StopServer(time.Second)
		s.Advance(time.Second)
		s.scheduleRecovery(s.electLeader)
	}},
	{"change node timeout", 1, func(s *simulation) {
		s.simulator.SetNodeTimeout(pickItem(s, 6*time.Second, 18*time.Second, 40*time.Second))
		s.simulator.StartServer(0)
	}},
	{"pause keeper", 1, func(s *simulation) {
		machine := s.pickHost().machine
		machine.PauseKeeper(true)
		s.scheduleRecovery(func() { machine.PauseKeeper(false) })
	}},
	{"depose server", 2, func(s *simulation) {
		s.simulator.DeposeServer(s.drawDuration(maxInjectedDelay))
		s.electLeader()
	}},
	{"restore", 1, func(s *simulation) {
		if s.drawOneIn(4) {
			pickItem(s, s.simulator.Restore, s.simulator.RestoreSuspended)()
			s.scheduleRecovery(s.electLeader)
			s.scheduleRecovery(s.resumeCluster)
		}
	}},
	{"step server clock", 1, func(s *simulation) {
		s.auditor.advanceReservations.isClockStepped = true
		s.simulator.StepServerClock(s.drawClockStep())
	}},
	{"step node clock", 1, func(s *simulation) { s.pickHost().machine.StepClock(s.drawClockStep()) }},
	{"crash agent", 3, func(s *simulation) { s.injectHostOutage((*sim.Machine).CrashAgent) }},
	{"crash keeper", 2, func(s *simulation) { s.pickHost().machine.CrashKeeper() }},
	{"reboot", 2, func(s *simulation) { s.injectHostOutage((*sim.Machine).PowerOff) }},
	{"wipe", 1, func(s *simulation) { s.injectHostOutage((*sim.Machine).Wipe) }},
	{"cut off", 2, func(s *simulation) {
		host := s.pickHost()
		host.CutOff()
		s.scheduleRecovery(host.Reconnect)
	}},
	{"lose node", 1, func(s *simulation) {
		host := s.pickHost()
		host.CutOff()
		s.Advance(s.options.NodeTimeout + s.drawDuration(4*time.Second))
		s.scheduleRecovery(host.Reconnect)
	}},
	{"copy node", 1, func(s *simulation) {
		b := Node("")
		b.settings.Info = s.pickHost().machine.Info()
		s.scheduleRecovery(s.bootHost(b).machine.PowerOff)
	}},
	{"fail launches", 1, func(s *simulation) {
		host := s.pickHost()
		host.FailLaunches("its disk is full")
		s.scheduleRecovery(func() { host.FailLaunches("") })
	}},
	{"overload", 1, func(s *simulation) {
		machine := s.pickHost().machine
		machine.SetReadings(messages.MachineMetrics{Load: 100})
		s.scheduleRecovery(func() { machine.SetReadings(messages.MachineMetrics{}) })
	}},
}

func (s *simulation) pickHost() *Host { return pickItem(s, s.originalHosts...) }

// scheduleRecovery calls clearFault after a random delay of up to 10 ms, 2 s or 25 s. The longest delay may exceed the
// node timeout.
func (s *simulation) scheduleRecovery(clearFault func()) {
	s.simulator.After(s.drawDuration(pickItem(s, 10*time.Millisecond, 2*time.Second, 25*time.Second)), func() {
		if !s.areFaultsStopped {
			clearFault()
		}
	})
}

func (s *simulation) electLeader() {
	if !s.simulator.HasActiveServer() {
		skew := pickItem(s, 0, 0, 0, s.drawClockStep())
		if skew != 0 {
			s.auditor.advanceReservations.isClockStepped = true
		}
		s.simulator.StartServer(skew)
	}
}

func (s *simulation) resumeCluster() {
	s.requestWithRetry(messages.Restore, &messages.ResumeCluster{RequestingUser: Admin}, func(messages.Message) {})
}

func (s *simulation) drawClockStep() time.Duration {
	return pickItem(s, -time.Second, time.Second) * time.Duration(pickItem(s, 2, 7, 30))
}

func (s *simulation) injectHostOutage(stopMachine func(*sim.Machine)) {
	machine := s.pickHost().machine
	stopMachine(machine)
	s.scheduleRecovery(machine.StartAgent)
}

func (s *simulation) injectNetworkFaults() {
	drawProbability := func() float64 { return pickItem(s, 0, 0.01, 0.05, 0.2) }
	s.SetFaults(Faults{
		Drop: drawProbability(), Repeat: drawProbability(), Delay: drawProbability(), MaxDelay: pickItem(s,
			50*time.Millisecond, maxInjectedDelay),
		Stall: drawProbability() / 4, MaxStall: pickItem(s, 10*time.Millisecond, 2*time.Second),
	})
}

var actorKinds = []messages.Kind{
	messages.KindApp, messages.KindQueue, messages.KindLink, messages.KindPlanner, messages.KindNode, messages.KindTrigger,
	messages.KindRestore,
}

func (s *simulation) injectPanic() {
	s.PanicAt(pickItem(s, actorKinds...), 1+s.IntN(pickItem(s, 5, 30)))
}

// injectPanicStorm injects panics that also reach parent actors and recovery steps, a small fraction of all steps.
func (s *simulation) injectPanicStorm() {
	targetsOnlyParents := s.drawOneIn(2)
	s.PanicWhen(8, func(actor messages.Address, _ messages.Message) bool {
		return (actor.IsParent() || !targetsOnlyParents) && s.drawOneIn(12)
	})
}

// injectTargetedRestart waits for one of the rare messages during which the server and a node have inconsistent state,
// and then restarts the server, the agent or the keeper.
func (s *simulation) injectTargetedRestart() {
	targetKind, remainingCount := s.IntN(4), 3
	s.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
		var node messages.NodeName
		switch m := m.(type) {
		case *messages.ContainerStatusUpdate:
			isTarget := func(c messages.ContainerStatus) bool {
				return c.Result != nil && (c.Result.IsRejected || targetKind == 0)
			}
			if slices.ContainsFunc(m.Statuses, isTarget) {
				node = m.Node
			}
		case *messages.NodeCommands:
			if targetKind == 1 && len(m.Launches) > 0 {
				node = messages.NodeName(actor.Name)
			}
		case *messages.NodeSnapshot:
			if targetKind == 2 {
				node = messages.NodeName(actor.Name)
			}
		}
		if node != "" && remainingCount > 0 {
			remainingCount--
			machine := s.Host(node).machine
			restartServer := func() { s.simulator.StartServer(0) }
			s.simulator.After(0, pickItem(s, machine.StartAgent, machine.StartAgent, machine.CrashKeeper, restartServer))
		}
		return false
	})
}

// replayProposal simulates a planner with a stale view, so that only the queue actor enforces the limits. It may also
// restart the recipient.
func (s *simulation) replayProposal() {
	if len(s.proposals.Seen) == 0 {
		return
	}
	staleProposal := pickItem(s, s.proposals.Seen[max(0, len(s.proposals.Seen)-4):]...)
	// The proposal may be from an earlier term, whose sequence numbers are no longer valid.
	staleProposal.Message.PlannerSequence = messages.SequenceID{}
	if s.drawOneIn(2) {
		s.PanicWhen(1, func(actor messages.Address, _ messages.Message) bool { return actor == staleProposal.To })
	}
	for range 3 {
		s.simulator.Inject(messages.NewEnvelope(staleProposal.From, staleProposal.To, staleProposal.Message))
	}
}

// isPlainGrant returns false for decisions that only one planner proposes, because those decisions never race.
func isPlainGrant(proposal Sent[*messages.Proposal]) bool {
	decisions := proposal.Message.Decisions
	isSpecial := func(d messages.Decision) bool { return d.Action != messages.ActionGrant || d.ReplacedReservation != "" }
	return proposal.From.Kind == messages.KindPlanner && len(decisions) > 0 && !proposal.Message.IsGang &&
		!slices.ContainsFunc(decisions, isSpecial)
}
