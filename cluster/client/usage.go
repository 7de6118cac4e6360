package client

import (
	"context"
	"time"
)

// Hours is allocated resources multiplied by the duration of the allocation.
type Hours struct {
	Core float64 `json:"core_hours"`
	GPU  float64 `json:"gpu_hours"`
	GiB  float64 `json:"gib_hours"`
}

// Measurements aggregates the CPU time and peak memory of a job's ended attempts.
type Measurements struct {
	// Attempts is the number of measured attempts.
	Attempts   int32   `json:"attempts"`
	CPUSeconds float64 `json:"cpu_seconds"`
	// RequestedCPUSeconds is the sum of each attempt's requested cores multiplied by its run time.
	RequestedCPUSeconds float64 `json:"requested_cpu_seconds"`
	// PeakMemMiB is the highest peak of an attempt. RequestedMemMiB and PeakMemTask are its request and task index.
	PeakMemMiB      int64   `json:"peak_mem_mib"`
	RequestedMemMiB int64   `json:"requested_mem_mib"`
	PeakMemTask     int32   `json:"peak_mem_task"`
	MeanPeakMemMiB  float64 `json:"mean_peak_mem_mib"`
}

// Usage is the resource usage of one group of jobs. Of User, Queue and Tags, it has those that UsageQuery.By lists.
type Usage struct {
	User  string `json:"user,omitempty"`
	Queue string `json:"queue,omitempty"`
	// Tags has an empty value for a tag that the group's jobs lack.
	Tags map[string]string `json:"tags,omitempty"`
	Hours
	// Since and Until are the range that Hours covers exactly. Since is zero if UsageQuery.Since is.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until"`
}

// UsageQuery selects and groups usage.
type UsageQuery struct {
	// A zero Since or Until leaves that end of the range unbounded. The range is extended to whole quarter hours, and
	// ends now at the latest.
	Since, Until time.Time
	// By is a comma-separated list of "user" (the default), "queue" and "tag:KEY".
	By string
}

// Usage returns the resource usage of ended and live jobs, sorted by the values of q.By.
func (c *Client) Usage(ctx context.Context, q UsageQuery) ([]Usage, error) {
	values := queryBuilder{}.withTime("since", q.Since).withTime("until", q.Until).withString("by", q.By).build()
	return Call[[]Usage](ctx, c, Request{Path: "/v1/usage", Query: values})
}
