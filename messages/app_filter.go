package messages

import (
	"slices"
	"strings"
)

// The values of AppListing.WaitReason, which are also codes of a Reason.
const (
	ReasonHeld       ReasonCode = "held"
	ReasonBegin      ReasonCode = "begin"
	ReasonDependency ReasonCode = "dependency"
	ReasonBudget     ReasonCode = "budget"
	ReasonGPUBudget  ReasonCode = "gpu_budget"
)

// BuildFilter returns a predicate for the conditions of q other than Before, After and Limit.
func (q *ListApps) BuildFilter() func(*AppSummary) bool {
	queue, search := q.Queue.GetFullPath(), strings.ToLower(q.Search)
	userSearch, queueSearch := strings.ToLower(q.UserSearch), strings.ToLower(q.QueueSearch)
	return func(job *AppSummary) bool {
		switch {
		case q.User != "" && job.User != q.User,
			q.State != 0 && job.State != q.State,
			queue != "" && !job.Queue.IsWithin(queue),
			job.State.IsEnded() && job.EndTime < q.StartTime,
			q.EndTime != 0 && job.SubmitTime > q.EndTime,
			q.HasFailedDependency && job.Cause != CauseDependency && !job.HasFailedPrerequisite,
			q.Node != "" && !job.ListsNode(q.Node) && job.ListsAllNodes():
			return false
		}
		return ContainsSearch(job.Name, search) && ContainsSearch(job.User, userSearch) &&
			matchesQueueSearch(job.Queue, queueSearch)
	}
}

// ContainsSearch reports whether text contains lowerCaseSearch, regardless of the case of text.
func ContainsSearch[Text ~string](text Text, lowerCaseSearch string) bool {
	return lowerCaseSearch == "" || strings.Contains(strings.ToLower(string(text)), lowerCaseSearch)
}

// matchesQueueSearch ignores the prefix "root." of path, which every queue has, unless lowerCaseSearch also has it.
func matchesQueueSearch(path QueuePath, lowerCaseSearch string) bool {
	const rootPrefix = string(RootQueue) + "."
	if strings.HasPrefix(lowerCaseSearch, rootPrefix) {
		return ContainsSearch(path, lowerCaseSearch)
	}
	return ContainsSearch(strings.TrimPrefix(string(path), rootPrefix), lowerCaseSearch)
}

// ListsNode reports whether the summary names node.
func (s *AppSummary) ListsNode(node NodeName) bool {
	return s.Listing != nil && slices.Contains(s.Listing.Nodes, node)
}

// ListsAllNodes reports whether the summary names every node of the job. A job that the first release archived has no
// Listing.
func (s *AppSummary) ListsAllNodes() bool {
	return s.Listing != nil && int(s.Listing.NodeCount) == len(s.Listing.Nodes)
}
