package slurm

import (
	"cmp"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
)

func listSqueueFields() []table.Field[*jobRecord] {
	newField, newConstant := table.NewField[*jobRecord], newConstantFormat[*jobRecord]
	newTagFormat := func(key string) func(*jobRecord) string {
		return func(r *jobRecord) string { return replaceEmptyWithNull(r.app.Tags[key]) }
	}
	return []table.Field[*jobRecord]{
		newField('i', "JobArrayID", "JOBID", (*jobRecord).formatID),
		newField('A', "JobID", "JOBID", (*jobRecord).formatNumericID),
		newField('F', "ArrayJobID", "ARRAY_JOB_ID", func(r *jobRecord) string { return r.id.String() }),
		newField('K', "ArrayTaskID", "ARRAY_TASK_ID", (*jobRecord).formatIndices),
		newField('j', "Name", "NAME", (*jobRecord).getName),
		newField('u', "UserName", "USER", (*jobRecord).getUser),
		newField('U', "UserID", "UID", func(r *jobRecord) string { return r.lookUpAccount().Uid }),
		newField('g', "GroupName", "GROUP", (*jobRecord).lookUpGroupName),
		newField('G', "GroupID", "GROUP", func(r *jobRecord) string { return r.lookUpAccount().Gid }),
		newField('a', "Account", "ACCOUNT", (*jobRecord).getAccount),
		newField('P', "Partition", "PARTITION", (*jobRecord).getPartition),
		newField('q', "QOS", "QOS", (*jobRecord).getQOS),
		newField('T', "State", "STATE", func(r *jobRecord) string { return r.state.name }),
		newField('t', "StateCompact", "ST", func(r *jobRecord) string { return r.state.code }),
		newField('r', "Reason", "REASON", (*jobRecord).getReason),
		newField('R', "ReasonList", "NODELIST(REASON)", (*jobRecord).formatNodesOrReason),
		newField('N', "NodeList Nodes", "NODELIST", (*jobRecord).formatNodes),
		newField('B', "BatchHost", "EXEC_HOST", func(r *jobRecord) string { return cmp.Or(r.getBatchHost(), "n/a") }),
		newField('n', "ReqNodes", "REQ_NODES", (*jobRecord).formatRequiredNodes),
		newField('x', "ExcNodes", "EXC_NODES", (*jobRecord).formatExcludedNodes),
		newField('Y', "SchedNodes", "SCHEDNODES", newConstant("(null)")),
		newField('D', "NumNodes", "NODES", func(r *jobRecord) string { return strconv.Itoa(r.getNodeCount()) }),
		newField('C', "NumCPUs", "CPUS", func(r *jobRecord) string { return strconv.Itoa(r.getCPUCount()) }),
		newField('c', "MinCpus", "MIN_CPUS", (*jobRecord).formatCPUsPerTask),
		newField(0, "cpus-per-task", "CPUS_PER_TASK", (*jobRecord).formatCPUsPerTask),
		newField(0, "NumTasks", "TASKS", (*jobRecord).formatTaskCount),
		newField('m', "MinMemory", "MIN_MEMORY", (*jobRecord).formatNodeMemory),
		newField('d', "MinTmpDisk", "MIN_TMP_DISK", newConstant("0")),
		newField(0, "tres-alloc tres", "TRES_ALLOC", (*jobRecord).formatTRES),
		newField('b', "tres-per-node gres", "TRES_PER_NODE", func(r *jobRecord) string {
			return cmp.Or(formatGRES(r.app.TaskResources, "gres:"), "N/A")
		}),
		newField('M', "TimeUsed", "TIME", func(r *jobRecord) string {
			return syntax.FormatShortDuration(r.getElapsedTime())
		}),
		newField('l', "TimeLimit", "TIME_LIMIT", func(r *jobRecord) string {
			return syntax.FormatShortDuration(r.getTimeLimit())
		}),
		newField('L', "TimeLeft", "TIME_LEFT", (*jobRecord).formatTimeLeft),
		newField('V', "SubmitTime", "SUBMIT_TIME", func(r *jobRecord) string {
			return formatTime(&r.app.Submitted, "")
		}),
		newField('S', "StartTime", "START_TIME", func(r *jobRecord) string {
			return formatTime(r.getExpectedStart(), "N/A")
		}),
		newField('e', "EndTime", "END_TIME", func(r *jobRecord) string {
			return formatTime(r.getExpectedEnd(), "N/A")
		}),
		newField('Q', "PriorityLong", "PRIORITY", (*jobRecord).formatPriority),
		newField('p', "Priority", "PRIORITY", (*jobRecord).formatPriority),
		newField('y', "Nice", "NICE", func(r *jobRecord) string { return strconv.Itoa(-int(r.app.Priority)) }),
		newField('E', "Dependency", "DEPENDENCY", (*jobRecord).formatDependency),
		newField('f', "Feature", "FEATURES", newTagFormat(tagConstraint)),
		newField('k', "Comment", "COMMENT", newTagFormat(tagComment)),
		newField('w', "WCKey", "WCKEY", newTagFormat(tagWCKey)),
		newField('v', "Reservation", "RESERVATION", func(r *jobRecord) string {
			return replaceEmptyWithNull(r.loader.getDetail(r.app).Job.Reservation)
		}),
		newField('W', "Licenses", "LICENSES", newConstant("(null)")),
		newField('h', "OverSubscribe", "OVER_SUBSCRIBE", (*jobRecord).formatOversubscribe),
		newField('o', "Command", "COMMAND", (*jobRecord).formatCommand),
		newField('Z', "WorkDir", "WORK_DIR", func(r *jobRecord) string { return r.getLaunchSpec().Directory }),
		newField(0, "STDOUT", "STDOUT", (*jobRecord).formatStdoutPath),
		newField(0, "STDERR", "STDERR", (*jobRecord).formatStderrPath),
		newField(0, "STDIN", "STDIN", (*jobRecord).formatStdinPath),
		newField(0, "RestartCnt", "RESTART_COUNT", (*jobRecord).formatRestartCount),
		newField(0, "Cluster", "CLUSTER", newConstant(clusterName)),
	}
}

