package client

import (
	"context"
	"net/http"
	"time"
)

// ReservationRequest specifies an advance reservation. It needs exactly one of Nodes, Partition and AllNodes, and
// exactly one of Maintenance and For.
type ReservationRequest struct {
	Name     string    `json:"name"`
	Start    time.Time `json:"start"`
	Duration Duration  `json:"duration"`
	Nodes    []string  `json:"nodes,omitempty"`
	// Partition is "default" for the unnamed partition.
	Partition   string `json:"partition,omitempty"`
	AllNodes    bool   `json:"all_nodes,omitempty"`
	Maintenance bool   `json:"maintenance,omitempty"`
	// For is the user, or @ and the group, whose jobs may use the reservation.
	For    string `json:"for,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Reservation is an advance reservation that has not ended.
type Reservation struct {
	ReservationRequest
	End       time.Time `json:"end"`
	Active    bool      `json:"active"`
	CreatedBy string    `json:"created_by"`
	NodeCount int32     `json:"node_count"`
	// OverlappingTasks is the number of running tasks that its start may stop. OverlappingJobs lists at most 20 of
	// their jobs.
	OverlappingTasks int32   `json:"overlapping_tasks"`
	OverlappingJobs  []AppID `json:"overlapping_jobs,omitempty"`
}

// ReservationList lists the advance reservations by start time.
type ReservationList struct {
	Reservations []Reservation `json:"reservations"`
}

// NodeReservation is an advance reservation that covers a node.
type NodeReservation struct {
	Name   string    `json:"name"`
	Start  time.Time `json:"start"`
	End    time.Time `json:"end"`
	Active bool      `json:"active"`
	// For is empty for a maintenance window.
	For    string `json:"for,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// CreateReservation creates an advance reservation. It is idempotent, and requires an admin.
func (c *Client) CreateReservation(ctx context.Context, request ReservationRequest) (Reservation, error) {
	return Call[Reservation](ctx, c,
		Request{Method: http.MethodPost, Path: "/v1/reservations", Body: request, Repeatable: true})
}

// Reservations returns the advance reservations that have not ended, by start time.
func (c *Client) Reservations(ctx context.Context) ([]Reservation, error) {
	list, err := Call[ReservationList](ctx, c, Request{Path: "/v1/reservations"})
	return list.Reservations, err
}

// DeleteReservation deletes the advance reservation with name. It stops no task, and requires an admin.
func (c *Client) DeleteReservation(ctx context.Context, name string) error {
	return c.Do(ctx, Request{Method: http.MethodDelete, Path: "/v1/reservations/" + escapePathSegment(name)})
}
