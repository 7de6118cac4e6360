//go:build linux

package pmi

import (
	"slices"
	"strconv"
	"strings"
)

const descriptorPrefix = "PMI_FD="

// openMPIGuard makes an Open MPI program fail unless mpirun started it. Open MPI does not use this protocol, so each
// rank would run as a job of its own. Only such a singleton opens the variable's file, and its error shows the path.
const openMPIGuard = "OMPI_MCA_ess_singleton_server=" +
	"file:/Heddle cannot connect the ranks of an Open MPI program: start it with mpirun"

// RemoveInheritedVariables deletes from env the variables of another rank's session, such as a submitter's.
func RemoveInheritedVariables(env []string) []string {
	return slices.DeleteFunc(env, func(entry string) bool {
		return strings.HasPrefix(entry, descriptorPrefix) || entry == openMPIGuard
	})
}

// AddVariables returns env with the variables of a rank whose socket is descriptor. The last entry with a name must
// take precedence, so that env can override openMPIGuard.
func (m Member) AddVariables(env []string, descriptor int) []string {
	return slices.Concat([]string{openMPIGuard}, env, []string{
		descriptorPrefix + strconv.Itoa(descriptor),
		"PMI_RANK=" + strconv.Itoa(int(m.Rank)),
		"PMI_SIZE=" + strconv.Itoa(int(m.Group.RankCount)),
	})
}
