package application

import (
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestGrantsAreSortedByNodeNumber(t *testing.T) {
	grants := []messages.Grant{{Serial: 5, Node: "n10"}, {Serial: 6, Node: "n9"}, {Serial: 7, Node: "n2"}}
	sortGrantsByNode(grants, 5)
	for index, node := range []messages.NodeName{"n2", "n9", "n10"} {
		serial := messages.Serial(5 + index)
		if grant := grants[index]; grant.Node != node || grant.Serial != serial {
			t.Errorf("grant %d is %s with serial %d, expected %s with %d", index, grant.Node, grant.Serial, node, serial)
		}
	}
}
