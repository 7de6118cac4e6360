package slurm

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
	"github.com/heddle-scheduler/heddle/messages"
)

const batchStepName = "batch"

// unmeasuredFields are the usage statistics that Heddle does not collect. They are empty, as in a Slurm cluster that
// has no accounting plugin.
const unmeasuredFields = `AveCPUFreq AveDiskRead AveDiskWrite AvePages AveVMSize ConsumedEnergy
	MaxDiskRead MaxDiskWrite MaxPages MaxVMSize SystemCPU UserCPU`

// listSacctFields returns the fields of sacct. memoryUnit is the letter of --units, or empty.
func listSacctFields(memoryUnit string) []table.Field[*jobRecord] {
	newField := table.NewAccountingField[*jobRecord]
	// newJobField returns a field that is empty in the row of a step.
	newJobField := func(names string, width int, format func(*jobRecord) string) table.Field[*jobRecord] {
		return newField(names, width, func(r *jobRecord) string {
			if r.isBatchStep {
				return ""
			}
			return format(r)
		})
	}
	newTagField := func(name string, width int, key string) table.Field[*jobRecord] {
		return newJobField(name, width, func(r *jobRecord) string { return r.app.Tags[key] })
	}
	// newMeasuredField returns a field that only an ended batch step has. That step has one task.
	newMeasuredField := func(name string, format func(client.Task) string) table.Field[*jobRecord] {
		return newField(name, 10, func(r *jobRecord) string {
			if !r.isBatchStep || !r.state.hasEnded() {
				return ""
			}
			return format(r.getFirstTask())
		})
	}
	formatPeakMemory := func(task client.Task) string {
		return formatMemoryInUnit(task.PeakMemMiB, cmp.Or(memoryUnit, "K"))
	}
	formatTaskCPUTime := func(task client.Task) string {
		return syntax.FormatDuration(time.Duration(task.CPUSeconds) * time.Second)
	}
	formatCPUCount := func(r *jobRecord) string { return strconv.Itoa(r.getCPUCount()) }
	formatNodeCount := func(r *jobRecord) string { return strconv.Itoa(r.getNodeCount()) }
	fields := []table.Field[*jobRecord]{
		newField("JobID", -12, func(r *jobRecord) string { return r.formatID() + r.getStepSuffix() }),
		newField("JobIDRaw", -12, func(r *jobRecord) string { return r.formatNumericID() + r.getStepSuffix() }),
		newField("JobName", 10, func(r *jobRecord) string {
			return cmp.Or(strings.Trim(r.getStepSuffix(), "."), r.app.Name)
		}),
		newField("State", 10, (*jobRecord).formatAccountingState),
		newField("ExitCode", 8, (*jobRecord).formatExitCode),
		newJobField("DerivedExitCode", 15, newConstantFormat[*jobRecord]("0:0")),
		newJobField("Reason", 22, (*jobRecord).getReason),
		newJobField("User", 9, (*jobRecord).getUser),
		newJobField("UID", 6, func(r *jobRecord) string { return r.lookUpAccount().Uid }),
		newJobField("Group", 9, (*jobRecord).lookUpGroupName),
		newJobField("GID", 6, func(r *jobRecord) string { return r.lookUpAccount().Gid }),
		newField("Account", 10, (*jobRecord).getAccount),
		newJobField("Partition", 10, (*jobRecord).getPartition),
		newJobField("QOS", 10, (*jobRecord).getQOS),
		newJobField("Priority", 10, (*jobRecord).formatPriority),
		newField("Cluster", 10, newConstantFormat[*jobRecord](clusterName)),
		newField("NodeList", 15, func(r *jobRecord) string { return cmp.Or(r.formatNodes(), "None assigned") }),
		newField("NNodes", 8, formatNodeCount), newField("AllocNodes", 10, formatNodeCount),
		newField("ReqNodes", 8, formatNodeCount),
		newField("AllocCPUS", 10, formatCPUCount), newField("NCPUS", 10, formatCPUCount),
		newField("ReqCPUS", 8, formatCPUCount),
		newField("NTasks", 8, func(r *jobRecord) string { return map[bool]string{true: "1"}[r.isBatchStep] }),
		newField("AllocTRES", 10, (*jobRecord).formatTRES), newJobField("ReqTRES", 10, (*jobRecord).formatTRES),
		newJobField("ReqMem", 10, func(r *jobRecord) string {
			return formatMemoryInUnit(r.app.TaskResources.MemMiB*int64(r.getNodeCount()), memoryUnit)
		}),
		newMeasuredField("MaxRSS", formatPeakMemory), newMeasuredField("AveRSS", formatPeakMemory),
		newMeasuredField("MinCPU", formatTaskCPUTime), newMeasuredField("AveCPU", formatTaskCPUTime),
		newField("TotalCPU", 10, func(r *jobRecord) string { return syntax.FormatCPUTime(r.getUsedCPUTime()) }),
		newField("Submit", 19, func(r *jobRecord) string { return formatTime(&r.app.Submitted, "") }),
		newField("Eligible", 19, func(r *jobRecord) string {
			return formatTime(cmp.Or(r.app.Begin, &r.app.Submitted), "")
		}),
		newField("Start", 19, func(r *jobRecord) string { return formatTime(r.getOutcome().Started, "Unknown") }),
		newField("End", 19, (*jobRecord).formatEndTime),
		newField("Elapsed", 10, func(r *jobRecord) string { return syntax.FormatDuration(r.getElapsedTime()) }),
		newField("ElapsedRaw", 10, func(r *jobRecord) string {
			return formatMultiple(r.getElapsedTime(), time.Second)
		}),
		newField("CPUTime", 10, func(r *jobRecord) string { return syntax.FormatDuration(r.getCPUTime()) }),
		newField("CPUTimeRAW", 10, func(r *jobRecord) string { return formatMultiple(r.getCPUTime(), time.Second) }),
		newJobField("Timelimit", 10, func(r *jobRecord) string { return syntax.FormatDuration(r.getTimeLimit()) }),
		newJobField("TimelimitRaw", 12, func(r *jobRecord) string {
			return formatMultiple(r.getTimeLimit(), time.Minute)
		}),
		newJobField("WorkDir", 20, func(r *jobRecord) string { return r.getLaunchSpec().Directory }),
		newTagField("Comment", 14, tagComment), newTagField("Constraints", 19, tagConstraint),
		newTagField("WCKey", 10, tagWCKey),
	}
	for name := range strings.FieldsSeq(unmeasuredFields) {
		fields = append(fields, newField(name, max(10, len(name)), newConstantFormat[*jobRecord]("")))
	}
	return fields
}

