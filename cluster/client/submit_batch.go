package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
)

// MaxBatchJobs is the maximum number of jobs in one call of SubmitBatch.
const MaxBatchJobs = 1000

// BatchResult is the result of one job of a batch: its id, or the reason for its rejection.
type BatchResult struct {
	// ID is empty if Error is set.
	ID AppID `json:"id,omitempty"`
	// Existing reports that Job.Key was already used. ID then identifies the original job.
	Existing bool   `json:"existing,omitempty"`
	Error    *Error `json:"error,omitempty"`
}

// BatchResponse is the response body of POST /v1/apps/batch.
type BatchResponse struct {
	// Results has one element for each job of the request, in the same order.
	Results []BatchResult `json:"results"`
}

// SubmitBatch submits at most MaxBatchJobs jobs in one request, and returns one result for each, in the same order.
// Each job is accepted or rejected independently. The retries are idempotent, so each job is created at most once.
// After an error with CodeUnanswered any of the jobs may exist; set Job.Key to make a second call safe.
func (c *Client) SubmitBatch(ctx context.Context, jobs []Job) ([]BatchResult, error) {
	if err := CheckBatchSize(len(jobs)); err != nil {
		return nil, err
	}
	body := struct {
		Jobs []Job `json:"jobs"`
	}{make([]Job, len(jobs))}
	jobUploader := uploader{client: c}
	for index := range jobs {
		resolvedJob, err := jobUploader.resolveJob(ctx, jobs[index])
		if err != nil {
			return nil, fmt.Errorf("jobs[%d]: %w", index, err)
		}
		body.Jobs[index] = resolvedJob
	}
	response, err := Call[BatchResponse](ctx, c, Request{
		Method: http.MethodPost, Path: "/v1/apps/batch", Body: body, Repeatable: true,
		Query: queryBuilder{}.withString("request_id", rand.Text()).build(),
	})
	return response.Results, err
}

// CheckBatchSize returns an error if jobCount exceeds MaxBatchJobs.
func CheckBatchSize(jobCount int) error {
	if jobCount > MaxBatchJobs {
		return &Error{CodeInvalid, fmt.Sprintf("the batch has more than %d jobs; split it", MaxBatchJobs)}
	}
	return nil
}
