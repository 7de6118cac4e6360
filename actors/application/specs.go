package application

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxInlineBytes is the size of the largest process that is sent inline with every batch of containers. A larger
// process becomes a shared spec, which a link fetches when its node lacks it.
const maxInlineBytes = 4 << 10

// buildEnvironment returns the job's environment with the variables that all its tasks have in common.
func (j *job) buildEnvironment() []string {
	spec := j.getSpec()
	return append(slices.Clip(spec.Process.Env), "HEDDLE_TASK_COUNT="+strconv.Itoa(int(spec.TaskCount())))
}

// getJobSpec returns the shared spec of the job's process, or the zero value if the process is sent inline.
func (j *job) getJobSpec() messages.SharedSpec {
	if spec := j.getSpec(); j.sharedSpec.Process == nil && (spec.IsGang || spec.Process.ProtoSize() > maxInlineBytes) {
		sharedProcess := &messages.Process{}
		sharedProcess.SetSharedFields(&spec.Process)
		sharedProcess.Env, sharedProcess.PMIGroup = j.buildEnvironment(), j.buildGangGroup()
		if spec.IsGang {
			sharedProcess.ListVariables = j.buildGangVariables()
		}
		j.sharedSpec = messages.NewSharedSpec(j.getID(), sharedProcess)
	}
	return j.sharedSpec
}

// buildInlineProcess returns the part of the job's process that is not in its shared spec.
func (j *job) buildInlineProcess() messages.Process {
	process := j.getSpec().Process
	if j.getJobSpec().Process != nil {
		process.SetSharedFields(&messages.Process{})
	} else {
		process.Env = j.buildEnvironment()
	}
	return process
}

// sendSpecs responds to the FetchSpecs request m from link.
func (j *job) sendSpecs(link messages.Address, m *messages.FetchSpecs, effects *actors.Effects) {
	var response messages.FetchedSpecs
	jobSpec := j.getJobSpec()
	for _, key := range m.Keys {
		if worker := j.workerSpecs.liveSpecs[key.Digest]; worker != nil {
			response.Specs = append(response.Specs, worker.SharedSpec)
		} else if key == jobSpec.Key {
			response.Specs = append(response.Specs, jobSpec)
		}
	}
	effects.Send(link, &response)
}

// getShellCommand returns the line of the commands file for task. An empty line becomes one space, because an empty
// ShellCommand means that the task has no shell command.
func (j *job) getShellCommand(task messages.TaskIndex) string {
	return cmp.Or(j.getSpec().Commands[task], " ")
}
