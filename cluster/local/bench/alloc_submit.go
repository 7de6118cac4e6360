package bench

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// submitConcurrency is the number of concurrent submissions of one job, and batchConcurrency that of batches.
	submitConcurrency = 512
	batchConcurrency  = 4
)

// prepare performs the untimed setup, and returns the function that starts the timed part.
func (l AllocLoad) prepare(
	ctx context.Context, term *server.Term, httpClient *client.Client,
) (startLoad func() error, err error) {
	submitJobs := func(prerequisite messages.AppID) error {
		if l.HTTPBatchSize > 0 {
			return l.submitOverHTTP(ctx, httpClient, prerequisite)
		}
		return l.submitOverNATS(ctx, term, prerequisite)
	}
	if !l.SubmitFirst {
		return func() error { return submitJobs(0) }, nil
	}
	blockingSpec := messages.JobSpec{Queue: buildQueuePath(0), HasMaster: true, IsUnmanaged: true}
	blockingJob, err := submitJob(ctx, term, "bench", blockingSpec)
	if err != nil {
		return nil, err
	}
	return func() error {
		_, err := term.Ask(ctx, blockingJob.Address(), &messages.Cancel{})
		return err
	}, submitJobs(blockingJob)
}

// getTaskCount returns the number of tasks of the job with index jobIndex.
func (l AllocLoad) getTaskCount(jobIndex int) int32 {
	return int32((l.Tasks + l.Apps - 1 - jobIndex) / l.Apps)
}

// getOwner returns the owner of the job with index jobIndex. Each user owns a consecutive range of jobs, and therefore
// has jobs in as many queues as possible.
func (l AllocLoad) getOwner(jobIndex int) messages.UserName {
	if l.Users <= 1 {
		return "bench"
	}
	return messages.UserName(fmt.Sprintf("bench%d", jobIndex*l.Users/l.Apps))
}

// submitOverNATS submits each job directly to the actors. Unless prerequisite is zero, each job waits for its end.
func (l AllocLoad) submitOverNATS(ctx context.Context, term *server.Term, prerequisite messages.AppID) error {
	var dependencies []messages.Dependency
	if prerequisite != 0 {
		dependencies = []messages.Dependency{{App: prerequisite, AcceptsAnyOutcome: true}}
	}
	return runConcurrently(l.Apps, submitConcurrency, func(jobIndex int) error {
		_, err := submitJob(ctx, term, l.getOwner(jobIndex), messages.JobSpec{
			Queue: buildQueuePath(jobIndex % l.Queues), RequestedTaskCount: l.getTaskCount(jobIndex),
			Dependencies: dependencies, Process: messages.Process{Command: []string{"true"}},
		})
		return err
	})
}

// submitOverHTTP is submitOverNATS through the Go client. A batch size of one uses the route for a single job.
func (l AllocLoad) submitOverHTTP(ctx context.Context, httpClient *client.Client, prerequisite messages.AppID) error {
	buildJob := func(jobIndex int) client.Job {
		job := client.Job{
			Queue: string(buildQueuePath(jobIndex % l.Queues)), Tasks: l.getTaskCount(jobIndex), Command: []string{"true"},
		}
		if l.Users > 1 {
			job.As = string(l.getOwner(jobIndex))
		}
		if prerequisite != 0 {
			job.AfterAny = []client.AppID{api.ConvertAppID(prerequisite)}
		}
		return job
	}
	if l.HTTPBatchSize == 1 {
		return runConcurrently(l.Apps, submitConcurrency, func(jobIndex int) error {
			_, err := httpClient.Submit(ctx, buildJob(jobIndex))
			return err
		})
	}
	batchCount := (l.Apps + l.HTTPBatchSize - 1) / l.HTTPBatchSize
	return runConcurrently(batchCount, batchConcurrency, func(batchIndex int) error {
		firstIndex := batchIndex * l.HTTPBatchSize
		jobs := make([]client.Job, min(l.HTTPBatchSize, l.Apps-firstIndex))
		for offset := range jobs {
			jobs[offset] = buildJob(firstIndex + offset)
		}
		results, err := httpClient.SubmitBatch(ctx, jobs)
		for _, result := range results {
			if result.Error != nil {
				return result.Error
			}
		}
		return err
	})
}

// runConcurrently calls handleIndex for each index below count, on at most concurrency goroutines.
func runConcurrently(count, concurrency int, handleIndex func(int) error) error {
	var group errgroup.Group
	var claimedCount atomic.Int64
	for range min(concurrency, count) {
		group.Go(func() error {
			for index := int(claimedCount.Add(1)) - 1; index < count; index = int(claimedCount.Add(1)) - 1 {
				if err := handleIndex(index); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func submitJob(
	ctx context.Context, term *server.Term, owner messages.UserName, spec messages.JobSpec,
) (messages.AppID, error) {
	request := &messages.Submit{Caller: messages.Caller{User: owner, IsAdmin: true}, Spec: spec}
	response, err := term.Ask(ctx, messages.Queues, request)
	if err != nil {
		return 0, err
	}
	return response.(*messages.Submitted).App, nil
}
