package rest

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/messages"
)

// masterContainerFormat formats the application's numbers and the attempt. A master is its attempt's container 1.
const masterContainerFormat = "container_%s_%02d_000001"

var allStates = []string{"NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"}

type appInfo struct {
	ID                         string             `json:"id"`
	User                       messages.UserName  `json:"user"`
	Name                       string             `json:"name"`
	Queue                      messages.QueuePath `json:"queue"`
	State                      model.State        `json:"state"`
	FinalStatus                model.FinalStatus  `json:"finalStatus"`
	Diagnostics                string             `json:"diagnostics"`
	ApplicationType            string             `json:"applicationType"`
	ApplicationTags            string             `json:"applicationTags"`
	TrackingUI                 string             `json:"trackingUI"`
	TrackingURL                string             `json:"trackingUrl"`
	AMContainerLogs            string             `json:"amContainerLogs"`
	AMHostHTTPAddress          string             `json:"amHostHttpAddress"`
	AMRPCAddress               string             `json:"amRPCAddress,omitempty"`
	ClusterID                  model.ClusterID    `json:"clusterId"`
	Priority                   messages.Priority  `json:"priority"`
	StartedTime                int64              `json:"startedTime"`
	LaunchTime                 int64              `json:"launchTime"`
	FinishedTime               int64              `json:"finishedTime"`
	ElapsedTime                int64              `json:"elapsedTime"`
	AllocatedMB                int64              `json:"allocatedMB"`
	AllocatedVCores            int64              `json:"allocatedVCores"`
	ReservedMB                 int64              `json:"reservedMB"`
	ReservedVCores             int64              `json:"reservedVCores"`
	RunningContainers          int32              `json:"runningContainers"`
	MemorySeconds              int64              `json:"memorySeconds"`
	VcoreSeconds               int64              `json:"vcoreSeconds"`
	PreemptedResourceMB        int64              `json:"preemptedResourceMB"`
	PreemptedResourceVCores    int64              `json:"preemptedResourceVCores"`
	NumAMContainerPreempted    int32              `json:"numAMContainerPreempted"`
	NumNonAMContainerPreempted int32              `json:"numNonAMContainerPreempted"`
	Progress                   float64            `json:"progress"`
	QueueUsagePercentage       float64            `json:"queueUsagePercentage"`
	ClusterUsagePercentage     float64            `json:"clusterUsagePercentage"`
	IsUnmanaged                bool               `json:"unmanagedApplication"`
	LogAggregationStatus       string             `json:"logAggregationStatus"`
	MasterNodeID               string             `json:"masterNodeId"`
}

func buildLogsURL(r *http.Request, id messages.AppID) string {
	return buildURL(r, "/v1/apps/"+id.String()+"/logs")
}

func (s *service) buildAppInfo(r *http.Request, t *model.QueueTree, job *messages.AppSummary) appInfo {
	kind, tags := model.GetTypeAndTags(job)
	usedResources, reservedResources := newResource(job.UsedResources), newResource(job.ReservedResources)
	preemptedResources := newResource(job.PreemptedSize)
	endTime := cmp.Or(job.EndTime, messages.TimeOf(time.Now()))
	info := appInfo{
		ID: s.ID.FormatApplicationID(job.ID), User: job.User, Name: job.Name, Queue: job.Queue,
		State: model.GetState(job), FinalStatus: model.GetFinalStatus(job),
		Diagnostics: job.Message, ApplicationType: kind, ApplicationTags: strings.Join(tags, ","), ClusterID: s.ID,
		Priority:   job.Priority,
		TrackingUI: "ApplicationMaster", TrackingURL: buildURL(r, "/v1/apps/"+job.ID.String()),
		AMContainerLogs: buildLogsURL(r, job.ID), AMHostHTTPAddress: formatNodeID(job.Node),
		StartedTime: model.ConvertToMillis(job.SubmitTime), LaunchTime: model.ConvertToMillis(job.StartTime),
		FinishedTime: model.ConvertToMillis(job.EndTime),
		ElapsedTime:  max(0, model.ConvertToMillis(endTime)-model.ConvertToMillis(job.SubmitTime)),
		AllocatedMB:  usedResources.Memory, AllocatedVCores: usedResources.VCores, ReservedMB: reservedResources.Memory,
		ReservedVCores: reservedResources.VCores, RunningContainers: job.Counts.Running,
		MemorySeconds: int64(job.ResourceSeconds.GiB * float64(messages.GiB)), VcoreSeconds: int64(job.ResourceSeconds.Core),
		NumAMContainerPreempted:    job.MasterPreemptionCount,
		NumNonAMContainerPreempted: job.PreemptionCount - job.MasterPreemptionCount,
		PreemptedResourceMB:        preemptedResources.Memory, PreemptedResourceVCores: preemptedResources.VCores,
		IsUnmanaged: job.IsUnmanaged, MasterNodeID: formatNodeID(job.Node),
		LogAggregationStatus: "DISABLED", // Logs stay on their nodes.
		Progress:             model.ComputeProgress(job),
	}
	info.QueueUsagePercentage, info.ClusterUsagePercentage = t.ComputeUsagePercentages(job)
	info.TrackingURL = cmp.Or(model.GetMasterURL(job), info.TrackingURL)
	if master := job.Registration; master != nil && master.Host != "" {
		info.AMRPCAddress = net.JoinHostPort(master.Host, fmt.Sprint(master.Port))
	}
	switch {
	case info.State == model.StateAccepted:
		info.TrackingUI = "UNASSIGNED"
	case job.State.IsEnded():
		// YARN has no usage report for ended applications, and reports -1.
		info.TrackingUI = "History"
		info.AllocatedMB, info.AllocatedVCores, info.ReservedMB, info.ReservedVCores, info.RunningContainers = -1, -1, -1, -1, -1
	}
	return info
}

