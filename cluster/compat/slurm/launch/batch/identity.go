package batch

import (
	"path/filepath"
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

// noArrayIndex is the value of %a outside an array.
const noArrayIndex = "4294967294"

// Identity identifies one process of a job. It provides the values of file name patterns.
type Identity struct {
	Job syntax.JobID
	// ArrayIndex is nil outside an array.
	ArrayIndex          *syntax.ArrayIndex
	JobName, User, Node string
	// Step is empty for the batch script.
	Step            string
	NodeIndex, Rank int
}

// GetNumericID returns the value of SLURM_JOB_ID.
func (i Identity) GetNumericID() syntax.JobID {
	if i.ArrayIndex == nil {
		return i.Job
	}
	return i.Job.GetElementID(*i.ArrayIndex)
}

// ExpandPath expands a file name pattern, and resolves the result against directory.
func (i Identity) ExpandPath(directory, pattern string) string {
	id := i.GetNumericID().String()
	values := map[byte]string{
		'A': i.Job.String(), 'a': noArrayIndex, 'j': id, 'J': id, 's': "batch", 'N': i.Node, 'u': i.User,
		'x': i.JobName, 'n': strconv.Itoa(i.NodeIndex), 't': strconv.Itoa(i.Rank),
	}
	if i.ArrayIndex != nil {
		values['a'] = strconv.Itoa(int(*i.ArrayIndex))
	}
	if i.Step != "" {
		values['s'], values['J'] = i.Step, id+"."+i.Step
	}
	path := syntax.ExpandPattern(pattern, values)
	if filepath.IsAbs(path) {
		return path
	}
	return directory + "/" + path
}
