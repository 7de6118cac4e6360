package policy

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// meterSweepInterval is the minimum interval between two scans for unused meters. A scan causes no wake-up.
	meterSweepInterval = time.Hour
	// negligibleAverage is the average, in millicores, MiB or units, below which past usage is discarded.
	negligibleAverage = 1e-6
)

// meteringState holds the usage meters. They are keyed by name, so they outlive userStates and queues.
type meteringState struct {
	meters    map[meterKey]*usageMeter
	nextSweep messages.Time
	// periods has the current instance of each of messages.Periods. Read it with getCurrentPeriods.
	periods [len(messages.Periods)]periodBounds
	ledger  ledgerState
	budgets budgetState
}

type periodBounds struct{ start, end messages.Time }

// meterKey identifies the meter of a user in a leaf queue or, if user is empty, of a queue and its descendants.
type meterKey struct {
	partition messages.Partition
	queue     messages.QueuePath
	user      messages.UserName
}

// usageMeter integrates allocated resources over time. It is written only when the allocation changes; a read
// extrapolates from updateTime.
type usageMeter struct {
	meterKey
	// parent is the leaf's meter for a user, and the parent queue's meter for a queue.
	parent   *usageMeter
	halfLife messages.Duration
	// allocated has been constant since updateTime, which is on the monotonic clock.
	allocated  messages.Resources
	updateTime messages.Time
	// average is the decayed usage at updateTime.
	average resourceAverage
	userHistory
	// spending is indexed like messages.Periods, and is nil for a queue. Every period is metered, so a budget that is
	// added later includes the earlier usage of its period.
	spending []messages.Spending
	// budgets lists the accounts that a user's usage counts toward.
	budgets []*budgetAccount
	// isDirty is set while the meter is in ledgerState.dirtyMeters. isStored is set if the ledger has a reading of it.
	isDirty, isStored bool
	// retainedUntil is the nextSweep of the last sweep that retained the meter.
	retainedUntil messages.Time
}

// resourceAverage is an exponential moving average of Resources, in the same units. It converges to an allocation that
// stays constant.
type resourceAverage struct {
	cpu, mem, gpu float64
	custom        map[messages.ResourceName]float64
}

// blend returns a*retainedWeight + amount*amountWeight, clamped at zero. It does not modify a.
func (a resourceAverage) blend(retainedWeight float64, amount messages.Resources, amountWeight float64) resourceAverage {
	blendValue := func(average float64, value int64) float64 {
		return max(0, average*retainedWeight+float64(value)*amountWeight)
	}
	result := resourceAverage{
		cpu: blendValue(a.cpu, int64(amount.CPU)), mem: blendValue(a.mem, int64(amount.Mem)),
		gpu: blendValue(a.gpu, amount.GPU),
	}
	if len(a.custom) == 0 && amount.CustomAmounts.IsZero() {
		return result
	}
	result.custom = make(map[messages.ResourceName]float64, len(a.custom))
	for name, average := range a.custom {
		result.custom[name] = blendValue(average, 0)
	}
	for name, value := range (messages.Resources{CustomAmounts: amount.CustomAmounts}).All() {
		result.custom[name] = blendValue(a.custom[name], value)
	}
	return result
}

// getDominantRatio returns the largest per-resource ratio of a to total.
func (a resourceAverage) getDominantRatio(total messages.Resources) float64 {
	ratio := max(a.cpu*computeRatio(1, int64(total.CPU)), a.mem*computeRatio(1, int64(total.Mem)),
		a.gpu*computeRatio(1, total.GPU))
	for name, average := range a.custom {
		ratio = max(ratio, average*computeRatio(1, total.Get(name)))
	}
	return ratio
}

func (a resourceAverage) isNegligible() bool {
	largestAverage := max(a.cpu, a.mem, a.gpu)
	for _, average := range a.custom {
		largestAverage = max(largestAverage, average)
	}
	return largestAverage < negligibleAverage
}

