package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxConcurrentBatches limits one caller's batches in flight. A small body can decode to client.MaxBatchJobs jobs, so
// the limit on body bytes alone bounds neither the memory nor the backlog of the actors.
const maxConcurrentBatches = 16

type submitBatchInput struct {
	RequestID string `query:"request_id" maxLength:"100" doc:"An idempotency key. A retry with the same key and jobs creates no job twice."`
	Body      struct {
		Jobs batchJobs `json:"jobs"`
	}
}

// batchJobs is a JSON array whose decoding stops at the first element beyond client.MaxBatchJobs.
type batchJobs []client.Job

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (jobs *batchJobs) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	*jobs = nil
	if decoder.PeekKind() != '[' {
		return json.UnmarshalDecode(decoder, (*[]client.Job)(jobs))
	}
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	for decoder.PeekKind() != ']' {
		if err := client.CheckBatchSize(len(*jobs) + 1); err != nil {
			return err
		}
		*jobs = append(*jobs, client.Job{})
		if err := json.UnmarshalDecode(decoder, &(*jobs)[len(*jobs)-1]); err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}

// submitBatch fails as a whole only if the outcome of some job is unknown. A rejection is that job's result.
func (s *Server) submitBatch(
	ctx context.Context, caller *Caller, input *submitBatchInput,
) (client.BatchResponse, error) {
	jobs := input.Body.Jobs
	results := make([]client.BatchResult, len(jobs))
	keyPrefix := requestKeyPrefix + cmp.Or(input.RequestID, rand.Text()) + "/"
	// requests[index] is nil for a job that is rejected here.
	requests := make([]messages.Message, len(jobs))
	for index := range jobs {
		request, err := s.buildSubmitRequest(caller, jobs[index])
		if err != nil && !isRejection(err) {
			return client.BatchResponse{}, err
		}
		if err != nil {
			results[index].Error = convertError(err)
			continue
		}
		request.Spec.IdempotencyKey = cmp.Or(jobs[index].Key, keyPrefix+strconv.Itoa(index))
		requests[index] = request
	}
	responses, err := s.askBatch(ctx, messages.Queues, requests)
	if err != nil {
		return client.BatchResponse{}, err
	}
	for index, response := range responses {
		switch response := response.(type) {
		case *messages.Submitted:
			results[index].ID = ConvertAppID(response.App)
			results[index].Existing = response.IsExisting && jobs[index].Key != ""
		case *messages.Failure:
			results[index].Error = convertError(response)
		}
	}
	return client.BatchResponse{Results: results}, nil
}

// isRejection reports whether err has its cause in the request, and not in a server that did not respond.
func isRejection(err error) bool {
	code := GetErrorCode(err)
	return code != client.CodeUnanswered && code != client.CodeUnavailable
}

func convertError(err error) *client.Error {
	rejection := toHTTPError(err)
	return &client.Error{Code: rejection.Code, Message: rejection.Message}
}
