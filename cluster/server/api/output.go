package api

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// Timeouts of the successive attempts of a request to a node, without and with the keeper's long poll.
// A request is lost when the agent reconnects, so a long poll is retried early.
var (
	outputTimeouts = []time.Duration{4 * time.Second}
	waitTimeouts   = []time.Duration{3 * time.Second, 3 * time.Second, 6 * time.Second}
)

func (s *Server) addOutputRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/output", Summary: "Read output of several attempts, from offsets",
		Access: JobReaders, IsReadOnly: true,
	}, s.readOutput)
	huma.Register(s.huma, s.declareOperation(Route{
		Pattern: "GET /v1/apps/{id}/logs", Summary: "Stream one attempt's output as plain text", Access: JobReaders,
	}), s.streamLogs)
}

type outputInput struct {
	AppPath
	Body client.OutputRequest
}

func (s *Server) readOutput(ctx context.Context, caller *Caller, input *outputInput) ([]client.Output, error) {
	if input.Body.Step != nil {
		return nil, messages.Invalid("step is %d, but a step's output is not stored; use streams/read",
			*input.Body.Step)
	}
	return s.readContainers(ctx, caller, input, func(id messages.ContainerID, offset int64) messages.ContainerRequest {
		return &messages.ReadOutput{Container: id, Offset: offset, ShouldWait: input.Body.Wait}
	})
}

// outputWriters combine the chunks of a response, for each of which net/http would make two system calls.
var outputWriters = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// encodeOutputResponse writes a response to a request that accepts client.OutputMediaType. An error is always JSON.
func encodeOutputResponse(writer io.Writer, body any) error {
	outputs, isOutput := body.([]client.Output)
	if !isOutput {
		return huma.DefaultJSONFormat.Marshal(writer, body)
	}
	bufferedWriter := outputWriters.Get().(*bufio.Writer)
	defer outputWriters.Put(bufferedWriter)
	bufferedWriter.Reset(writer)
	defer bufferedWriter.Reset(nil)
	return cmp.Or(client.EncodeOutputs(bufferedWriter, outputs), bufferedWriter.Flush())
}

// readContainers sends one request, built by newRequest, to the node of each read. The requests run concurrently.
func (s *Server) readContainers(
	ctx context.Context, caller *Caller, input *outputInput,
	newRequest func(messages.ContainerID, int64) messages.ContainerRequest,
) ([]client.Output, error) {
	readRequests := input.Body.Reads
	containers, err := parseContainers(input.ID.AppID, readRequests...)
	if err != nil {
		return nil, err
	}
	outputs := make([]client.Output, len(readRequests))
	var readers sync.WaitGroup
	for i, readRequest := range readRequests {
		readers.Go(func() {
			output, err := s.requestOutput(ctx, messages.NodeName(readRequest.Node),
				newRequest(containers[i], readRequest.Offset),
				input.Body.Wait)
			if err != nil {
				output.Next, output.Error = readRequest.Offset, toClientError(err)
			}
			outputs[i] = output
		})
	}
	readers.Wait()
	if input.Body.Wait {
		return outputs, s.revalidateCaller(ctx, caller)
	}
	return outputs, nil
}

// parseContainers checks that each read names a valid node, offset and container of app.
func parseContainers(app messages.AppID, readRequests ...client.OutputRead) ([]messages.ContainerID, error) {
	containers := make([]messages.ContainerID, len(readRequests))
	for i, readRequest := range readRequests {
		id := &containers[i]
		_, err := fmt.Sscanf(readRequest.Container, "app-%d-%d-%x", &id.App, &id.Serial, &id.Cluster)
		// The caller was authorized only for the job in the path.
		if err != nil || id.App != app || readRequest.Offset < 0 {
			return nil, messages.Invalid(
				"container %.100q at offset %d is not valid for %s; use a container ID from the job's tasks",
				readRequest.Container, readRequest.Offset, app,
			)
		}
		if err := messages.CheckName("node", readRequest.Node); err != nil {
			return nil, err
		}
	}
	return containers, nil
}

// ReadNodeOutput reads a range of a container's output from node.
func (s *Server) ReadNodeOutput(
	ctx context.Context, node messages.NodeName, request *messages.ReadOutput,
) (client.Output, error) {
	return s.requestOutput(ctx, node, request, request.ShouldWait)
}

