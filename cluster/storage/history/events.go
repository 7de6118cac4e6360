package history

import (
	"bytes"
	"context"
	"math"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// EventQuery is a filter for events. The zero value matches all events.
type EventQuery struct {
	App   messages.AppID
	Owner messages.UserName
	// Match, if not nil, is an additional predicate that an event must satisfy.
	Match func(*messages.Event) bool
	// Substring must occur in the encoded event. This prefilter avoids decoding events that Match would reject.
	Substring string
	// AfterSequence excludes the events with sequence numbers up to this value.
	AfterSequence uint64
	// If NewestCount is positive, the query returns the newest NewestCount events. Otherwise it returns the oldest
	// Limit events.
	NewestCount, Limit int
}

// ListEvents returns the events that match query, oldest first.
func (s *Store) ListEvents(query EventQuery) ([]messages.Event, error) {
	events, _, err := queryEvents(s.runQuery, query)
	return events, err
}

// WaitForEvents is like ListEvents, but blocks until an event matches. It returns ctx.Err() if ctx is done first.
func (s *Store) WaitForEvents(ctx context.Context, query EventQuery) ([]messages.Event, error) {
	// Only the first query flushes. Otherwise each flush would trigger the next, and defeat the batching of flushDelay.
	for runQuery := s.runQuery; ; runQuery = s.runQueryOnDisk {
		s.mu.Lock()
		flushSignal := s.flushSignal
		s.mu.Unlock()
		events, lastSequence, err := queryEvents(runQuery, query)
		if err != nil || len(events) > 0 {
			return events, err
		}
		query.AfterSequence = max(query.AfterSequence, lastSequence)
		select {
		case <-flushSignal:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.closeContext.Done():
			return nil, messages.Fail(messages.CodeUnavailable, "the server is stopping; retry the request")
		}
	}
}

// GetLastEventSequence returns the sequence number of the newest event, or zero.
func (s *Store) GetLastEventSequence() (sequence uint64, err error) {
	err = s.runQuery(func(t tables) error {
		sequence = t.readTotals().LastEvent
		return nil
	})
	return sequence, err
}

func queryEvents(
	runQuery func(func(tables) error) error, query EventQuery,
) (events []messages.Event, lastSequence uint64, err error) {
	err = runQuery(func(t tables) error {
		lastSequence = t.readTotals().LastEvent
		if query.AfterSequence < lastSequence {
			events = t.findEvents(query)
		}
		return nil
	})
	return events, lastSequence, err
}

func (t tables) findEvents(query EventQuery) (events []messages.Event) {
	cursor, prefix := t.events.Cursor(), []byte(nil)
	if query.App != 0 {
		cursor, prefix = t.appEvents.Cursor(), encodeKey(uint64(query.App))
	}
	substring := []byte(query.Substring)
	k, entry := cursor.Seek(slices.Concat(prefix, encodeKey(query.AfterSequence+1)))
	nextCursor, limit := cursor.Next, query.Limit
	if query.NewestCount > 0 {
		k, entry = seekPreviousKey(cursor, slices.Concat(prefix, encodeKey(math.MaxUint64)))
		nextCursor, limit = cursor.Prev, query.NewestCount
	}
	for ; k != nil && bytes.HasPrefix(k, prefix); k, entry = nextCursor() {
		sequence := k[len(prefix):]
		if decodeKeyPart(sequence, 0) <= query.AfterSequence {
			break
		}
		if query.App != 0 {
			entry = t.events.Get(sequence)
		}
		body := verifyChecksum(sequence, entry)
		if !bytes.Contains(body, substring) {
			continue
		}
		var event messages.Event
		panicOnError(event.Unmarshal(body))
		if (query.Owner == "" || event.Owner == query.Owner) && (query.Match == nil || query.Match(&event)) {
			events = append(events, event)
			if len(events) == limit {
				break
			}
		}
	}
	if query.NewestCount > 0 {
		slices.Reverse(events)
	}
	return events
}

func (w *writeTransaction) appendEvent(body []byte) {
	var event messages.Event
	panicOnError(event.Unmarshal(body))
	// An imported event keeps its sequence number.
	event.Sequence = max(event.Sequence, w.totals.LastEvent+1)
	w.totals.LastEvent = event.Sequence
	w.events.put(encodeKey(event.Sequence), messages.Encode(&event))
	if event.App != 0 {
		w.appEvents.put(encodeKey(uint64(event.App), event.Sequence), nil)
	}
	w.totals.Events++
	for ; w.totals.Events > uint64(w.limits.Events); w.totals.Events-- {
		// A restore leaves a gap in the sequence numbers. Seek, unlike First, skips the pages that this transaction
		// emptied.
		var evictedEvent messages.Event
		panicOnError(evictedEvent.Unmarshal(verifyChecksum(w.events.Cursor().Seek(encodeKey(w.lastEvictedEvent + 1)))))
		w.lastEvictedEvent = evictedEvent.Sequence
		panicOnError(w.events.Delete(encodeKey(evictedEvent.Sequence)))
		panicOnError(w.appEvents.Delete(encodeKey(uint64(evictedEvent.App), evictedEvent.Sequence)))
	}
}
