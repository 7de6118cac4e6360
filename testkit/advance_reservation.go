package testkit

import (
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Reserve creates an advance reservation that begins after delay, like `heddle reservation create`. An empty holder
// means maintenance, and no nodes means all nodes. It returns an error if the request is rejected.
func (c *Cluster) Reserve(
	name messages.ReservationName, holder messages.ReservationHolder, delay, duration time.Duration,
	nodes ...messages.NodeName,
) error {
	request := c.buildReservationRequest(messages.AdvanceReservationKey{Name: name, Holder: holder}, delay, duration)
	request.Reservation.Nodes = nodes
	return c.Do(messages.Queues, request)
}

func (c *Cluster) buildReservationRequest(
	key messages.AdvanceReservationKey, delay, duration time.Duration,
) *messages.CreateAdvanceReservation {
	startTime := c.simulator.Now().Add(delay)
	return &messages.CreateAdvanceReservation{Reservation: messages.AdvanceReservation{
		Key: key, StartTime: startTime, EndTime: startTime.Add(duration), CreatingUser: Admin,
	}}
}

// DeleteReservation deletes an advance reservation. It returns an error if the request is rejected.
func (c *Cluster) DeleteReservation(name messages.ReservationName) error {
	return c.Do(messages.Queues, &messages.DeleteAdvanceReservation{RequestingUser: Admin, Name: name})
}

// Reservation sets --reservation.
func (b JobBuilder) Reservation(name messages.ReservationName) JobBuilder {
	return b.With(func(s *messages.JobSpec) { s.AdvanceReservation = &messages.AdvanceReservationKey{Name: name} })
}

// trackedReservations is the auditor's record of the advance reservations.
type trackedReservations struct {
	current messages.AdvanceReservationSet
	// isClockStepped is set once the clock of a server may differ from that of the simulation.
	isClockStepped bool
	// creationTimes has an entry for every reservation that has existed.
	creationTimes map[messages.AdvanceReservationKey]messages.Time
}

// checkAdvanceReservations tracks the reservations, and verifies that no two overlap and that each eviction has one.
func (a *auditor) checkAdvanceReservations(m messages.Message) {
	t := &a.advanceReservations
	switch m := m.(type) {
	case *messages.AdvanceReservationSet:
		if t.creationTimes == nil {
			t.creationTimes = map[messages.AdvanceReservationKey]messages.Time{}
		}
		for i := range m.Reservations {
			r := &m.Reservations[i]
			if t.current.Find(r.Key.Name) == nil {
				t.creationTimes[r.Key] = a.getCurrentTime()
			}
			isOverlapping := func(otherReservation messages.AdvanceReservation) bool { return r.Overlaps(&otherReservation) }
			if slices.ContainsFunc(m.Reservations[:i], isOverlapping) {
				a.reportViolation("%s overlaps another reservation", r.Describe())
			}
		}
		t.current = *m
	case *messages.QueueTree:
		if len(m.AdvanceReservations.Reservations) != len(t.current.Reservations) {
			a.reportViolation("a QueueTree record has %d advance reservations instead of %d",
				len(m.AdvanceReservations.Reservations), len(t.current.Reservations))
		}
	case *messages.GrantsUpdated:
		if m.EvictionReason != "" && len(t.creationTimes) == 0 {
			a.reportViolation("containers were %s, but no reservation has existed", m.EvictionReason)
		}
	}
}

// findReservationViolation checks the grant of c against the reservations. It allows for maxProposalLatency, except
// for a reservation that is older than the job, which the planner must have known.
func (a *auditor) findReservationViolation(app *trackedApp, c *trackedContainer) string {
	t, ownKey := &a.advanceReservations, app.spec.AdvanceReservation
	for i := range t.current.Reservations {
		r := &t.current.Reservations[i]
		isOwn, isCovered := ownKey != nil && *ownKey == r.Key, r.Covers(c.Node, c.Partition)
		earliestDecisionTime := max(app.admissionTime, c.grantTime.Add(-maxProposalLatency))
		endTime := earliestDecisionTime.Add(1)
		if !app.spec.HasMaster && !app.hasChangedTimeLimit {
			endTime = endTime.Add(app.spec.Process.MaxRuntime() - 1)
		}
		switch {
		case t.creationTimes[r.Key] >= earliestDecisionTime:
		case isOwn && !isCovered:
			return fmt.Sprintf("its %s does not cover that node", r.Describe())
		case !isOwn && isCovered && r.StartTime < endTime && c.grantTime < r.EndTime && !a.advanceReservations.isClockStepped:
			return "it would overlap " + r.Describe()
		}
	}
	return ""
}

// useAdvanceReservations creates a short reservation, and sometimes deletes it early.
func (s *simulation) useAdvanceReservations() {
	key := messages.AdvanceReservationKey{
		Name:   messages.ReservationName(fmt.Sprint("window", s.Uint32())),
		Holder: pickItem[messages.ReservationHolder](s, "", "ann"),
	}
	request := s.buildReservationRequest(key, s.drawDuration(5*time.Second), time.Second+s.drawDuration(20*time.Second))
	request.Reservation.Nodes = pickItem(s, nil, []messages.NodeName{"n1"}, []messages.NodeName{"n2", "s1"})
	s.simulator.Request(messages.Queues, request, nil)
	if s.drawOneIn(2) {
		s.scheduleRecovery(func() {
			s.simulator.Request(messages.Queues, &messages.DeleteAdvanceReservation{RequestingUser: Admin, Name: key.Name}, nil)
		})
	}
}
