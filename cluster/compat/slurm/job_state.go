package slurm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// jobState is a Slurm job state, in its long and compact forms.
type jobState struct{ name, code string }

var (
	statePending     = jobState{"PENDING", "PD"}
	stateRunning     = jobState{"RUNNING", "R"}
	stateCompleted   = jobState{"COMPLETED", "CD"}
	stateCancelled   = jobState{"CANCELLED", "CA"}
	stateFailed      = jobState{"FAILED", "F"}
	stateTimeout     = jobState{"TIMEOUT", "TO"}
	stateNodeFail    = jobState{"NODE_FAIL", "NF"}
	statePreempted   = jobState{"PREEMPTED", "PR"}
	stateOutOfMemory = jobState{"OUT_OF_MEMORY", "OOM"}
)

// listJobStates returns the states that a filter may name. No job is ever in those that have no variable.
func listJobStates() []jobState {
	return []jobState{
		statePending, stateRunning, stateCompleted, stateCancelled, stateFailed, stateTimeout, stateNodeFail,
		statePreempted, stateOutOfMemory,
		{"BOOT_FAIL", "BF"}, {"COMPLETING", "CG"}, {"CONFIGURING", "CF"}, {"DEADLINE", "DL"}, {"REQUEUED", "RQ"},
		{"REQUEUE_FED", "RF"}, {"REQUEUE_HOLD", "RH"}, {"RESIZING", "RS"}, {"RESV_DEL_HOLD", "RD"}, {"REVOKED", "RV"},
		{"SIGNALING", "SI"}, {"SPECIAL_EXIT", "SE"}, {"STAGE_OUT", "SO"}, {"STOPPED", "ST"}, {"SUSPENDED", "S"},
	}
}

func convertState(state client.State, cause client.Cause) jobState {
	switch state {
	case client.Pending:
		return statePending
	case client.Running:
		return stateRunning
	case client.Succeeded:
		return stateCompleted
	case client.Cancelled:
		return stateCancelled
	}
	switch cause {
	case client.CauseTimeout:
		return stateTimeout
	case client.CauseOutOfMemory:
		return stateOutOfMemory
	case client.CauseLost, client.CauseDrained:
		return stateNodeFail
	case client.CausePreempted:
		return statePreempted
	case client.CauseCancelled, client.CauseDependency:
		return stateCancelled
	}
	return stateFailed
}

func (s jobState) hasEnded() bool { return s != statePending && s != stateRunning }

// parseStates parses states in either form and either case. "all" means every state.
func parseStates(names []string) ([]jobState, error) {
	knownStates := listJobStates()
	var states []jobState
	for _, name := range names {
		upperName := strings.ToUpper(name)
		if upperName == "ALL" {
			return knownStates, nil
		}
		isNamed := func(state jobState) bool { return state.name == upperName || state.code == upperName }
		index := slices.IndexFunc(knownStates, isNamed)
		if index < 0 {
			return nil, fmt.Errorf("invalid job state %.100q; expected a state such as PENDING, R or all", name)
		}
		states = append(states, knownStates[index])
	}
	return states, nil
}
