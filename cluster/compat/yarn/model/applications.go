package model

import (
	"context"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// State is the name of a value of YARN's YarnApplicationState.
type State string

// The states that a job can have.
const (
	StateAccepted State = "ACCEPTED"
	StateRunning  State = "RUNNING"
	StateFinished State = "FINISHED"
	StateFailed   State = "FAILED"
	StateKilled   State = "KILLED"
)

// FinalStatus is the name of a value of YARN's FinalApplicationStatus.
type FinalStatus string

// The final statuses that a job can have.
const (
	FinalUndefined FinalStatus = "UNDEFINED"
	FinalSucceeded FinalStatus = "SUCCEEDED"
	FinalFailed    FinalStatus = "FAILED"
	FinalKilled    FinalStatus = "KILLED"
)

// The keys of the job tags that store YARN's attributes.
const (
	// TypeTag stores the application type, and each key with TagPrefix one application tag.
	TypeTag   = "yarn.type"
	TagPrefix = "yarn.tag."
	// RPCTag has the value "true" in a job that was submitted over RPC.
	RPCTag = "yarn.rpc"
	// LabelTag stores the application's node label, if the master has a label of its own.
	LabelTag = "yarn.label"
)

var (
	states = map[messages.State]State{
		messages.Pending: StateAccepted, messages.Running: StateRunning, messages.Succeeded: StateFinished,
		messages.Failed: StateFailed, messages.Cancelled: StateKilled,
	}
	finalStatuses = map[messages.State]FinalStatus{
		messages.Succeeded: FinalSucceeded, messages.Failed: FinalFailed, messages.Cancelled: FinalKilled,
	}
)

// IsEnded reports whether the state is terminal.
func (s State) IsEnded() bool { return s == StateFinished || s == StateFailed || s == StateKilled }

// IsSubmittedOverRPC reports whether job has RPCTag.
func IsSubmittedOverRPC(job *messages.AppSummary) bool {
	return slices.Contains(job.Tags, messages.Label{Key: RPCTag, Value: "true"})
}

// GetWorkerPartition returns the partition of a container request without a node label. Empty means that of job.
func GetWorkerPartition(job *messages.AppSummary) messages.Partition {
	for _, tag := range job.Tags {
		if tag.Key == LabelTag {
			return messages.Partition(tag.Value)
		}
	}
	return ""
}

// GetState returns YARN's state of job. A job that was submitted over RPC is running only while its master is
// registered, and any job whose master has set the outcome ends as finished.
func GetState(job *messages.AppSummary) State {
	switch {
	case job.State.IsEnded() && job.MasterOutcome.IsEnded():
		return StateFinished
	case job.State.IsEnded() || !IsSubmittedOverRPC(job):
		return states[job.State]
	case job.Registration == nil:
		return StateAccepted
	}
	return StateRunning
}

// GetFinalStatus returns YARN's final status of job, which is undefined until the job ends.
func GetFinalStatus(job *messages.AppSummary) FinalStatus {
	switch {
	case !job.State.IsEnded():
		return FinalUndefined
	case job.MasterOutcome.IsEnded():
		return finalStatuses[job.MasterOutcome]
	}
	return finalStatuses[job.State]
}

// GetTypeAndTags returns YARN's application type and tags of job. Heddle's own tags have the form key=value.
func GetTypeAndTags(job *messages.AppSummary) (applicationType string, tags []string) {
	applicationType = "HEDDLE"
	for _, tag := range job.Tags {
		switch {
		case tag.Key == RPCTag, tag.Key == LabelTag:
		case tag.Key == TypeTag:
			applicationType = tag.Value
		case strings.HasPrefix(tag.Key, TagPrefix):
			tags = append(tags, tag.Value)
		default:
			tags = append(tags, tag.Key+"="+tag.Value)
		}
	}
	return applicationType, tags
}

// GetMasterURL returns the URL that job's master has registered. It is empty once the job has ended, as the master no
// longer serves it.
func GetMasterURL(job *messages.AppSummary) string {
	if job.Registration == nil || job.State.IsEnded() {
		return ""
	}
	return job.Registration.URL
}

// ComputeProgress returns the percentage of job's tasks that have ended, or 100 if the job has ended.
func ComputeProgress(job *messages.AppSummary) float64 {
	if job.State.IsEnded() {
		return 100
	}
	return ComputePercent(job.Counts.GetTotalCount()-job.Counts.Pending-job.Counts.Running, job.Counts.GetTotalCount())
}

// GetDiagnostics returns job's message and, if the job is pending, the reasons for that, one in each line.
func (c Cluster) GetDiagnostics(ctx context.Context, job *messages.AppSummary) string {
	if job.State != messages.Pending {
		return job.Message
	}
	request := &messages.Explain{App: job.ID, OmitsEstimate: true}
	explanation, err := api.Ask[*messages.Explanation](ctx, c.Server, job.ID.Address(), request)
	if err != nil {
		return job.Message // The job may have ended since the query for its summary.
	}
	diagnostics := job.Message
	for _, reason := range explanation.Reasons {
		diagnostics = strings.TrimPrefix(diagnostics+"\n"+reason.Message, "\n")
	}
	return diagnostics
}