// getRecentWeight returns the weight that the most recent interval has in m's average.
func (m *usageMeter) getRecentWeight(interval messages.Duration) float64 {
	return -math.Expm1(-math.Ln2 * float64(interval) / float64(m.halfLife))
}

// getDecayedUsage returns m's average at the engine's current time.
func (e *Engine) getDecayedUsage(m *usageMeter) resourceAverage {
	if m.updateTime == e.monotonicNow {
		return m.average
	}
	weight := m.getRecentWeight(e.monotonicNow.Sub(m.updateTime))
	return m.average.blend(1-weight, m.allocated, weight)
}

// getDecayedShare returns the dominant fraction of p's capacity that m's average amounts to, at the engine's current
// time. It changes no state. An allocation changes the result only as time passes.
func (e *Engine) getDecayedShare(m *usageMeter, p *partition) float64 {
	return e.getDecayedUsage(m).getDominantRatio(p.total)
}

func (e *Engine) getCurrentPeriods() *[len(messages.Periods)]periodBounds {
	periods := &e.metering.periods
	if day := periods[0]; e.now < day.start || e.now >= day.end {
		for i, period := range messages.Periods {
			periods[i].start, periods[i].end = period.GetBounds(e.now)
		}
	}
	return periods
}

// accrueSpending adds the part of an allocation that is within the current period at periodIndex. The allocation of
// amount began startAge ago, and ended endAge ago. If the clock has stepped back into an earlier period, the spending
// is retained.
func (e *Engine) accrueSpending(
	spending *messages.Spending, periodIndex int, amount messages.Resources, startAge, endAge messages.Duration,
) {
	periodStart := e.getCurrentPeriods()[periodIndex].start
	if spending.PeriodStart < periodStart {
		*spending = messages.Spending{}
	}
	spending.PeriodStart = periodStart
	periodAge := e.now.Sub(periodStart)
	spending.Accrue(amount, min(startAge, periodAge)-min(endAge, periodAge))
}

// getSpending returns the spending of userMeter in the current period at periodIndex.
func (e *Engine) getSpending(userMeter *usageMeter, periodIndex int) messages.Spending {
	spending := userMeter.spending[periodIndex]
	e.accrueSpending(&spending, periodIndex, userMeter.allocated, e.monotonicNow.Sub(userMeter.updateTime), 0)
	return spending
}

func (e *Engine) advanceMeter(m *usageMeter) {
	if m.updateTime == e.monotonicNow {
		return
	}
	for i := range m.spending {
		m.spending[i] = e.getSpending(m, i)
	}
	m.average, m.updateTime = e.getDecayedUsage(m), e.monotonicNow
}

// addAllocation adds amount, which may be negative, to the allocation of userMeter, of its queues' meters and of its
// budgets.
func (e *Engine) addAllocation(userMeter *usageMeter, amount messages.Resources) {
	if amount.IsZero() {
		return
	}
	for m := userMeter; m != nil; m = m.parent {
		e.advanceMeter(m)
		m.allocated = m.allocated.Add(amount)
		e.markMeterDirty(m)
	}
	for _, account := range userMeter.budgets {
		e.advanceAccount(account)
		account.allocated = account.allocated.Add(amount)
		e.markAccountDirty(account)
	}
}

// addPastUsage adds to m alone an allocation of amount, which may be negative, from the wall-clock time start until
// end. The caller must call rebuildBudgets.
func (e *Engine) addPastUsage(m *usageMeter, amount messages.Resources, start, end messages.Time) {
	startAge, endAge := e.now.Sub(start), max(0, e.now.Sub(end))
	if startAge <= endAge || amount.IsZero() {
		return
	}
	e.advanceMeter(m)
	m.average = m.average.blend(1, amount, m.getRecentWeight(startAge)-m.getRecentWeight(endAge))
	for i := range m.spending {
		e.accrueSpending(&m.spending[i], i, amount, startAge, endAge)
	}
	e.markMeterDirty(m)
}

