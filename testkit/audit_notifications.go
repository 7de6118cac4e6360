package testkit

import "github.com/heddle-scheduler/heddle/messages"

// trackedNotifications is the auditor's model of the notifier's outbox, and of the jobs' start announcements.
type trackedNotifications struct {
	// isPending has an entry for each delivery that was enqueued.
	isPending   map[string]bool
	startedApps map[messages.AppID]bool
}

// checkNotifications checks that a delivery is enqueued once and has one outcome, and that a job announces one start.
func (a *auditor) checkNotifications(m messages.Message) {
	tracked := &a.notifications
	if tracked.isPending == nil {
		*tracked = trackedNotifications{isPending: map[string]bool{}, startedApps: map[messages.AppID]bool{}}
	}
	switch m := m.(type) {
	case *messages.EnqueueDeliveries:
		for _, delivery := range m.Deliveries {
			if _, isKnown := tracked.isPending[delivery.ID]; isKnown {
				a.reportViolation("delivery %s was enqueued twice", delivery.ID)
			}
			tracked.isPending[delivery.ID] = true
		}
	case *messages.Event:
		if m.Delivery != nil {
			if !tracked.isPending[m.Delivery.ID] {
				a.reportViolation("delivery %s has the outcome %s, but is not pending", m.Delivery.ID, m.Kind)
			}
			tracked.isPending[m.Delivery.ID] = false
		}
		if m.Kind == messages.EventStarted {
			if tracked.startedApps[m.App] {
				a.reportViolation("%s announced its start twice", m.App)
			}
			tracked.startedApps[m.App] = true
		}
	}
}

// checkOutboxAtRest checks that the notifier has lost no delivery that lacks an outcome.
func (s *simulation) checkOutboxAtRest() {
	pendingCount := 0
	outbox := Query[*messages.OutboxSummary](s.Cluster, messages.Notifier, &messages.GetOutboxSummary{})
	for _, summary := range outbox.Destinations {
		pendingCount += int(summary.DeliveryCount)
	}
	for _, isPending := range s.auditor.notifications.isPending {
		if isPending {
			pendingCount--
		}
	}
	if pendingCount != 0 {
		s.auditor.reportViolation("the outbox differs by %d from the deliveries without an outcome", pendingCount)
	}
}
