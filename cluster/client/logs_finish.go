package client

import (
	"context"
	"slices"
)

// finishStreams moves the fully read streams from f.openStreams to f.finishingStreams. A stream remains in
// f.finishingStreams until its attempt's result shows whether output is missing. An attached stream also remains until
// its end is acknowledged, because a container with a large output buffer waits for the acknowledgement.
func (f *logFollower) finishStreams(ctx context.Context) error {
	for _, s := range f.openStreams {
		if s.state == streamComplete {
			s.needsAck = f.isAttached && s.offset > 0
			f.finishingStreams = append(f.finishingStreams, s)
		}
	}
	f.openStreams = slices.DeleteFunc(f.openStreams, func(s *attemptStream) bool { return s.state != streamReading })
	if err := f.acknowledgeEnds(ctx); err != nil {
		return err
	}
	for _, s := range f.finishingStreams {
		if missingBytes := s.attempt.OutputBytes - s.offset; missingBytes > 0 {
			entry := LogEntry{Task: s.taskIndex, Attempt: s.attempt.Attempt, Chunk: Chunk{Dropped: missingBytes}, End: true}
			if err := f.emitEntry(entry); err != nil {
				return err
			}
		}
	}
	f.finishingStreams = slices.DeleteFunc(f.finishingStreams, func(s *attemptStream) bool { return s.attempt.Ended != nil || !f.options.Follow })
	return nil
}

func (f *logFollower) acknowledgeEnds(ctx context.Context) error {
	unackedStreams := slices.DeleteFunc(slices.Clone(f.finishingStreams), func(s *attemptStream) bool { return !s.needsAck })
	for batch := range slices.Chunk(unackedStreams, MaxReads) {
		acks, err := f.client.AckStreams(ctx, f.app.ID, StreamAcks{Acks: listOffsets(batch)})
		if err != nil {
			return err
		}
		for index, s := range batch {
			s.needsAck = acks[index].Error != nil
		}
	}
	return nil
}

func listOffsets(streams []*attemptStream) []OutputRead {
	offsets := make([]OutputRead, len(streams))
	for index, s := range streams {
		offsets[index] = OutputRead{Node: s.attempt.Node, Container: s.attempt.Container, Offset: s.offset}
	}
	return offsets
}
