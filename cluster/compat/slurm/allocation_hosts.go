package slurm

import (
	"cmp"
	"context"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch/batch"
)

const maxConcurrentNodeQueries = 4

// loadHosts returns the names of a's nodes in SLURM_JOB_NODELIST. Inside that job it makes no request.
func (call *invocation) loadHosts(ctx context.Context, a *allocation) ([]string, error) {
	nodeNames := a.listNodes()
	inheritedHosts, err := hostlist.ExpandHosts(os.Getenv("SLURM_JOB_NODELIST"))
	isInsideJob := os.Getenv("SLURM_JOB_ID") == a.identity.GetNumericID().String()
	if err == nil && isInsideJob && len(inheritedHosts) == len(nodeNames) {
		return inheritedHosts, nil
	}
	hostnames := make([]string, len(nodeNames))
	var queries errgroup.Group
	queries.SetLimit(maxConcurrentNodeQueries)
	for position, name := range nodeNames {
		queries.Go(func() error {
			node, err := call.client.Node(ctx, name)
			hostnames[position] = cmp.Or(node.Hostname, name)
			return err
		})
	}
	if err := queries.Wait(); err != nil {
		return nil, err
	}
	return batch.ChooseHosts(nodeNames, hostnames), nil
}

// convertToNodeNames replaces each element of names that is in a.hosts with the name of its node.
func (a *allocation) convertToNodeNames(names []string) []string {
	return mapSlice(names, func(name string) string {
		if position := slices.Index(a.hosts, name); position >= 0 {
			return a.tasks[position].Node
		}
		return name
	})
}
