package policy

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// listHostnames returns the value of Proposal.Hostnames for a gang's containers. It omits a loopback address unless
// every node has one, because the other nodes could not use it.
func listHostnames(containers []*container) (hostnames []messages.NodeHostname) {
	isLocalGang := !slices.ContainsFunc(containers, func(c *container) bool { return !c.node.hasLoopbackHostname() })
	isVisited := map[*node]bool{}
	for _, c := range containers {
		hostname := c.node.view.Info.Hostname
		isUsable := hostname != "" && (isLocalGang || !c.node.hasLoopbackHostname())
		if isUsable && hostname != string(c.Node) && !isVisited[c.node] {
			hostnames = append(hostnames, messages.NodeHostname{Node: c.Node, Hostname: hostname})
		}
		isVisited[c.node] = true
	}
	return hostnames
}

func (n *node) hasLoopbackHostname() bool {
	hostname := n.view.Info.Hostname
	return strings.HasPrefix(hostname, "127.") || hostname == "::1" || hostname == "localhost"
}
