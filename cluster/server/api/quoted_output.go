package api

import (
	"bytes"
	"context"
	"fmt"

	"github.com/heddle-scheduler/heddle/messages"
)

// ReadStoredTail returns the output tail in the result of attempt, which only a failed attempt has.
func (s *Server) ReadStoredTail(ctx context.Context, attempt *messages.QuotedAttempt) ([]byte, error) {
	list, err := s.ListJobTasks(ctx, attempt.Container.App, &messages.ListTasks{StartIndex: attempt.Task, Limit: 1})
	if err != nil || len(list.Tasks) == 0 {
		return nil, err
	}
	for _, candidate := range list.Tasks[0].Attempts {
		if candidate.Container == attempt.Container && candidate.Result != nil {
			return candidate.Result.OutputTail, nil
		}
	}
	return nil, nil
}

// ReadOutputSuffix returns the last maxBytes of the output of attempt from its node, with a marker for omitted bytes.
func (s *Server) ReadOutputSuffix(ctx context.Context, attempt *messages.QuotedAttempt, maxBytes int64) ([]byte, error) {
	var buffer bytes.Buffer
	request := &messages.ReadOutput{Container: attempt.Container, Offset: max(0, attempt.OutputBytes-maxBytes)}
	if request.Offset > 0 {
		fmt.Fprintf(&buffer, "[heddle: the first %d bytes are omitted]\n", request.Offset)
	}
	for request.Offset < attempt.OutputBytes {
		output, err := s.ReadNodeOutput(ctx, attempt.Node, request)
		if err != nil || output.Next <= request.Offset {
			return buffer.Bytes(), err
		}
		writeChunks(&buffer, output.Chunks)
		request.Offset = output.Next
	}
	return buffer.Bytes(), nil
}
