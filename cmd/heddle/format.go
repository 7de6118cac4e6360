package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// formatCount returns count followed by noun, pluralised if needed: "1 job", "2 jobs".
func formatCount[N int | int32](count N, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// formatTaskCounts lists the non-zero counts of c with their states.
func formatTaskCounts(c client.Counts) string {
	var parts []string
	states := []client.State{client.Pending, client.Running, client.Succeeded, client.Failed, client.Cancelled}
	for i, count := range []int32{c.Pending, c.Running, c.Succeeded, c.Failed, c.Cancelled} {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, states[i]))
		}
	}
	if parts == nil {
		return "none"
	}
	return strings.Join(parts, ", ")
}

// formatEstimatedStart describes the estimated start time of a pending job.
func formatEstimatedStart(e client.Explanation) string {
	switch {
	case len(e.Nodes) > 0 && (len(e.Reasons) == 0 || e.EstimatedStart != nil && time.Until(*e.EstimatedStart) <= 0):
		return "immediately"
	case e.EstimatedStart == nil:
		return "unknown"
	}
	return fmt.Sprintf("about %s, in %s", formatCell(e.EstimatedStart), roundDuration(max(0, time.Until(*e.EstimatedStart))))
}

// roundDuration rounds d for display: to 1ms below a second, to 100ms below a minute, and otherwise to 1s.
func roundDuration(d time.Duration) client.Duration {
	switch {
	case d < time.Second:
		return client.Duration(d.Round(time.Millisecond))
	case d < time.Minute:
		return client.Duration(d.Round(100 * time.Millisecond))
	}
	return client.Duration(d.Round(time.Second))
}

// formatOutcome summarises the outcome of a task attempt.
func formatOutcome(o client.Outcome) string {
	switch {
	case o.Cause == client.CauseExit && o.ExitCode != nil && o.Message != "":
		return fmt.Sprintf("exit code %d; %s", *o.ExitCode, o.Message)
	case o.Cause == client.CauseExit && o.ExitCode != nil:
		return fmt.Sprintf("exit code %d", *o.ExitCode)
	case o.Message == "":
		return string(o.Cause)
	}
	return fmt.Sprintf("%s (%s)", o.Message, o.Cause)
}

// formatFinalState describes the final state of app, with its message.
func formatFinalState(app client.App) string {
	outputLine := fmt.Sprintf("%s %s", app.ID, app.State)
	if app.State == client.Cancelled {
		outputLine = fmt.Sprintf("%s was cancelled", app.ID)
	}
	if app.CancelledBy != "" {
		return outputLine + " by " + app.CancelledBy
	}
	return strings.TrimSuffix(outputLine+": "+app.Message, ": ")
}
