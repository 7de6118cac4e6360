package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// ApplyReport applies the report r of application id, and retires the proposals that r acknowledges.
func (e *Engine) ApplyReport(id messages.AppID, r *messages.AppReport) {
	a := e.apps[id]
	e.preemption.hasStateChanged = true
	e.recordOutageUsage(a, r)
	if r.IsFinished {
		if a != nil {
			for _, c := range a.listContainers() {
				e.recordRunTime(c)
			}
			e.removeApp(a)
		}
		return
	}
	isNewApp := a == nil
	if isNewApp {
		a = &app{id: id}
		a.info.HasStarted = r.Info.HasStarted
		e.apps[id] = a
	}
	e.updateCounters(a, r)
	e.applyInfo(a, &r.Info)
	if len(a.asks) == 0 && len(r.Asks) > 0 {
		e.recordAsksAppeared(a, isNewApp)
	}
	a.setTimeLimitRequest(r.TimeLimitRequest)
	var proposedContainers []*container
	if e.role.Index < len(r.AckedSequences) {
		proposedContainers = e.acknowledgeProposals(a, r.AckedSequences[e.role.Index])
	}
	e.applyContainers(a, r, proposedContainers)
	e.applyAsks(a, r.Asks)
	e.updateBudgetBlock(a)
	e.applyReservations(a, r.Reservations)
	e.updateAdmission(a)
	if r.HasRejection {
		a.backoff = min(maxBackoff, max(initialBackoff, 2*a.backoff))
		a.backoffEndTime = e.monotonicNow.Add(a.backoff)
		e.setTimer(timer{deadline: a.backoffEndTime, app: a})
	} else if a.backoff > 0 && e.monotonicNow > a.backoffEndTime.Add(maxBackoff) {
		a.backoff = 0
	}
	for _, s := range a.states {
		e.markAppDirty(s)
	}
}

func (e *Engine) applyInfo(a *app, info *messages.AppInfo) {
	oldInfo := a.info
	if a.queue == nil || oldInfo.Queue != info.Queue || oldInfo.Priority != info.Priority ||
		oldInfo.IsPriorityAdministrative != info.IsPriorityAdministrative {
		e.dequeueApp(a)
		a.info = *info
		e.moveToQueue(a, e.ensureQueue(info.Queue))
		e.updatePriority(a)
		e.resumeApp(a)
	}
	a.info = *info
	if slices.Equal(oldInfo.AvoidedNodes, info.AvoidedNodes) {
		return
	}
	a.avoidedNodes = make(map[messages.NodeName]struct{}, len(info.AvoidedNodes))
	for _, name := range info.AvoidedNodes {
		a.avoidedNodes[name] = struct{}{}
	}
	for _, pendingAsk := range a.asks {
		pendingAsk.resetFeasibility()
	}
	e.resumeApp(a)
}

func (e *Engine) removeApp(a *app) {
	proposedContainers := e.acknowledgeProposals(a, messages.SequenceID{Incarnation: e.role.Incarnation, Number: e.sequence})
	e.applyContainers(a, &messages.AppReport{IsFull: true}, proposedContainers)
	e.applyAsks(a, nil)
	e.applyReservations(a, nil)
	e.dequeueApp(a)
	e.moveToQueue(a, nil)
	delete(e.apps, a.id)
}

