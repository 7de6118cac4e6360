package application

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// excludeNode prevents further tasks of the job from being placed on node, which lacks the submit directory.
func (j *job) excludeNode(node messages.NodeName) {
	index, isExcluded := slices.BinarySearch(j.state.ExcludedNodes, node)
	if !isExcluded {
		j.state.ExcludedNodes = slices.Insert(slices.Clip(j.state.ExcludedNodes), index, node)
	}
}

func (j *job) isExcluded(node messages.NodeName) bool {
	_, isExcluded := slices.BinarySearch(j.state.ExcludedNodes, node)
	return isExcluded
}

// explainExcludedNodes returns a missing_directory reason if the job has asks and has excluded any node.
func (a *App) explainExcludedNodes() []messages.Reason {
	const maxListedNodes = 5
	excludedNodes := a.state.ExcludedNodes
	if len(excludedNodes) == 0 || len(a.buildAsks()) == 0 {
		return nil
	}
	nodes := messages.FormatList(excludedNodes[:min(len(excludedNodes), maxListedNodes)])
	if len(excludedNodes) > maxListedNodes {
		nodes += fmt.Sprintf(" and %d more nodes", len(excludedNodes)-maxListedNodes)
	}
	return []messages.Reason{{Code: "missing_directory", Message: fmt.Sprintf(
		"no more tasks start on %s, where the submit directory is missing and a task left files; "+
			"cancel the job and submit it with --chdir or --scratch, or create the directory and run `heddle app retry %s`",
		nodes, a.getID())}}
}
