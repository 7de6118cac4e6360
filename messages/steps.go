package messages

import (
	"cmp"
	"math"
	"slices"
)

// StepID numbers the steps of a job from 1, so that zero can denote a container's main process.
type StepID uint32

// MaxRanksPerContainer bounds the ranks of one step in one container, because the keeper holds descriptors for each.
const MaxRanksPerContainer = 1024

// GetNumber returns the step number that is displayed to users, which counts from 0.
func (id StepID) GetNumber() int32 { return int32(id - 1) }

// GetContainerID implements ContainerRequest.
func (m *StartStep) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *StartStep) NewEmptyResponse() Message {
	return Fail(CodeConflict, "cannot start a step in %s: its node is simulated", m.Container)
}

// GetContainerID implements ContainerRequest.
func (m *SignalStep) GetContainerID() ContainerID { return m.Container }

// NewEmptyResponse implements ContainerRequest.
func (m *SignalStep) NewEmptyResponse() Message { return &Done{} }

// Check validates the fields that all containers of a step have in common.
func (m *StartStep) Check() error {
	switch {
	case len(m.Command) == 0 || m.Command[0] == "":
		return Invalid("the step has no command; pass one after --")
	case m.RankCount < 1:
		return Invalid("the step has no ranks; list at least one")
	case m.RankCount > MaxPMIRanks:
		return Invalid("the step has %d ranks; use at most %d", m.RankCount, MaxPMIRanks)
	case m.Terminal != nil && m.RankCount > 1:
		return Invalid("the step has a terminal and %d ranks; a terminal requires exactly one rank", m.RankCount)
	}
	process := Process{Command: m.Command, Env: m.Env, Dir: m.Dir}
	return cmp.Or(process.Check(), m.Terminal.Check())
}

// CheckRanks validates the ranks of the request's container.
func (m *StartStep) CheckRanks() error {
	if len(m.Ranks) == 0 || len(m.Ranks) > MaxRanksPerContainer {
		return Invalid("the step has %d ranks in %s; expected 1 to %d", len(m.Ranks), m.Container, MaxRanksPerContainer)
	}
	for _, rank := range m.Ranks {
		paths := []string{rank.StdinPath, rank.StdoutPath, rank.StderrPath}
		switch {
		case rank.Rank < 0 || int32(rank.Rank) >= m.RankCount:
			return Invalid("rank is %d; it must be between 0 and %d", rank.Rank, m.RankCount-1)
		case slices.ContainsFunc(paths, hasNUL):
			return Invalid("a path of rank %d has a NUL byte; remove it", rank.Rank)
		case rank.AttachStdin && rank.StdinPath != "":
			return Invalid("rank %d has both attach_stdin and stdin_path; set only one of them", rank.Rank)
		case m.Terminal != nil && cmp.Or(paths...) != "":
			return Invalid("rank %d has a terminal and the path %.200q; omit the path", rank.Rank, cmp.Or(paths...))
		}
		process := Process{Env: rank.Env}
		if err := process.Check(); err != nil {
			return err
		}
	}
	return nil
}

// Check validates the size. s may be nil.
func (s *WindowSize) Check() error {
	if s == nil {
		return nil
	}
	return cmp.Or(
		checkRange("the terminal's row count", int(s.Rows), math.MaxUint16),
		checkRange("the terminal's column count", int(s.Columns), math.MaxUint16),
	)
}
