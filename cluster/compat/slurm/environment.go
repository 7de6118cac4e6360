package slurm

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

// jobVariablePrefixes match the variables that describe a job or a step. A new job does not inherit them.
const jobVariablePrefixes = `SLURM_ARRAY_ SLURM_CLUSTER_NAME SLURM_CPUS_ SLURM_DISTRIBUTION SLURM_EXPORT_ENV
	SLURM_GPUS SLURM_GTIDS SLURM_JOB SLURM_LOCALID SLURM_MEM_PER_ SLURM_NNODES SLURM_NODE SLURM_NPROCS SLURM_NTASKS
	SLURM_OPEN_MODE SLURM_OVERCOMMIT SLURM_PROCID SLURM_RESTART_COUNT SLURM_STEP SLURM_SUBMIT_ SLURM_TASK_PID
	SLURM_TASKS_PER_NODE SLURMD_NODENAME PMI_`

// nodeVariablePrefixes match the variables that a node sets for each of its tasks.
const nodeVariablePrefixes = `HEDDLE_ CUDA_VISIBLE_DEVICES`

func removeVariables(environment launch.Environment, prefixList string) {
	maps.DeleteFunc(environment, newPrefixMatcher(prefixList))
}

// newPrefixMatcher returns a predicate for the variables whose names begin with any word of prefixList.
func newPrefixMatcher(prefixList string) func(name, value string) bool {
	prefixes := strings.Fields(prefixList)
	return func(name, _ string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
}

// exportEnvironment returns the variables that specification, the argument of --export, selects from source. SLURM_*
// variables are always selected.
func exportEnvironment(source launch.Environment, specification string) (launch.Environment, error) {
	elements := splitExportList(cmp.Or(specification, "ALL"))
	isKeyword := func(keyword string) func(string) bool {
		return func(element string) bool { return strings.EqualFold(element, keyword) }
	}
	if slices.ContainsFunc(elements, isKeyword("NONE")) && len(elements) > 1 {
		return nil, errors.New("--export=NONE cannot be combined with variables; omit NONE")
	}
	exportsAll := slices.ContainsFunc(elements, isKeyword("ALL"))
	environment := launch.Environment{}
	for name, value := range source {
		if exportsAll || strings.HasPrefix(name, "SLURM_") {
			environment[name] = value
		}
	}
	for _, element := range elements {
		name, value, hasValue := strings.Cut(element, "=")
		if !hasValue {
			value, hasValue = source[name]
		}
		if hasValue && name != "" {
			environment[name] = value
		}
	}
	return environment, nil
}

// splitExportList splits listText at the commas that are outside quotes.
func splitExportList(listText string) []string {
	var elements []string
	var openQuote byte
	start := 0
	for index, character := range []byte(listText) {
		switch {
		case character == openQuote:
			openQuote = 0
		case openQuote != 0:
		case character == '"' || character == '\'':
			openQuote = character
		case character == ',':
			elements = append(elements, listText[start:index])
			start = index + 1
		}
	}
	return append(elements, listText[start:])
}

// describeRequest returns the SLURM_* variables that are known before job starts.
func describeRequest(r *request, job *client.Job, size shape) launch.Environment {
	submitHost, _ := os.Hostname() // The variable is omitted if the name is unknown.
	variables := launch.Environment{}
	for name, value := range map[string]string{
		"SLURM_CLUSTER_NAME": clusterName, "SLURM_SUBMIT_DIR": job.SubmitDir, "SLURM_SUBMIT_HOST": submitHost,
		"SLURM_JOB_NAME":       job.Name,
		"SLURM_JOB_QOS":        cmp.Or(r.settings.Get("qos"), defaultQOS),
		"SLURM_JOB_PARTITION":  cmp.Or(job.Tags[tagPartition], job.Partition, defaultPartition),
		"SLURM_TASKS_PER_NODE": syntax.FormatCounts(distributeEvenly(size.taskCount, size.nodeCount)),
	} {
		variables.SetUnlessEmpty(name, value)
	}
	for name, option := range map[string]string{
		"JOB_ACCOUNT": "account", "JOB_DEPENDENCY": "dependency", "CPUS_PER_TASK": "cpus-per-task",
		"CPUS_PER_GPU": "cpus-per-gpu", "NTASKS_PER_NODE": "ntasks-per-node", "NTASKS_PER_GPU": "ntasks-per-gpu",
		"NTASKS_PER_CORE": "ntasks-per-core", "NTASKS_PER_SOCKET": "ntasks-per-socket", "GPUS": "gpus",
		"GPUS_PER_NODE": "gpus-per-node", "GPUS_PER_TASK": "gpus-per-task", "DISTRIBUTION": "distribution",
		"EXPORT_ENV": "export", "OPEN_MODE": "open-mode",
	} {
		variables.SetUnlessEmpty("SLURM_"+name, r.settings.Get(option))
	}
	if r.taskCount+r.tasksPerNode+r.tasksPerGPU > 0 {
		variables.SetNumber(size.taskCount, "SLURM_NTASKS", "SLURM_NPROCS")
	}
	if r.settings.Has("overcommit") {
		variables["SLURM_OVERCOMMIT"] = "1"
	}
	memoryUnits := map[string]string{"mem": "NODE", "mem-per-cpu": "CPU", "mem-per-gpu": "GPU"}
	if unit, isSet := memoryUnits[r.memoryOption]; isSet {
		variables["SLURM_MEM_PER_"+unit] = strconv.FormatInt(int64(r.memory), 10)
	}
	if indices := r.array.Indices; indices != nil {
		variables.SetNumber(len(indices), "SLURM_ARRAY_TASK_COUNT")
		variables.SetNumber(int(indices[0]), "SLURM_ARRAY_TASK_MIN")
		variables.SetNumber(int(indices[len(indices)-1]), "SLURM_ARRAY_TASK_MAX")
		variables.SetNumber(int(r.array.GetStep()), "SLURM_ARRAY_TASK_STEP")
	}
	return variables
}
