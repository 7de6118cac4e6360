package client

import (
	"context"
	"iter"
	"net/http"
	"time"
)

// Node is one machine.
type Node struct {
	Name string `json:"name"`
	// State is "ready", "draining", "drained", "unhealthy" or "lost".
	State string `json:"state"`
	// Reason explains why the node is unschedulable.
	Reason    string            `json:"reason"`
	Rack      string            `json:"rack"`
	Partition string            `json:"partition"`
	Labels    map[string]string `json:"labels"`
	Capacity  Resources         `json:"capacity"`
	Used      Resources         `json:"used"`
	Reserved  Resources         `json:"reserved"`
	// Containers is the number of tasks allocated on the node.
	Containers int32 `json:"containers"`
	// Isolation is "cgroup2", "cgroup1", "polling" or "simulated".
	Isolation string `json:"isolation"`
	// RunsImages reports whether the node gets jobs with an image. If it does, OCIRuntime is the path of its runtime;
	// otherwise ImagesReason explains why it does not.
	RunsImages   bool   `json:"runs_images"`
	OCIRuntime   string `json:"oci_runtime,omitempty"`
	ImagesReason string `json:"images_reason,omitempty"`
	// Version is the version of the agent and of the keeper that starts new tasks.
	Version string `json:"version"`
	// OlderKeepers lists the versions of the keepers that still run tasks started before an upgrade.
	OlderKeepers []string `json:"older_keepers,omitempty"`
	// MissingFeatures lists the features that the server supports and the node's version does not.
	MissingFeatures []string `json:"missing_features,omitempty"`
	// Hostname is the name or IP address by which other nodes reach the node.
	Hostname string `json:"hostname,omitempty"`
	// YARNPort is the port at which YARN masters reach the node. It is zero unless the cluster serves Hadoop RPC.
	YARNPort int32 `json:"yarn_port,omitempty"`
	// LeaseExpires is the expiry time of the node's lease. It is set only while the rerun of lost tasks waits for that
	// expiry.
	LeaseExpires time.Time `json:"lease_expires,omitzero"`
	// IsDraining is true from a drain until a resume, also while State is "lost" or "unhealthy".
	IsDraining bool `json:"draining,omitempty"`
	// DrainDeadline is the time at which a drain stops the remaining tasks, and DrainReason the admin's reason.
	DrainDeadline time.Time `json:"drain_deadline,omitzero"`
	DrainReason   string    `json:"drain_reason,omitempty"`
	// Reservations lists the advance reservations that cover the node, by start time.
	Reservations []NodeReservation `json:"reservations,omitempty"`
}

// NodeQuery filters nodes. Its zero value selects all nodes.
type NodeQuery struct {
	State string
	// Partition is "default" for the unnamed partition.
	Partition string
	// Search is a case-insensitive substring of the name, the rack or a KEY=VALUE label.
	Search string
	// After is the pagination cursor: the NodePage.Next of the previous page.
	After string
	// Limit is the page size: at most 1000, and 100 when zero.
	Limit int
}

// NodePage is one page of nodes, sorted by name.
type NodePage struct {
	Nodes []Node `json:"nodes"`
	// Total is the number of matching nodes on all pages.
	Total int `json:"total"`
	// Next is empty on the last page.
	Next string `json:"next"`
}

// NodePage returns one page of nodes.
func (c *Client) NodePage(ctx context.Context, q NodeQuery) (NodePage, error) {
	values := queryBuilder{}.withString("state", q.State).withString("partition", q.Partition).withString("search", q.Search).
		withString("after", q.After).withInt("limit", int64(q.Limit)).build()
	return Call[NodePage](ctx, c, Request{Path: "/v1/nodes", Query: values})
}

// Nodes iterates over the nodes of all pages. Iteration stops after an error.
func (c *Client) Nodes(ctx context.Context, q NodeQuery) iter.Seq2[Node, error] {
	return iteratePages(q, func(q *NodeQuery) ([]Node, bool, error) {
		page, err := c.NodePage(ctx, *q)
		q.After = page.Next
		return page.Nodes, page.Next != "", err
	})
}

func buildNodePath(name, suffix string) string {
	return "/v1/nodes/" + escapePathSegment(name) + suffix
}

// Node returns the status of the node with name.
func (c *Client) Node(ctx context.Context, name string) (Node, error) {
	return Call[Node](ctx, c, Request{Path: buildNodePath(name, "")})
}

// Drain marks node as unschedulable, and returns immediately. Tasks that still run after deadline, which may be Never,
// are stopped and requeued.
func (c *Client) Drain(ctx context.Context, node string, deadline Duration) error {
	return c.DrainWithReason(ctx, node, deadline, "")
}

// DrainWithReason is Drain with a reason that users see. An empty reason retains that of the node's current drain.
func (c *Client) DrainWithReason(ctx context.Context, node string, deadline Duration, reason string) error {
	body := map[string]any{"deadline": deadline}
	if reason != "" {
		body["reason"] = reason
	}
	return c.Do(ctx, Request{Method: http.MethodPost, Path: buildNodePath(node, "/drain"), Body: body, Repeatable: true})
}

// Resume makes a drained or unhealthy node schedulable again.
func (c *Client) Resume(ctx context.Context, node string) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: buildNodePath(node, "/resume"), Repeatable: true})
}

// Relabel moves node, with its running tasks, to partition. An empty partition means the default partition.
func (c *Client) Relabel(ctx context.Context, node, partition string) error {
	return c.put(ctx, buildNodePath(node, "/partition"), map[string]string{"partition": partition})
}

// RemoveNode deregisters node and revokes its credential. Its tasks are marked as lost once the node's lease has
// expired; a long lease is shortened to the normal duration.
func (c *Client) RemoveNode(ctx context.Context, node string) error {
	return c.Do(ctx, Request{Method: http.MethodDelete, Path: buildNodePath(node, "")})
}