// applyAsks replaces a's asks by reportedAsks, less the grants in its pending proposals.
func (e *Engine) applyAsks(a *app, reportedAsks []messages.Ask) {
	asks := make([]*ask, len(reportedAsks))
	for i := range reportedAsks {
		reportedAsk := &reportedAsks[i]
		if request := a.getApprovedRequest(); request != nil {
			reportedAsk = extendAskLimit(*reportedAsk, request.MaxRuntime)
		}
		asks[i] = e.applyAsk(a, reportedAsk)
	}
	slices.SortFunc(asks, func(x, y *ask) int { return cmp.Compare(x.Key, y.Key) })
	oldAsks := a.asks
	a.asks = asks
	for _, pendingAsk := range oldAsks {
		if a.findAsk(pendingAsk.Key) != pendingAsk {
			pendingAsk.ContainerCount = 0
			e.unblockAsk(pendingAsk)
			pendingAsk.exclusions &^= excludedByMasterLimit
		}
	}
	for _, s := range a.states {
		s.asks = s.asks[:0]
	}
	for _, pendingAsk := range asks {
		pendingAsk.appState.asks = append(pendingAsk.appState.asks, pendingAsk)
	}
	for _, f := range a.pendingProposals {
		for _, grants := range f.grantCounts {
			if pendingAsk := a.findAsk(grants.key); pendingAsk != nil {
				pendingAsk.Consume("", "", messages.Anywhere, grants.count)
			}
		}
		for i := range f.otherDecisions {
			if d := &f.otherDecisions[i]; d.Action == messages.ActionGrant {
				if pendingAsk := a.findAsk(d.Key); pendingAsk != nil {
					pendingAsk.Consume(d.Node, d.Rack, d.Locality, 1)
				}
			}
		}
	}
}

func (e *Engine) applyAsk(a *app, reportedAsk *messages.Ask) *ask {
	pendingAsk := a.findAsk(reportedAsk.Key)
	if pendingAsk == nil || pendingAsk.requestedSize != reportedAsk.Size ||
		pendingAsk.Partition != reportedAsk.Partition {
		pendingAsk = &ask{Ask: *reportedAsk, appState: e.ensureAppState(a, e.ensurePartition(reportedAsk.Partition))}
		pendingAsk.requestedSize = reportedAsk.Size
		pendingAsk.resolveSize()
		pendingAsk.indexPreferences(e)
		e.enqueueMaster(pendingAsk)
		return pendingAsk
	}
	hasSameLocality := slices.Equal(pendingAsk.Hosts, reportedAsk.Hosts) &&
		slices.Equal(pendingAsk.Racks, reportedAsk.Racks) &&
		pendingAsk.IsStrict == reportedAsk.IsStrict && pendingAsk.ImplyRacks == reportedAsk.ImplyRacks
	hasSameConstraints := slices.Equal(pendingAsk.RequiredLabels, reportedAsk.RequiredLabels) &&
		pendingAsk.MaxPerNode == reportedAsk.MaxPerNode &&
		pendingAsk.MaxRuntime == reportedAsk.MaxRuntime && pendingAsk.Features == reportedAsk.Features
	if pendingAsk.ContainerCount > 0 && hasSameLocality && hasSameConstraints {
		if pendingAsk.IsGang && pendingAsk.ContainerCount != reportedAsk.ContainerCount {
			e.unblockAsk(pendingAsk) // Its grant size has changed.
		}
		pendingAsk.ContainerCount = reportedAsk.ContainerCount
		return pendingAsk
	}
	pendingAsk.Ask = *reportedAsk
	pendingAsk.resolveSize()
	pendingAsk.resetFeasibility()
	pendingAsk.indexPreferences(e)
	e.unblockAsk(pendingAsk)
	return pendingAsk
}

// applyContainers applies the containers in r. The accepted containers of proposedContainers appear in r in the same
// order.
func (e *Engine) applyContainers(a *app, r *messages.AppReport, proposedContainers []*container) {
	if r.IsFull {
		for _, c := range a.listContainers() {
			e.removeContainer(c)
		}
		a.containers.Clear()
	}
	newestSerial, _, _ := a.containers.Max()
	for i := range r.Containers {
		placedContainer := &r.Containers[i]
		var c *container
		if placedContainer.Serial <= newestSerial {
			c = a.findContainer(placedContainer.Serial)
		}
		if c != nil {
			e.removeContainer(c)
			a.containers.Set(placedContainer.Serial,
				e.addContainer(a, e.ensureNode(placedContainer.Node), placedContainer))
			continue
		}
		if !r.IsFull {
			e.counters.GrantCount++
		}
		c, proposedContainers = e.confirmContainer(a, placedContainer, proposedContainers)
		a.containers.Load(placedContainer.Serial, c)
		newestSerial = max(newestSerial, placedContainer.Serial)
	}
	for _, c := range proposedContainers {
		e.removeContainer(c)
	}
	for _, serial := range r.EndedSerials {
		if c, existed := a.containers.Delete(serial); existed {
			e.recordRunTime(c)
			e.removeContainer(c)
		}
	}
}

