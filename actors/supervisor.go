package actors

import (
	"fmt"
	"runtime/debug"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/heddle-scheduler/heddle/messages"
)

// panicInfo is a panic value with its stack trace, which protoactor would discard.
type panicInfo struct {
	reason string
	stack  []byte
}

func newPanicInfo(reason any) panicInfo { return panicInfo{fmt.Sprint(reason), debug.Stack()} }

func (c panicInfo) String() string { return c.reason }

// supervisor restarts only the actor that panicked, with no limit on restarts. All actors are its direct children:
// protoactor stops the children of a restarting actor, so a kind's parent cannot also be their protoactor parent.
type supervisor struct{ system *System }

// HandleFailure runs on the goroutine of the actor that panicked.
func (s *supervisor) HandleFailure(
	_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any,
) {
	failure := reason.(panicInfo)
	s.system.mu.RLock()
	failedActor := s.system.actorsByPID[child.Id]
	s.system.mu.RUnlock()
	if failedActor == nil {
		return
	}
	s.system.log.Error("actor panicked and will restart",
		"actor", failedActor.runner.Address, "panic", failure.reason, "stack", string(failure.stack))
	if s.system.onRestart != nil {
		s.system.onRestart(failedActor.runner.Address.Kind)
	}
	failedActor.runner.HandleCrash(failure.reason, func(backOff messages.Duration) {
		time.AfterFunc(backOff, func() { parent.RestartChildren(child) })
	})
}
