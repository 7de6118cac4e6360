package policy

import (
	"bytes"

	"github.com/heddle-scheduler/heddle/messages"
)

// applyConfig replaces the configuration and, if a setting that affects scheduling changed, invalidates every index.
func (e *Engine) applyConfig(config *messages.Config) {
	hasChanged := e.config == nil || !bytes.Equal(encodeGlobalSettings(*e.config), encodeGlobalSettings(*config))
	e.config = config
	for _, q := range e.queues {
		q.isUndeclared = true
	}
	for i := range config.Queues {
		settings := &config.Queues[i]
		oldQueue := e.queues[settings.Path]
		hasChanged = hasChanged || oldQueue != nil &&
			!bytes.Equal(messages.Encode(&oldQueue.Queue), messages.Encode(settings))
		q := e.ensureQueue(settings.Path)
		e.setQueueSettings(q, *settings)
		q.isUndeclared = false
	}
	e.pruneQueues(e.root)
	e.limitsReservations = hasReservationLimits(config)
	e.admission.applyConfig(config)
	e.preemption.applyConfig(config)
	e.rebuildBudgets()
	for _, p := range e.partitions {
		p.areSharesStale, p.needsRebuild = true, p.needsRebuild || hasChanged
	}
	if !hasChanged {
		return
	}
	e.updateHalfLives()
	for _, a := range e.apps {
		e.updatePriority(a)
		e.admission.trackUnstartedApp(a, a.isRunnable)
	}
	e.revokeExcessSlots()
	for _, p := range e.partitions {
		for _, n := range p.nodes {
			e.markNodeDirty(n, true)
		}
	}
}

func (e *Engine) setQueueSettings(q *queue, settings messages.Queue) {
	q.Queue, q.ordering = settings, e.findOrdering(settings.GetEffectiveOrder())
	q.traits = q.ordering.getTraits()
}

func encodeGlobalSettings(config messages.Config) []byte {
	config.Queues, config.Rules, config.NotifyRules, config.Source = nil, nil, nil, ""
	return messages.Encode(&config)
}
