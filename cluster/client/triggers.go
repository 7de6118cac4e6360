package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"time"
)

// Trigger is a job with a schedule. It requires Name, Job, and one of Cron, Every and At.
type Trigger struct {
	Name string `json:"name"`
	// Cron has five fields for Unix cron, or six or seven for Quartz. It is evaluated in TZ, an IANA time zone that
	// defaults to UTC.
	Cron string `json:"cron,omitempty"`
	TZ   string `json:"tz,omitempty"`
	// Every is a fixed interval, measured from the second in which it was set.
	Every Duration   `json:"every,omitempty"`
	At    *time.Time `json:"at,omitempty"`
	// Overlap is the overlap policy: "skip" (the default), "queue", "allow" or "replace".
	Overlap string `json:"overlap,omitempty"`
	// Misfire is the policy for missed due times: "once" (the default), "all" or "skip".
	Misfire string `json:"misfire,omitempty"`
	// Deadline and LateAfter are measured from a run's due time. A run that has not started is skipped after Deadline,
	// and reported as late after LateAfter.
	Deadline  Duration `json:"deadline,omitempty"`
	LateAfter Duration `json:"late_after,omitempty"`
	EveryNode bool     `json:"every_node,omitempty"`
	// Keep is the number of ended runs that the history retains. Zero means 200.
	Keep int32 `json:"keep,omitempty"`
	// Paused, if nil, makes a new trigger active and leaves an existing trigger unchanged.
	Paused *bool `json:"paused,omitempty"`
	Job    Job   `json:"job"`
}

// TriggerStatus is a trigger and its current state. In a list, its Job has only Name and Queue.
type TriggerStatus struct {
	Trigger
	// Schedule is a short description of the schedule.
	Schedule string `json:"schedule"`
	Owner    string `json:"owner"`
	// Set identifies the trigger's set, as USER/NAME, where USER applied the set.
	Set      string    `json:"set,omitempty"`
	Created  time.Time `json:"created"`
	Revision int64     `json:"revision"`
	// Problem is the reason why the trigger was paused automatically.
	Problem string `json:"problem,omitempty"`
	// Suspended reports that the trigger was restored from a backup, and does not fire until Client.ResumeCluster.
	Suspended bool `json:"suspended,omitempty"`
	// Next is the next due time. It is nil while the trigger is paused, or if no due time remains.
	Next        *time.Time `json:"next"`
	LastSuccess *time.Time `json:"last_success"`
	// Open is the number of pending or running runs.
	Open int32 `json:"open"`
	// Recent lists the latest five runs, oldest first.
	Recent []Run `json:"recent"`
}

// Skipped is the outcome of a due time that submitted no job.
const Skipped State = "skipped"

// Run is the record of one due time. A trigger with EveryNode has one Run per node and due time.
type Run struct {
	Due time.Time `json:"due"`
	// Through, if set, means that the record covers every due time from Due to Through.
	Through *time.Time `json:"through,omitempty"`
	// Outcome is the state of the job, or Skipped.
	Outcome State  `json:"outcome"`
	Reason  string `json:"reason"`
	App     AppID  `json:"app"`
	Node    string `json:"node"`
	// ReleasedBy lists the nodes whose limiter rejected the run.
	ReleasedBy []string   `json:"released_by"`
	Started    *time.Time `json:"started"`
	Ended      *time.Time `json:"ended"`
	Late       bool       `json:"late"`
	// Manual marks a run that FireTrigger created.
	Manual bool `json:"manual"`
}

// TriggerQuery filters the triggers that the caller may read: the caller's own triggers, or all triggers for an admin.
type TriggerQuery struct {
	Owner string
	// Search is a case-insensitive substring of the name.
	Search string
	// After is the pagination cursor: the TriggerPage.Next of the previous page.
	After string
	// Limit is the page size: at most 1000, and 100 when zero.
	Limit int
}

// TriggerPage is one page of triggers, sorted by name.
type TriggerPage struct {
	Triggers []TriggerStatus `json:"triggers"`
	// Next is empty on the last page.
	Next string `json:"next"`
}

// TriggerSet is a group of triggers that are applied together, such as the triggers of one file.
type TriggerSet struct {
	// Name identifies the set among the caller's sets. It may be empty unless Prune is set.
	Name     string    `json:"name,omitempty"`
	Triggers []Trigger `json:"triggers"`
	// Prune deletes the triggers that the caller previously applied under Name and that are absent from Triggers.
	Prune  bool `json:"prune,omitempty"`
	DryRun bool `json:"dry_run,omitempty"`
}

// TriggerChange is the effect of ApplyTriggers on one trigger.
type TriggerChange struct {
	Name string `json:"name"`
	// Action is "created", "updated", "unchanged" or "deleted".
	Action string `json:"action"`
}

// buildTriggerPath returns the path of the trigger name, which is NAME, or OWNER/NAME for another user's trigger.
func buildTriggerPath(name, suffix string) string {
	return "/v1/triggers/" + escapePathSegment(name) + suffix
}

