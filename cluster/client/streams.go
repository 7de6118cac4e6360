package client

import "context"

// MaxStdinBytes is the maximum length of StdinWrite.Data.
const MaxStdinBytes = 512 << 10

// StreamAcks acknowledges the attached output of several containers of one job, each up to its offset.
type StreamAcks struct {
	Acks []OutputRead `json:"acks" minItems:"1" maxItems:"64"`
	// Step, unless nil, selects the streams of that step instead of the main process's.
	Step *StepNumber `json:"step,omitempty"`
}

// StreamAck is the result of one acknowledgement.
type StreamAck struct {
	// Error is set if the node did not confirm the acknowledgement.
	Error *Error `json:"error,omitempty"`
}

// StdinWrite writes to the standard input of one attempt. It is idempotent.
type StdinWrite struct {
	Node      string `json:"node"`
	Container string `json:"container"`
	// Step, unless nil, selects the streams of that step instead of the main process's.
	Step *StepNumber `json:"step,omitempty"`
	// Writer is a random string that identifies the input source. A container accepts only its first writer.
	Writer string `json:"writer"`
	// Offset is the position of Data in the input. It is at most the Next of the last StdinStatus.
	Offset int64  `json:"offset,omitempty"`
	Data   []byte `json:"data,omitempty"`
	// EOF ends the input after Data.
	EOF bool `json:"eof,omitempty"`
	// Drain delays the response until the task has consumed all written bytes, for at most 2 seconds.
	Drain bool `json:"drain,omitempty"`
}

// StdinStatus is the response to a StdinWrite.
type StdinStatus struct {
	// Next is the offset of the next write. It is less than the end of Data if the task reads slowly.
	Next int64 `json:"next"`
	// Consumed is the number of bytes that the task has read.
	Consumed int64 `json:"consumed"`
	// Closed reports that the task accepts no more input: it has received EOF, or is terminating.
	Closed bool `json:"closed"`
	// Error is set if the node did not respond. The write may be retried.
	Error *Error `json:"error,omitempty"`
}

// ReadStreams is like ReadOutput, for a job with AttachOutput. Each read acknowledges the output before its offset,
// which frees buffer space for the task. Attach is a higher-level interface.
func (c *Client) ReadStreams(ctx context.Context, id AppID, request OutputRequest) ([]Output, error) {
	return c.fetchOutputs(ctx, newStreamRequest(id, "read", request), new([]byte))
}

// AckStreams acknowledges output without reading more. An offset of zero is only a keepalive. Attach is a higher-level
// interface.
func (c *Client) AckStreams(ctx context.Context, id AppID, request StreamAcks) ([]StreamAck, error) {
	return Call[[]StreamAck](ctx, c, newStreamRequest(id, "ack", request))
}

// WriteStdin writes to a task of a job with AttachStdin. Attach is a higher-level interface.
func (c *Client) WriteStdin(ctx context.Context, id AppID, request StdinWrite) (StdinStatus, error) {
	return Call[StdinStatus](ctx, c, newStreamRequest(id, "stdin", request))
}

func newStreamRequest(id AppID, operation string, body any) Request {
	return newIdempotentPost(id, "/streams/"+operation, body)
}