func (r *jobRecord) getStepSuffix() string {
	if r.isBatchStep {
		return "." + batchStepName
	}
	return ""
}

func (r *jobRecord) formatAccountingState() string {
	wasStopped := r.state == stateTimeout || r.state == statePreempted || r.state == stateNodeFail
	if r.isBatchStep && wasStopped {
		return stateCancelled.name
	}
	return r.state.name
}

func (r *jobRecord) formatEndTime() string {
	if !r.state.hasEnded() {
		return "Unknown"
	}
	return formatTime(r.getOutcome().Ended, "Unknown")
}

func (r *jobRecord) getCPUTime() time.Duration {
	return r.getElapsedTime() * time.Duration(r.getCPUCount())
}

// getUsedCPUTime returns the measured CPU time of the record's latest run.
func (r *jobRecord) getUsedCPUTime() time.Duration {
	seconds := r.getFirstTask().CPUSeconds
	if r.indices == nil && !r.isBatchStep {
		seconds = 0
		for _, task := range r.loader.getTasks(r.app) {
			seconds += task.CPUSeconds
		}
	}
	return time.Duration(seconds * float64(time.Second))
}

func formatMultiple(duration, unit time.Duration) string {
	if duration == syntax.Unlimited {
		return syntax.FormatDuration(duration)
	}
	return strconv.FormatInt(int64(duration/unit), 10)
}

// formatMemoryInUnit formats sizeMiB in unit, which is a letter from K to P, or empty for the largest exact unit.
func formatMemoryInUnit(sizeMiB int64, unit string) string {
	if unit == "" {
		return syntax.FormatMemory(messages.MiB(sizeMiB))
	}
	size := math.Ldexp(float64(sizeMiB), 10-10*strings.Index("KMGTP", unit))
	return strings.TrimSuffix(fmt.Sprintf("%.2f", size), ".00") + unit
}
