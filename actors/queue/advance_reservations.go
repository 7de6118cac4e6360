package queue

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// The queues' parent owns the advance reservations, so that a submission cannot race with a change of them.

func (p *Parent) createAdvanceReservation(
	now messages.Time, reservation *messages.AdvanceReservation, effects *actors.Effects,
) error {
	reservation.Nodes = slices.Compact(slices.Sorted(slices.Values(reservation.Nodes)))
	set := &p.storedTree.AdvanceReservations
	if existingReservation := set.Find(reservation.Key.Name); existingReservation != nil {
		if reflect.DeepEqual(existingReservation, reservation) {
			return nil
		}
		return messages.Fail(messages.CodeConflict, "%s already exists; delete it, or choose another name",
			existingReservation.Describe())
	}
	if err := cmp.Or(reservation.Check(now), checkReservationFits(set, reservation)); err != nil {
		return err
	}
	reservations := append(slices.Clone(set.Reservations), *reservation)
	slices.SortStableFunc(reservations, func(a, b messages.AdvanceReservation) int {
		return cmp.Compare(a.StartTime, b.StartTime)
	})
	effects.Record(p, &messages.AdvanceReservationSet{Reservations: reservations})
	effects.EmitEvent(messages.Event{
		Time: now, Kind: "reservation_created", RequestingUser: reservation.CreatingUser, Message: reservation.Describe(),
	})
	effects.WakeAt(reservation.EndTime)
	p.publishAdvanceReservations(effects)
	return nil
}

// checkReservationFits returns an error if reservation overlaps an element of set, or would exceed the limits of set.
func checkReservationFits(set *messages.AdvanceReservationSet, reservation *messages.AdvanceReservation) error {
	nameCount := len(reservation.Nodes)
	for i := range set.Reservations {
		otherReservation := &set.Reservations[i]
		if reservation.Overlaps(otherReservation) {
			return messages.Fail(messages.CodeConflict,
				"the reservation overlaps %s on at least one node; choose other nodes or times, or delete that one",
				otherReservation.Describe())
		}
		nameCount += len(otherReservation.Nodes)
	}
	switch {
	case len(set.Reservations) >= messages.MaxAdvanceReservations:
		return messages.Fail(messages.CodeConflict, "the cluster has reached the limit of %d reservations; delete one",
			messages.MaxAdvanceReservations)
	case nameCount > messages.MaxReservedNodeNames:
		return messages.Invalid("the reservations would list %d nodes, which exceeds the limit of %d; "+
			"use --partition or --all-nodes", nameCount, messages.MaxReservedNodeNames)
	}
	return nil
}

func (p *Parent) deleteAdvanceReservation(
	now messages.Time, m *messages.DeleteAdvanceReservation, effects *actors.Effects,
) error {
	if p.storedTree.AdvanceReservations.Find(m.Name) == nil {
		return newUnknownReservationError(messages.CodeNotFound, m.Name)
	}
	event := messages.Event{Time: now, Kind: "reservation_deleted", RequestingUser: m.RequestingUser}
	p.removeAdvanceReservations(event, effects, func(r *messages.AdvanceReservation) bool { return r.Key.Name == m.Name })
	return nil
}

// expireAdvanceReservations removes the reservations that have ended, and requests a Wake for the others.
func (p *Parent) expireAdvanceReservations(now messages.Time, effects *actors.Effects) {
	event := messages.Event{Time: now, Kind: "reservation_ended"}
	p.removeAdvanceReservations(event, effects, func(r *messages.AdvanceReservation) bool { return r.EndTime <= now })
	for _, reservation := range p.storedTree.AdvanceReservations.Reservations {
		effects.WakeAt(reservation.EndTime)
	}
}

// removeAdvanceReservations removes the reservations for which shouldRemove returns true, and emits event for each.
func (p *Parent) removeAdvanceReservations(
	event messages.Event, effects *actors.Effects, shouldRemove func(*messages.AdvanceReservation) bool,
) {
	var retainedSet messages.AdvanceReservationSet
	for _, reservation := range p.storedTree.AdvanceReservations.Reservations {
		if shouldRemove(&reservation) {
			event.Message = reservation.Describe()
			effects.EmitEvent(event)
		} else {
			retainedSet.Reservations = append(retainedSet.Reservations, reservation)
		}
	}
	if len(retainedSet.Reservations) < len(p.storedTree.AdvanceReservations.Reservations) {
		effects.Record(p, &retainedSet)
		p.publishAdvanceReservations(effects)
	}
}

func (p *Parent) publishAdvanceReservations(effects *actors.Effects) {
	p.cluster.SendToPlanners(effects, &p.storedTree.AdvanceReservations)
}

// admitToAdvanceReservation checks the caller's access to the reservation that the job names, if any. It sets the
// holder in m.Spec and, for the reservation of one partition, the default partition.
func (p *Parent) admitToAdvanceReservation(m *messages.Submit) error {
	if m.Spec.AdvanceReservation == nil {
		return nil
	}
	name := m.Spec.AdvanceReservation.Name
	if err := messages.CheckName("reservation", name); err != nil {
		return err
	}
	reservation := p.storedTree.AdvanceReservations.Find(name)
	if reservation == nil {
		return newUnknownReservationError(messages.CodeInvalid, name)
	}
	if !reservation.Key.Holder.Allows(&m.Caller) {
		return messages.Fail(messages.CodeForbidden, "%s may not use %s; omit --reservation", m.Caller.User,
			reservation.Describe())
	}
	m.Spec.AdvanceReservation = new(reservation.Key)
	if len(reservation.Partitions) == 1 {
		m.Spec.Partition = cmp.Or(m.Spec.Partition, reservation.Partitions[0])
	}
	return nil
}

func newUnknownReservationError(code messages.Code, name messages.ReservationName) error {
	return messages.Fail(code, "unknown reservation %q; `heddle reservation list` lists those that have not ended", name)
}
