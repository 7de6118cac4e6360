package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"path"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// requestKeyPrefix prefixes the idempotency key of a job that was submitted without one. The key makes every
// submission safe to retry, without an extra round trip.
const requestKeyPrefix = "request:"

// warningTimeout bounds how long a busy planner can delay the response to a submission.
const warningTimeout = 5 * time.Second

func (s *Server) addSubmitRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps", Summary: "Submit a job", Access: Users, MaxBody: messages.MaxRequestBytes,
	}, s.submitJob)
	Handle(s, Route{
		Pattern: "POST /v1/apps/batch", Summary: "Submit many jobs, each with its own result", Access: Users,
		MaxBody: messages.MaxRequestBytes, minChargedBytes: maxOpenBytes / maxConcurrentBatches,
	}, s.submitBatch)
	Handle(s, Route{
		Pattern: "POST /v1/apps/dry-run", Summary: "Forecast where and when a job would start", Access: Users,
		MaxBody: messages.MaxRequestBytes, IsReadOnly: true,
	}, s.forecastJob)
}

type submitInput struct {
	RequestID  string `query:"request_id" maxLength:"100" doc:"An idempotency key. A retry with the same key does not create a second job."`
	ShouldWarn bool   `query:"warn" doc:"Return a warning if the job fits on no current node."`
	Body       client.Job
}

func (s *Server) submitJob(ctx context.Context, caller *Caller, input *submitInput) (client.Submission, error) {
	request, err := s.buildSubmitRequest(caller, input.Body)
	if err != nil {
		return client.Submission{}, err
	}
	request.Spec.IdempotencyKey = cmp.Or(input.Body.Key, requestKeyPrefix+cmp.Or(input.RequestID, rand.Text()))
	response, err := Ask[*messages.Submitted](ctx, s, messages.Queues, request)
	if err != nil {
		return client.Submission{}, err
	}
	submission := client.Submission{ID: ConvertAppID(response.App), Existing: response.IsExisting && input.Body.Key != ""}
	if input.ShouldWarn {
		submission.Warnings = s.listWarnings(ctx, response.App)
	}
	return submission, nil
}

func (s *Server) forecastJob(
	ctx context.Context, caller *Caller, input *struct{ Body client.Job },
) (client.Forecast, error) {
	request, err := s.buildSubmitRequest(caller, input.Body)
	if err != nil {
		return client.Forecast{}, err
	}
	request.DryRun = true
	submitResponse, err := Ask[*messages.Submitted](ctx, s, messages.Queues, request)
	if err != nil {
		return client.Forecast{}, err
	}
	jobSpec := submitResponse.Spec
	jobSpec.RequestedTaskCount, jobSpec.Commands = jobSpec.TaskCount(), nil
	explanation, err := Ask[*messages.Explanation](ctx, s, messages.PlannerAt(0), &messages.Explain{Spec: jobSpec})
	if err != nil {
		return client.Forecast{}, err
	}
	// The planner tracks only live dependencies, so check the ended dependencies here.
	for _, dependency := range jobSpec.Dependencies {
		summary, err := s.pollSummary(ctx, dependency.App, &messages.AwaitApp{})
		if err != nil {
			return client.Forecast{}, err
		}
		mayStillRun := dependency.IsSatisfiedBy(summary.State) || dependency.IsPerTask && summary.Counts.Succeeded > 0
		if summary.State.IsEnded() && !mayStillRun {
			reason := messages.Reason{Code: "dependency", Message: "it would never run, as " + dependency.DescribeViolation()}
			explanation = &messages.Explanation{Reasons: []messages.Reason{reason}}
		}
	}
	return client.Forecast{
		Job: ConvertJobSpec(jobSpec), Explanation: convertExplanation(explanation, messages.Pending),
		Warnings: mapSlice(s.checkFeasibility(ctx, *jobSpec, request.Caller.User), getReasonMessage),
	}, nil
}

// listWarnings returns the warnings for the accepted job id. It is best effort: errors do not fail the submission.
func (s *Server) listWarnings(ctx context.Context, id messages.AppID) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, warningTimeout)
	defer cancel()
	job, err := s.GetJob(ctx, id)
	if err != nil || job.Summary.State != messages.Pending || job.Spec.IsUnmanaged {
		return nil
	}
	return mapSlice(s.checkFeasibility(ctx, job.Spec, job.Summary.User), getReasonMessage)
}

func getReasonMessage(reason *messages.Reason) string { return reason.Message }

// checkFeasibility explains why user's job fits on no current node, or exceeds a maximum of its queue. It returns nil if
// the planner does not respond.
func (s *Server) checkFeasibility(ctx context.Context, jobSpec messages.JobSpec, user messages.UserName) []messages.Reason {
	jobSpec.Process = messages.Process{User: user}
	explanation, err := Ask[*messages.Explanation](ctx, s, messages.PlannerAt(0),
		&messages.Explain{Spec: &jobSpec, CheckFitOnly: true})
	if err != nil {
		return nil
	}
	return explanation.Reasons
}

func (s *Server) buildSubmitRequest(caller *Caller, job client.Job) (*messages.Submit, error) {
	jobSpec, err := spec.BuildJobSpec(job)
	if err != nil {
		return nil, err
	}
	jobSpec.Name = cmp.Or(jobSpec.Name, getDefaultJobName(&jobSpec))
	owner, err := s.AssignOwner(caller, job.As, &jobSpec)
	return &messages.Submit{Caller: owner, RequestingUser: caller.User, Spec: jobSpec}, err
}

// getDefaultJobName derives a name from the command. It omits the arguments, because all users can read job names.
func getDefaultJobName(jobSpec *messages.JobSpec) string {
	if len(jobSpec.Commands) > 0 {
		return "commands"
	}
	if jobSpec.IsClientAllocation() {
		return "allocation"
	}
	var name string
	if process := &jobSpec.Process; process.RunsImageCommand() {
		name = process.Image.Reference.GetBaseName()
	} else if len(process.Command) > 0 {
		name = path.Base(process.Command[0])
	}
	if messages.CheckText("name", name) != nil {
		return ""
	}
	return name
}
