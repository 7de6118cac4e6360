package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
)

func getSinfoOptions() optionSet {
	return optionSet{
		supported: `M|clusters|cluster= d|dead o|format= O|Format= help i|iterate= R|list-reasons l|long N|Node n|nodes=
			h|noheader p|partition= r|responding S|sort= t|states= s|summarize usage V|version`,
		ignored:  `a|all e|exact federation hide local noconvert v|verbose`,
		rejected: `json T|reservation yaml`,
	}
}

func (call *invocation) runSinfo(ctx context.Context, args []string) error {
	settings, operands, err := call.parseQueryOptions(getSinfoOptions(), args, "format partition sort")
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		return fmt.Errorf("unrecognized argument %.100q; select nodes with --nodes", operands[0])
	}
	columns, err := parseColumns(settings, selectSinfoFormat(settings), listSinfoFields())
	if err := cmp.Or(err, call.connectClient()); err != nil {
		return err
	}
	return call.repeatListing(settings, func() error {
		groups, err := call.loadNodeGroups(ctx, settings, columns)
		if err != nil {
			return err
		}
		if keys := settings.Get("sort"); keys != "" {
			if err := table.SortRows(groups, keys, listSinfoFields()); err != nil {
				return err
			}
		}
		return table.PrintRows(call.stdout, columns, groups, !settings.Has("noheader"))
	})
}

func selectSinfoFormat(settings getopt.Settings) string {
	switch {
	case settings.Has("summarize"):
		return "%#P %.5a %.10l %.16F %N"
	case settings.Has("Node") && settings.Has("long"):
		return "%#N %.6D %#P %.11T %.4c %.8z %.6m %.8d %.6w %.8f %20E"
	case settings.Has("Node"):
		return "%#N %.6D %#P %6t"
	case settings.Has("list-reasons"):
		return "%20E %9u %19H %N"
	case settings.Has("long"):
		return "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
	}
	return "%#P %.5a %.10l %.6D %.6t %N"
}

// loadNodeGroups returns a row for each set of selected nodes that have the same values in columns.
func (call *invocation) loadNodeGroups(
	ctx context.Context, settings getopt.Settings, columns []table.Column[*nodeGroup],
) ([]*nodeGroup, error) {
	matchesNode, err := buildNodeFilter(settings)
	if err != nil {
		return nil, err
	}
	nodes, err := call.listNodes(ctx)
	if err != nil {
		return nil, err
	}
	var groups []*nodeGroup
	groupsByKey := map[string]*nodeGroup{}
	for _, partition := range groupByPartition(nodes) {
		if !isSelected(settings.GetList("partition"), partition.partition) {
			continue
		}
		if len(partition.nodes) == 0 && !settings.Has("Node", "nodes", "states", "list-reasons", "dead") {
			groups = append(groups, partition)
		}
		for _, node := range partition.nodes {
			if !matchesNode(node) {
				continue
			}
			group := &nodeGroup{partition.partition, []*client.Node{node}}
			key := group.buildKey(columns)
			if groupsByKey[key] != nil && !settings.Has("Node") {
				groupsByKey[key].nodes = append(groupsByKey[key].nodes, node)
				continue
			}
			groupsByKey[key] = group
			groups = append(groups, group)
		}
	}
	return groups, nil
}

// groupByPartition returns each partition with its nodes, beginning with the default one even if it has none.
func groupByPartition(nodes []client.Node) []*nodeGroup {
	groups := []*nodeGroup{{partition: defaultPartition}}
	for nodeIndex := range nodes {
		node := &nodes[nodeIndex]
		index := slices.IndexFunc(groups, func(group *nodeGroup) bool { return group.partition == node.Partition })
		if index < 0 {
			index = len(groups)
			groups = append(groups, &nodeGroup{partition: node.Partition})
		}
		groups[index].nodes = append(groups[index].nodes, node)
	}
	return groups
}

func buildNodeFilter(settings getopt.Settings) (func(*client.Node) bool, error) {
	reader := &valueReader{Settings: settings}
	names := readValue(reader, "nodes", readHostList)
	states := mapSlice(settings.GetList("states"), strings.ToLower)
	const knownStates = `all alloc allocated comp completing down drain drained draining drng fail future idle maint
		mix mixed no_respond power_down reserved resv unk unknown`
	for _, state := range states {
		if !slices.Contains(strings.Fields(knownStates), state) {
			return nil, fmt.Errorf("invalid node state %.100q; expected idle, mixed, allocated, drain or down", state)
		}
	}
	return func(node *client.Node) bool {
		state := convertNodeState(node)
		isLost := node.State == nodeLost
		isExcluded := settings.Has("dead") && !isLost || settings.Has("responding") && isLost ||
			settings.Has("list-reasons") && node.State == nodeReady
		hasState := len(states) == 0 || slices.ContainsFunc(states, state.matchesName)
		return !isExcluded && hasState && isSelected(names, node.Name)
	}, reader.err
}
