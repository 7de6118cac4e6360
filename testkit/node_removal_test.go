package testkit_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/testkit"
)

func TestNodeThatRejoinsDuringItsRemovalIsNotDraining(t *testing.T) {
	cluster := testkit.New(t)
	host := cluster.Add(testkit.Node("n1"))
	cluster.Submit(testkit.Job("first"))
	host.CutOff()
	host.Drain(time.Second)
	cluster.Advance(2 * time.Second)
	host.Remove()
	host.Reconnect()
	host.RestartAgent()
	cluster.Advance(2 * time.Minute)
	if runningCount := len(cluster.Submit(testkit.Job("next")).Running()); runningCount != 1 {
		t.Fatalf("%d tasks run on the node that joined again, expected 1", runningCount)
	}
}
