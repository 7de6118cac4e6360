package rpc

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/messages"
)

// YARN's exit statuses for a container whose process did not exit by itself.
const (
	exitAborted          = -100
	exitPreempted        = -102
	exitMemoryExceeded   = -104
	exitStoppedByCluster = -106
)

// getWorkerAttempt returns the only attempt of a worker.
func getWorkerAttempt(worker *messages.Task) *messages.TaskAttempt {
	return &worker.Attempts[len(worker.Attempts)-1]
}

// buildContainerID numbers a container by its task index, which is unique over all attempts of the job.
func (s *service) buildContainerID(worker *messages.Task) *schema.ContainerID {
	attempt := getWorkerAttempt(worker)
	return &schema.ContainerID{
		AttemptId: s.buildAttemptID(attempt.Container.App, attempt.Attempt),
		Id:        new(int64(worker.Index) + masterContainerNumber),
	}
}

// parseContainerID returns the task of id, which must be a worker of app.
func (s *service) parseContainerID(app messages.AppID, id *schema.ContainerID) (messages.TaskIndex, error) {
	applicationID, task := id.GetAttemptId().GetApplicationId(), id.GetId()-masterContainerNumber
	if idApp, err := s.parseApplicationID(applicationID); err != nil || idApp != app {
		return 0, messages.Fail(messages.CodeForbidden, "the container belongs to application_%d_%04d, not to %s",
			applicationID.GetClusterTimestamp(), applicationID.GetId(), s.ID.FormatApplicationID(app))
	}
	if task < 1 || task > messages.MaxTasks {
		return 0, messages.Invalid("container %d of %s is not a worker", id.GetId(), s.ID.FormatApplicationID(app))
	}
	return messages.TaskIndex(task), nil
}

func (s *service) buildContainerStatus(worker *messages.Task) *schema.ContainerStatus {
	attempt := getWorkerAttempt(worker)
	status := &schema.ContainerStatus{
		ContainerId: s.buildContainerID(worker), Capability: buildResource(attempt.Size), Diagnostics: new(""),
	}
	switch {
	case attempt.Result != nil:
		status.State = schema.ContainerState_CONTAINER_COMPLETE.Enum()
		status.ExitStatus, status.Diagnostics = new(getExitStatus(attempt.Result)), new(formatDiagnostics(attempt))
	case worker.State == messages.Running:
		status.State = schema.ContainerState_CONTAINER_RUNNING.Enum()
	default:
		status.State = schema.ContainerState_CONTAINER_NEW.Enum()
	}
	return status
}

func getExitStatus(result *messages.Result) int32 {
	switch {
	case result.Cause == messages.CausePreempted:
		return exitPreempted
	case result.IsRejected, result.Cause == messages.CauseCancelled, result.Cause == messages.CauseDrained,
		result.Cause == messages.CauseLost:
		return exitAborted
	case result.Cause == messages.CauseOutOfMemory:
		return exitMemoryExceeded
	case result.Cause == messages.CauseTimeout:
		return exitStoppedByCluster
	}
	return result.ExitCode
}

// formatDiagnostics describes the result of attempt, with the end of a failed process's output.
func formatDiagnostics(attempt *messages.TaskAttempt) string {
	result := attempt.Result
	if result.Succeeded() {
		return ""
	}
	diagnostics := cmp.Or(result.Message, result.Cause.String())
	switch result.Cause {
	case messages.CauseExit:
		diagnostics = strings.TrimSuffix(fmt.Sprintf("exit code %d; %s", result.ExitCode, result.Message), "; ")
	case messages.CauseOutOfMemory:
		// Spark quotes the text that matches "SIZE of SIZE physical memory used" in its advice.
		diagnostics = fmt.Sprintf("%d MB of %d MB physical memory used: %s", result.PeakMem, attempt.Size.Mem, diagnostics)
	}
	if len(result.OutputTail) > 0 {
		diagnostics += "\nEnd of its output:\n" + strings.ToValidUTF8(string(result.OutputTail), "?")
	}
	return diagnostics
}
