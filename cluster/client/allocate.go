package client

import (
	"context"
	"net/http"
)

// Ask is an application master's request for workers that have the same size and command.
type Ask struct {
	// Key identifies the ask, starting at 0. Asks with lower keys are scheduled first.
	Key int32 `json:"key"`
	// Count is the total number of outstanding workers, not an increment. A zero Count without Command, Image
	// and LaunchTimeout deletes the ask.
	Count int32 `json:"count"`
	// Command is the executable and its arguments. It is not interpreted by a shell.
	Command []string `json:"command,omitempty"`
	// Env is added to the job's environment variables.
	Env map[string]string `json:"env,omitempty"`
	// Image and Mounts replace those of the job. With Image, Command may be empty.
	Image  string  `json:"image,omitempty"`
	Mounts []Mount `json:"mounts,omitempty"`
	// Resources are per worker. A zero CPU or memory uses the default.
	Resources Resources `json:"resources,omitzero" required:"false"`
	Timeout   Duration  `json:"timeout,omitempty"`
	// LaunchTimeout, if set, replaces Command, Env and Image. Each container is then allocated without a process, and
	// is released unless Launch starts it within this duration. Timeout counts from the allocation.
	LaunchTimeout Duration `json:"launch_timeout,omitempty"`

	// Hosts and Racks map each preferred host or rack to the number of workers requested there.
	Hosts map[string]int32 `json:"hosts,omitempty"`
	Racks map[string]int32 `json:"racks,omitempty"`
	// Strict restricts placement to Hosts and Racks.
	Strict    bool              `json:"strict,omitempty"`
	Partition string            `json:"partition,omitempty"`
	Require   map[string]string `json:"require,omitempty"`
}

// WorkerResize is a new size for a running worker. A zero amount leaves that resource unchanged.
type WorkerResize struct {
	Task      int32     `json:"task"`
	Resources Resources `json:"resources"`
}

// AllocateRequest is the body of an application master's Allocate call. It is idempotent.
type AllocateRequest struct {
	// Cursor is the Cursor of the last Allocation received, or zero in the first call.
	Cursor uint64 `json:"cursor,omitempty"`
	// Each element of Asks replaces the ask with the same key, minus the workers granted since Cursor.
	Asks []Ask `json:"asks,omitempty"`
	// Releases are the indices of workers to stop.
	Releases []int32        `json:"releases,omitempty"`
	Resizes  []WorkerResize `json:"resizes,omitempty"`
	// Blacklist, unless nil, replaces the list of nodes to avoid.
	Blacklist []string `json:"blacklist,omitzero" required:"false"`
	// Wait delays the response until there is an update, for at most 5 seconds.
	Wait bool `json:"wait,omitempty"`
	// Finish sets the job's final state, Succeeded or Failed. The job ends immediately if its master is unmanaged, and
	// otherwise when the master exits, with any exit code.
	Finish State `json:"finish,omitempty"`
	// Message is the job's final message. It is used only with Finish.
	Message string `json:"message,omitempty"`
	// Registration, unless nil, describes the master of the current attempt.
	Registration *Registration `json:"registration,omitempty"`
}

// Registration describes a running master.
type Registration struct {
	// URL is the HTTP or HTTPS address of the master's web UI.
	URL string `json:"url,omitempty"`
	// RequiresFinish fails the attempt if the master exits before it has set AllocateRequest.Finish.
	RequiresFinish bool `json:"requires_finish,omitempty"`
}

// LaunchRequest starts the same command in containers that were allocated without a process. It is idempotent.
type LaunchRequest struct {
	// Tasks are indices from Allocation.Allocated.
	Tasks []int32 `json:"tasks"`
	// Command is the executable and its arguments. It is not interpreted by a shell.
	Command []string `json:"command,omitempty"`
	// Env is added to the job's environment variables.
	Env map[string]string `json:"env,omitempty"`
	// Uploads are added to the job's. A managed master cannot store content, so it sets Digest or NodePath.
	Uploads []Upload `json:"uploads,omitempty"`
	// Image and Mounts replace those of the job. With Image, Command may be empty.
	Image  string  `json:"image,omitempty"`
	Mounts []Mount `json:"mounts,omitempty"`
	// Standalone omits the job's environment variables, uploads and image.
	Standalone bool `json:"standalone,omitempty"`
}

// Allocation reports the changes to a master's workers since the request's Cursor.
type Allocation struct {
	Cursor uint64 `json:"cursor"`
	// Allocated lists the new containers that have no process yet; see Ask.LaunchTimeout.
	Allocated []Task `json:"allocated"`
	// Running lists the workers that were granted, launched or resized. The first response also lists the workers
	// retained from an earlier master attempt.
	Running []Task `json:"running"`
	// Ended lists the workers that have ended, including those that never appeared in Running.
	Ended []Task `json:"ended"`
	// Marked lists all workers that are marked for preemption.
	Marked []int32 `json:"marked"`
	// Headroom is the amount of additional resources that the scheduler could currently allocate to the job.
	Headroom Resources `json:"headroom"`
}

// Allocate sends one AllocateRequest for job id. Master is a higher-level interface.
func (c *Client) Allocate(ctx context.Context, id AppID, request AllocateRequest) (Allocation, error) {
	return Call[Allocation](ctx, c, Request{Method: http.MethodPost, Path: id.buildPath("/allocate"), Body: request, Repeatable: true})
}

// Launch sends one LaunchRequest for job id. If it returns an error, it has started none of the containers.
func (c *Client) Launch(ctx context.Context, id AppID, request LaunchRequest) error {
	storedJob, err := c.StoreUploads(ctx, Job{Uploads: request.Uploads})
	if err != nil {
		return err
	}
	request.Uploads = storedJob.Uploads
	_, err = Call[struct{}](ctx, c, Request{
		Method: http.MethodPost, Path: id.buildPath("/launch"), Body: request, Repeatable: true,
	})
	return err
}
