package client

import (
	"context"
	"iter"
	"time"
)

// Event is one entry of the audit log.
type Event struct {
	Sequence int64     `json:"sequence"`
	Time     time.Time `json:"time"`
	Kind     string    `json:"kind"`
	// By is the user who requested the action. It is empty for an automatic action.
	By string `json:"by,omitempty"`
	// Owner is the owner of the affected job, trigger or token.
	Owner   string `json:"owner,omitempty"`
	App     AppID  `json:"app,omitempty"`
	Node    string `json:"node,omitempty"`
	Queue   string `json:"queue,omitempty"`
	Trigger string `json:"trigger,omitempty"`
	Message string `json:"message"`
	// Name and Tags are the job's, and Cause is the cause of its end. They are set in the events that a notify command
	// or a channel can receive.
	Name  string            `json:"name,omitempty"`
	Tags  map[string]string `json:"tags,omitempty"`
	Cause string            `json:"cause,omitempty"`
}

// EventQuery filters events. Events whose Owner is another user are visible only to admins.
type EventQuery struct {
	App                 AppID
	Kind, Node, Trigger string
	// User matches Event.By or Event.Owner.
	User string
	// After and Before are exclusive bounds on Event.Sequence. A zero Before means no upper bound.
	After, Before int64
	// Last is the maximum number of events to return, at most 1000. It selects the newest events.
	Last int
}

func (q *EventQuery) buildRequest(shouldWait bool) Request {
	values := queryBuilder{}.withString("app", string(q.App)).withString("kind", q.Kind).withString("node", q.Node).
		withString("trigger", q.Trigger).withString("user", q.User).
		withInt("after", q.After).withInt("before", q.Before).
		withInt("last", int64(q.Last)).withInt("limit", MaxPage).withBool("wait", shouldWait).build()
	return Request{Path: "/v1/events", Query: values}
}

// Events iterates over the events that match q, oldest first. Iteration stops after an error.
func (c *Client) Events(ctx context.Context, q EventQuery) iter.Seq2[Event, error] {
	return c.iterateEvents(ctx, q, false)
}

// FollowEvents is like Events, and then yields new events until ctx is done.
func (c *Client) FollowEvents(ctx context.Context, q EventQuery) iter.Seq2[Event, error] {
	return c.iterateEvents(ctx, q, true)
}

func (c *Client) iterateEvents(ctx context.Context, q EventQuery, shouldFollow bool) iter.Seq2[Event, error] {
	return iteratePages(q, func(q *EventQuery) ([]Event, bool, error) {
		events, err := Call[[]Event](ctx, c, q.buildRequest(shouldFollow && q.Last == 0))
		q.Last = 0
		if len(events) > 0 {
			q.After = events[len(events)-1].Sequence
		}
		return events, shouldFollow || len(events) == MaxPage, err
	})
}
