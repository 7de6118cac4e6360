package api

import (
	"cmp"
	"context"
	"sync"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// streamResponseBytes is divided among the reads of one request, with at most maxStreamReadBytes for each read.
	streamResponseBytes = 4 << 20
	maxStreamReadBytes  = 2 << 20
	maxWriterLength     = 100
)

// JobOwners grants access to a job's streams and steps. It rejects queue administrators and the job's master.
var JobOwners = newJobAccess("the job's owner, and admins", false,
	func(_ context.Context, _ *Server, caller *Caller, job *messages.AppDetail) error {
		return requirePermission(caller.IsOwnerOrAdmin(job.Summary.User), job,
			"only they and admins may attach to it, or start steps in it")
	})

func (s *Server) addStreamRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/streams/read",
		Summary: "Read attached output from offsets, and acknowledge all before them",
		Access:  JobOwners, IsReadOnly: true,
	}, s.readStreams)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/streams/ack", Summary: "Acknowledge attached output, and stay attached",
		Access: JobOwners, IsReadOnly: true,
	}, s.ackStreams)
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/streams/stdin", Summary: "Write to a task's attached standard input at an offset",
		Access: JobOwners, IsReadOnly: true, MaxBody: defaultMaxBodyBytes,
	}, s.writeStdin)
}

func (s *Server) readStreams(ctx context.Context, caller *Caller, input *outputInput) ([]client.Output, error) {
	step, err := convertStepNumber(input.Body.Step)
	if err != nil {
		return nil, err
	}
	maxBytes := min(maxStreamReadBytes, streamResponseBytes/int64(max(1, len(input.Body.Reads))))
	return s.readContainers(ctx, caller, input, func(id messages.ContainerID, offset int64) messages.ContainerRequest {
		return &messages.ReadStream{
			Container: id, Step: step, Offset: offset, ShouldWait: input.Body.Wait, MaxBytes: maxBytes,
		}
	})
}

type ackInput struct {
	AppPath
	Body client.StreamAcks
}

func (s *Server) ackStreams(ctx context.Context, _ *Caller, input *ackInput) ([]client.StreamAck, error) {
	step, stepErr := convertStepNumber(input.Body.Step)
	containers, err := parseContainers(input.ID.AppID, input.Body.Acks...)
	if err := cmp.Or(err, stepErr); err != nil {
		return nil, err
	}
	results := make([]client.StreamAck, len(containers))
	var requests sync.WaitGroup
	for index, ack := range input.Body.Acks {
		requests.Go(func() {
			request := &messages.AckStream{Container: containers[index], Step: step, Offset: ack.Offset}
			_, err := callNode[*messages.Done](ctx, s, outputTimeouts, messages.NodeName(ack.Node), request)
			results[index].Error = toClientError(err)
		})
	}
	requests.Wait()
	return results, nil
}

type stdinInput struct {
	AppPath
	Body client.StdinWrite
}

func (s *Server) writeStdin(ctx context.Context, _ *Caller, input *stdinInput) (client.StdinStatus, error) {
	writeRequest, node := &input.Body, messages.NodeName(input.Body.Node)
	step, stepErr := convertStepNumber(writeRequest.Step)
	container, err := checkStdinWrite(input.ID.AppID, writeRequest)
	if err := cmp.Or(err, stepErr); err != nil {
		return client.StdinStatus{}, err
	}
	// Before the first byte is sent, the journal must record that this task cannot be rerun if its node is lost.
	if step == 0 && writeRequest.Offset == 0 && len(writeRequest.Data) > 0 {
		_, err := s.SendCommand(ctx, input.ID.Address(), &messages.OpenStdin{Container: container, Node: node})
		if HasCode(err, messages.CodeEnded) {
			return client.StdinStatus{Closed: true}, nil
		}
		if err != nil {
			return client.StdinStatus{}, err
		}
	}
	status, err := callNode[*messages.StdinStatus](ctx, s, waitTimeouts, node, &messages.WriteStdin{
		Container: container, WriterId: writeRequest.Writer, Offset: writeRequest.Offset, Data: writeRequest.Data,
		IsEOF:        writeRequest.EOF,
		WaitForDrain: writeRequest.Drain, Step: step,
	})
	switch {
	case HasCode(err, messages.CodeConflict) || HasCode(err, messages.CodeInvalid):
		return client.StdinStatus{}, err
	case err != nil:
		return client.StdinStatus{Next: writeRequest.Offset, Error: toClientError(err)}, nil
	}
	return client.StdinStatus{Next: status.NextOffset, Consumed: status.ConsumedBytes, Closed: status.IsClosed}, nil
}

func checkStdinWrite(app messages.AppID, writeRequest *client.StdinWrite) (messages.ContainerID, error) {
	containers, err := parseContainers(app, client.OutputRead{
		Node: writeRequest.Node, Container: writeRequest.Container, Offset: writeRequest.Offset,
	})
	switch {
	case err != nil:
		return messages.ContainerID{}, err
	case writeRequest.Writer == "" || len(writeRequest.Writer) > maxWriterLength:
		err = messages.Invalid("writer has %d bytes; pass a random string of 1 to %d bytes, the same in each write",
			len(writeRequest.Writer), maxWriterLength)
	case len(writeRequest.Data) > client.MaxStdinBytes:
		err = messages.Invalid("data has %d bytes; write at most %d in one request", len(writeRequest.Data),
			client.MaxStdinBytes)
	}
	return containers[0], err
}