// postIdempotent sends a POST with a random request ID, so that the server executes it once regardless of retries.
func (c *Client) postIdempotent[Response any](ctx context.Context, path string, body any) (Response, error) {
	values := queryBuilder{}.withString("request_id", rand.Text()).build()
	return Call[Response](ctx, c, Request{Method: http.MethodPost, Path: path, Query: values, Body: body, Repeatable: true})
}

// CreateTrigger creates a trigger whose name its owner does not use. Other methods also take OWNER/NAME.
func (c *Client) CreateTrigger(ctx context.Context, trigger Trigger) (_ TriggerStatus, err error) {
	trigger.Job, err = c.StoreUploads(ctx, trigger.Job)
	if err != nil {
		return TriggerStatus{}, err
	}
	return c.postIdempotent[TriggerStatus](ctx, "/v1/triggers", trigger)
}

// UpdateTrigger replaces a trigger's settings, and retains its history. A nonzero revision must equal the current
// revision.
func (c *Client) UpdateTrigger(ctx context.Context, trigger Trigger, revision int64) (_ TriggerStatus, err error) {
	hasLocalUpload := slices.ContainsFunc(trigger.Job.Uploads, func(upload Upload) bool { return upload.Path != "" })
	if hasLocalUpload && trigger.Job.As == "" {
		// The trigger keeps its owner, who is not the caller if an admin updates it.
		currentTrigger, err := c.Trigger(ctx, trigger.Name)
		if err != nil {
			return TriggerStatus{}, err
		}
		trigger.Job.As = currentTrigger.Owner
	}
	trigger.Job, err = c.StoreUploads(ctx, trigger.Job)
	if err != nil {
		return TriggerStatus{}, err
	}
	return Call[TriggerStatus](ctx, c, Request{
		Method: http.MethodPut, Path: buildTriggerPath(trigger.Name, ""), Query: queryBuilder{}.withInt("revision", revision).build(),
		Body: trigger, Repeatable: true,
	})
}

// ApplyTriggers atomically creates or updates each trigger in set. If any trigger is rejected, no change is applied.
func (c *Client) ApplyTriggers(ctx context.Context, set TriggerSet) (_ []TriggerChange, err error) {
	setUploader := &uploader{client: c, isDryRun: set.DryRun}
	set.Triggers = slices.Clone(set.Triggers)
	for index := range set.Triggers {
		trigger := &set.Triggers[index]
		trigger.Job, err = setUploader.resolveJob(ctx, trigger.Job)
		if err != nil {
			return nil, fmt.Errorf("trigger %.200q: %w", trigger.Name, err)
		}
	}
	return c.postIdempotent[[]TriggerChange](ctx, "/v1/triggers/apply", set)
}

// DeleteTrigger deletes a trigger and its history. Jobs that it has submitted are unaffected.
func (c *Client) DeleteTrigger(ctx context.Context, name string) error {
	return c.Do(ctx, Request{Method: http.MethodDelete, Path: buildTriggerPath(name, "")})
}

// PauseTrigger makes a trigger skip its due times. Jobs that it has submitted are unaffected.
func (c *Client) PauseTrigger(ctx context.Context, name string) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: buildTriggerPath(name, "/pause"), Repeatable: true})
}

// ResumeTrigger reactivates a paused trigger, starting at its next due time.
func (c *Client) ResumeTrigger(ctx context.Context, name string) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: buildTriggerPath(name, "/resume"), Repeatable: true})
}

// FireTrigger creates a run immediately, one per node with EveryNode, even if the trigger is paused. The overlap
// policy applies.
func (c *Client) FireTrigger(ctx context.Context, name string) ([]Run, error) {
	return c.postIdempotent[[]Run](ctx, buildTriggerPath(name, "/fire"), nil)
}

// Trigger returns the status of the trigger with name.
func (c *Client) Trigger(ctx context.Context, name string) (TriggerStatus, error) {
	return Call[TriggerStatus](ctx, c, Request{Path: buildTriggerPath(name, "")})
}

// TriggerHistory returns a trigger's latest runs, oldest first. runCount is the maximum run count; zero selects all
// retained runs.
func (c *Client) TriggerHistory(ctx context.Context, name string, runCount int) ([]Run, error) {
	return Call[[]Run](ctx, c, Request{Path: buildTriggerPath(name, "/history"),
		Query: queryBuilder{}.withInt("last", int64(runCount)).build()})
}

// TriggerPage returns one page of triggers.
func (c *Client) TriggerPage(ctx context.Context, q TriggerQuery) (TriggerPage, error) {
	values := queryBuilder{}.withString("owner", q.Owner).withString("search", q.Search).
		withString("after", q.After).withInt("limit", int64(q.Limit)).build()
	return Call[TriggerPage](ctx, c, Request{Path: "/v1/triggers", Query: values})
}

// Triggers iterates over the triggers of all pages. Iteration stops after an error.
func (c *Client) Triggers(ctx context.Context, q TriggerQuery) iter.Seq2[TriggerStatus, error] {
	return iteratePages(q, func(q *TriggerQuery) ([]TriggerStatus, bool, error) {
		page, err := c.TriggerPage(ctx, *q)
		q.After = page.Next
		return page.Triggers, page.Next != "", err
	})
}
