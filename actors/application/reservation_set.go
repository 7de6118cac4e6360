package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

type reservationKey struct {
	askKey    messages.AskKey
	node      messages.NodeName
	isPartial bool
}

func getReservationKey(r *messages.Reservation) reservationKey {
	return reservationKey{r.Key, r.Node, r.IsPartial}
}

// reservationSet is an editable view of a job's reservations. Each edit takes constant time, because one proposal may
// change a reservation for every member of a gang.
type reservationSet struct {
	// reservations is the job's own slice until indexByKey is built. A removed element is then the zero value.
	reservations []messages.Reservation
	indexByKey   map[reservationKey]int
	hasChanged   bool
}

// findIndex returns the index of the reservation that the decision d names on node, or -1.
func (s *reservationSet) findIndex(d *messages.Decision, node messages.NodeName) int {
	if s.indexByKey == nil {
		s.reservations, s.indexByKey = slices.Clone(s.reservations), make(map[reservationKey]int, len(s.reservations))
		for index := range s.reservations {
			s.indexByKey[getReservationKey(&s.reservations[index])] = index
		}
	}
	if index, exists := s.indexByKey[reservationKey{d.Key, node, d.IsPartial}]; exists {
		return index
	}
	return -1
}

// removeAt removes the reservation at index, a result of findIndex. It ignores -1.
func (s *reservationSet) removeAt(index int) {
	if index >= 0 {
		delete(s.indexByKey, getReservationKey(&s.reservations[index]))
		s.reservations[index], s.hasChanged = messages.Reservation{}, true
	}
}

// storeAt replaces the reservation at index, a result of findIndex. It appends reservation if index is -1.
func (s *reservationSet) storeAt(index int, reservation messages.Reservation) {
	s.removeAt(index)
	if index < 0 {
		index, s.reservations = len(s.reservations), append(s.reservations, reservation)
	}
	s.reservations[index], s.indexByKey[getReservationKey(&reservation)], s.hasChanged = reservation, index, true
}

func (s *reservationSet) listReservations() []messages.Reservation {
	return slices.DeleteFunc(slices.Clone(s.reservations), func(r messages.Reservation) bool { return r.Node == "" })
}
