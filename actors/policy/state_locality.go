package policy

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// sweepInterval is the interval at which all nodes are offered again to an ask whose locality delay counts offers.
const sweepInterval = time.Second

// localityDelay is an ask's delay scheduling state: how long it has waited for its preferred hosts and racks.
type localityDelay struct {
	// level is 0 until the first call of advanceLocalityDelay.
	level        messages.Locality
	startTime    messages.Time
	missedOffers int
	lastSweep    messages.Time
}

func (a *ask) indexPreferences(e *Engine) {
	a.hosts, a.racks = nil, nil
	if len(a.Hosts)+len(a.Racks) == 0 {
		return
	}
	a.hosts = make(map[messages.NodeName]*messages.LocalityPreference, len(a.Hosts))
	a.racks = map[messages.Rack]*messages.LocalityPreference{}
	for i := range a.Hosts {
		host := &a.Hosts[i]
		a.hosts[messages.NodeName(host.Name)] = host
		// Nodes without a rack name do not form a rack.
		n := e.nodes[messages.NodeName(host.Name)]
		if a.ImplyRacks && host.ContainerCount > 0 && n != nil && n.view.Info.Rack != "" {
			a.racks[n.view.Info.Rack] = nil
		}
	}
	for i := range a.Racks {
		a.racks[messages.Rack(a.Racks[i].Name)] = &a.Racks[i]
	}
}

// getLocalityOn returns the best locality level at which a can use n, or 0 if a strict preference excludes n.
func (a *ask) getLocalityOn(n *node) messages.Locality {
	if a.hosts == nil {
		return messages.Anywhere
	}
	rack, isPreferredRack := a.racks[n.view.Info.Rack]
	isRackAllowed := rack == nil || rack.ContainerCount > 0
	switch host := a.hosts[n.getName()]; {
	case host != nil && host.ContainerCount > 0 && isRackAllowed:
		return messages.OnHost
	case rack != nil && rack.IsStrict:
		return 0
	case isPreferredRack && isRackAllowed:
		return messages.OnRack
	case a.IsStrict:
		return 0
	}
	return messages.Anywhere
}

// getBestLocality returns the best locality level at which a has an unsatisfied preference.
func (a *ask) getBestLocality() messages.Locality {
	isUnsatisfied := func(preference messages.LocalityPreference) bool { return preference.ContainerCount > 0 }
	switch {
	case slices.ContainsFunc(a.Hosts, isUnsatisfied):
		return messages.OnHost
	case slices.ContainsFunc(a.Racks, isUnsatisfied):
		return messages.OnRack
	}
	return messages.Anywhere
}

// advanceLocalityDelay advances pendingAsk's locality delay by the elapsed time and, if countsOffer is set, by one
// missed offer.
func (e *Engine) advanceLocalityDelay(pendingAsk *ask, countsOffer bool) {
	if pendingAsk.hosts == nil {
		return
	}
	w, settings := &pendingAsk.localityDelay, &e.config.Locality
	if w.level == 0 {
		w.startTime = e.monotonicNow
	}
	w.level = max(w.level, pendingAsk.getBestLocality())
	if countsOffer {
		w.missedOffers++
	}
	switch settings.Mode {
	case messages.LocalityByTime:
		for w.level < messages.Anywhere &&
			(e.getDelayAt(w.level) == 0 || e.monotonicNow.Sub(w.startTime) > e.getDelayAt(w.level)) {
			w.level, w.startTime = w.level+1, e.monotonicNow
		}
	case messages.LocalityByOpportunities:
		threshold := settings.HostThreshold
		if w.level == messages.OnRack {
			threshold = settings.RackThreshold
		}
		if w.level < messages.Anywhere && float64(w.missedOffers) > float64(e.presentNodeCount)*min(1, threshold) {
			w.level, w.missedOffers = w.level+1, 0
		}
	}
}

func (e *Engine) getDelayAt(level messages.Locality) messages.Duration {
	if level == messages.OnHost {
		return e.config.Locality.HostDelay
	}
	return e.config.Locality.RackDelay
}