func (s *Server) requestOutput(
	ctx context.Context, node messages.NodeName, request messages.ContainerRequest, shouldWait bool,
) (client.Output, error) {
	timeouts := outputTimeouts
	if shouldWait {
		timeouts = waitTimeouts
	}
	output, err := callNode[*messages.Output](ctx, s, timeouts, node, request)
	if err != nil {
		return client.Output{Chunks: []client.Chunk{}}, err
	}
	return client.Output{Chunks: mapSlice(output.Chunks, convertChunk), Next: output.NextOffset, End: output.IsEnd}, nil
}

// callNode sends a request about one container to the keeper of its node.
func callNode[Response messages.Message](
	ctx context.Context, s *Server, timeouts []time.Duration, node messages.NodeName, request messages.ContainerRequest,
) (response Response, err error) {
	for _, timeout := range timeouts {
		response, err = askWithTimeout[Response](ctx, s, timeout, node.Output(), request)
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
	}
	if err != nil && toHTTPError(err).Code == client.CodeUnanswered {
		err = &client.Error{
			Code: client.CodeUnanswered,
			Message: fmt.Sprintf("node %s, which stores the output, did not respond; "+
				"`heddle node list` shows its state",
				node),
		}
	}
	return response, err
}

// toClientError converts the error of one part of a request to a client.Error. It returns nil if err is nil.
func toClientError(err error) *client.Error {
	if err == nil {
		return nil
	}
	rejection := toHTTPError(err)
	return &client.Error{Code: rejection.Code, Message: rejection.Message}
}

type logsInput struct {
	AppPath
	Task    int32 `query:"task" minimum:"0"`
	Attempt int32 `query:"attempt" minimum:"0" doc:"The default is the latest attempt."`
	Follow  bool  `query:"follow" doc:"Keep streaming until the attempt has ended."`
}

func (s *Server) streamLogs(ctx context.Context, input *logsInput) (*huma.StreamResponse, error) {
	attempt, err := s.findAttempt(ctx, input)
	if err != nil {
		return nil, toHTTPError(err)
	}
	request := &messages.ReadOutput{Container: attempt.Container}
	output, err := s.ReadNodeOutput(ctx, attempt.Node, request)
	if err != nil && (attempt.Result == nil || len(attempt.Result.OutputTail) == 0) {
		return nil, toHTTPError(err)
	}
	return &huma.StreamResponse{Body: func(stream huma.Context) {
		_, w := humago.Unwrap(stream)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if err != nil {
			fmt.Fprintf(w, "[heddle: only the tail of the output is available: %v]\n%s", err, attempt.Result.OutputTail)
			return
		}
		request.ShouldWait = input.Follow
		for err == nil {
			writeChunks(w, output.Chunks)
			isComplete := output.End || len(output.Chunks) == 0 && !input.Follow
			if err := http.NewResponseController(w).Flush(); err != nil || isComplete {
				return
			}
			request.Offset = output.Next
			output, err = s.ReadNodeOutput(ctx, attempt.Node, request)
			if err == nil {
				err = s.revalidateCaller(ctx, GetCaller(ctx))
			}
		}
		fmt.Fprintf(w, "\n[heddle: the output stream was interrupted: %v]\n", err)
	}}, nil
}

func writeChunks(w io.Writer, chunks []client.Chunk) {
	for _, chunk := range chunks {
		if chunk.Dropped > 0 {
			fmt.Fprintf(w, "\n[heddle: %d bytes were dropped]\n", chunk.Dropped)
		}
		_, _ = w.Write(chunk.Data) // The next flush reports a disconnected client.
	}
}

func (s *Server) findAttempt(ctx context.Context, input *logsInput) (*messages.TaskAttempt, error) {
	list, err := s.ListJobTasks(ctx, input.ID.AppID,
		&messages.ListTasks{StartIndex: messages.TaskIndex(input.Task), Limit: 1})
	if err != nil {
		return nil, err
	}
	if len(list.Tasks) == 0 || int32(list.Tasks[0].Index) != input.Task {
		return nil, messages.Fail(messages.CodeNotFound, "%s has no task %d; `heddle app tasks %[1]s` lists its tasks",
			input.ID, input.Task)
	}
	for _, attempt := range slices.Backward(list.Tasks[0].Attempts) {
		wasRejected := attempt.Result != nil && attempt.Result.IsRejected
		if !wasRejected && (input.Attempt == 0 || int32(attempt.Attempt) == input.Attempt) {
			return &attempt, nil
		}
	}
	return nil, messages.Fail(messages.CodeNotFound,
		"task %d of %s has not started, or attempt=%d (0 means latest) is not recorded; "+
			"the job's task list shows its attempts", input.Task, input.ID, input.Attempt)
}
