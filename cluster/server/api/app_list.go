package api

import (
	"context"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// summariesPerPage is the size of a binary page of jobs.
const summariesPerPage = 8192

func (s *Server) addAppListRoutes() {
	Handle(s, Route{Pattern: "GET /v1/apps", Summary: "List jobs, newest first", Access: Users}, s.listApps)
	huma.Register(s.huma, s.declareOperation(Route{
		Pattern: "GET /v1/apps/summaries", Summary: "List jobs in the binary encoding of the Go client", Access: Users,
	}), s.listEncodedSummaries)
}

// AppFilter is embedded in the input of a route that lists jobs.
type AppFilter struct {
	IncludeEnded bool           `query:"all" doc:"Include the jobs that have ended."`
	User         string         `query:"user"`
	Queue        string         `query:"queue" doc:"Includes its descendant queues."`
	State        stateParameter `query:"state"`
	Search       string         `query:"search" maxLength:"200" doc:"A case-insensitive substring of the name."`
	StartTime    time.Time      `query:"since" doc:"Only jobs that had not ended before this time. Implies all."`
	EndTime      time.Time      `query:"until" doc:"Only jobs that were submitted by this time. Implies all."`
	Node         string         `query:"node" maxLength:"200" doc:"Only jobs that have, or at their end had, a task there."`
	UserSearch   string         `query:"user_search" maxLength:"200" doc:"A case-insensitive substring of the user."`
	QueueSearch  string         `query:"queue_search" maxLength:"200" doc:"A queue's full path, or a part of a path."`
	BeforeID     appParameter   `query:"before" doc:"The next field of the previous page."`
}

type appsInput struct {
	AppFilter
	Paging
}

func (s *Server) listApps(ctx context.Context, _ *Caller, input *appsInput) (client.AppPage, error) {
	summaries, nextCursor, err := s.listSummaries(ctx, &input.AppFilter, input.Limit)
	return client.AppPage{Apps: mapSlice(summaries, ConvertApp), Next: ConvertAppID(nextCursor)}, err
}

type encodedSummaries struct {
	ContentType string `header:"Content-Type"`
	// NextCursor is client.NextPageHeader.
	NextCursor string `header:"Heddle-Next-Page"`
	Body       []byte
}

func (s *Server) listEncodedSummaries(ctx context.Context, filter *AppFilter) (*encodedSummaries, error) {
	summaries, nextCursor, err := s.listSummaries(ctx, filter, summariesPerPage)
	if err != nil {
		return nil, toHTTPError(err)
	}
	for i := range summaries {
		summary := &summaries[i]
		summary.IdempotencyKey = getUserVisibleKey(summary.IdempotencyKey)
		if summary.Registration != nil {
			summary.Registration = &messages.MasterRegistration{URL: summary.Registration.URL}
		}
	}
	body, err := (&messages.AppList{Apps: summaries}).Marshal()
	return &encodedSummaries{"application/x-protobuf", string(ConvertAppID(nextCursor)), body}, err
}

// listSummaries returns one page of at most limit jobs. nextCursor is zero on the last page.
func (s *Server) listSummaries(
	ctx context.Context, filter *AppFilter, limit int32,
) (summaries []messages.AppSummary, nextCursor messages.AppID, err error) {
	hasInterval := !filter.StartTime.IsZero() || !filter.EndTime.IsZero()
	if !filter.EndTime.IsZero() && filter.EndTime.Before(filter.StartTime) {
		return nil, 0, messages.Invalid("until (%s) is before since (%s); swap them",
			filter.EndTime.Format(time.RFC3339), filter.StartTime.Format(time.RFC3339))
	}
	queue, exists, err := s.resolveQueueName(ctx, messages.QueuePath(filter.Queue))
	if err != nil {
		return nil, 0, err
	}
	query := messages.ListApps{
		BeforeId: filter.BeforeID.AppID, Limit: limit + 1, User: messages.UserName(filter.User), Queue: queue,
		State: filter.State.State, Search: filter.Search, Node: messages.NodeName(filter.Node),
		StartTime: messages.TimeOf(filter.StartTime), EndTime: messages.TimeOf(filter.EndTime),
	}
	query.UserSearch, query.QueueSearch = filter.UserSearch, filter.QueueSearch
	if err := s.resolveQueueSearch(ctx, &query); err != nil {
		return nil, 0, err
	}
	summaries, err = s.ListJobs(ctx, query, filter.IncludeEnded || hasInterval)
	if err != nil {
		return nil, 0, err
	}
	// An unknown queue is an error rather than an empty list, unless the history has jobs of a removed queue.
	if !exists && len(summaries) == 0 && query.BeforeId == 0 {
		return nil, 0, newUnknownQueueError(queue)
	}
	if len(summaries) > int(limit) {
		summaries = summaries[:limit]
		nextCursor = summaries[limit-1].ID
	}
	if query.Node != "" {
		summaries, err = s.selectJobsOnNode(ctx, summaries, query.Node)
	}
	return summaries, nextCursor, err
}

// resolveQueueSearch moves query.QueueSearch to query.Queue if it is the full path of a queue, so that root.etl does
// not select the jobs of root.etl2.
func (s *Server) resolveQueueSearch(ctx context.Context, query *messages.ListApps) error {
	path := messages.QueuePath(query.QueueSearch)
	if query.Queue != "" || !path.IsWithin(messages.RootQueue) {
		return nil
	}
	config, err := s.getCurrentConfig(ctx)
	if err == nil && config.GetChain(path) != nil {
		query.Queue, query.QueueSearch = path, ""
	}
	return err
}

// selectJobsOnNode checks the tasks of each candidate whose summary lists only some of its nodes.
func (s *Server) selectJobsOnNode(
	ctx context.Context, candidates []messages.AppSummary, node messages.NodeName,
) (matches []messages.AppSummary, err error) {
	for i := range candidates {
		job := &candidates[i]
		isMatch := job.ListsNode(node)
		if !isMatch {
			page, err := s.ListJobTasks(ctx, job.ID, &messages.ListTasks{Node: node, Limit: 1})
			if err != nil && !HasCode(err, messages.CodeNotFound) {
				return nil, err
			}
			isMatch = err == nil && len(page.Tasks) > 0
		}
		if isMatch {
			matches = append(matches, *job)
		}
	}
	return matches, nil
}
