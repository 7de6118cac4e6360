package application

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// listGangNodes returns the node of each member's latest attempt, in order of index.
func (j *job) listGangNodes() []messages.NodeName {
	nodes := make([]messages.NodeName, len(j.tasks.list))
	for i := range nodes {
		if attempt := getLastAttempt(&j.tasks.list[i]); attempt != nil {
			nodes[i] = attempt.Node
		}
	}
	return nodes
}

// buildGangVariables returns the variables that list the members' host names and node names.
func (j *job) buildGangVariables() []messages.ListVariable {
	hostnames := map[messages.NodeName]string{}
	for _, entry := range j.state.GangHostnames {
		hostnames[entry.Node] = entry.Hostname
	}
	var hosts, nodeNames []string
	for _, node := range j.listGangNodes() {
		hosts, nodeNames = append(hosts, cmp.Or(hostnames[node], string(node))), append(nodeNames, string(node))
	}
	nodesVariable := messages.NewListVariable(messages.GangNodesVariable, nodeNames)
	hostsVariable := messages.ListVariable{Name: messages.GangHostsVariable, Runs: nodesVariable.Runs}
	if !slices.Equal(hosts, nodeNames) {
		hostsVariable = messages.NewListVariable(messages.GangHostsVariable, hosts)
	}
	return []messages.ListVariable{hostsVariable, nodesVariable}
}

// buildGangGroup returns the PMI group of the gang's current attempt. It returns nil unless several members run the
// job's command.
func (j *job) buildGangGroup() *messages.PMIGroup {
	if spec := j.getSpec(); !spec.IsGang || spec.IsAllocation || spec.TaskCount() < 2 {
		return nil
	}
	id := messages.PMIGroupID(fmt.Sprintf("gang-%d", uint64(j.state.LastSerial)))
	return messages.NewPMIGroup(id, j.listGangNodes())
}
