package model

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// DefaultEndedLimit is the number of ended applications that YARN retains by default.
const DefaultEndedLimit = 1000

// TimeRange is an inclusive range of Unix times in milliseconds.
type TimeRange struct{ StartMillis, End int64 }

func (r TimeRange) containsTime(t messages.Time) bool {
	return r.StartMillis <= ConvertToMillis(t) && ConvertToMillis(t) <= r.End
}

// Filter selects applications. An empty list or name matches every application.
type Filter struct {
	// States, FinalStatuses, Types and Tags are compared without regard to case.
	States, FinalStatuses, Types, Tags []string
	Users                              []messages.UserName
	// Queues match a job's queue by its last component, and by its own path or an ancestor's.
	Queues                          []messages.QueuePath
	Name                            string
	StartTimeRange, FinishTimeRange TimeRange
	// Limit is the maximum number of matching jobs, and EndedLimit the maximum number of matching ended jobs.
	Limit, EndedLimit int64
}

// NewFilter returns a filter that matches every application.
func NewFilter() *Filter {
	allTimes := TimeRange{0, math.MaxInt64}
	return &Filter{StartTimeRange: allTimes, FinishTimeRange: allTimes, Limit: math.MaxInt64, EndedLimit: math.MaxInt64}
}

// allowsAny reports whether allowedValues is empty or has one of values.
func allowsAny[Value ~string](allowedValues []string, values ...Value) bool {
	return len(allowedValues) == 0 || slices.ContainsFunc(values, func(value Value) bool {
		return slices.ContainsFunc(allowedValues, func(item string) bool { return strings.EqualFold(item, string(value)) })
	})
}

func (f *Filter) matchesJob(job *messages.AppSummary) bool {
	applicationType, tags := GetTypeAndTags(job)
	matchesState := allowsAny(f.States, GetState(job)) && allowsAny(f.FinalStatuses, GetFinalStatus(job))
	matchesTags := allowsAny(f.Types, applicationType) && allowsAny(f.Tags, tags...)
	matchesUser := len(f.Users) == 0 || slices.Contains(f.Users, job.User)
	matchesQueue := len(f.Queues) == 0 || slices.ContainsFunc(f.Queues, func(queue messages.QueuePath) bool {
		return job.Queue.IsWithin(queue.GetFullPath()) || job.Queue.Name() == string(queue)
	})
	matchesName := f.Name == "" || job.Name == f.Name
	matchesTimes := f.StartTimeRange.containsTime(job.SubmitTime) && f.FinishTimeRange.containsTime(job.EndTime)
	return matchesState && matchesTags && matchesUser && matchesQueue && matchesName && matchesTimes
}

// VisitJobs calls visit for each job that matches f, newest first.
func (c Cluster) VisitJobs(ctx context.Context, f *Filter, visit func(*messages.AppSummary)) error {
	const pageSize = 2000
	remainingCount, remainingEndedCount := f.Limit, f.EndedLimit
	if !allowsAny(f.States, StateFinished, StateFailed, StateKilled) {
		remainingEndedCount = 0
	}
	query := messages.ListApps{Limit: pageSize, Search: f.Name}
	if len(f.Users) == 1 {
		query.User = f.Users[0]
	}
	for {
		page, err := c.ListJobs(ctx, query, remainingEndedCount > 0)
		for i := range page {
			job := &page[i]
			if !f.matchesJob(job) || job.State.IsEnded() && remainingEndedCount == 0 {
				continue
			}
			visit(job)
			if job.State.IsEnded() {
				remainingEndedCount--
			}
			remainingCount--
			if remainingCount == 0 {
				return err
			}
		}
		if err != nil || len(page) < pageSize {
			return err
		}
		query.BeforeId = page[len(page)-1].ID
	}
}