func (r *jobRecord) formatNodesOrReason() string {
	if r.state == stateRunning || r.state == stateCompleted || r.state == stateCancelled {
		return r.formatNodes()
	}
	return "(" + r.getReason() + ")"
}

func (r *jobRecord) formatTimeLeft() string {
	timeLeft := r.getTimeLimit()
	if timeLeft != syntax.Unlimited {
		timeLeft -= r.getElapsedTime()
	}
	return syntax.FormatShortDuration(timeLeft)
}

// getExpectedStart returns the start time, or for a pending job an estimate, or nil.
func (r *jobRecord) getExpectedStart() *time.Time {
	if r.state != statePending {
		return r.getOutcome().Started
	}
	return cmp.Or(r.loader.startEstimates[r.app.ID], r.app.Begin)
}

func (r *jobRecord) formatPriority() string { return strconv.Itoa(int(r.app.Priority)) }

func (r *jobRecord) formatDependency() string {
	dependencies := r.app.Tags[tagDependency]
	if r.state != statePending || dependencies == "" {
		return replaceEmptyWithNull("")
	}
	if r.app.WaitReason != client.ReasonDependency {
		return dependencies
	}
	return strings.ReplaceAll(dependencies, ",", "(unfulfilled),") + "(unfulfilled)"
}

func (r *jobRecord) formatOversubscribe() string {
	if r.app.Exclusive {
		return "NO"
	}
	return "OK"
}

func (r *jobRecord) formatRequiredNodes() string {
	if r.app.Tags[tagConstraint] != "" {
		return ""
	}
	return hostlist.CompressHosts(r.loader.getDetail(r.app).Job.PreferHosts)
}

func (r *jobRecord) formatExcludedNodes() string {
	return hostlist.CompressHosts(r.loader.getDetail(r.app).Job.AvoidHosts)
}

func (r *jobRecord) formatRestartCount() string {
	return strconv.Itoa(int(max(0, r.getFirstTask().Attempts-1)))
}

func (r *jobRecord) formatCommand() string    { return replaceEmptyWithNull(r.getLaunchSpec().ScriptPath) }
func (r *jobRecord) formatStdinPath() string  { return r.expandPath(r.getLaunchSpec().Stdin) }
func (r *jobRecord) formatStdoutPath() string { return r.expandPath(r.getLaunchSpec().Stdout) }

func (r *jobRecord) formatStderrPath() string {
	spec := r.getLaunchSpec()
	return r.expandPath(cmp.Or(spec.Stderr, spec.Stdout))
}

// lookUpAccount returns the local account that has the name of the job's owner, or else that of nobody.
func (r *jobRecord) lookUpAccount() *user.User {
	const nobodyID = "65534"
	if r.loader.accounts[r.app.User] == nil {
		account, err := user.Lookup(r.app.User)
		if err != nil {
			account = &user.User{Uid: nobodyID, Gid: nobodyID}
		}
		r.loader.accounts[r.app.User] = account
	}
	return r.loader.accounts[r.app.User]
}

func (r *jobRecord) lookUpGroupName() string {
	groupID := r.lookUpAccount().Gid
	if group, err := user.LookupGroupId(groupID); err == nil {
		return group.Name
	}
	return groupID
}
