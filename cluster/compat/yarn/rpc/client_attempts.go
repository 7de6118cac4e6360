package rpc

import (
	"context"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// attemptStates maps the state of a job to that of its current attempt.
var attemptStates = map[model.State]schema.AttemptState{
	model.StateAccepted: schema.AttemptState_ATTEMPT_SCHEDULED,
	model.StateRunning:  schema.AttemptState_ATTEMPT_RUNNING,
	model.StateFinished: schema.AttemptState_ATTEMPT_FINISHED,
	model.StateFailed:   schema.AttemptState_ATTEMPT_FAILED,
	model.StateKilled:   schema.AttemptState_ATTEMPT_KILLED,
}

// getApplicationAttemptReport describes an attempt of a job's first task, which is the master in a job with a master.
func (s *service) getApplicationAttemptReport(
	ctx context.Context, _ *api.Caller, request *schema.GetAttemptReportRequest,
) (*schema.GetAttemptReportResponse, error) {
	detail, err := s.getJob(ctx, request.AttemptId.GetApplicationId())
	if err != nil {
		return nil, err
	}
	job, number := &detail.Summary, messages.Attempt(request.AttemptId.GetAttempt())
	currentNumber := max(1, job.Attempt)
	if number < 1 || number > currentNumber {
		return nil, ipc.NewException(classAttemptNotFound, "%s has no attempt %d; its latest is %d",
			s.ID.FormatApplicationID(job.ID), number, currentNumber)
	}
	attempt, err := s.findMasterAttempt(ctx, job.ID, number)
	if err != nil {
		return nil, err
	}
	report := s.buildCurrentAttemptReport(job)
	if number < currentNumber {
		report = s.buildPreviousAttemptReport(job)
	}
	report.AttemptId = s.buildAttemptID(job.ID, number)
	if attempt != nil {
		addMasterContainer(report, attempt)
	}
	return &schema.GetAttemptReportResponse{Report: report}, nil
}

// findMasterAttempt returns nil if the attempt has had no container, or is too old to be stored.
func (s *service) findMasterAttempt(
	ctx context.Context, id messages.AppID, number messages.Attempt,
) (*messages.TaskAttempt, error) {
	list, err := s.ListJobTasks(ctx, id, &messages.ListTasks{Limit: 1})
	if err != nil || len(list.Tasks) == 0 {
		return nil, err
	}
	for _, attempt := range slices.Backward(list.Tasks[0].Attempts) {
		wasRejected := attempt.Result != nil && attempt.Result.IsRejected
		if attempt.Attempt == number && !wasRejected {
			return &attempt, nil
		}
	}
	return nil, nil
}

func (s *service) buildCurrentAttemptReport(job *messages.AppSummary) *schema.AttemptReport {
	host, port := getMasterAddress(job)
	trackingURL := s.getTrackingURL(job)
	return &schema.AttemptReport{
		Host: &host, RpcPort: &port, TrackingUrl: &trackingURL, OriginalTrackingUrl: &trackingURL,
		State: attemptStates[model.GetState(job)].Enum(), Diagnostics: new(job.Message),
		StartTime: new(model.ConvertToMillis(job.SubmitTime)), FinishTime: new(model.ConvertToMillis(job.EndTime)),
	}
}

// buildPreviousAttemptReport omits the attempt's message, which may contain paths that only the owner may read.
func (s *service) buildPreviousAttemptReport(job *messages.AppSummary) *schema.AttemptReport {
	return s.buildCurrentAttemptReport(&messages.AppSummary{ID: job.ID, State: messages.Failed})
}

// addMasterContainer sets the fields of report that depend on the container of attempt.
func addMasterContainer(report *schema.AttemptReport, attempt *messages.TaskAttempt) {
	report.MasterContainerId = &schema.ContainerID{AttemptId: report.AttemptId, Id: new(int64(masterContainerNumber))}
	report.StartTime = new(model.ConvertToMillis(attempt.GrantTime))
	isLive := report.GetState() == schema.AttemptState_ATTEMPT_SCHEDULED ||
		report.GetState() == schema.AttemptState_ATTEMPT_RUNNING
	switch {
	case attempt.Result != nil && !isLive:
		report.FinishTime = new(model.ConvertToMillis(attempt.Result.EndTime))
	case attempt.Result == nil && report.GetState() == schema.AttemptState_ATTEMPT_SCHEDULED:
		report.State = schema.AttemptState_ATTEMPT_LAUNCHED.Enum()
	}
}
