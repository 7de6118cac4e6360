package api

import (
	"context"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

type usageInput struct {
	StartTime time.Time `query:"since"`
	EndTime   time.Time `query:"until"`
	GroupBy   string    `query:"by" default:"user" doc:"A comma-separated list of user, queue and tag:KEY."`
}

func (s *Server) getUsage(ctx context.Context, _ *Caller, input *usageInput) ([]client.Usage, error) {
	if !input.EndTime.IsZero() && input.EndTime.Before(input.StartTime) {
		return nil, messages.Invalid(
			"invalid time range: --until is earlier than --since; swap --since (%s) and --until (%s)",
			input.StartTime.Format(time.RFC3339), input.EndTime.Format(time.RFC3339))
	}
	dimensions, err := messages.ParseUsageDimensions(input.GroupBy)
	if err != nil {
		return nil, err
	}
	query := history.UsageQuery{
		StartTime: convertRangeBound(input.StartTime), EndTime: convertRangeBound(input.EndTime), Dimensions: dimensions,
	}
	// The live jobs are read first, so that usage that moves to the history between the reads is not omitted.
	query.LiveJobs, err = s.listLiveUsage(ctx, dimensions)
	if err != nil {
		return nil, err
	}
	now := messages.TimeOf(time.Now())
	report, err := s.History.SumUsage(&query)
	if err != nil {
		return nil, err
	}
	template := client.Usage{Until: min(report.EndTime, now).Std()}
	if !input.StartTime.IsZero() {
		template.Since = time.Unix(0, int64(report.StartTime)).UTC()
	}
	return mapSlice(report.Groups, func(group *history.UsageGroup) client.Usage {
		return convertUsageGroup(template, dimensions, group)
	}), nil
}

// convertRangeBound returns zero for an unset bound, and clamps any other to the positive values of messages.Time.
func convertRangeBound(bound time.Time) messages.Time {
	if bound.IsZero() {
		return 0
	}
	return max(1, messages.Time(bound.Sub(time.Unix(0, 0)))) // Sub saturates.
}

func (s *Server) listLiveUsage(
	ctx context.Context, dimensions []messages.UsageDimension,
) (jobs []messages.LiveUsage, err error) {
	var request messages.ListLiveUsage
	for _, dimension := range dimensions {
		if key, isTag := dimension.GetTagKey(); isTag {
			request.TagKeys = append(request.TagKeys, key)
		}
	}
	for {
		page, err := Ask[*messages.LiveUsageList](ctx, s, messages.Apps, &request)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, page.Jobs...)
		if !page.HasNextPage {
			return jobs, nil
		}
		request.AfterID = jobs[len(jobs)-1].App
	}
}

// convertUsageGroup returns row with the values and the usage of group.
func convertUsageGroup(row client.Usage, dimensions []messages.UsageDimension, group *history.UsageGroup) client.Usage {
	row.Hours = convertToHours(group.Usage)
	for i, dimension := range dimensions {
		switch dimension {
		case messages.UsageByUser:
			row.User = group.Values[i]
		case messages.UsageByQueue:
			row.Queue = group.Values[i]
		default:
			if row.Tags == nil {
				row.Tags = map[string]string{}
			}
			key, _ := dimension.GetTagKey()
			row.Tags[key] = group.Values[i]
		}
	}
	return row
}
