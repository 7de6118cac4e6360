package messages

import (
	"fmt"
	"strings"
)

// The documented limits of triggers.
const (
	MaxTriggers = 1_000_000
	// MaxTriggersPerUser does not apply to triggers that an admin creates.
	MaxTriggersPerUser = 10_000
	DefaultKeptRuns    = 200
	MaxKeptRuns        = 10_000
)

// DeletedTriggerMarker marks the address of an actor that monitors a deleted trigger's jobs. The marker is invalid in a
// trigger name.
const DeletedTriggerMarker = "#"

// IsDeletedTriggerMonitor reports whether the address is that of a deleted trigger's monitor.
func (a Address) IsDeletedTriggerMonitor() bool {
	return a.Kind == KindTrigger && strings.Contains(a.Name, DeletedTriggerMarker)
}

// ownerSeparator joins a trigger's short name, which its owner chose, and that owner. The result is the cluster-wide
// name of a trigger whose short name was in use by another user at its creation. It is invalid in a short name.
const ownerSeparator = ":"

// Qualify returns the cluster-wide name for owner's trigger with the short name n, if another user's trigger is named n.
func (n TriggerName) Qualify(owner UserName) TriggerName {
	return n + ownerSeparator + TriggerName(owner)
}

// GetShortName returns the name that the trigger's owner chose, which is the one that users see.
func (n TriggerName) GetShortName() TriggerName {
	shortName, _, _ := strings.Cut(string(n), ownerSeparator)
	return TriggerName(shortName)
}

// RunNumber numbers the records of a trigger from 1.
type RunNumber uint64

// Overlap is a trigger's policy for a due time at which an earlier run has not ended.
type Overlap string

// The overlap policies.
const (
	OverlapSkip    Overlap = "skip"
	OverlapQueue   Overlap = "queue"
	OverlapAllow   Overlap = "allow"
	OverlapReplace Overlap = "replace"
)

// Misfire is a trigger's policy for due times that passed while no server was active.
type Misfire string

// The misfire policies.
const (
	MisfireOnce Misfire = "once"
	MisfireAll  Misfire = "all"
	MisfireSkip Misfire = "skip"
)

// Stage is the lifecycle state of a trigger's run.
type Stage uint32

// The values of Stage. Their numbers are stored.
const (
	StageWaiting    Stage = iota + 1 // The run is waiting for an earlier run to end.
	StageSubmitting                  // The run's job may or may not exist yet.
	StageSubmitted
	StageEnded
	StageSkipped
)

// IsOpen reports whether the stage is not terminal.
func (s Stage) IsOpen() bool { return s < StageEnded }

// GetOutcome returns the state of the run's job, or "skipped".
func (r *Run) GetOutcome() string {
	if r.Stage == StageSkipped {
		return "skipped"
	}
	return max(r.State, Pending).String()
}

// GetCaller returns the identity that made the request.
func (m *ShowTrigger) GetCaller() *Caller { return &m.Caller }

// GetCaller returns the identity that made the request.
func (m *ListRuns) GetCaller() *Caller { return &m.Caller }

// GetCaller returns the identity that made the request.
func (m *UpdateTrigger) GetCaller() *Caller { return &m.Caller }

// GetCaller returns the identity that made the request.
func (m *PauseTrigger) GetCaller() *Caller { return &m.Caller }

// GetCaller returns the identity that made the request.
func (m *FireTrigger) GetCaller() *Caller { return &m.Caller }

// GetCaller returns the identity that made the request.
func (m *DeleteTrigger) GetCaller() *Caller { return &m.Caller }

// JobKey returns the idempotency key of the run's job. The run number, which comes last, distinguishes the nodes,
// and the creation time distinguishes a deleted trigger of the same name.
func (r *Run) JobKey(trigger TriggerName, creationTime Time) string {
	return fmt.Sprintf("%s@%s/%x#%d", trigger, r.DueTime, int64(creationTime), r.Number)
}

// IsPinnedRun reports whether the job is a trigger's run that may use only the node in PreferredHosts.
func (s *JobSpec) IsPinnedRun() bool {
	return s.Trigger != "" && s.HasStrictLocality && len(s.PreferredHosts) == 1 && len(s.PreferredRacks) == 0
}
