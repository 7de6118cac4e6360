package policy

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// The ledger is the durable copy of the meters, and contains all usage up to its time. An engine that loads it adds the
// usage since then of the containers that the applications report, so no interval is counted twice.

const (
	// minLedgerInterval is the minimum interval between two updates, so that their cost does not depend on the
	// allocation rate.
	minLedgerInterval = time.Second
	// maxLedgerInterval is the maximum interval between two updates while any resource is allocated.
	maxLedgerInterval = 30 * time.Second
)

type ledgerState struct {
	version uint64
	// updateTime is the monotonic time of the last update, or zero.
	updateTime  messages.Time
	dirtyMeters []*usageMeter
	// needsFullUpdate is set if the ledger may have lost a delta, or has readings of deleted meters.
	needsFullUpdate bool
	// isUpdateUrgent is set when a budget becomes spent, so that a restart does not unblock its tasks.
	isUpdateUrgent bool
	// The outage is the wall-clock interval that neither the loaded ledger nor this engine has metered.
	outageStart, outageEnd messages.Time
	// outageCharges are applied by the next plan, when the partitions of their nodes are known.
	outageCharges []outageCharge
}

// outageCharge is an allocation during the outage. A negative size cancels part of an earlier charge.
type outageCharge struct {
	queue      messages.QueuePath
	user       messages.UserName
	node       messages.NodeName
	size       messages.Resources
	start, end messages.Time
}

func (e *Engine) markMeterDirty(m *usageMeter) {
	if !m.isDirty {
		m.isDirty = true
		e.metering.ledger.dirtyMeters = append(e.metering.ledger.dirtyMeters, m)
	}
}

// LoadLedger restores the meters. It must be called after AdvanceClock and before ApplyReport. No usage between
// ledger.Time and restoreTime is added, because the containers of a backup may have ended at any time since.
func (e *Engine) LoadLedger(ledger *messages.Ledger, restoreTime messages.Time) {
	state := &e.metering.ledger
	state.version, state.outageStart, state.outageEnd = ledger.Version, max(ledger.Time, restoreTime), e.now
	for i := range ledger.Readings {
		reading := &ledger.Readings[i]
		m := e.ensureMeter(meterKey{reading.Partition, reading.Queue, reading.User})
		m.average, m.isStored = decodeAverage(reading.Averages), true
		m.updateTime = e.monotonicNow.Add(-max(0, e.now.Sub(reading.Time)))
		m.runTimes = runTimeHistory{mean: reading.MeanRunTime, sampleCount: int(reading.RunCount)}
		// If the clock has stepped back since the reading, the debt keeps its length.
		m.promotionsPaidTime = max(0, reading.PromotionsPaidTime.Add(min(0, e.now.Sub(reading.Time))))
		copy(m.spending, reading.Spending)
		e.addPastUsage(m, reading.Allocated, reading.Time, ledger.Time)
		if !reading.Allocated.IsZero() {
			e.markMeterDirty(m)
		}
	}
	e.rebuildBudgets()
}

func decodeAverage(amounts []messages.AverageAmount) (average resourceAverage) {
	for _, entry := range amounts {
		switch entry.Resource {
		case messages.CPU:
			average.cpu = entry.Amount
		case messages.Mem:
			average.mem = entry.Amount
		case messages.GPU:
			average.gpu = entry.Amount
		default:
			if average.custom == nil {
				average.custom = map[messages.ResourceName]float64{}
			}
			average.custom[entry.Resource] = entry.Amount
		}
	}
	return average
}

func encodeAverage(average resourceAverage) []messages.AverageAmount {
	amounts := []messages.AverageAmount{
		{Resource: messages.CPU, Amount: average.cpu}, {Resource: messages.Mem, Amount: average.mem},
		{Resource: messages.GPU, Amount: average.gpu},
	}
	for _, name := range actors.SortedKeys(average.custom) {
		amounts = append(amounts, messages.AverageAmount{Resource: name, Amount: average.custom[name]})
	}
	return slices.DeleteFunc(amounts, func(entry messages.AverageAmount) bool { return entry.Amount == 0 })
}

