package client

import "context"

// MaxReads is the maximum number of containers in one call to ReadOutput.
const MaxReads = 64

// OutputRead requests the output of one attempt, starting at Offset.
type OutputRead struct {
	Node      string `json:"node"`
	Container string `json:"container"`
	Offset    int64  `json:"offset,omitempty"`
}

// OutputRequest requests the output of several containers of one job.
type OutputRequest struct {
	Reads []OutputRead `json:"reads" minItems:"1" maxItems:"64"`
	// Wait delays the response until each read has new output, for at most 2 seconds.
	Wait bool `json:"wait,omitempty"`
	// Step, unless nil, selects the streams of that step instead of the main process's.
	Step *StepNumber `json:"step,omitempty"`
}

// Output is the response to one OutputRead.
type Output struct {
	Chunks []Chunk `json:"chunks"`
	// Next is the offset of the next read.
	Next int64 `json:"next"`
	// End reports that the container has ended and has no more output.
	End bool `json:"end"`
	// Error is set if the node did not return the output.
	Error *Error `json:"error,omitempty"`
}

// Chunk is data from one stream, or a marker for bytes that the node dropped.
type Chunk struct {
	Stderr  bool   `json:"stderr,omitempty"`
	Data    []byte `json:"data,omitempty"`
	Dropped int64  `json:"dropped,omitempty"`
	// Rank and Exit are set only in a step's stream. A chunk with Exit has no Data, and is the last chunk of its rank.
	Rank RankIndex `json:"rank,omitempty"`
	Exit *RankExit `json:"exit,omitempty"`
}

// ReadOutput returns one Output for each element of request.Reads. Logs is a higher-level interface.
func (c *Client) ReadOutput(ctx context.Context, id AppID, request OutputRequest) ([]Output, error) {
	return c.fetchOutputs(ctx, newIdempotentPost(id, "/output", request), new([]byte))
}
