package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxListedNodes bounds AppListing.Nodes.
	maxListedNodes = 32
	// maxListedContainers bounds the containers that are scanned for the nodes of a live job.
	maxListedContainers = 4 * maxListedNodes
)

func buildSettingsListing(spec *messages.JobSpec) *messages.AppListing {
	return &messages.AppListing{
		Timeout: spec.Process.Timeout, TaskSize: spec.Size, Partition: spec.Partition, Array: spec.Array,
		IsGang: spec.IsGang, IsExclusive: spec.IsExclusive, MaxParallel: spec.MaxParallel,
	}
}

// getJobWaitReason returns the reason that blocks all tasks of the job, or "".
func getJobWaitReason(state *messages.AppState) messages.ReasonCode {
	switch {
	case state.Summary.IsHeld:
		return messages.ReasonHeld
	case state.Summary.BeginTime != 0:
		return messages.ReasonBegin
	case len(state.PendingDependencies) > 0 || state.AwaitsSingleton:
		return messages.ReasonDependency
	}
	return ""
}

// buildInitialListing returns the listing that the parent serves until the job's actor has reported.
func buildInitialListing(state *messages.AppState) *messages.AppListing {
	listing := buildSettingsListing(&state.Spec)
	listing.WaitReason = getJobWaitReason(state)
	return listing
}

func (j *job) buildLiveListing() *messages.AppListing {
	listing := buildSettingsListing(j.getSpec())
	if j.isActive() && j.state.Summary.Counts.Pending > 0 {
		listing.WaitReason = getJobWaitReason(&j.state)
		if listing.WaitReason == "" && j.tasks.countStartableTasks() == 0 && j.hasBlockedTasks() {
			listing.WaitReason = messages.ReasonDependency
		}
	}
	nodeCount, scannedCount := j.liveContainers.occupiedNodeCount, 0
	listing.NodeCount = int32(nodeCount)
	j.liveContainers.containersBySerial.Scan(func(_ messages.Serial, c *container) bool {
		if !slices.Contains(listing.Nodes, c.Node) {
			listing.Nodes = append(listing.Nodes, c.Node)
		}
		scannedCount++
		return len(listing.Nodes) < min(nodeCount, maxListedNodes) && scannedCount < maxListedContainers
	})
	return listing
}

// buildFinalListing lists a gang's nodes in order of task index, and other nodes by name.
func (j *job) buildFinalListing() *messages.AppListing {
	listing := buildSettingsListing(j.getSpec())
	var nodes []messages.NodeName
	isListed := map[messages.NodeName]bool{}
	for position := range j.tasks.list {
		attempts := j.tasks.list[position].Attempts
		for i := range attempts {
			if node := attempts[i].Node; !isListed[node] {
				isListed[node] = true
				nodes = append(nodes, node)
			}
		}
	}
	if !j.getSpec().IsGang {
		slices.Sort(nodes)
	}
	listing.Nodes, listing.NodeCount = nodes[:min(len(nodes), maxListedNodes)], int32(len(nodes))
	if task := j.findDecisiveTask(); task != nil && hasExitCode(task) {
		listing.ExitCode, listing.HasExitCode = getLastAttempt(task).Result.ExitCode, true
	}
	return listing
}

// findDecisiveTask returns the task whose exit code represents the ended job, or nil.
func (j *job) findDecisiveTask() *messages.Task {
	switch state := j.state.Summary.State; {
	case j.getSpec().HasMaster:
		return j.tasks.findTask(0)
	case state == messages.Failed:
		return j.tasks.findLowestTask(hasFailed)
	default:
		return j.tasks.findLowestTask(func(task *messages.Task) bool {
			return task.State == state && hasExitCode(task)
		})
	}
}

func hasExitCode(task *messages.Task) bool {
	attempt := getLastAttempt(task)
	return attempt != nil && attempt.Result != nil && !attempt.Result.IsRejected &&
		attempt.Result.Cause != messages.CauseLost
}
