package api

import (
	"context"
	"fmt"

	"github.com/heddle-scheduler/heddle/messages"
)

// explainFailedDependencies describes the current state of the dependencies for which job id was cancelled. A
// dependency may have been retried after the cancellation.
func (s *Server) explainFailedDependencies(ctx context.Context, id messages.AppID) (*messages.Explanation, error) {
	job, err := s.GetJob(ctx, id)
	if err != nil {
		return nil, err
	}
	var succeededIDs, liveIDs, unsuccessfulIDs []messages.AppID
	for _, dependency := range job.Spec.Dependencies {
		if dependency.AcceptsAnyOutcome {
			continue
		}
		summary, err := s.pollSummary(ctx, dependency.App, &messages.AwaitApp{})
		switch {
		case HasCode(err, messages.CodeNotFound):
			return &messages.Explanation{}, nil // The job was pruned from the history; its state is unknown.
		case err != nil:
			return nil, err
		case dependency.RequiresFailure && summary.State == messages.Succeeded:
			message := fmt.Sprintf("%s succeeded, so this job, which has --after-failure, cannot run", dependency.App)
			return &messages.Explanation{Reasons: []messages.Reason{{Code: "dependency", Message: message}}}, nil
		case dependency.RequiresFailure && summary.State.IsEnded():
		case summary.State == messages.Succeeded:
			succeededIDs = append(succeededIDs, dependency.App)
		case summary.State.IsEnded():
			unsuccessfulIDs = append(unsuccessfulIDs, dependency.App)
		default:
			liveIDs = append(liveIDs, dependency.App)
		}
	}
	var message string
	switch {
	case len(unsuccessfulIDs) > 0:
		message = fmt.Sprintf("%s did not succeed; retry or replace that first, then run `heddle app retry %s`",
			formatAppIDs(unsuccessfulIDs), id)
	case len(liveIDs) > 0:
		message = fmt.Sprintf("%s is pending or running now; `heddle app retry %s` makes this job wait for that again",
			formatAppIDs(liveIDs), id)
	case len(succeededIDs) == 0:
		return &messages.Explanation{}, nil
	default:
		message = fmt.Sprintf("%s has since succeeded; run this job with `heddle app retry %s`",
			formatAppIDs(succeededIDs), id)
	}
	return &messages.Explanation{Reasons: []messages.Reason{{Code: "dependency", Message: message}}}, nil
}

// formatAppIDs formats one or more job IDs as the singular subject of a sentence.
func formatAppIDs(ids []messages.AppID) string {
	const listedCount = 5
	switch {
	case len(ids) == 1:
		return ids[0].String()
	case len(ids) > listedCount:
		return fmt.Sprintf("each of %s and %d more", messages.FormatList(ids[:listedCount]), len(ids)-listedCount)
	}
	return "each of " + messages.FormatList(ids)
}
