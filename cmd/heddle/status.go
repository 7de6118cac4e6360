package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func newStatusCommand() *cobra.Command {
	var waitDuration time.Duration
	cmd := &cobra.Command{
		Use: "status", Short: "Describe the cluster; exit 0 if it accepts jobs", Args: cobra.NoArgs,
		Example: "  heddle status\n  heddle dev & heddle status --wait 30s",
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := readStatus(cmd)
			for startTime := time.Now(); (err != nil || !status.Ready) && time.Since(startTime) < waitDuration; {
				time.Sleep(50 * time.Millisecond)
				status, err = readStatus(cmd)
			}
			if err != nil {
				return err
			}
			if err := printResult(cmd, status, func(t *table) { describeStatus(t, status) }); err != nil || status.Ready {
				return err
			}
			return errors.New("the cluster is not ready: " + status.Problem)
		},
	}
	addDurationFlag(cmd, &waitDuration, "wait", "poll for up to this duration until the cluster is ready")
	return cmd
}

// readStatus queries each server once. It rereads the context file, which a starting server may not have written yet.
func readStatus(cmd *cobra.Command) (clusterStatus, error) {
	c, err := openClient(cmd)
	if err != nil {
		return clusterStatus{}, err
	}
	defer c.Close()
	c.Patience = time.Nanosecond
	status, err := c.Status(cmd.Context())
	if err != nil {
		return clusterStatus{}, err
	}
	return addServers(cmd.Context(), c, status)
}

func describeStatus(t *table, status clusterStatus) {
	t.writeField("Leader", status.Leader)
	printServers(t, status)
	t.writeField("Since", status.Since)
	t.writeField("Version", status.Version)
	if status.Admin {
		status.User += " (admin)"
	}
	t.writeField("You", status.User)
	if !status.Ready {
		return
	}
	if status.Suspended {
		t.writeField("Suspended", "restored jobs, triggers and nodes start no work until an admin runs `heddle cluster resume`")
	}
	nodes := []string{fmt.Sprintf("%d ready", status.Nodes["ready"])}
	for _, state := range slices.Sorted(maps.Keys(status.Nodes)) {
		if state != "ready" {
			nodes = append(nodes, fmt.Sprintf("%d %s", status.Nodes[state], state))
		}
	}
	t.writeField("Nodes", strings.Join(nodes, ", "))
	t.writeField("Capacity", status.Capacity)
	t.writeField("Used", status.Used)
	t.writeField("Jobs", formatTaskCounts(status.Jobs))
}
