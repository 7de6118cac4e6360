package api

import (
	"cmp"
	"context"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addHistoryRoutes() {
	Handle(s, Route{
		Pattern: "GET /v1/events", Summary: "List events, oldest first; only admins see other users' events",
		Access: Users,
	}, s.listEvents)
	Handle(s, Route{
		Pattern: "GET /v1/usage", Summary: "Sum resource-hours by user, queue and tag", Access: Users,
	}, s.getUsage)
}

type eventsInput struct {
	App            appParameter `query:"app"`
	Kind           string       `query:"kind"`
	Node           string       `query:"node"`
	Trigger        string       `query:"trigger" doc:"NAME, or OWNER/NAME."`
	User           string       `query:"user" doc:"The user who caused the event, or who owns its subject."`
	AfterSequence  uint64       `query:"after" doc:"Return only events with a higher sequence number."`
	BeforeSequence uint64       `query:"before" doc:"Return only events with a lower sequence number."`
	NewestCount    int          `query:"last" minimum:"0" maximum:"1000" doc:"Return this number of the newest events instead of the oldest."`
	ShouldWait     bool         `query:"wait" doc:"Wait up to 20 seconds for a matching event."`
	Paging
}

func (in *eventsInput) matches(e *messages.Event) bool {
	matchesFilter := func(filter, value string) bool { return filter == "" || filter == value }
	matchesUser := matchesFilter(in.User, string(e.RequestingUser)) || matchesFilter(in.User, string(e.Owner))
	isInRange := in.BeforeSequence == 0 || e.Sequence < in.BeforeSequence
	return matchesFilter(in.Kind, string(e.Kind)) && matchesFilter(in.Node, string(e.Node)) && matchesUser && isInRange
}

// CanViewEvent reports whether the caller is authorized to read event e.
func (c *Caller) CanViewEvent(e *messages.Event) bool {
	return e.Owner == "" || c.IsOwnerOrAdmin(e.Owner) || e.RequestingUser == c.User
}

func (s *Server) listEvents(ctx context.Context, caller *Caller, input *eventsInput) ([]client.Event, error) {
	trigger, err := parseTriggerFilter(input.Trigger)
	if err != nil {
		return nil, err
	}
	query := history.EventQuery{
		App: input.App.AppID, AfterSequence: input.AfterSequence, NewestCount: input.NewestCount, Limit: int(input.Limit),
		Substring: cmp.Or(input.Node, string(trigger.shortName), input.User, input.Kind),
		Match: func(e *messages.Event) bool {
			return caller.CanViewEvent(e) && input.matches(e) && trigger.matchesEvent(e)
		},
	}
	storedEvents, err := s.History.ListEvents(query)
	if len(storedEvents) == 0 && err == nil && query.App != 0 {
		_, err = s.pollSummary(ctx, query.App, &messages.AwaitApp{}) // An unknown job ID is an error, not an empty list.
	}
	if len(storedEvents) > 0 || err != nil || !input.ShouldWait {
		return mapSlice(storedEvents, ConvertEvent), err
	}
	pollContext, cancel := context.WithTimeout(ctx, longPollTimeout)
	defer cancel()
	storedEvents, err = s.History.WaitForEvents(pollContext, query)
	if err != nil && pollContext.Err() == nil {
		return nil, err
	}
	return mapSlice(storedEvents, ConvertEvent), s.revalidateCaller(ctx, caller)
}
