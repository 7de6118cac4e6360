package rpc

import (
	"cmp"
	"context"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// YARN's values for the address of a master that has not registered.
const (
	unknownHost       = "N/A"
	unknownPort int32 = -1
)

// defaultNodeLabel is YARN's name of the default partition.
const defaultNodeLabel = "<DEFAULT_PARTITION>"

const (
	// maxFilterValues limits each list in a getApplications request.
	maxFilterValues = 100
	// maxEndedReports limits the ended jobs in a response to a request with a limit, as a response is one frame.
	maxEndedReports = 10_000
)

// getJob returns the job with YARN's id, redacted for the caller.
func (s *service) getJob(ctx context.Context, applicationID *schema.ApplicationID) (*messages.AppDetail, error) {
	id, err := s.parseApplicationID(applicationID)
	if err != nil {
		return nil, err
	}
	job, err := s.GetJob(ctx, id)
	return job, convertNotFound(err, classApplicationNotFound)
}

func (s *service) getApplicationReport(
	ctx context.Context, caller *api.Caller, request *schema.GetApplicationReportRequest,
) (*schema.GetApplicationReportResponse, error) {
	detail, err := s.getJob(ctx, request.ApplicationId)
	if err != nil {
		return nil, err
	}
	job := &detail.Summary
	report := s.buildApplicationReport(job)
	report.Diagnostics = new(s.GetDiagnostics(ctx, job))
	report.IsUnmanaged = new(detail.Spec.IsUnmanaged)
	report.NodeLabel = new(cmp.Or(string(detail.Spec.Partition), defaultNodeLabel))
	report.MasterNodeLabel = report.NodeLabel
	if detail.Spec.IsUnmanaged && job.User == caller.User && !job.State.IsEnded() {
		report.AmRmToken = s.BuildMasterToken(job.ID, job.Attempt, token.KindMaster).ToProto()
	}
	return &schema.GetApplicationReportResponse{Report: report}, nil
}

func (s *service) getApplications(
	ctx context.Context, caller *api.Caller, request *schema.GetApplicationsRequest,
) (*schema.GetApplicationsResponse, error) {
	filter, err := parseFilter(request)
	if err != nil {
		return nil, err
	}
	if request.GetScope() == schema.ApplicationScope_SCOPE_OWN {
		if len(filter.Users) > 0 && !slices.Contains(filter.Users, caller.User) {
			return &schema.GetApplicationsResponse{}, nil
		}
		filter.Users = []messages.UserName{caller.User}
	}
	reports, err := s.listApplicationReports(ctx, filter)
	return &schema.GetApplicationsResponse{Reports: reports}, err
}

// parseFilter converts all of request but its scope.
func parseFilter(request *schema.GetApplicationsRequest) (*model.Filter, error) {
	valueCount := max(len(request.ApplicationTypes), len(request.Tags), len(request.States), len(request.Users),
		len(request.Queues))
	if valueCount > maxFilterValues {
		return nil, messages.Invalid("a filter has %d values, which exceeds the limit of %d", valueCount,
			maxFilterValues)
	}
	filter := model.NewFilter()
	filter.Types, filter.Tags, filter.Name = request.ApplicationTypes, request.Tags, request.GetName()
	filter.Users = spec.ConvertNames[messages.UserName](request.Users)
	filter.Queues = spec.ConvertNames[messages.QueuePath](request.Queues)
	for _, state := range request.States {
		filter.States = append(filter.States, state.String())
	}
	filter.StartTimeRange.StartMillis, filter.FinishTimeRange.StartMillis = request.GetStartBegin(), request.GetFinishBegin()
	if request.StartEnd != nil {
		filter.StartTimeRange.End = request.GetStartEnd()
	}
	if request.FinishEnd != nil {
		filter.FinishTimeRange.End = request.GetFinishEnd()
	}
	// Java's client sends Long.MAX_VALUE, the default of filter.Limit, for no limit.
	if request.Limit == nil || request.GetLimit() == filter.Limit {
		filter.EndedLimit = model.DefaultEndedLimit
		return filter, nil
	}
	if request.GetLimit() < 1 {
		return nil, messages.Invalid("limit is %d; expected at least 1", request.GetLimit())
	}
	filter.Limit = request.GetLimit()
	filter.EndedLimit = maxEndedReports
	return filter, nil
}

func (s *service) listApplicationReports(
	ctx context.Context, filter *model.Filter,
) (reports []*schema.ApplicationReport, err error) {
	err = s.VisitJobs(ctx, filter, func(job *messages.AppSummary) {
		if job.ID <= maxAppID {
			reports = append(reports, s.buildApplicationReport(job))
		}
	})
	return reports, err
}

func (s *service) buildApplicationReport(job *messages.AppSummary) *schema.ApplicationReport {
	applicationType, tags := model.GetTypeAndTags(job)
	host, port := getMasterAddress(job)
	trackingURL := s.getTrackingURL(job)
	state := schema.ApplicationState(schema.ApplicationState_value[string(model.GetState(job))])
	submitTime := model.ConvertToMillis(job.SubmitTime)
	return &schema.ApplicationReport{
		ApplicationId:        s.buildApplicationID(job.ID),
		CurrentAttemptId:     s.buildAttemptID(job.ID, max(1, job.Attempt)),
		User:                 new(string(job.User)),
		Queue:                new(string(job.Queue)),
		Name:                 new(job.Name),
		ApplicationType:      &applicationType,
		Tags:                 tags,
		Priority:             buildPriority(job.Priority),
		IsUnmanaged:          new(job.IsUnmanaged),
		State:                &state,
		FinalStatus:          finalStatuses[model.GetFinalStatus(job)].Enum(),
		Diagnostics:          new(job.Message),
		Progress:             new(convertToFraction(model.ComputeProgress(job))),
		Host:                 &host,
		RpcPort:              &port,
		TrackingUrl:          &trackingURL,
		OriginalTrackingUrl:  &trackingURL,
		SubmitTime:           &submitTime,
		StartTime:            &submitTime,
		LaunchTime:           new(model.ConvertToMillis(job.StartTime)),
		FinishTime:           new(model.ConvertToMillis(job.EndTime)),
		Usage:                buildUsageReport(job),
		LogAggregationStatus: schema.LogAggregationStatus_LOG_DISABLED.Enum(),
	}
}

var finalStatuses = map[model.FinalStatus]schema.FinalStatus{
	model.FinalUndefined: schema.FinalStatus_FINAL_UNDEFINED, model.FinalSucceeded: schema.FinalStatus_FINAL_SUCCEEDED,
	model.FinalFailed: schema.FinalStatus_FINAL_FAILED, model.FinalKilled: schema.FinalStatus_FINAL_KILLED,
}

func convertToFraction(percent float64) float32 { return float32(percent / 100) }

func getMasterAddress(job *messages.AppSummary) (host string, port int32) {
	if job.Registration == nil {
		return unknownHost, unknownPort
	}
	return cmp.Or(job.Registration.Host, unknownHost), job.Registration.Port
}

// getTrackingURL returns the URL of the master's web UI, or else that of the job in Heddle's.
func (s *service) getTrackingURL(job *messages.AppSummary) string {
	return cmp.Or(model.GetMasterURL(job), s.webURL+"/jobs/"+job.ID.String())
}

func buildUsageReport(job *messages.AppSummary) *schema.ResourceUsageReport {
	memorySeconds, coreSeconds := int64(job.ResourceSeconds.GiB*float64(messages.GiB)), int64(job.ResourceSeconds.Core)
	return &schema.ResourceUsageReport{
		UsedContainerCount:     new(job.Counts.Running),
		ReservedContainerCount: new(job.ReservationCount),
		UsedResources:          buildResource(job.UsedResources),
		ReservedResources:      buildResource(job.ReservedResources),
		NeededResources:        buildResource(job.UsedResources.Add(job.ReservedResources)),
		MemorySeconds:          &memorySeconds,
		VcoreSeconds:           &coreSeconds,
		ResourceSeconds:        map[string]int64{memoryResource: memorySeconds, coresResource: coreSeconds},
	}
}
