package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"net/http"
	"strconv"
	"time"
)

// App is the summary of a submitted job.
type App struct {
	ID       AppID  `json:"id"`
	Name     string `json:"name"`
	User     string `json:"user"`
	Queue    string `json:"queue"`
	Priority int32  `json:"priority"`
	State    State  `json:"state"`
	// Cause and Message give the reason for the final state.
	Cause   Cause  `json:"cause"`
	Message string `json:"message"`
	// Counts is the number of the job's tasks in each state.
	Counts   Counts    `json:"counts"`
	Used     Resources `json:"used"`
	Reserved Resources `json:"reserved"`

	Submitted time.Time  `json:"submitted"`
	Started   *time.Time `json:"started"`
	Ended     *time.Time `json:"ended"`
	// IdleSeconds is the time since Started in which no task ran, as before a retry. It excludes the current such
	// interval, which began at IdleSince. See GetRunTime.
	IdleSeconds float64    `json:"idle_seconds,omitempty"`
	IdleSince   *time.Time `json:"idle_since,omitempty"`

	Key string `json:"key,omitempty"`
	// Trigger and Due are set only if a trigger submitted the job.
	Trigger string     `json:"trigger,omitempty"`
	Due     *time.Time `json:"due,omitempty"`
	// Node is the node of the job's first task.
	Node   string `json:"node"`
	Master bool   `json:"master"`
	// MasterURL is the address of the master's web UI, if the master has registered one.
	MasterURL string `json:"master_url,omitempty"`
	// Attempt is the number of times that the job's master has started.
	Attempt      int32 `json:"attempt"`
	Preemptions  int32 `json:"preemptions"`
	Reservations int32 `json:"reservations"`
	Usage        Hours `json:"usage"`
	// Measured is nil until an attempt has ended.
	Measured *Measurements     `json:"measured,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
	// CancelledBy is the user who cancelled the job, or empty if no user cancelled it.
	CancelledBy string `json:"cancelled_by,omitempty"`

	// Timeout, TaskResources, Partition, Array, MaxParallel, Gang and Exclusive are the job's settings; see Job.
	Timeout       Duration  `json:"timeout,omitempty"`
	TaskResources Resources `json:"task_resources"`
	Partition     string    `json:"partition,omitempty"`
	Array         string    `json:"array,omitempty"`
	MaxParallel   int32     `json:"max_parallel,omitempty"`
	Gang          bool      `json:"gang,omitempty"`
	Exclusive     bool      `json:"exclusive,omitempty"`
	// Nodes lists at most 32 of the nodes on which a live job has tasks, or on which an ended job had any. NodeCount is
	// the number of all such nodes.
	Nodes     []string `json:"nodes,omitempty"`
	NodeCount int32    `json:"node_count,omitempty"`
	// Held reports that the job starts no tasks until it is released.
	Held bool `json:"held,omitempty"`
	// Begin is the earliest start time, until it has passed.
	Begin *time.Time `json:"begin,omitempty"`
	// WaitReason is ReasonHeld, ReasonBegin, ReasonDependency, ReasonBudget or ReasonGPUBudget if that blocks all
	// pending tasks, and otherwise empty.
	WaitReason string `json:"wait_reason,omitempty"`
	// ExitCode is that of the task that determined an ended job's state; see Outcome.ExitCode.
	ExitCode *int32 `json:"exit_code,omitempty"`

	// Version changes with State and Counts; see AwaitChange.
	Version string `json:"version"`
}

// GetRunTime returns how long at least one of the job's tasks has run, up to now.
func (a *App) GetRunTime(now time.Time) time.Duration {
	if a.Started == nil {
		return 0
	}
	idleDuration := time.Duration(a.IdleSeconds * float64(time.Second))
	return max(0, cmp.Or(a.IdleSince, a.Ended, &now).Sub(*a.Started)-idleDuration)
}

// AppDetail is a job with its settings.
type AppDetail struct {
	App
	// Job omits Commands. Its command, environment and paths are visible only to the owner and admins.
	Job Job `json:"job"`
	// ImageDigest is the digest that all tasks run for Job.Image, once a node has resolved it.
	ImageDigest string `json:"image_digest,omitempty"`
	// WorkerImages lists the other images that a master's workers have used.
	WorkerImages []PinnedImage `json:"worker_images,omitempty"`
}

// Submission confirms that a job was accepted and stored durably.
type Submission struct {
	ID AppID `json:"id"`
	// Existing reports that Job.Key was already used. ID then identifies the original job.
	Existing bool `json:"existing"`
	// Warnings is set only by SubmitAndWarn.
	Warnings []string `json:"warnings,omitempty"`
}

// Submit submits job. Its retries are idempotent, so it creates exactly one job.
func (c *Client) Submit(ctx context.Context, job Job) (Submission, error) {
	return c.submitJob(ctx, job, false)
}

// SubmitAndWarn is like Submit, and also returns a warning if job fits on no registered node. In that case the job
// remains pending.
func (c *Client) SubmitAndWarn(ctx context.Context, job Job) (Submission, error) {
	return c.submitJob(ctx, job, true)
}

func (c *Client) submitJob(ctx context.Context, job Job, shouldWarn bool) (Submission, error) {
	job, err := c.StoreUploads(ctx, job)
	if err != nil {
		return Submission{}, err
	}
	values := queryBuilder{}.withString("request_id", rand.Text()).withBool("warn", shouldWarn).build()
	return Call[Submission](ctx, c, Request{Method: http.MethodPost, Path: "/v1/apps", Query: values, Body: job, Repeatable: true})
}

// Reason is one reason why a job is pending.
type Reason struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// ReasonNoNode is the Reason.Code of a job that fits on no registered node.
const ReasonNoNode = "no_node"

// Explanation describes why a job is pending.
type Explanation struct {
	State   State    `json:"state"`
	Reasons []Reason `json:"reasons"`
	// EstimatedStart is nil if no estimate is available.
	EstimatedStart *time.Time `json:"estimated_start"`
	// Nodes lists the nodes on which the job would start immediately.
	Nodes []string `json:"nodes"`
	// QueuePercent and ClusterPercent are the job's usage as a percentage of its queue's guarantee and of the cluster.
	QueuePercent   float64 `json:"queue_percent"`
	ClusterPercent float64 `json:"cluster_percent"`
}

// Forecast predicts where and when a job would start.
type Forecast struct {
	Explanation
	// Job is the submitted job with its queue resolved and the queue's defaults applied.
	Job Job `json:"job"`
	// Warnings lists the causes for which the job could not start even on an idle cluster.
	Warnings []string `json:"warnings,omitempty"`
}

// DryRun validates job as Submit would, without submitting it.
func (c *Client) DryRun(ctx context.Context, job Job) (Forecast, error) {
	job, err := (&uploader{client: c, isDryRun: true}).resolveJob(ctx, job)
	if err != nil {
		return Forecast{}, err
	}
	return Call[Forecast](ctx, c, Request{Method: http.MethodPost, Path: "/v1/apps/dry-run", Body: job, Repeatable: true})
}

func (id AppID) buildPath(suffix string) string {
	return "/v1/apps/" + escapePathSegment(string(id)) + suffix
}

// App returns the details of job id, which may be active or ended.
func (c *Client) App(ctx context.Context, id AppID) (AppDetail, error) {
	return Call[AppDetail](ctx, c, Request{Path: id.buildPath("")})
}

// Why returns the reasons why job id is pending.
func (c *Client) Why(ctx context.Context, id AppID) (Explanation, error) {
	return Call[Explanation](ctx, c, Request{Path: id.buildPath("/why")})
}

// ListPendingReasons returns the reasons of Why. It costs the server no start estimate, so it is suitable for polling.
func (c *Client) ListPendingReasons(ctx context.Context, id AppID) ([]Reason, error) {
	query := queryBuilder{}.withBool("reasons_only", true).build()
	explanation, err := Call[Explanation](ctx, c, Request{Path: id.buildPath("/why"), Query: query})
	return explanation.Reasons, err
}

// Wait blocks until job id reaches any terminal state, and returns it.
func (c *Client) Wait(ctx context.Context, id AppID) (App, error) {
	for {
		if app, err := c.longPollApp(ctx, Request{Path: id.buildPath("/wait")}); err != nil || app.State.Ended() {
			return app, err
		}
	}
}

// AwaitChange returns job id when its Version differs from version, when the job ends, or after a 20-second timeout. If
// version is empty, AwaitChange returns immediately.
func (c *Client) AwaitChange(ctx context.Context, id AppID, version string) (App, error) {
	request := Request{Path: id.buildPath("/change"), Query: queryBuilder{}.withString("from", version).build()}
	if version == "" {
		return Call[App](ctx, c, request)
	}
	return c.longPollApp(ctx, request)
}

// AppQuery filters jobs. Its zero value selects the active jobs.
type AppQuery struct {
	// All includes ended jobs. A terminal State implies All.
	All  bool
	User string
	// Queue selects the jobs in the named queue and in its descendants.
	Queue string
	State State
	// Search is a case-insensitive substring of the name.
	Search string
	// Since and Until select the jobs that were live at any time in that interval. Either implies All.
	Since, Until time.Time
	// Node selects the live jobs that have a task on that node, and the ended jobs that had one.
	Node string
	// Before is the pagination cursor: the AppPage.Next of the previous page.
	Before AppID
	// Limit is the page size: at most 1000, and 100 when zero.
	Limit int
}

// AppPage is one page of jobs, newest first.
type AppPage struct {
	Apps []App `json:"apps"`
	// Next is empty on the last page.
	Next AppID `json:"next"`
}

// AppPage returns one page of jobs.
func (c *Client) AppPage(ctx context.Context, q AppQuery) (AppPage, error) {
	values := q.buildFilters().withInt("limit", int64(q.Limit)).build()
	return Call[AppPage](ctx, c, Request{Path: "/v1/apps", Query: values})
}

func (q *AppQuery) buildFilters() queryBuilder {
	return queryBuilder{}.withBool("all", q.All).withString("user", q.User).withString("queue", q.Queue).
		withString("state", string(q.State)).withString("search", q.Search).withTime("since", q.Since).
		withTime("until", q.Until).withString("node", q.Node).withString("before", string(q.Before))
}

// Apps iterates over the jobs of all pages, newest first. Iteration stops after an error.
func (c *Client) Apps(ctx context.Context, q AppQuery) iter.Seq2[App, error] {
	return iteratePages(q, func(q *AppQuery) ([]App, bool, error) {
		page, err := c.AppPage(ctx, *q)
		q.Before = page.Next
		return page.Apps, page.Next != "", err
	})
}

// Cancel stops job id, and returns it without waiting for its tasks to end. It has no effect on an ended job.
func (c *Client) Cancel(ctx context.Context, id AppID) (App, error) {
	return Call[App](ctx, c, Request{Method: http.MethodPost, Path: id.buildPath("/cancel"), Repeatable: true})
}

// Retry reruns the unsuccessful tasks of job id, under the same ID.
func (c *Client) Retry(ctx context.Context, id AppID) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: id.buildPath("/retry")})
}

// Move moves job id, with its allocated resources, to queue.
func (c *Client) Move(ctx context.Context, id AppID, queue string) error {
	return c.put(ctx, id.buildPath("/queue"), map[string]string{"queue": queue})
}

// SetPriority changes a job's priority.
func (c *Client) SetPriority(ctx context.Context, id AppID, priority int32) error {
	return c.put(ctx, id.buildPath("/priority"), map[string]int32{"priority": priority})
}

// Resize changes a running task's size; a zero amount leaves that resource unchanged. A decrease applies immediately,
// and an increase when the node has free capacity.
func (c *Client) Resize(ctx context.Context, id AppID, task int32, size Resources) error {
	return c.put(ctx, id.buildPath("/tasks/"+strconv.Itoa(int(task))+"/resources"), size)
}
