package messages

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The numbers of the constants in this file are stored, so new values are appended.

// State is the lifecycle state of a job or a task.
type State uint32

// The values of State.
const (
	Pending State = iota + 1
	Running
	Succeeded
	Failed
	Cancelled
)

var stateNames = []string{"", "pending", "running", "succeeded", "failed", "cancelled"}

func (s State) String() string { return getEnumName(stateNames, s) }

// IsEnded reports whether the state is terminal.
func (s State) IsEnded() bool { return s >= Succeeded }

// ParseState is the inverse of String.
func ParseState(stateName string) (State, error) {
	index := slices.Index(stateNames, strings.ToLower(stateName))
	if index < 0 {
		return 0, Invalid("%q is not a state; use one of %s", stateName, strings.Join(stateNames[1:], ", "))
	}
	return State(index), nil
}

// CounterFor returns a pointer to the counter for state s.
func (c *Counts) CounterFor(s State) *int32 {
	return [...]*int32{Pending: &c.Pending, Running: &c.Running, Succeeded: &c.Succeeded, Failed: &c.Failed, Cancelled: &c.Cancelled}[s]
}

// GetTotalCount returns the sum over all states.
func (c Counts) GetTotalCount() int32 {
	return c.Pending + c.Running + c.Succeeded + c.Failed + c.Cancelled
}

// Cause is the reason why a task ended.
type Cause uint32

// The values of Cause.
const (
	CauseExit Cause = iota + 1
	CauseSignal
	CauseTimeout
	CauseOutOfMemory
	CauseLaunchFailed
	CauseCancelled
	CauseDependency
	CausePreempted
	CauseDrained
	CauseLost
	// CauseMissingDirectory replaces CauseExit for a task that has a Result.KeptDirectory.
	CauseMissingDirectory
	// CauseUnfinished replaces CauseExit for a master that exited with code 0 despite MasterRegistration.RequiresFinish.
	CauseUnfinished
	// CauseRequeued replaces the cause of an attempt that a user has requeued.
	CauseRequeued
	// CauseImage means that the image is missing, inaccessible, invalid or for another platform. It fails the job.
	CauseImage
)

var causeNames = []string{
	"", "exit", "signal", "timeout", "out_of_memory", "launch_failed", "cancelled", "dependency", "preempted", "drained", "lost",
	"missing_directory", "unfinished", "requeued", "image",
}

func (c Cause) String() string { return getEnumName(causeNames, c) }

// Succeeded reports whether the process exited by itself with code 0.
func (r *Result) Succeeded() bool { return r.Cause == CauseExit && r.ExitCode == 0 }

// RestoresAsk reports whether the result returns a worker's grant to its ask, because the node rejected the container
// or lost it before its launch. r may be nil.
func (r *Result) RestoresAsk() bool { return r != nil && r.IsRejected && r.Cause == 0 }

// Locality is the level at which a container's node matches its ask's preferences. Lower values are closer matches.
type Locality uint32

// The levels of locality.
const (
	OnHost Locality = iota + 1
	OnRack
	Anywhere
)

var localityNames = []string{"", "host", "rack", "any"}

func (l Locality) String() string { return getEnumName(localityNames, l) }

// DesiredState is the state that an application requests for a container.
type DesiredState uint32

// The values of DesiredState.
const (
	DesiredRunning DesiredState = iota
	DesiredHeld                 // Allocate the resources, but do not start the process.
	DesiredStopped
)

// Phase is a container's observed state on its node.
type Phase uint32

// The values of Phase.
const (
	PhaseHeld Phase = iota + 1
	PhaseRunning
	PhaseEnded
)

// Action is the type of a Decision.
type Action uint32

// The values of Action.
const (
	ActionGrant Action = iota
	ActionReserve
	ActionUnreserve
	ActionMark
	ActionUnmark
	ActionPreempt
	// ActionEvict stops a container for an advance reservation.
	ActionEvict
)

// NodeState is the user-facing state of a node.
type NodeState string

// The states of a node.
const (
	NodeReady     NodeState = "ready"
	NodeDraining  NodeState = "draining"
	NodeDrained   NodeState = "drained"
	NodeUnhealthy NodeState = "unhealthy"
	NodeLost      NodeState = "lost"
)

// OnLost is the policy for a task whose node is lost.
type OnLost string

// The values of OnLost. The default is LostFail for a trigger's run, and LostRerun otherwise.
const (
	LostRerun OnLost = "rerun"
	LostFail  OnLost = "fail"
)

// ReasonCode classifies the reason why a job is pending.
type ReasonCode string

// EventKind classifies an event.
type EventKind string

// The event kinds that notify commands can subscribe to. Other kinds are defined where they are emitted.
const (
	EventFailed   EventKind = "failed"
	EventSkipped  EventKind = "skipped"
	EventLate     EventKind = "late"
	EventNodeLost EventKind = "node_lost"
)

// Code classifies a Failure.
type Code string

// The values of Code.
const (
	CodeInvalid     Code = "invalid"
	CodeNotFound    Code = "not_found"
	CodeForbidden   Code = "forbidden"
	CodeConflict    Code = "conflict"
	CodeLimit       Code = "limit"
	CodeUnavailable Code = "unavailable"
	// CodeEnded means that the job's actor has retired, and the job is in the history.
	CodeEnded Code = "ended"
)

// Fail returns a Failure with a formatted message.
func Fail(code Code, format string, args ...any) *Failure {
	return &Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid returns a Failure with CodeInvalid.
func Invalid(format string, args ...any) *Failure { return Fail(CodeInvalid, format, args...) }

func (f *Failure) Error() string { return f.Message }

func getEnumName[E ~uint32](names []string, value E) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("unknown(%d)", uint32(value))
}

// AsFailure returns the Failure that err wraps, or else a new Failure with CodeInvalid.
func AsFailure(err error) *Failure {
	if failure, found := errors.AsType[*Failure](err); found {
		return &Failure{Code: failure.Code, Message: err.Error()}
	}
	return Invalid("%v", err)
}