// listMeters returns all meters sorted by key, so that sums and messages do not depend on map iteration order.
func (e *Engine) listMeters() []*usageMeter {
	return slices.SortedFunc(maps.Values(e.metering.meters), func(a, b *usageMeter) int {
		return cmp.Or(cmp.Compare(a.partition, b.partition), cmp.Compare(a.queue, b.queue), cmp.Compare(a.user, b.user))
	})
}

// ensureMeter returns the meter for key, creating it and its ancestors if needed.
func (e *Engine) ensureMeter(key meterKey) *usageMeter {
	m := e.metering.meters[key]
	if m == nil {
		m = &usageMeter{meterKey: key, halfLife: messages.DefaultUsageHalfLife, updateTime: e.monotonicNow}
		e.metering.meters[key] = m
		if key.user != "" {
			m.parent = e.ensureMeter(meterKey{partition: key.partition, queue: key.queue})
			m.spending = make([]messages.Spending, len(messages.Periods))
			e.attachBudgets(m)
		} else if parentPath := key.queue.Parent(); parentPath != "" {
			m.parent = e.ensureMeter(meterKey{partition: key.partition, queue: parentPath})
		}
	}
	e.updateHalfLife(m)
	return m
}

// updateHalfLife applies the half-life of m's queue from now on. The meter of a removed queue keeps its half-life.
func (e *Engine) updateHalfLife(m *usageMeter) {
	q := e.queues[m.queue]
	if q == nil {
		return
	}
	if halfLife := cmp.Or(q.UsageHalfLife, messages.DefaultUsageHalfLife); halfLife != m.halfLife {
		e.advanceMeter(m)
		m.halfLife = halfLife
		if m.isStored {
			e.markMeterDirty(m)
		}
	}
}

func (e *Engine) updateHalfLives() {
	for _, m := range e.listMeters() {
		e.updateHalfLife(m)
	}
}

// hasUsage reports whether m has decayed usage that is not negligible, or spending in a current period.
func (e *Engine) hasUsage(m *usageMeter) bool {
	// This lower bound of the decayed usage decides for most meters, and needs no exponential function.
	halvingCount := int(e.monotonicNow.Sub(m.updateTime)/m.halfLife) + 2
	if math.Ldexp(m.average.cpu, -halvingCount) >= negligibleAverage {
		return true
	}
	for i := range m.spending {
		if spending := e.getSpending(m, i); spending.CPUHours+spending.GPUHours > 0 {
			return true
		}
	}
	return !e.getDecayedUsage(m).isNegligible()
}

// sweepMeters deletes the meters that have no usage and that no state refers to.
func (e *Engine) sweepMeters() {
	if e.monotonicNow < e.metering.nextSweep {
		return
	}
	e.metering.nextSweep = e.monotonicNow.Add(meterSweepInterval)
	retainedCount := 0
	isRetained := func(m *usageMeter) bool { return m.retainedUntil == e.metering.nextSweep }
	retainMeter := func(m *usageMeter) {
		for ; m != nil && !isRetained(m); m = m.parent {
			m.retainedUntil = e.metering.nextSweep
			retainedCount++
		}
	}
	for _, p := range e.partitions {
		p.root.walkSubtree(func(qs *queueState) {
			retainMeter(qs.meter)
			for _, us := range qs.users {
				retainMeter(us.meter)
			}
		})
	}
	for _, m := range e.metering.meters {
		if e.hasUsage(m) {
			retainMeter(m)
		}
	}
	if retainedCount == len(e.metering.meters) {
		return
	}
	ledger := &e.metering.ledger
	for key, m := range e.metering.meters {
		if !isRetained(m) {
			delete(e.metering.meters, key)
			ledger.needsFullUpdate = ledger.needsFullUpdate || m.isStored
		}
	}
	ledger.dirtyMeters = slices.DeleteFunc(ledger.dirtyMeters, func(m *usageMeter) bool { return !isRetained(m) })
	e.rebuildBudgets()
}