// confirmContainer converts the first container in proposedContainers that matches placedContainer, which leaves its
// node's usage unchanged. It removes the preceding containers, which were rejected, and returns the remaining containers.
func (e *Engine) confirmContainer(
	a *app, placedContainer *messages.PlacedContainer, proposedContainers []*container,
) (_ *container, remainingContainers []*container) {
	for i, c := range proposedContainers {
		if c.Node != placedContainer.Node || c.Size != placedContainer.Size || c.IsMaster != placedContainer.IsMaster {
			e.removeContainer(c)
			continue
		}
		e.updateContainer(c, placedContainer)
		if len(c.node.reservations) > 0 {
			e.markNodeDirty(c.node, false) // The reservations' start times depend on c's time limit.
		}
		return c, proposedContainers[i+1:]
	}
	return e.addContainer(a, e.ensureNode(placedContainer.Node), placedContainer), nil
}

type reservationKey struct {
	key       messages.AskKey
	node      messages.NodeName
	isPartial bool
}

// hasReservations reports whether a has exactly the distinct reportedReservations.
func (e *Engine) hasReservations(a *app, reportedReservations []messages.Reservation) bool {
	isMissing := func(r messages.Reservation) bool {
		n, pendingAsk := e.nodes[r.Node], a.findAsk(r.Key)
		return n == nil || !slices.ContainsFunc(n.reservations, func(res *reservation) bool {
			return res.ask == pendingAsk && res.IsPartial == r.IsPartial && res.Size == r.Size
		})
	}
	return len(a.reservations) == len(reportedReservations) && !slices.ContainsFunc(reportedReservations, isMissing)
}

// applyReservations replaces a's reservations by reportedReservations, as modified by its pending proposals.
func (e *Engine) applyReservations(a *app, reportedReservations []messages.Reservation) {
	if len(a.reservations)+len(reportedReservations) == 0 &&
		!slices.ContainsFunc(a.pendingProposals, (*pendingProposal).hasReserveDecision) ||
		len(a.pendingProposals) == 0 && e.hasReservations(a, reportedReservations) {
		return
	}
	desiredReservations, keys := map[reservationKey]messages.Reservation{}, []reservationKey{}
	addDesiredReservation := func(r messages.Reservation) {
		key := reservationKey{r.Key, r.Node, r.IsPartial}
		desiredReservations[key], keys = r, append(keys, key)
	}
	for _, r := range reportedReservations {
		addDesiredReservation(r)
	}
	for _, f := range a.pendingProposals {
		for i := range f.otherDecisions {
			d := &f.otherDecisions[i]
			source := reservationKey{d.Key, d.ReplacedReservation, d.IsPartial}
			switch remainder := desiredReservations[source]; {
			case d.Action == messages.ActionReserve:
				delete(desiredReservations, source)
				addDesiredReservation(messages.Reservation{
					Key: d.Key, Node: d.Node, Size: d.Size, IsPartial: d.IsPartial, Locality: d.Locality,
				})
			case d.Action == messages.ActionUnreserve:
				delete(desiredReservations, reservationKey{d.Key, d.Node, d.IsPartial})
			case d.Action == messages.ActionGrant && d.IsPartial && !remainder.Size.ExcessOver(d.Size).IsZero():
				remainder.Size = remainder.Size.ExcessOver(d.Size)
				desiredReservations[source] = remainder
			case d.Action == messages.ActionGrant:
				delete(desiredReservations, source)
			}
		}
	}
	for _, res := range slices.Backward(slices.Clone(a.reservations)) {
		key := reservationKey{res.Key, res.Node, res.IsPartial}
		if desiredReservations[key].Size == res.Size && a.findAsk(res.Key) == res.ask {
			delete(desiredReservations, key)
		} else {
			e.removeReservation(res)
		}
	}
	for _, key := range keys {
		if r, exists := desiredReservations[key]; exists && a.findAsk(r.Key) != nil {
			delete(desiredReservations, key)
			e.addReservation(a.findAsk(r.Key), e.ensureNode(r.Node), r)
		}
	}
}
