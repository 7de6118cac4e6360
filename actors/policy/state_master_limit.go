package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// getMasterLimit returns the maximum usage of a leaf's application masters, which leaves capacity for their workers.
func (qs *queueState) getMasterLimit() (limit messages.Resources, hasLimit bool) {
	fraction, p := qs.queue.MasterShare, qs.partition
	if fraction < 0 {
		return limit, false
	}
	step := p.engine.getMinAllocation()
	if qs.queue.usesCapacityRules() {
		base := qs.bounds.Min
		if p.name == "" {
			base = base.Max(qs.getUsage().Add(qs.getHeadroom()))
		}
		return roundUp(scaleResourcesUp(base, fraction), step), true
	}
	unusedResources := p.total.ExcessOver(p.root.usedResources).Min(qs.bounds.Max)
	base := qs.getFairShare().Combine(unusedResources, func(share, unusedAmount int64) int64 {
		if share == 0 {
			return unusedAmount
		}
		return share
	})
	return roundUp(scaleResourcesUp(base, fraction), messages.Resources{CPU: step.CPU}), true
}

// allowsMaster checks the master limit at each grant. Under the Capacity Scheduler's rules admitMasters checks the
// limit once instead.
func (qs *queueState) allowsMaster(size messages.Resources) bool {
	if qs.queue.usesCapacityRules() {
		return true
	}
	limit, hasLimit := qs.getMasterLimit()
	return !hasLimit || size.Fits(limit.Sub(qs.masters))
}

// getUserMasterLimit returns the user's part of queueLimit, by the Capacity Scheduler's rules.
func (us *userState) getUserMasterLimit(queueLimit messages.Resources) messages.Resources {
	qs := us.leaf
	settings := qs.queue.UserLimit
	if settings == nil {
		return queueLimit
	}
	factor := qs.queue.MasterShare
	if settings.Factor >= 0 {
		factor *= settings.Factor * min(1, us.getUserWeight()*max(settings.MinPercent/100, 1/float64(len(qs.users))))
	}
	return roundUp(scaleResourcesUp(qs.bounds.Min, factor), qs.partition.engine.getMinAllocation()).Min(queueLimit)
}

func (t *usageTotals) getMasterUsage() messages.Resources { return t.masters.Add(t.admittedMasters) }

// fitsMaster reports whether a master of size fits in limit. The first master always fits, or a small queue could run
// no master.
func (t *usageTotals) fitsMaster(size, limit messages.Resources) bool {
	masterUsage := t.getMasterUsage()
	return masterUsage.IsZero() || size.Fits(limit.Sub(masterUsage))
}

// enqueueMaster excludes pendingAsk from scheduling until admitMasters admits it, if it is a master under the Capacity
// Scheduler's rules.
func (e *Engine) enqueueMaster(pendingAsk *ask) {
	if q := pendingAsk.getApp().queue; pendingAsk.IsMaster && q.usesCapacityRules() && q.MasterShare >= 0 {
		pendingAsk.exclusions |= excludedByMasterLimit
		index, _ := slices.BinarySearchFunc(e.admission.queuedMasters, pendingAsk, func(x, y *ask) int {
			return compareSeniority(x.getApp(), y.getApp())
		})
		e.admission.queuedMasters = slices.Insert(e.admission.queuedMasters, index, pendingAsk)
	}
}

// fitsMasterLimits reports whether the queue's and the user's master limits allow a. limits caches the limit of each
// queue.
func (a *ask) fitsMasterLimits(limits map[*queueState]messages.Resources) bool {
	us := a.appState.userState
	if q := us.leaf.queue; !q.usesCapacityRules() || q.MasterShare < 0 {
		return true
	}
	limit, isCached := limits[us.leaf]
	if !isCached {
		limit, _ = us.leaf.getMasterLimit()
		limits[us.leaf] = limit
	}
	return us.leaf.fitsMaster(a.Size, limit) && us.fitsMaster(a.Size, us.getUserMasterLimit(limit))
}

// admitMaster ends the exclusion of a. It updates the totals at once, because they limit the next queued master.
func (a *ask) admitMaster() {
	a.exclusions &^= excludedByMasterLimit
	a.appState.recomputeTotals()
}