// recordOutageUsage charges for the containers in r that were granted before the ledger was loaded. It must be called
// before r is applied to a, which is nil for an unknown application.
func (e *Engine) recordOutageUsage(a *app, r *messages.AppReport) {
	state := &e.metering.ledger
	isMetered := func(serial messages.Serial) bool { return a != nil && a.findContainer(serial) != nil }
	addCharge := func(node messages.NodeName, size messages.Resources, start, end messages.Time) {
		if start = max(start, state.outageStart); start < end {
			state.outageCharges = append(state.outageCharges, outageCharge{r.Info.Queue, r.Info.User, node, size, start, end})
		}
	}
	for i := range r.Containers {
		if c := &r.Containers[i]; c.GrantTime < state.outageEnd && !isMetered(c.Serial) {
			addCharge(c.Node, c.Size, c.GrantTime, e.now)
		}
	}
	for _, c := range r.OutageEnds {
		// EndTime is from the node's clock, so its effect is limited to the outage.
		if isMetered(c.Serial) {
			addCharge(c.Node, c.Size.Times(-1), max(c.GrantTime, c.EndTime), state.outageEnd)
		} else {
			addCharge(c.Node, c.Size, c.GrantTime, min(c.EndTime, state.outageEnd))
		}
	}
}

func (e *Engine) applyOutageCharges() {
	charges := e.metering.ledger.outageCharges
	if len(charges) == 0 {
		return
	}
	e.metering.ledger.outageCharges = nil
	for _, charge := range charges {
		userMeter := e.ensureMeter(meterKey{e.ensureNode(charge.node).partition.name, charge.queue, charge.user})
		for m := userMeter; m != nil; m = m.parent {
			e.addPastUsage(m, charge.size, charge.start, charge.end)
		}
	}
	e.rebuildBudgets()
}

// RequestFullLedger makes the next ledger update contain every meter.
func (e *Engine) RequestFullLedger() { e.metering.ledger.needsFullUpdate = true }

// TakeLedgerUpdate returns the update that is due, or nil, and the delay after which it must be called again if nothing
// changes, which may be messages.Never. It must be called directly after Plan.
func (e *Engine) TakeLedgerUpdate() (*messages.Ledger, messages.Duration) {
	if delay := e.getLedgerDelay(); delay > 0 {
		return nil, delay
	}
	state := &e.metering.ledger
	meters := state.dirtyMeters
	if state.needsFullUpdate {
		meters = e.listMeters()
	}
	update := e.buildLedger(meters)
	update.Version, update.IsDelta = state.version+1, !state.needsFullUpdate
	for _, m := range meters {
		m.isDirty, m.isStored = false, true
	}
	state.version, state.updateTime, state.dirtyMeters = update.Version, e.monotonicNow, nil
	state.needsFullUpdate, state.isUpdateUrgent = false, false
	return update, e.getLedgerDelay()
}

func (e *Engine) getLedgerDelay() messages.Duration {
	state := &e.metering.ledger
	hasChanges := len(state.dirtyMeters) > 0 || state.needsFullUpdate
	hasAllocation := func(p *partition) bool { return !p.root.meter.allocated.IsZero() }
	switch elapsed := e.monotonicNow.Sub(state.updateTime); {
	case !hasChanges && !slices.ContainsFunc(e.partitions, hasAllocation):
		return messages.Never
	case state.isUpdateUrgent || state.updateTime == 0:
		return 0
	case hasChanges:
		return minLedgerInterval - elapsed
	default:
		return maxLedgerInterval - elapsed
	}
}

// buildLedger returns the readings of meters at the current time.
func (e *Engine) buildLedger(meters []*usageMeter) *messages.Ledger {
	ledger := &messages.Ledger{Time: e.now, Readings: make([]messages.MeterReading, len(meters))}
	for i, m := range meters {
		reading := &ledger.Readings[i]
		*reading = messages.MeterReading{
			Partition: m.partition, Queue: m.queue, User: m.user, Time: e.now, Allocated: m.allocated,
			Averages: encodeAverage(e.getDecayedUsage(m)), Spending: make([]messages.Spending, len(m.spending)),
			MeanRunTime: m.runTimes.mean, RunCount: int64(m.runTimes.sampleCount),
			PromotionsPaidTime: m.promotionsPaidTime.Add(-m.unusedPromotionCost),
		}
		for periodIndex := range m.spending {
			reading.Spending[periodIndex] = e.getSpending(m, periodIndex)
		}
	}
	return ledger
}