// getAllowedLocality returns the worst locality level at which pendingAsk may be placed now.
func (e *Engine) getAllowedLocality(pendingAsk *ask) messages.Locality {
	if pendingAsk.hosts == nil {
		return messages.Anywhere
	}
	switch settings := &e.config.Locality; settings.Mode {
	case messages.LocalityByCapacity:
		return e.getAllowedLocalityByCount(pendingAsk)
	case messages.LocalityByOpportunities:
		if settings.HostThreshold < 0 || settings.RackThreshold < 0 {
			return messages.Anywhere
		}
	default:
		if settings.HostDelay < 0 || settings.RackDelay < 0 {
			return messages.Anywhere
		}
	}
	return max(pendingAsk.localityDelay.level, pendingAsk.getBestLocality())
}

func (e *Engine) getAllowedLocalityByCount(pendingAsk *ask) messages.Locality {
	settings, nodes := &e.config.Locality, float64(e.presentNodeCount)
	missedOffers := float64(pendingAsk.localityDelay.missedOffers)
	maxMissedOffers := float64(settings.NodeDelay + settings.RackExtraDelay)
	if settings.RackExtraDelay < 0 {
		maxMissedOffers = float64(pendingAsk.ContainerCount) * min(1,
			float64(len(pendingAsk.hosts)+len(pendingAsk.racks))/nodes)
	}
	switch bestLocality := pendingAsk.getBestLocality(); {
	case bestLocality == messages.Anywhere || missedOffers > min(nodes, maxMissedOffers):
		return messages.Anywhere
	case missedOffers > min(nodes, float64(settings.NodeDelay)):
		return messages.OnRack
	default:
		return bestLocality
	}
}

// isLocalityAllowed reports whether pendingAsk's locality delay has expired for level.
func (e *Engine) isLocalityAllowed(pendingAsk *ask, level messages.Locality) bool {
	return level != 0 && level <= e.getAllowedLocality(pendingAsk)
}

// resetLocalityDelay restarts pendingAsk's locality delay after a grant or a new reservation at level.
func (e *Engine) resetLocalityDelay(pendingAsk *ask, level messages.Locality) {
	if pendingAsk.hosts == nil {
		return
	}
	previousLevel := e.getAllowedLocality(pendingAsk)
	if settings := &e.config.Locality; settings.Mode != messages.LocalityByCapacity {
		pendingAsk.localityDelay = localityDelay{
			level: min(level, max(pendingAsk.localityDelay.level, messages.OnHost)), startTime: e.monotonicNow,
			lastSweep: pendingAsk.localityDelay.lastSweep,
		}
	} else if level == messages.OnHost || level == messages.OnRack && settings.UsesFullReset {
		pendingAsk.localityDelay.missedOffers = 0
	}
	if e.getAllowedLocality(pendingAsk) < previousLevel {
		e.unblockAsk(pendingAsk) // Only a search sets the timer that ends the new delay.
	}
}

// relaxLocality handles a search that found no node at pendingAsk's allowed level. It reports whether the level was
// relaxed; if not, it sets a timer for the earliest time at which the level can be relaxed.
func (e *Engine) relaxLocality(pendingAsk *ask) (isRelaxed bool) {
	previousLevel := e.getAllowedLocality(pendingAsk)
	if previousLevel == messages.Anywhere || pendingAsk.IsStrict &&
		(previousLevel == messages.OnRack || len(pendingAsk.racks) == 0) {
		return false
	}
	w := &pendingAsk.localityDelay
	deadline := w.startTime.Add(e.getDelayAt(previousLevel)).Add(1)
	if e.config.Locality.Mode != messages.LocalityByTime {
		// The failed search counts as one missed offer for each node, once per sweepInterval.
		if w.lastSweep == 0 || e.monotonicNow >= w.lastSweep.Add(sweepInterval) {
			for range e.presentNodeCount {
				e.advanceLocalityDelay(pendingAsk, true)
				if e.getAllowedLocality(pendingAsk) != previousLevel {
					return true
				}
			}
			w.lastSweep = e.monotonicNow
		}
		deadline = w.lastSweep.Add(sweepInterval)
	}
	if pendingAsk.timerDeadline == 0 || deadline < pendingAsk.timerDeadline {
		pendingAsk.timerDeadline = deadline
		e.setTimer(timer{deadline: deadline, ask: pendingAsk})
	}
	return false
}
