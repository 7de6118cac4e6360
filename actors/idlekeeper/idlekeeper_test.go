package idlekeeper

import (
	"testing"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

func TestIdleKeeperStartsEachContainerOnce(t *testing.T) {
	startCount := 0
	keeper := New("n1", func(count int) { startCount += count }).(*idleKeeper)
	sendCommands := func(commands messages.KeeperCommands) {
		keeper.Step(actors.Input{Now: 1, Message: &commands}, &actors.Effects{})
	}
	id := messages.ContainerID{App: 1, Serial: 1}
	startCommands := []messages.Start{{Container: messages.Container{ID: id}}}

	heldStarts := []messages.Start{{Container: messages.Container{ID: id, DesiredState: messages.DesiredHeld}}}
	sendCommands(messages.KeeperCommands{Starts: heldStarts})
	if startCount != 0 {
		t.Fatal("a held container started")
	}
	sendCommands(messages.KeeperCommands{Starts: startCommands})
	sendCommands(messages.KeeperCommands{Starts: startCommands,
		Stops: []messages.Stop{{ID: id, Cause: messages.CauseCancelled}}})
	sendCommands(messages.KeeperCommands{Starts: startCommands})
	if result := keeper.records.Find(id).result; startCount != 1 || result == nil || result.Cause != messages.CauseCancelled {
		t.Fatalf("the container started %d times with result %v, expected one start and a cancellation", startCount, result)
	}
	sendCommands(messages.KeeperCommands{ContainersToForget: []messages.ContainerID{id}})
	if keeper.records.Find(id) != nil {
		t.Fatal("the record still exists after a Forget command")
	}
}
