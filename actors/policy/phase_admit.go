package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// runAdmitPhase admits applications under the limits on running applications, and then masters under the master limits.
func (e *Engine) runAdmitPhase() {
	e.refreshIndexes()
	e.admitApps()
	e.refreshIndexes()
	e.admitMasters()
}

// admitApps assigns each free slot to the first feasible application in admissionOrder that can use the slot.
func (e *Engine) admitApps() {
	d := &e.admission
	if !d.needsCheck {
		return
	}
	d.needsCheck = false
	order := newAdmissionOrder()
	pushHead := func(key admissionKey) {
		if pendingApps := d.queues[key]; pendingApps != nil && len(e.listReachedLimits(key)) == 0 {
			order.addHead(e.newSlotCandidate(pendingApps.First().Item))
		}
	}
	for key := range d.queues {
		pushHead(key)
	}
	for a := order.popFirst(); a != nil; a = order.popFirst() {
		if key := (admissionKey{a.queue, a.info.User}); len(e.listReachedLimits(key)) == 0 {
			e.dequeueApp(a)
			if slices.ContainsFunc(a.asks, e.canEverRun) {
				if e.isPromotedForSlot(a) {
					e.chargePromotion(a.asks[0].appState.userState, minPromotionCost)
				}
				e.setRunnable(a, true)
			} else {
				d.infeasibleApps[a] = struct{}{}
			}
			pushHead(key)
		}
	}
}

// admitMasters admits the queued masters in order of seniority, within the master limits of their queues and users.
func (e *Engine) admitMasters() {
	if len(e.admission.queuedMasters) == 0 {
		return
	}
	limits := map[*queueState]messages.Resources{}
	e.admission.queuedMasters = slices.DeleteFunc(e.admission.queuedMasters, func(pendingAsk *ask) bool {
		if !pendingAsk.awaitsMasterAdmission() || !pendingAsk.getApp().isRunnable || pendingAsk.isOverBudget() {
			return !pendingAsk.awaitsMasterAdmission()
		}
		if !pendingAsk.fitsMasterLimits(limits) {
			return false
		}
		pendingAsk.admitMaster()
		return true
	})
}
