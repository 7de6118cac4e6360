package application

import (
	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// specMemoryDivisor limits the live jobs' specifications to 1/8 of the server's memory. The journal, its snapshots and
// the garbage collector multiply the specifications' memory usage.
const specMemoryDivisor = 8

// taskBytes is the estimated memory of a task that has started: its record, and its copies in the journal.
const taskBytes = 1 << 10

// checkTaskMemory rejects a number of tasks in one job whose records alone would exhaust the server's memory.
func checkTaskMemory(cluster *actors.Cluster, taskCount int) error {
	if limit := cluster.MemoryBytes / taskBytes; limit > 0 && int64(taskCount) > limit {
		return messages.Fail(messages.CodeLimit, "the job would have %d tasks (limit %d, set by the server's %d MiB of memory); "+
			"use fewer, longer tasks, or increase the server's memory", taskCount, limit, cluster.MemoryBytes>>20)
	}
	return nil
}

// maxSmallJobTasks is the task count up to which a job is exempt from checkLiveTaskMemory, so that large arrays do not
// block other submissions. The limit on the number of live jobs bounds the exempt tasks.
const maxSmallJobTasks = 16

// checkLiveTaskMemory rejects a job whose task records, with those of the live jobs, would exhaust the server's memory.
func (p *Parent) checkLiveTaskMemory(taskCount int64) error {
	limit, total := p.cluster.MemoryBytes/taskBytes, p.liveTaskCount+taskCount
	if limit == 0 || total <= limit || taskCount <= maxSmallJobTasks {
		return nil
	}
	return messages.Fail(messages.CodeLimit,
		"the live jobs would have %d tasks in total (limit %d, set by the server's %d MiB of memory); "+
			"retry after other jobs end, or increase the server's memory", total, limit, p.cluster.MemoryBytes>>20)
}

// checkSpecMemory rejects a job with too many tasks, or one that would raise the memory of the live jobs'
// specifications above its limit.
func (p *Parent) checkSpecMemory(user messages.UserName, spec *messages.JobSpec) error {
	if err := checkTaskMemory(p.cluster, int(spec.TaskCount())); err != nil {
		return err
	}
	if err := p.checkLiveTaskMemory(int64(spec.TaskCount())); err != nil {
		return err
	}
	var addedBytes actors.SpecUsage
	addedBytes.Add(user, spec.EstimateMemory())
	return p.specUsage.CheckAddition(&addedBytes, p.cluster.MemoryBytes/specMemoryDivisor, "live jobs")
}
