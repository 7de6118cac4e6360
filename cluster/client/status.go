package client

import (
	"context"
	"time"
)

// Status is the state of a cluster.
type Status struct {
	// Ready reports whether the cluster accepts jobs. If it is false, Problem gives the reason.
	Ready   bool   `json:"ready"`
	Problem string `json:"problem,omitempty"`
	// Suspended reports that restored jobs, triggers and nodes are inactive until ResumeCluster is called. Jobs,
	// triggers and nodes added after the restore are unaffected.
	Suspended bool `json:"suspended"`
	// Leader is the HOST:PORT of the active server, and Servers lists the HOST:PORT of every server.
	Leader  string   `json:"leader"`
	Servers []string `json:"servers"`
	Cluster string   `json:"cluster"`
	Epoch   uint64   `json:"epoch"`
	Version string   `json:"version"`
	// Since is the start of the active server's term.
	Since time.Time `json:"since"`

	// User is the user that the caller's token authenticates.
	User  string `json:"user"`
	Admin bool   `json:"admin"`
	// Nodes counts the nodes in each state.
	Nodes    map[string]int `json:"nodes"`
	Capacity Resources      `json:"capacity"`
	Used     Resources      `json:"used"`
	Jobs     Counts         `json:"jobs"`
}

// Counts is the number of tasks, or jobs, in each state.
type Counts struct {
	Pending   int32 `json:"pending"`
	Running   int32 `json:"running"`
	Succeeded int32 `json:"succeeded"`
	Failed    int32 `json:"failed"`
	Cancelled int32 `json:"cancelled"`
}

// Ended returns the sum of Succeeded, Failed and Cancelled.
func (c Counts) Ended() int32 { return c.Succeeded + c.Failed + c.Cancelled }

// Total returns the sum over all states.
func (c Counts) Total() int32 { return c.Pending + c.Running + c.Ended() }

// Status returns the status of the cluster.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return Call[Status](ctx, c, Request{Path: "/v1/status"})
}
