package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	ofClusterSuffix = "% of cluster"
	allResources    = "all"
)

// resourceMisspellings maps common misspellings to the intended resource. A misspelling would otherwise be accepted as
// a custom resource, and its limit would have no effect.
var resourceMisspellings = map[string]messages.ResourceName{
	"cpu": messages.CPU, "cpus": messages.CPU, "core": messages.CPU, "cores": messages.CPU, "vcores": messages.CPU,
	"mem": messages.Mem, "memory": messages.Mem, "ram": messages.Mem, "mem_mib": messages.Mem,
	"gpu": messages.GPU, "gpus": messages.GPU,
}

// forEachResource calls visitResource for each entry of a map such as {cpu: 2, mem: 4G}.
func forEachResource(node *yaml.Node, visitResource func(messages.ResourceName, string) error) error {
	pairs, err := yamldoc.GetPairs(node)
	if len(pairs) > messages.MaxResources {
		return fmt.Errorf("the map has %d resource types; use at most %d", len(pairs), messages.MaxResources)
	}
	for _, pair := range pairs {
		resource := messages.ResourceName(pair.Key.Value)
		if intendedResource, isAlias := resourceMisspellings[strings.ToLower(pair.Key.Value)]; isAlias &&
			intendedResource != resource {
			return yamldoc.Errorf(pair.Key, "unknown resource %q; did you mean %q?", resource, intendedResource)
		}
		scalarText, err := yamldoc.GetText(pair.Value)
		err = cmp.Or(messages.CheckName("resource", resource), err)
		if err == nil {
			err = visitResource(resource, scalarText)
		}
		if err != nil {
			return yamldoc.Locate(err, pair.Value, "")
		}
	}
	return err
}

func bindResources(field *messages.Resources) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			*field = messages.Resources{}
			return forEachResource(node, func(resource messages.ResourceName, scalarText string) error {
				quantity, err := messages.ParseAmount(resource, scalarText)
				*field = field.With(resource, quantity)
				return err
			})
		},
		func() *yaml.Node {
			node := newMap()
			for resource, quantity := range field.All() {
				appendEntry(node, string(resource), newScalar(messages.FormatAmount(resource, quantity)))
			}
			return node
		},
	}
}

func bindQuantity[N ~int64](field *N, resource messages.ResourceName) binding {
	return bindScalar(field, func(scalarText string) (N, error) {
		n, err := messages.ParseAmount(resource, scalarText)
		return N(n), err
	}, func(n N) string { return messages.FormatAmount(resource, int64(n)) })
}

func bindCustomResources(field *messages.CustomAmounts) binding {
	resources := messages.Resources{CustomAmounts: *field}
	innerBinding := bindResources(&resources)
	return funcBinding{
		func(node *yaml.Node) error {
			err := innerBinding.decode(node)
			*field = resources.CustomAmounts
			if err == nil && resources != (messages.Resources{CustomAmounts: resources.CustomAmounts}) {
				return fmt.Errorf("this key is only for custom resources; set cpu, mem and gpu directly under defaults")
			}
			return err
		},
		innerBinding.encode,
	}
}

// bindAmount binds field to a percentage of all resources, or to a map of quantities and percentages.
func bindAmount(field *messages.Amount) binding {
	addBound := func(resource messages.ResourceName, scalarText string) error {
		bound, err := parseBound(resource, scalarText)
		field.Bounds = append(field.Bounds, bound)
		return err
	}
	return funcBinding{
		func(node *yaml.Node) error {
			field.Bounds = nil
			if yamldoc.IsScalar(node) {
				return addBound(allResources, node.Value)
			}
			err := forEachResource(node, addBound)
			slices.SortFunc(field.Bounds, func(a, b messages.ResourceBound) int {
				return cmp.Compare(a.Resource, b.Resource)
			})
			return err
		},
		func() *yaml.Node {
			if len(field.Bounds) == 1 && field.Bounds[0].Resource == "" {
				return newScalar(formatBound(field.Bounds[0]))
			}
			node := newMap()
			for _, bound := range field.Bounds {
				appendEntry(node, string(cmp.Or(bound.Resource, allResources)), newScalar(formatBound(bound)))
			}
			return node
		},
	}
}

func parseBound(resource messages.ResourceName, scalarText string) (bound messages.ResourceBound, err error) {
	if resource != allResources {
		bound.Resource = resource
	}
	digits, base, isPercent := strings.Cut(strings.ToLower(scalarText), "%")
	bound.IsPercent, bound.IsRelativeToCluster = isPercent, "%"+base == ofClusterSuffix
	if !isPercent && bound.Resource != "" {
		bound.Value, err = messages.ParseAmount(resource, scalarText)
		return bound, err
	}
	bound.Percent, err = parseNumber(digits, 100)
	if err != nil || !isPercent || base != "" && !bound.IsRelativeToCluster {
		return bound, fmt.Errorf("%q is not an amount; expected a share up to 100%%, such as 60%% or 60%s, "+
			"or resources, "+
			"such as {cpu: 8, mem: 32G}", scalarText, ofClusterSuffix)
	}
	return bound, nil
}

func formatBound(bound messages.ResourceBound) string {
	switch {
	case bound.IsRelativeToCluster:
		return formatNumber(bound.Percent) + ofClusterSuffix
	case bound.IsPercent:
		return formatNumber(bound.Percent) + "%"
	}
	return messages.FormatAmount(bound.Resource, bound.Value)
}
