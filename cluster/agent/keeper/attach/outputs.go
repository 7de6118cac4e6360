// Package attach is the keeper's end of the streams between a task and its attached client: output
// that is buffered until the client acknowledges it, and input that is written by offset. It is internal.
package attach

import (
	"context"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Limits on the memory of unacknowledged output, in bytes.
const (
	// minWindow is the buffer size guaranteed to every stream, so that a slow reader cannot block another stream.
	minWindow = 64 << 10
	// maxWindow is a stream's buffer size while its job is within jobBudget and its node is within nodeBudget.
	maxWindow  = 4 << 20
	jobBudget  = 16 << 20
	nodeBudget = 128 << 20
)

// LogReader reads a container's stored log, which has the same offsets as the container's stream.
type LogReader func(context.Context, *messages.ReadOutput) *messages.Output

// Outputs is the set of attached output streams of one keeper. It is safe for concurrent use.
type Outputs struct {
	readLog LogReader

	mu        sync.Mutex
	jobs      map[jobKey]*job
	usedBytes int64
	// lastContact is the time of the last message from the active server.
	lastContact time.Time
}

// jobKey identifies the main processes of a job or, if step is not zero, one step in the container with serial.
type jobKey struct {
	cluster messages.ClusterID
	app     messages.AppID
	serial  messages.Serial
	step    messages.StepID
}

func getJobKey(id messages.ContainerID, step messages.StepID) jobKey {
	if step == 0 {
		return jobKey{cluster: id.Cluster, app: id.App}
	}
	return jobKey{id.Cluster, id.App, id.Serial, step}
}

// job contains the streams with one jobKey, which share a client and are attached and detached together.
type job struct {
	streams   map[messages.Serial]*Output
	usedBytes int64
	// clientIdleTime is the time since the client's last request, counted only while a server is active.
	clientIdleTime time.Duration
	// wasClientActive means that the client has made a request since the last contact with the server.
	wasClientActive bool
	// onDetach is nil except for a step that has not been detached.
	onDetach func()
}

// NewOutputs returns an empty Outputs, which calls readLog for output that is not buffered.
func NewOutputs(readLog LogReader) *Outputs {
	return &Outputs{readLog: readLog, jobs: map[jobKey]*job{}}
}

// Open creates the stream of a container that has written nothing yet.
func (o *Outputs) Open(id messages.ContainerID) *Output {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.openStream(id, 0)
}

func (o *Outputs) openStream(id messages.ContainerID, step messages.StepID) *Output {
	key := getJobKey(id, step)
	owner := o.jobs[key]
	if owner == nil {
		owner = &job{streams: map[messages.Serial]*Output{}, wasClientActive: true}
		o.jobs[key] = owner
	}
	owner.clientIdleTime = min(owner.clientIdleTime, detachTimeout)
	stream := &Output{outputs: o, job: owner, key: key, id: id}
	owner.streams[id.Serial] = stream
	return stream
}

// Find returns the stream of container id, or nil if the container has no stream.
func (o *Outputs) Find(id messages.ContainerID) *Output {
	o.mu.Lock()
	defer o.mu.Unlock()
	if owner := o.jobs[getJobKey(id, 0)]; owner != nil {
		return owner.streams[id.Serial]
	}
	return nil
}

// Ack frees a container's output before request.Offset.
func (o *Outputs) Ack(request *messages.AckStream) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.acknowledgeOutput(request.Container, request.Step, request.Offset)
}

// acknowledgeOutput frees the output of container id before offset, and reattaches its job. It returns the container's
// stream, or nil if there is none.
func (o *Outputs) acknowledgeOutput(id messages.ContainerID, step messages.StepID, offset int64) *Output {
	owner := o.jobs[getJobKey(id, step)]
	if owner == nil {
		return nil
	}
	owner.clientIdleTime, owner.wasClientActive = 0, true
	stream := owner.streams[id.Serial]
	if stream != nil {
		stream.discardBytesBefore(offset)
	}
	o.removeJobIfUnused(getJobKey(id, step))
	return stream
}

func (o *Outputs) removeJobIfUnused(key jobKey) {
	owner := o.jobs[key]
	if owner == nil || len(owner.streams) > 0 {
		return
	}
	if !owner.isDetached() || owner.clientIdleTime >= detachedRetention {
		delete(o.jobs, key)
	}
}

// Read returns a container's output starting at request.Offset, and frees the output before that offset. If
// request.Wait is set, Read blocks until there is output, the stream ends, or ctx is done.
func (o *Outputs) Read(ctx context.Context, request *messages.ReadStream) *messages.Output {
	if response := o.readBuffer(ctx, request); response != nil {
		return response
	}
	logResponse := o.readLog(ctx, &messages.ReadOutput{
		Container: request.Container, Offset: request.Offset, ShouldWait: request.ShouldWait,
	})
	// The container may have started during readLog, and only its buffer is guaranteed to be complete.
	if response := o.readBuffer(ctx, request); response != nil {
		return response
	}
	if logResponse.NextOffset == request.Offset {
		// An eviction notice is not task output. The task's result indicates whether output is missing.
		logResponse.Chunks = nil
	}
	return logResponse
}

// readBuffer returns the buffered output at request.Offset, or nil if that offset is not buffered.
func (o *Outputs) readBuffer(ctx context.Context, request *messages.ReadStream) *messages.Output {
	o.mu.Lock()
	defer o.mu.Unlock()
	stream := o.acknowledgeOutput(request.Container, request.Step, request.Offset)
	if stream == nil {
		return nil
	}
	for request.ShouldWait && request.Offset == stream.length && !stream.isClosed && ctx.Err() == nil {
		stream.waitForChange(ctx)
	}
	if request.Offset != stream.start {
		return nil
	}
	return stream.peekChunks(request.MaxBytes)
}
