package attach

import (
	"context"

	"github.com/heddle-scheduler/heddle/messages"
)

// exitPadding is the data of a chunk with a rank's result. It gives the chunk an offset, by which it is acknowledged.
var exitPadding = []byte{0}

// OpenStep creates the stream of a step in container id. Each step has its own client. If that client is absent for
// detachTimeout, onDetach is called in a new goroutine.
func (o *Outputs) OpenStep(id messages.ContainerID, step messages.StepID, onDetach func()) *Output {
	o.mu.Lock()
	defer o.mu.Unlock()
	stream := o.openStream(id, step)
	stream.job.onDetach = onDetach
	return stream
}

// HasStep reports whether step has a stream in container id.
func (o *Outputs) HasStep(id messages.ContainerID, step messages.StepID) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.jobs[getJobKey(id, step)] != nil
}

// ReadStep is Read for a step, whose output is not logged.
func (o *Outputs) ReadStep(ctx context.Context, request *messages.ReadStream) (*messages.Output, error) {
	if response := o.readBuffer(ctx, request); response != nil {
		return response, nil
	}
	return nil, messages.Fail(messages.CodeNotFound, "the node has no output of step %d in %s at offset %d: "+
		"its client was absent for one minute, or the node was restarted",
		request.Step.GetNumber(), request.Container, request.Offset)
}

// AppendRankOutput is Append for one rank of a step.
func (s *Output) AppendRankOutput(rank messages.Rank, isStderr bool, data []byte) {
	s.appendChunk(messages.OutputChunk{Rank: rank, IsStderr: isStderr, Data: data})
}

// AppendRankExit appends the result of a rank that writes no more output.
func (s *Output) AppendRankExit(rank messages.Rank, result *messages.Result) {
	s.appendChunk(messages.OutputChunk{Rank: rank, ExitResult: result, Data: exitPadding})
}

// GetLength returns the number of bytes that were appended.
func (s *Output) GetLength() int64 {
	s.outputs.mu.Lock()
	defer s.outputs.mu.Unlock()
	return s.length
}
