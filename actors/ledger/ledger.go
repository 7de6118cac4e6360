// Package ledger implements the actor that stores the first planner's usage meters across terms. It is internal.
package ledger

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Ledger stores the latest reading of each meter. Readings are absolute, so a repeated update doubles nothing.
type Ledger struct {
	state      messages.Ledger
	indexByKey map[meterKey]int
}

type meterKey struct {
	partition messages.Partition
	queue     messages.QueuePath
	user      messages.UserName
}

// New returns an empty Ledger.
func New(*actors.Cluster, messages.Address) actors.Actor {
	return &Ledger{indexByKey: map[meterKey]int{}}
}

// Apply merges a delta into the readings, or replaces them.
func (l *Ledger) Apply(record messages.Message) {
	update := record.(*messages.Ledger)
	if !update.IsDelta {
		l.state.Readings, l.indexByKey = slices.Grow([]messages.MeterReading(nil), len(update.Readings)), map[meterKey]int{}
	}
	l.state.Time, l.state.Version = update.Time, update.Version
	for _, reading := range update.Readings {
		key := meterKey{reading.Partition, reading.Queue, reading.User}
		if index, exists := l.indexByKey[key]; exists {
			l.state.Readings[index] = reading
		} else {
			l.indexByKey[key] = len(l.state.Readings)
			l.state.Readings = append(l.state.Readings, reading)
		}
	}
}

// Checkpoint returns all readings.
func (l *Ledger) Checkpoint() messages.Message { return &l.state }

// Step handles one message.
func (l *Ledger) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.GetLedger:
		effects.Send(input.Sender, &l.state)
	case *messages.Ledger:
		if m.IsDelta && m.Version != l.state.Version+1 {
			// A delta was lost, so a stored allocation may be stale, and must not be extrapolated to m.Time.
			effects.Send(input.Sender, &messages.ReportRequest{})
			return
		}
		effects.Record(l, m)
	case *messages.Started:
		if m.CrashCount > 0 {
			effects.Send(messages.PlannerAt(0), &messages.ReportRequest{}) // The crash may have discarded an update.
		}
	}
}
