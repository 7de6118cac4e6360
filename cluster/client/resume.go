package client

import (
	"context"
	"net/http"
	"time"
)

// ResumeRequest is the body of a request to resume a restored cluster.
type ResumeRequest struct {
	// DryRun lists the suspended jobs, triggers and nodes without reactivating them.
	DryRun bool `json:"dry_run,omitempty"`
}

// Resumption lists the jobs, triggers and nodes that ResumeCluster reactivates. The lists are empty if the cluster is
// not suspended.
type Resumption struct {
	// Suspended reports that the cluster was suspended when the request arrived.
	Suspended bool `json:"suspended"`
	// Restored is the time of the latest restore, or nil if there was none.
	Restored *time.Time `json:"restored"`
	Nodes    []string   `json:"nodes"`
	// Jobs are in descending order of id.
	Jobs []App `json:"jobs"`
	// Triggers lists the trigger names, excluding paused triggers.
	Triggers []string `json:"triggers"`
}

// ResumeCluster reactivates the jobs, triggers and nodes that `heddle restore` has suspended. Only an admin may call it.
func (c *Client) ResumeCluster(ctx context.Context, request ResumeRequest) (Resumption, error) {
	return Call[Resumption](ctx, c, Request{
		Method: http.MethodPost, Path: "/v1/cluster/resume", Body: request, Repeatable: request.DryRun,
	})
}
