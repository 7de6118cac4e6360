package messages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// ReservationName is the name of an advance reservation.
type ReservationName string

// ReservationHolder is the user, or @ and the group, whose jobs may use an advance reservation.
type ReservationHolder string

// ReasonAdvanceReservation is the code of a wait that an advance reservation causes.
const ReasonAdvanceReservation ReasonCode = "advance_reservation"

const (
	// MaxAdvanceReservations limits the number of advance reservations, and MaxReservedNodeNames the total length of
	// their node lists.
	MaxAdvanceReservations = 200
	MaxReservedNodeNames   = 20_000
	// maxReservationHorizon limits the interval from the creation of an advance reservation to its end.
	maxReservationHorizon = 3650 * 24 * time.Hour
)

// Allows reports whether caller may submit jobs to a reservation of h. An admin may use any reservation.
func (h ReservationHolder) Allows(caller *Caller) bool {
	if group, isGroup := strings.CutPrefix(string(h), "@"); isGroup {
		return caller.IsAdmin || slices.Contains(caller.Groups, GroupName(group))
	}
	return caller.IsAdmin || h != "" && caller.User == UserName(h)
}

func (h ReservationHolder) check() error {
	if group, isGroup := strings.CutPrefix(string(h), "@"); isGroup {
		return CheckName("group", group)
	}
	return CheckName("user", cmp.Or(h, "maintenance"))
}

// Check validates a reservation that is created at now.
func (r *AdvanceReservation) Check(now Time) error {
	err := cmp.Or(CheckName("reservation", r.Key.Name), r.Key.Holder.check(), CheckText("reason", r.Reason))
	switch {
	case err != nil:
		return err
	case r.StartTime <= 0:
		return Invalid("--start is missing or before 1970")
	case r.EndTime <= r.StartTime:
		return Invalid("--duration is %s; it must be positive", r.EndTime.Sub(r.StartTime))
	case r.EndTime <= now:
		return Invalid("the reservation would end at %s, which has passed; check --start and --duration", r.EndTime)
	case r.EndTime > now.Add(maxReservationHorizon):
		return Invalid("the reservation must end within %s; check --start and --duration",
			FormatDuration(maxReservationHorizon))
	}
	return nil
}

// Covers reports whether r reserves the node with name in partition.
func (r *AdvanceReservation) Covers(name NodeName, partition Partition) bool {
	if len(r.Nodes) > 0 {
		_, isListed := slices.BinarySearch(r.Nodes, name)
		return isListed
	}
	return len(r.Partitions) == 0 || slices.Contains(r.Partitions, partition)
}

// Overlaps reports whether r and otherReservation reserve one node at the same time.
func (r *AdvanceReservation) Overlaps(otherReservation *AdvanceReservation) bool {
	switch {
	case r.EndTime <= otherReservation.StartTime || otherReservation.EndTime <= r.StartTime:
		return false
	case len(r.Nodes) > 0 && len(otherReservation.Nodes) > 0:
		return slices.ContainsFunc(r.Nodes, func(name NodeName) bool { return otherReservation.Covers(name, "") })
	}
	isShared := func(partition Partition) bool { return slices.Contains(otherReservation.Partitions, partition) }
	return len(r.Partitions) == 0 || len(otherReservation.Partitions) == 0 || slices.ContainsFunc(r.Partitions, isShared)
}

// Describe returns the name, the purpose and the interval of r, for messages.
func (r *AdvanceReservation) Describe() string {
	purpose := "maintenance"
	if r.Key.Holder != "" {
		purpose = "for " + string(r.Key.Holder)
	}
	if r.Reason != "" {
		purpose += ": " + r.Reason
	}
	return fmt.Sprintf("reservation %s (%s) from %s to %s", r.Key.Name, purpose, r.StartTime, r.EndTime)
}

// Find returns the reservation with name, or nil.
func (s *AdvanceReservationSet) Find(name ReservationName) *AdvanceReservation {
	index := slices.IndexFunc(s.Reservations, func(r AdvanceReservation) bool { return r.Key.Name == name })
	if index < 0 {
		return nil
	}
	return &s.Reservations[index]
}

// FailsOnEviction reports whether a drain or an advance reservation fails the job's tasks instead of requeueing them.
func (s *JobSpec) FailsOnEviction() bool { return s.IsRequeueDisabled || s.IsClientAllocation() }
