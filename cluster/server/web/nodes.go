package web

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

const nodePageSize = 50

// listNodes returns all nodes sorted by rack and then by name, with node-9 before node-10.
func (p *UI) listNodes(ctx context.Context) ([]messages.NodeView, error) {
	return p.nodes.getOrLoad(ctx, struct{}{}, func(ctx context.Context) ([]messages.NodeView, error) {
		list, err := api.Ask[*messages.NodeList](ctx, p.API, messages.PlannerAt(0), &messages.ListNodes{})
		if err != nil {
			return nil, err
		}
		slices.SortFunc(list.Nodes, func(a, b messages.NodeView) int {
			return cmp.Or(compareInNaturalOrder(a.Info.Rack, b.Info.Rack), compareInNaturalOrder(a.Info.Name, b.Info.Name))
		})
		return list.Nodes, nil
	})
}

// compareInNaturalOrder compares a and b in natural order: sequences of digits are compared by length first.
func compareInNaturalOrder[Name ~string](a, b Name) int {
	countLeadingDigits := func(name Name) (count int) {
		for count < len(name) && '0' <= name[count] && name[count] <= '9' {
			count++
		}
		return count
	}
	for a != "" && b != "" {
		m, n := countLeadingDigits(a), countLeadingDigits(b)
		if m == 0 || n == 0 {
			m, n = 1, 1
		}
		if order := cmp.Or(cmp.Compare(m, n), cmp.Compare(a[:m], b[:n])); order != 0 {
			return order
		}
		a, b = a[m:], b[n:]
	}
	return cmp.Compare(len(a), len(b))
}

// nodeMap contains a compact entry for every node that matches the filter, and full rows for one page of nodes.
type nodeMap struct {
	Racks []rackSummary `json:"racks"`
	Rows  []client.Node `json:"rows"`
	Total int           `json:"total"`
	// States, Partitions and Resources cover all nodes regardless of the filter, and supply the filter choices.
	States     map[messages.NodeState]int `json:"states"`
	Partitions []string                   `json:"partitions"`
	Resources  []messages.ResourceName    `json:"resources"`
}

type rackSummary struct {
	Name  string              `json:"name"`
	Nodes []messages.NodeName `json:"nodes"`
	// Loads are percentages, or null for a node without capacity of the resource.
	Loads []*int64 `json:"loads"`
	// States maps the index of each node that is not ready to its state.
	States map[int]messages.NodeState `json:"states"`
}

// parseRowOffset returns the query parameter from, or 0.
func parseRowOffset(r *http.Request) (int, error) {
	offsetText := r.URL.Query().Get("from")
	offset, err := strconv.Atoi(cmp.Or(offsetText, "0"))
	if err != nil || offset < 0 {
		return 0, messages.Invalid("invalid from=%.50q; pass a non-negative row offset", offsetText)
	}
	return offset, nil
}

func (p *UI) getNodeMap(r *http.Request) (nodeMap, error) {
	query := r.URL.Query()
	startIndex, err := parseRowOffset(r)
	if err != nil {
		return nodeMap{}, err
	}
	search, resource := query.Get("search"), cmp.Or(messages.ResourceName(query.Get("resource")), messages.CPU)
	if err := messages.CheckText("search", search); err != nil {
		return nodeMap{}, err
	}
	// After a drain or a resume, the page passes fresh, so that its next update shows the change.
	if query.Has("fresh") && api.GetCaller(r.Context()).IsAdmin {
		p.nodes.invalidate()
	}
	nodes, err := p.listNodes(r.Context())
	filter := messages.ListNodes{
		State: messages.NodeState(query.Get("state")), Partition: messages.Partition(query.Get("partition")),
		Search: strings.TrimSpace(search),
	}
	m := nodeMap{Racks: []rackSummary{}, Rows: []client.Node{}, States: map[messages.NodeState]int{}}
	partitions, capacity := map[string]bool{}, messages.Resources{}
	for i := range nodes {
		node := &nodes[i]
		m.States[node.State]++
		partitions[cmp.Or(string(node.Info.Partition), "default")] = true
		capacity = capacity.Max(node.Info.Capacity)
		if !filter.Matches(node) {
			continue
		}
		if m.Total >= startIndex && len(m.Rows) < nodePageSize {
			m.Rows = append(m.Rows, api.ConvertNode(node))
		}
		m.addNode(node, resource)
	}
	for name := range capacity.All() {
		m.Resources = append(m.Resources, name)
	}
	m.Partitions = slices.Sorted(maps.Keys(partitions))
	return m, err
}

func (m *nodeMap) addNode(node *messages.NodeView, resource messages.ResourceName) {
	if name := string(node.Info.Rack); m.Total == 0 || m.Racks[len(m.Racks)-1].Name != name {
		m.Racks = append(m.Racks, rackSummary{Name: name, States: map[int]messages.NodeState{}})
	}
	lastRack := &m.Racks[len(m.Racks)-1]
	if node.State != messages.NodeReady {
		lastRack.States[len(lastRack.Nodes)] = node.State
	}
	lastRack.Nodes, lastRack.Loads = append(lastRack.Nodes, node.Info.Name),
		append(lastRack.Loads, getLoadPercent(node, resource))
	m.Total++
}

// getLoadPercent returns 0 only for an idle node, 100 only for a full node, and nil if the node lacks resource.
func getLoadPercent(node *messages.NodeView, resource messages.ResourceName) *int64 {
	usedAmount, capacity := node.UsedResources.Get(resource), node.Info.Capacity.Get(resource)
	if capacity == 0 {
		return nil
	}
	return new(max(100*usedAmount/capacity, min(usedAmount, 1)))
}
