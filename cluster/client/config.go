package client

import (
	"context"
	"net/http"
)

// Config is a cluster's configuration.
type Config struct {
	// YAML is the text of the applied configuration file.
	YAML string `json:"yaml"`
}

// ConfigChange is an added queue, a removed queue or a changed setting.
type ConfigChange struct {
	// Kind is "added", "removed" or "changed".
	Kind string `json:"kind"`
	// Queue is empty for a cluster-wide setting.
	Queue   string `json:"queue,omitempty"`
	Setting string `json:"setting,omitempty"`
	// From and To are the old and new values, in YAML. For an added queue, To contains its non-inherited settings.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// ConfigPlan lists the changes that a configuration would make, or has made.
type ConfigPlan struct {
	Changes []ConfigChange `json:"changes"`
	// Applicable reports whether the configuration can be applied now. If it is false, Problem gives the reason.
	Applicable bool   `json:"applicable"`
	Problem    string `json:"problem,omitempty"`

	// Effects, Preemptions and Victims are set by PlanConfig. They predict the effect on the current workload after
	// all timeouts have elapsed, assuming that no task ends and no job is submitted.
	Effects     []QueueEffect `json:"effects,omitempty"`
	Preemptions int           `json:"preemptions"`
	// Warnings lists jobs that could never start, and guarantees that cannot all be satisfied.
	Warnings []string `json:"warnings,omitempty"`
	// Victims lists at most the first 1000 preempted tasks.
	Victims []Victim `json:"victims,omitempty"`
}

// QueueEffect is the predicted change in one queue's share and usage.
type QueueEffect struct {
	Queue       string    `json:"queue"`
	Partition   string    `json:"partition,omitempty"`
	ShareBefore Resources `json:"share_before"`
	ShareAfter  Resources `json:"share_after"`
	Gains       Resources `json:"gains"`
	Loses       Resources `json:"loses"`
}

// Victim is a task that would be preempted. For is the job that would receive its resources.
type Victim struct {
	App   AppID  `json:"app"`
	Task  int32  `json:"task"`
	Queue string `json:"queue"`
	Node  string `json:"node"`
	For   AppID  `json:"for"`
}

// Config returns the current configuration.
func (c *Client) Config(ctx context.Context) (Config, error) {
	return Call[Config](ctx, c, Request{Path: "/v1/config"})
}

// ResolvedConfig returns the configuration with every queue setting explicit, including dynamically created and closed
// queues.
func (c *Client) ResolvedConfig(ctx context.Context) (Config, error) {
	return Call[Config](ctx, c, Request{Path: "/v1/config/resolved"})
}

// PlanConfig returns the changes that config would make, without applying it.
func (c *Client) PlanConfig(ctx context.Context, config Config) (ConfigPlan, error) {
	return Call[ConfigPlan](ctx, c, Request{Method: http.MethodPost, Path: "/v1/config/plan", Body: config, Repeatable: true})
}

// ApplyConfig atomically replaces the configuration with config.
func (c *Client) ApplyConfig(ctx context.Context, config Config) (ConfigPlan, error) {
	return Call[ConfigPlan](ctx, c, Request{Method: http.MethodPut, Path: "/v1/config", Body: config, Repeatable: true})
}
