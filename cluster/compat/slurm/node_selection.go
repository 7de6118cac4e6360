package slurm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

// defaultPartition is the name of the partition that Heddle leaves unnamed.
const defaultPartition = "default"

// maxNodeLookups is the largest number of nodes that are requested by name instead of listed.
const maxNodeLookups = 32

// listNodes returns nodes in the natural order of their names: at least those of names that exist, or all if names is
// empty.
func (call *invocation) listNodes(ctx context.Context, names ...string) (nodes []client.Node, err error) {
	if len(names) > 0 && len(names) <= maxNodeLookups {
		nodes, err = parallel.Map(ctx, slices.Compact(slices.Sorted(slices.Values(names))), call.client.Node)
	}
	if code := client.CodeOf(err); nodes == nil || code == client.CodeNotFound || code == client.CodeInvalid {
		nodes, err = client.Collect(call.client.Nodes(ctx, client.NodeQuery{Limit: client.MaxPage}), 0)
	}
	if err != nil {
		return nil, err
	}
	for index := range nodes {
		nodes[index].Partition = cmp.Or(nodes[index].Partition, defaultPartition)
	}
	slices.SortFunc(nodes, func(a, b client.Node) int { return table.CompareText(a.Name, b.Name) })
	return nodes, nil
}

// findNode returns the node called name in the result of listNodes, or nil.
func findNode(nodes []client.Node, name string) *client.Node {
	index, _ := slices.BinarySearchFunc(nodes, name, func(node client.Node, name string) int {
		return table.CompareText(node.Name, name)
	})
	if index == len(nodes) || nodes[index].Name != name {
		return nil
	}
	return &nodes[index]
}

// placeJob selects the shape of job, and sets its resources and placement constraints. It lists the nodes only if the
// result depends on them.
func (call *invocation) placeJob(ctx context.Context, r *request, job *client.Job) (shape, error) {
	bounds, err := r.getNodeRange()
	if err != nil {
		return shape{}, err
	}
	if bounds.minimum < r.nodeRange.minimum {
		call.warnOfSurplusNodes(r.taskCount, r.nodeRange.minimum)
	}
	job.PreferHosts, job.AvoidHosts = r.requiredNodes, r.excludedNodes
	size := r.computeShape(bounds.minimum)
	hasFeatures := r.hasFeatures()
	if bounds.maximum > 1 || hasFeatures || r.needsAllMemory() || len(r.requiredNodes)+len(r.excludedNodes) > 0 {
		nodes, err := call.listEligibleNodes(ctx, r, cmp.Or(job.Partition, defaultPartition))
		if err != nil {
			return size, err
		}
		size, err = r.selectShape(bounds, nodes)
		if err != nil {
			return size, err
		}
		if hasFeatures {
			job.PreferHosts = mapSlice(nodes, func(node client.Node) string { return node.Name })
		}
	}
	for _, name := range []string{"cpus-per-gpu", "mem-per-gpu"} {
		if r.settings.Has(name) && size.nodeResources.GPU == 0 && !job.Exclusive {
			call.printWarningf("--%s is ignored because the job requests no GPU", name)
		}
	}
	job.StrictLocality = len(job.PreferHosts) > 0
	job.Resources = size.nodeResources
	return size, nil
}

func (call *invocation) warnOfSurplusNodes(taskCount, nodeCount int) {
	call.printWarningf("can't run %d processes on %d nodes, setting nnodes to %[1]d", taskCount, nodeCount)
}

func (call *invocation) listEligibleNodes(ctx context.Context, r *request, partition string) ([]client.Node, error) {
	alternatives, err := parseConstraint(r.settings.Get("constraint"))
	if err != nil {
		return nil, err
	}
	var names []string
	if len(r.requiredNodes) > 0 {
		names = slices.Concat(r.requiredNodes, r.excludedNodes)
	}
	nodes, err := call.listNodes(ctx, names...)
	if err != nil {
		return nil, err
	}
	err = cmp.Or(checkNodeNames("nodelist", r.requiredNodes, nodes), checkNodeNames("exclude", r.excludedNodes, nodes))
	if err != nil {
		return nil, err
	}
	isSelected := map[string]bool{}
	for _, name := range r.requiredNodes {
		isSelected[name] = true
	}
	for _, name := range r.excludedNodes {
		isSelected[name] = false
	}
	return slices.DeleteFunc(nodes, func(node client.Node) bool {
		isRequired, isNamed := isSelected[node.Name]
		isAllowed := isRequired || !isNamed && len(r.requiredNodes) == 0
		return !isAllowed || node.Partition != partition || !r.matchesFeatures(node, alternatives)
	}), nil
}

// checkNodeNames rejects an element of names, the value of option, that is not the name of one of nodes.
func checkNodeNames(option string, names []string, nodes []client.Node) error {
	for _, name := range names {
		if findNode(nodes, name) == nil {
			return fmt.Errorf("invalid node name %.100q in --%s; sinfo lists the nodes", name, option)
		}
	}
	return nil
}

// parseConstraint returns the alternatives of --constraint, each of which lists required features.
func parseConstraint(constraintText string) ([][]string, error) {
	constraintText = strings.ReplaceAll(constraintText, ",", "&")
	isMixed := strings.Contains(constraintText, "&") && strings.Contains(constraintText, "|")
	if isMixed || strings.ContainsAny(constraintText, "[]()*") {
		return nil, fmt.Errorf("--constraint=%.100q is not supported; join features with only & or only |", constraintText)
	}
	return mapSlice(strings.Split(constraintText, "|"), func(alternativeText string) []string {
		return strings.FieldsFunc(alternativeText, func(character rune) bool { return character == '&' })
	}), nil
}

func (r *request) hasFeatures() bool { return r.settings.Get("constraint") != "" || r.gpuType != "" }

// matchesFeatures reports whether node has the GPU type of r, and the features of one of alternatives.
func (r *request) matchesFeatures(node client.Node, alternatives [][]string) bool {
	hasGPUType := r.gpuType == "" || hasFeature(node, r.gpuType)
	return hasGPUType && slices.ContainsFunc(alternatives, func(features []string) bool {
		return !slices.ContainsFunc(features, func(feature string) bool { return !hasFeature(node, feature) })
	})
}

// hasFeature reports whether feature is a label of node as KEY=VALUE, a label's value, or the key of a true label.
func hasFeature(node client.Node, feature string) bool {
	for key, value := range node.Labels {
		isFlag := value == "" || value == "true" || value == "yes"
		if feature == key+"="+value || feature == value || feature == key && isFlag {
			return true
		}
	}
	return false
}

func formatFeatures(node *client.Node) string {
	keys := slices.Sorted(maps.Keys(node.Labels))
	return strings.Join(mapSlice(keys, func(key string) string { return key + "=" + node.Labels[key] }), ",")
}

func mapSlice[Source, Target any](elements []Source, convert func(Source) Target) []Target {
	convertedElements := make([]Target, len(elements))
	for index, element := range elements {
		convertedElements[index] = convert(element)
	}
	return convertedElements
}