func (s *service) handleApps(r *http.Request) (any, error) {
	f, err := parseFilter(r)
	if err != nil {
		return nil, err
	}
	t, err := s.GetQueueTree(r.Context(), messages.ListQueues{})
	if err != nil {
		return nil, err
	}
	var infos []appInfo
	err = s.VisitJobs(r.Context(), f, func(job *messages.AppSummary) {
		infos = append(infos, s.buildAppInfo(r, t, job))
	})
	return wrapList("apps", "app", infos), err
}

func (s *service) getJob(r *http.Request) (*messages.AppDetail, error) {
	id, err := s.parsePathAppID(r)
	if err != nil {
		return nil, err
	}
	return s.GetJob(r.Context(), id)
}

func (s *service) handleApp(r *http.Request) (any, error) {
	job, err := s.getJob(r)
	if err != nil {
		return nil, err
	}
	t, err := s.GetQueueTree(r.Context(), messages.ListQueues{})
	if err != nil {
		return nil, err
	}
	info := s.buildAppInfo(r, t, &job.Summary)
	// A summary in format 1 lacks these fields, so derive them from the specification.
	info.IsUnmanaged = job.Spec.IsUnmanaged
	if !job.Spec.HasMaster && job.Summary.PreemptedSize.IsZero() {
		preemptedResources := newResource(job.Spec.Size.Times(int64(job.Summary.PreemptionCount)))
		info.PreemptedResourceMB, info.PreemptedResourceVCores = preemptedResources.Memory, preemptedResources.VCores
	}
	info.Diagnostics = s.GetDiagnostics(r.Context(), &job.Summary)
	return jsonObject{"app": info}, nil
}

func buildStateResponse(job *messages.AppSummary) jsonObject {
	return jsonObject{"state": model.GetState(job)}
}
func buildQueueResponse(job *messages.AppSummary) jsonObject { return jsonObject{"queue": job.Queue} }
func buildPriorityResponse(job *messages.AppSummary) jsonObject {
	return jsonObject{"priority": job.Priority}
}

func (s *service) newFieldHandler(buildResponse func(*messages.AppSummary) jsonObject) handler {
	return func(r *http.Request) (any, error) {
		job, err := s.getJob(r)
		if err != nil {
			return nil, err
		}
		return buildResponse(&job.Summary), nil
	}
}

type attemptInfo struct {
	ID              messages.Attempt `json:"id"`
	AppAttemptID    string           `json:"appAttemptId"`
	StartTime       int64            `json:"startTime"`
	FinishedTime    int64            `json:"finishedTime"`
	ContainerID     string           `json:"containerId"`
	NodeID          string           `json:"nodeId"`
	NodeHTTPAddress string           `json:"nodeHttpAddress"`
	LogsLink        string           `json:"logsLink"`
}

// handleAttempts lists the attempts of a job's first task, which is the master in a job with a master.
func (s *service) handleAttempts(r *http.Request) (any, error) {
	job, err := s.getJob(r)
	if err != nil {
		return nil, err
	}
	id := job.Summary.ID
	firstPage, err := s.ListJobTasks(r.Context(), id, &messages.ListTasks{Limit: 1})
	if err != nil {
		return nil, err
	}
	numbers := s.ID.FormatApplicationNumbers(id)
	buildAttemptInfo := func(number messages.Attempt, start messages.Time) attemptInfo {
		return attemptInfo{
			ID: number, AppAttemptID: fmt.Sprintf("appattempt_%s_%06d", numbers, number),
			StartTime: model.ConvertToMillis(start),
		}
	}
	var infos []attemptInfo
	for _, task := range firstPage.Tasks {
		for _, taskAttempt := range task.Attempts {
			if taskAttempt.Result != nil && taskAttempt.Result.IsRejected {
				continue
			}
			info := buildAttemptInfo(taskAttempt.Attempt, taskAttempt.GrantTime)
			info.ContainerID = fmt.Sprintf(masterContainerFormat, numbers, taskAttempt.Attempt)
			info.NodeID, info.NodeHTTPAddress, info.LogsLink = formatNodeID(taskAttempt.Node), formatNodeID(taskAttempt.Node), buildLogsURL(r, id)
			if taskAttempt.Result != nil {
				info.FinishedTime = model.ConvertToMillis(taskAttempt.Result.EndTime)
			}
			infos = append(infos, info)
		}
	}
	if infos == nil {
		infos = append(infos, buildAttemptInfo(1, job.Summary.SubmitTime))
	}
	return wrapList("appAttempts", "appAttempt", infos), nil
}

func (s *service) handleStatistics(r *http.Request) (any, error) {
	p := queryParser{Values: r.URL.Query()}
	f := model.NewFilter()
	f.States, f.Types = p.parseEnumList(allStates, "states"), p.parseList("applicationTypes")
	if len(f.Types) > 1 {
		p.recordError("applicationTypes has %d values; appstatistics accepts at most one", len(f.Types))
	}
	if p.err != nil {
		return nil, p.err
	}
	counts := map[model.State]int{}
	err := s.VisitJobs(r.Context(), f, func(job *messages.AppSummary) { counts[model.GetState(job)]++ })
	if f.States == nil {
		f.States = allStates
	}
	var items []jsonObject
	for _, state := range f.States {
		items = append(items, jsonObject{
			"state": state, "type": cmp.Or(strings.ToLower(strings.Join(f.Types, "")), "*"),
			"count": counts[model.State(state)],
		})
	}
	return wrapList("appStatInfo", "statItem", items), err
}
