package api

import (
	"fmt"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// versionFormat is the syntax of client.App.Version: a job's state and its task counts.
const versionFormat = "%d.%d.%d.%d.%d.%d"

// ConvertApp returns the client representation of a job summary.
func ConvertApp(s *messages.AppSummary) client.App {
	app := client.ConvertApp(s)
	app.Key = getUserVisibleKey(s.IdempotencyKey)
	return app
}

// getUserVisibleKey returns key, or "" if the server generated it to deduplicate retries.
func getUserVisibleKey(key string) string {
	if strings.HasPrefix(key, requestKeyPrefix) {
		return ""
	}
	return key
}

// ConvertAppDetail returns the client representation of job, without the fields that caller may not read.
func ConvertAppDetail(job *messages.AppDetail, caller *Caller) client.AppDetail {
	spec := job.Spec
	spec.IdempotencyKey = getUserVisibleKey(spec.IdempotencyKey)
	if !caller.IsOwnerOrAdmin(job.Summary.User) {
		spec.Commands, spec.Process = nil, messages.Process{Timeout: spec.Process.Timeout,
			GracePeriod: spec.Process.GracePeriod}
		spec.Notifications = nil
	}
	detail := client.AppDetail{App: ConvertApp(&job.Summary), Job: ConvertJobSpec(&spec)}
	if caller.IsOwnerOrAdmin(job.Summary.User) {
		addImagePins(&detail, job.ImagePins)
	}
	return detail
}

func addImagePins(detail *client.AppDetail, pins []messages.ImagePin) {
	for _, pin := range pins {
		image := client.PinnedImage{Reference: string(pin.Reference), Digest: string(pin.Digest)}
		if image.Reference == detail.Job.Image {
			detail.ImageDigest = image.Digest
		} else {
			detail.WorkerImages = append(detail.WorkerImages, image)
		}
	}
}

func convertToHours(s messages.ResourceSeconds) client.Hours {
	hour := time.Hour.Seconds()
	return client.Hours{Core: s.Core / hour, GPU: s.GPU / hour, GiB: s.GiB / hour}
}

// ConvertTask returns the client representation of task, without the fields that caller may not read.
func ConvertTask(task *messages.Task, job *messages.AppDetail, caller *Caller) client.Task {
	clientTask := client.Task{
		Index: int32(task.Index), State: client.State(task.State.String()), Attempts: int32(task.AttemptCount),
		Key:     int32(task.Key),
		Outcome: client.Outcome{Resources: ConvertResources(job.Spec.Size)},
		Tries: mapSlice(task.Attempts, func(attempt *messages.TaskAttempt) client.Try {
			return convertAttempt(attempt, caller.IsOwnerOrAdmin(job.Summary.User))
		}),
	}
	for i := range clientTask.Tries {
		if attempt := &clientTask.Tries[i]; !attempt.Refused || attempt.Cause != "" {
			clientTask.Outcome = attempt.Outcome
		}
	}
	// A worker is never requeued, so the cause of its only attempt, such as a preemption, is its own.
	isWorker := job.Spec.HasMaster && task.Index > 0
	switch {
	case task.State == messages.Pending:
		clientTask.NotBefore = ConvertTime(task.EarliestStartTime)
	case task.CancelCause != 0:
		clientTask.Cause = client.Cause(task.CancelCause.String())
	case task.State.IsEnded() && (clientTask.Cause == "" || task.State == messages.Cancelled && !isWorker):
		// The task was pending when its job ended.
		clientTask.Cause = client.CauseCancelled
		if job.Summary.Cause == messages.CauseDependency {
			clientTask.Cause = client.CauseDependency
		}
	}
	return clientTask
}

func convertAttempt(attempt *messages.TaskAttempt, includesOutput bool) client.Try {
	clientAttempt := client.Try{
		Attempt: int32(attempt.Attempt), Container: attempt.Container.String(),
		Outcome: client.Outcome{
			Node: string(attempt.Node), Locality: attempt.Locality.String(), Resources: ConvertResources(attempt.Size),
			Started: ConvertTime(attempt.GrantTime),
		},
	}
	result := attempt.Result
	if result == nil {
		return clientAttempt
	}
	if result.StartTime != 0 {
		clientAttempt.Started = ConvertTime(result.StartTime)
	}
	clientAttempt.Refused, clientAttempt.Message = result.IsRejected, result.Message
	clientAttempt.Cause = client.Cause(result.Cause.String())
	clientAttempt.Ended = ConvertTime(max(result.EndTime, attempt.GrantTime))
	clientAttempt.PeakMemMiB, clientAttempt.CPUSeconds = int64(result.PeakMem), result.CPUTime.Seconds()
	if !result.IsRejected && result.Cause != messages.CauseLost {
		clientAttempt.ExitCode = &result.ExitCode
	}
	if includesOutput {
		clientAttempt.Tail = string(result.OutputTail)
		clientAttempt.OutputBytes = result.OutputBytes
		clientAttempt.StdinBytes = result.StdinBytes
	} else if hasPrivateMessage(result.Cause) {
		clientAttempt.Message = "" // The message contains the executable's name or a path.
	}
	return clientAttempt
}

func convertExplanation(e *messages.Explanation, state messages.State) client.Explanation {
	return client.Explanation{
		State: client.State(state.String()), EstimatedStart: ConvertTime(e.EstimatedStart),
		Nodes: spec.ConvertNames[string](e.Nodes),
		Reasons: mapSlice(e.Reasons, func(r *messages.Reason) client.Reason {
			return client.Reason{Code: string(r.Code), Message: r.Message}
		}),
		QueuePercent: e.QueuePercent, ClusterPercent: e.ClusterPercent,
	}
}

// ConvertNode returns the client representation of a node.
func ConvertNode(n *messages.NodeView) client.Node {
	node := client.Node{
		Name: string(n.Info.Name), State: string(n.State), Reason: n.Reason, Rack: string(n.Info.Rack),
		Partition: string(n.Info.Partition),
		Labels:    convertLabels(n.Info.Labels), Capacity: ConvertResources(n.Info.Capacity),
		Used: ConvertResources(n.UsedResources), Reserved: ConvertResources(n.ReservedResources),
		Containers: n.ContainerCount, Isolation: n.Info.Isolation, Version: n.Info.Version,
		OlderKeepers: n.Info.OlderKeeperVersions, MissingFeatures: n.Info.GetMissingFeatures().ListNames(),
		Hostname: n.Info.Hostname, YARNPort: n.Info.YARNPort,
		IsDraining: n.IsDraining, DrainDeadline: n.DrainDeadline.Std(), DrainReason: n.DrainReason,
		Reservations: mapSlice(n.AdvanceReservations, convertNodeReservation),
	}
	node.OCIRuntime, node.ImagesReason = messages.Printable(n.Info.ImageSupport.Runtime), n.Info.DescribeImageFailure()
	node.RunsImages = node.ImagesReason == ""
	if n.LeaseExpiryTime != 0 {
		node.LeaseExpires = n.LeaseExpiryTime.Std()
		node.Reason = strings.TrimPrefix(fmt.Sprintf("%s; its lost tasks wait until a lease expires at %s, or until `heddle node remove`",
			node.Reason, n.LeaseExpiryTime), "; ")
	}
	return node
}

// ConvertQueue returns the client representation of a queue.
func ConvertQueue(q *messages.QueueView) client.Queue {
	state := "open"
	if q.IsClosed {
		state = "closed"
	}
	minimum, maximum := q.GetUsableBounds()
	return client.Queue{
		Path: string(q.Path), State: state, Leaf: q.IsLeaf, Policy: string(q.Order), Weight: q.Weight,
		Used: ConvertResources(q.UsedResources), Reserved: ConvertResources(q.ReservedResources),
		Pending: ConvertResources(q.PendingResources),
		Share:   ConvertResources(q.AttainableShare), SteadyShare: ConvertResources(q.AttainableSteadyShare),
		Min: ConvertResources(minimum), Max: ConvertResources(maximum), IsBarred: q.IsBarred,
		MasterUsed:  ConvertResources(q.MasterUsage),
		RunningApps: q.PartitionRunningApps, PendingApps: q.PartitionPendingApps,
		Containers: q.ContainerCount, PendingTasks: q.PendingTasks, Reservations: q.ReservationCount,
		Budget: convertQueueBudget(q), UserBudget: convertUserBudget(q),
	}
}

// ConvertEvent returns the client representation of an event.
func ConvertEvent(e *messages.Event) client.Event {
	event := client.Event{
		Sequence: int64(e.Sequence), Time: e.Time.Std(), Kind: string(e.Kind), By: string(e.RequestingUser),
		Owner: string(e.Owner),
		App:   ConvertAppID(e.App), Node: string(e.Node), Queue: string(e.Queue), Message: e.Message,
		Trigger: string(e.Trigger.GetShortName()),
	}
	if details := e.Details; details != nil {
		event.Name, event.Tags = details.Name, convertLabels(details.Tags)
		if details.Cause != 0 {
			event.Cause = details.Cause.String()
		}
	}
	return event
}
