package slurm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

// findActiveReservation returns the advance reservation that covers node now, or nil.
func findActiveReservation(node *client.Node) *client.NodeReservation {
	if len(node.Reservations) == 0 || !node.Reservations[0].Active {
		return nil
	}
	return &node.Reservations[0]
}

func (call *invocation) describeReservations(ctx context.Context, name string) ([]description, error) {
	reservations, err := call.client.Reservations(ctx)
	if err != nil {
		return nil, err
	}
	reservations = slices.DeleteFunc(reservations, func(r client.Reservation) bool { return name != "" && r.Name != name })
	switch {
	case len(reservations) == 0 && name != "":
		return nil, fmt.Errorf("reservation %.100s not found", name)
	case len(reservations) == 0:
		_, err := fmt.Fprintln(call.stdout, "No reservations in the system")
		return nil, err
	}
	nodes, err := call.listNodes(ctx)
	return mapSlice(reservations, func(r client.Reservation) description { return describeReservation(&r, nodes) }), err
}

func describeReservation(r *client.Reservation, nodes []client.Node) description {
	var group nodeGroup
	for i := range nodes {
		isSameName := func(nodeReservation client.NodeReservation) bool { return nodeReservation.Name == r.Name }
		if slices.ContainsFunc(nodes[i].Reservations, isSameName) {
			group.nodes = append(group.nodes, &nodes[i])
		}
	}
	_, cpus := group.countByState()
	user, groupName := r.For, ""
	if name, isGroup := strings.CutPrefix(r.For, "@"); isGroup {
		user, groupName = "", name
	}
	var d description
	d.addLinef("ReservationName=%s StartTime=%s EndTime=%s Duration=%s", r.Name, formatTime(&r.Start, ""),
		formatTime(&r.End, ""), syntax.FormatDuration(time.Duration(r.Duration)))
	d.addLinef("Nodes=%s NodeCnt=%d CoreCnt=%d Features=(null) PartitionName=%s Flags=%s",
		replaceEmptyWithNull(group.formatNodes()), len(group.nodes), cpus.getTotal(), replaceEmptyWithNull(r.Partition),
		map[bool]string{true: "MAINT"}[r.Maintenance])
	d.addLinef("TRES=cpu=%d", cpus.getTotal())
	d.addLinef("Users=%s Groups=%s Accounts=(null) Licenses=(null) State=%s", replaceEmptyWithNull(user),
		replaceEmptyWithNull(groupName), map[bool]string{false: "INACTIVE", true: "ACTIVE"}[r.Active])
	return d
}
