package application

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxRetainedAttempts is the maximum number of attempts in a task's record. The oldest are discarded first.
const maxRetainedAttempts = 10

// taskTable stores the tasks that have been granted at least once. The ungranted tasks are stored as ranges, so they
// need no per-task memory.
type taskTable struct {
	// list is in order of first grant. The position of a gang's or a master's task equals its index.
	list []messages.Task
	// positions locates the tasks whose position in list differs from their index.
	positions    map[messages.TaskIndex]int32
	highestIndex messages.TaskIndex
	indices      indexSpace
	counts       *messages.Counts
	// declaredCount is the task count of the job's specification. It excludes a master's workers.
	declaredCount int32
	// readyTasks and delayed contain the pending tasks of list that have no container. Tasks in ready can start now;
	// tasks in delayed are in back-off.
	readyTasks   btree.Set[messages.TaskIndex]
	delayedTasks delayHeap
	// unblockedTasks contains the ungranted tasks that are not cancelled and wait for no prerequisite.
	unblockedTasks ordinalSet
	unblockedCount int32
	// endedTasks lists the tasks that have ended since the last TaskOutcomes. It is filled only while isWatched is set.
	endedTasks []messages.TaskIndex
	isWatched  bool
}

type delayedTask struct {
	earliestStartTime messages.Time
	task              messages.TaskIndex
}

// delayHeap is a min-heap by earliestStartTime. An entry is stale if its task's EarliestStartTime has changed since it
// was pushed.
type delayHeap []delayedTask

func (d delayHeap) Len() int           { return len(d) }
func (d delayHeap) Less(i, j int) bool { return d[i].earliestStartTime < d[j].earliestStartTime }
func (d delayHeap) Swap(i, j int)      { d[i], d[j] = d[j], d[i] }
func (d *delayHeap) Push(entry any)    { *d = append(*d, entry.(delayedTask)) }
func (d *delayHeap) Pop() any {
	lastTask := (*d)[len(*d)-1]
	*d = (*d)[:len(*d)-1]
	return lastTask
}

func getLastAttempt(task *messages.Task) *messages.TaskAttempt {
	if len(task.Attempts) == 0 {
		return nil
	}
	return &task.Attempts[len(task.Attempts)-1]
}

func hasContainer(task *messages.Task) bool {
	attempt := getLastAttempt(task)
	return attempt != nil && attempt.Result == nil
}

func (t *taskTable) loadTasks(list []messages.Task, state *messages.AppState) {
	*t = taskTable{
		list: list, counts: &state.Summary.Counts, declaredCount: state.Spec.TaskCount(),
		indices: newIndexSpace(state.Spec.Array),
	}
	for position := range list {
		task := &list[position]
		t.recordPosition(task.Index, position)
		if task.State == messages.Pending && !hasContainer(task) {
			t.requeueTask(task.Index, task.EarliestStartTime)
		}
	}
	t.rebuildUnblockedTasks(state.TaskControl)
}

func (t *taskTable) recordPosition(index messages.TaskIndex, position int) {
	t.highestIndex = max(t.highestIndex, index)
	if int(index) != position {
		setMapEntry(&t.positions, index, int32(position))
	}
}

// findTask returns the task with index, or nil if it has never been granted.
func (t *taskTable) findTask(index messages.TaskIndex) *messages.Task {
	if index >= 0 && int(index) < len(t.list) && t.list[index].Index == index {
		return &t.list[index]
	}
	if position, found := t.positions[index]; found {
		return &t.list[position]
	}
	return nil
}

// findOrdinal returns the ordinal of index, and whether the job declares a task with that index.
func (t *taskTable) findOrdinal(index messages.TaskIndex) (ordinal messages.TaskOrdinal, isDeclared bool) {
	ordinal, isExact := t.indices.searchOrdinal(index)
	return ordinal, isExact && int32(ordinal) < t.declaredCount
}

func (t *taskTable) isFirstTask(index messages.TaskIndex) bool { return index == t.indices.getIndex(0) }

// listByIndex returns the granted tasks in order of index. The caller must not modify them.
func (t *taskTable) listByIndex() []messages.Task {
	compareIndices := func(a, b messages.Task) int { return cmp.Compare(a.Index, b.Index) }
	if len(t.positions) == 0 || slices.IsSortedFunc(t.list, compareIndices) {
		return t.list
	}
	return slices.SortedFunc(slices.Values(t.list), compareIndices)
}

// listUngrantedTasks returns the declared tasks that are not in list.
func (t *taskTable) listUngrantedTasks() ordinalSet {
	tasks := newFullOrdinalSet(t.declaredCount)
	for position := range t.list {
		ordinal, _ := t.indices.searchOrdinal(t.list[position].Index)
		tasks = tasks.removeOrdinal(ordinal)
	}
	return tasks
}

// rebuildUnblockedTasks derives unblockedTasks from list and from control, which may be nil.
func (t *taskTable) rebuildUnblockedTasks(control *messages.TaskControl) {
	tasks := t.listUngrantedTasks()
	if control != nil {
		tasks = tasks.subtractSet(control.UserCancelledTasks).subtractSet(control.DependencyCancelledTasks)
		for _, dependency := range control.Dependencies {
			tasks = tasks.subtractSet(dependency.BlockedTasks)
		}
	}
	t.unblockedTasks, t.unblockedCount = tasks, tasks.countOrdinals()
}

