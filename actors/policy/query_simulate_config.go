package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxSimulatedRounds is the maximum number of preemption rounds that SimulateConfig runs after each timeout.
const maxSimulatedRounds = 40

// Victim is a container that would be preempted.
type Victim struct {
	App   messages.AppID
	Queue messages.QueuePath
	messages.PlacedContainer
}

// RestoreEngine builds an engine from the snapshot of another engine, under config.
func RestoreEngine(snapshot *messages.Snapshot, config *messages.Config, now messages.Time) *Engine {
	e := New(Role{Planners: 1, Incarnation: 1}, config)
	e.AdvanceClock(now)
	e.LoadLedger(&snapshot.Ledger, 0)
	e.SetAdvanceReservations(&snapshot.AdvanceReservations)
	for i := range snapshot.Nodes {
		e.SetNode(&snapshot.Nodes[i])
	}
	for i, id := range snapshot.Apps {
		e.ApplyReport(id, messages.Clone(&snapshot.Reports[i]))
	}
	return e
}

// SimulateConfig runs snapshot under config past every preemption timeout, as if no task exited and no job arrived. It
// returns the resulting engine and the preempted containers.
func SimulateConfig(snapshot *messages.Snapshot, config *messages.Config, now messages.Time) (*Engine, []Victim) {
	e := RestoreEngine(snapshot, config, now)
	reports := make(map[messages.AppID]*messages.AppReport, len(snapshot.Apps))
	for i, id := range snapshot.Apps {
		r := &snapshot.Reports[i]
		reports[id] = &messages.AppReport{Info: r.Info, Asks: slices.Clone(r.Asks), Reservations: r.Reservations}
	}
	timeouts := []messages.Duration{0}
	for i := range config.Queues {
		timeouts = append(timeouts, config.Queues[i].MinTimeout, config.Queues[i].ShareTimeout)
	}
	slices.Sort(timeouts)
	var victims []Victim
	settings := &config.Preemption
	roundInterval := min(max(settings.GracePeriod, settings.Interval, settings.RecheckInterval), time.Hour) + time.Second
	for _, timeout := range slices.Compact(timeouts) {
		if timeout == messages.Never {
			break
		}
		e.AdvanceClock(max(e.now, now.Add(timeout)))
		for round, idleRoundCount := 0, 0; round < maxSimulatedRounds && idleRoundCount < 3; round++ {
			idleRoundCount++
			if e.simulateRound(reports, &victims) {
				idleRoundCount = 0
			}
			e.AdvanceClock(e.now.Add(roundInterval))
		}
	}
	return e, victims
}

// simulateRound calls Plan until it makes no decision. No application acknowledges, so every grant stays in the view as
// proposed; only victims are reported, as ended and requested again.
func (e *Engine) simulateRound(reports map[messages.AppID]*messages.AppReport, victims *[]Victim) (hasDecisions bool) {
	for needsPlan := true; needsPlan; {
		dispatches, delay := e.Plan()
		needsPlan = delay == 0
		for i := range dispatches {
			p := dispatches[i].Proposal
			report := reports[p.App]
			for _, d := range p.Decisions {
				hasDecisions = true
				if d.Action == messages.ActionPreempt {
					c := e.apps[p.App].findContainer(d.Container)
					*victims = append(*victims, Victim{p.App, p.Queue, c.PlacedContainer})
					report.EndedSerials = append(report.EndedSerials, c.Serial)
					index := slices.IndexFunc(report.Asks, func(pendingAsk messages.Ask) bool { return pendingAsk.Key == c.Key })
					if index >= 0 {
						report.Asks[index].ContainerCount++
					}
				}
			}
			if len(report.EndedSerials) > 0 {
				e.ApplyReport(p.App, messages.Clone(report))
				report.EndedSerials, needsPlan = nil, true
			}
		}
	}
	return hasDecisions
}

// ListWarnings reports the jobs that can never start under the configuration, and the overcommitted guarantees.
func (e *Engine) ListWarnings() (warnings []string) {
	e.refreshIndexes()
	var unschedulableNames []string
	for _, id := range actors.SortedKeys(e.apps) {
		if slices.ContainsFunc(e.apps[id].asks, (*ask).exceedsStaticLimits) {
			unschedulableNames = append(unschedulableNames, id.String())
		}
	}
	if len(unschedulableNames) > 0 {
		warnings = append(warnings, fmt.Sprintf("the pending tasks of %s could never start, "+
			"because they exceed their queues' limits", formatNames(unschedulableNames, len(unschedulableNames))))
	}
	for _, p := range e.partitions {
		p.computeSteadyShares()
		p.root.walkSubtree(func(qs *queueState) {
			var totalGuarantee messages.Resources
			for _, child := range qs.queue.children {
				totalGuarantee = totalGuarantee.Add(p.ensureQueueState(child).bounds.Min)
			}
			if excessResources := totalGuarantee.ExcessOver(qs.bounds.Max); !excessResources.IsZero() {
				warnings = append(warnings, fmt.Sprintf("the queues below %s are guaranteed %s in %s, "+
					"which exceeds that queue's max of %s", qs.queue.Path, formatResources(totalGuarantee, excessResources),
					p.name.Describe(), formatResources(qs.bounds.Max, excessResources)))
			}
		})
	}
	return warnings
}

func (a *ask) exceedsStaticLimits() bool {
	for qs := a.appState.getLeaf(); qs != nil && a.ContainerCount > 0 &&
		a.getGrantSize().Fits(qs.partition.total); qs = qs.parent {
		if !a.getGrantSize().Fits(qs.bounds.Max.Min(qs.bounds.UserMax)) ||
			qs == a.appState.getLeaf() && !qs.queue.MayUse(qs.partition.name) {
			return true
		}
	}
	return a.getGrantSize().Fits(a.appState.getPartition().total) && a.exceedsUserLimitCap()
}