// removeUnblockedTask removes ordinal from unblockedTasks, if it is a member.
func (t *taskTable) removeUnblockedTask(ordinal messages.TaskOrdinal) {
	if t.unblockedTasks.containsOrdinal(ordinal) {
		t.unblockedTasks = t.unblockedTasks.removeOrdinal(ordinal)
		t.unblockedCount--
	}
}

func (t *taskTable) countUngrantedTasks() int32 { return max(0, t.declaredCount-int32(len(t.list))) }

// countStartableTasks returns the number of tasks that can be granted now.
func (t *taskTable) countStartableTasks() int32 { return t.unblockedCount + int32(t.readyTasks.Len()) }

// selectNextTasks returns the task indices for the next count grants: requeued tasks first, lowest index first.
func (t *taskTable) selectNextTasks(count int) []messages.TaskIndex {
	indices := make([]messages.TaskIndex, 0, count)
	t.readyTasks.Scan(func(index messages.TaskIndex) bool {
		indices = append(indices, index)
		return len(indices) < count
	})
	for ordinal := range t.unblockedTasks.iterateOrdinals() {
		if len(indices) == count {
			break
		}
		indices = append(indices, t.indices.getIndex(ordinal))
	}
	// The remaining grants are a master's workers.
	for index := messages.TaskIndex(max(len(t.list), int(t.declaredCount))); len(indices) < count; index++ {
		indices = append(indices, index)
	}
	return indices
}

// preallocateTasks grows the capacity of list geometrically for grantCount grants, but not beyond declaredCount.
func (t *taskTable) preallocateTasks(grantCount int) {
	if newTaskCount := min(grantCount, int(t.countUngrantedTasks())); newTaskCount > cap(t.list)-len(t.list) {
		t.list = slices.Grow(t.list, min(max(newTaskCount, 3*len(t.list)), int(t.countUngrantedTasks())))
	}
}

// acquireTask removes the task at index from ready and returns it. It appends the task to list on its first grant.
func (t *taskTable) acquireTask(index messages.TaskIndex, key messages.AskKey) *messages.Task {
	if task := t.findTask(index); task != nil {
		t.readyTasks.Delete(index)
		task.EarliestStartTime = 0
		return task
	}
	if ordinal, isDeclared := t.findOrdinal(index); isDeclared {
		t.removeUnblockedTask(ordinal)
	} else {
		t.counts.Pending++
	}
	t.recordPosition(index, len(t.list))
	t.list = append(t.list, messages.Task{Index: index, State: messages.Pending, Key: key})
	return &t.list[len(t.list)-1]
}

func (t *taskTable) setState(index messages.TaskIndex, state messages.State) {
	task := t.findTask(index)
	*t.counts.CounterFor(task.State)--
	*t.counts.CounterFor(state)++
	task.State = state
	if state.IsEnded() {
		t.recordEnd(index)
	}
}

func (t *taskTable) recordEnd(index messages.TaskIndex) {
	if t.isWatched {
		t.endedTasks = append(t.endedTasks, index)
	}
}

func (t *taskTable) requeueTask(index messages.TaskIndex, earliestStartTime messages.Time) {
	t.setState(index, messages.Pending)
	t.findTask(index).EarliestStartTime = earliestStartTime
	if earliestStartTime == 0 {
		t.readyTasks.Insert(index)
	} else {
		heap.Push(&t.delayedTasks, delayedTask{earliestStartTime, index})
	}
}

// promoteDelayedTasks moves the tasks whose back-off has expired to ready. It returns the next expiry, or zero.
func (t *taskTable) promoteDelayedTasks(now messages.Time) messages.Time {
	for len(t.delayedTasks) > 0 {
		earliestTask := t.delayedTasks[0]
		isCurrent := t.findTask(earliestTask.task).EarliestStartTime == earliestTask.earliestStartTime
		if isCurrent && earliestTask.earliestStartTime > now {
			return earliestTask.earliestStartTime
		}
		heap.Pop(&t.delayedTasks)
		if isCurrent {
			t.readyTasks.Insert(earliestTask.task)
		}
	}
	return 0
}

func (t *taskTable) cancelPendingTasks() {
	for i := range t.list {
		if task := &t.list[i]; task.State == messages.Pending {
			t.setState(task.Index, messages.Cancelled)
			task.EarliestStartTime = 0
		}
	}
	t.readyTasks, t.delayedTasks = btree.Set[messages.TaskIndex]{}, nil
	t.counts.Pending, t.counts.Cancelled = 0, t.counts.Cancelled+t.counts.Pending
}

// restoreUngrantedTasks undoes the cancellation of the tasks that are not in list.
func (t *taskTable) restoreUngrantedTasks() {
	cancelledCount := t.counts.Cancelled
	for i := range t.list {
		if t.list[i].State == messages.Cancelled {
			cancelledCount--
		}
	}
	t.counts.Pending, t.counts.Cancelled = t.counts.Pending+cancelledCount, t.counts.Cancelled-cancelledCount
}
