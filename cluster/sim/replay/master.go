package replay

import (
	"slices"
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxIndividualAsks is the maximum number of pending tasks in a stage for which each task has its own ask, listing all
// its hosts. With more pending tasks, the stage has one shared ask that lists only each task's first host; listing all
// three hosts could grant one task a container on each host.
const maxIndividualAsks = 100

// masterState simulates a MapReduce application master. It is unmanaged, and so uses no cluster capacity.
type masterState struct {
	stages      []*stageState
	cursor      uint64
	isScheduled bool
}

type stageState struct {
	*trace.Stage
	// key is the key of the stage's shared ask. The individual asks use the subsequent keys.
	key messages.AskKey
	// pendingTasks and tasksByHost may also contain tasks that have started since they were added.
	pendingTasks                 []*taskState
	tasksByHost                  map[int][]*taskState
	individualTasks              []*taskState
	pendingCount, remainingCount int
	isStarted, hasStaleAsks      bool
}

type taskState struct {
	*trace.Task
	stage     *stageState
	isPending bool
}

func newMaster(job *trace.Job) *masterState {
	m := &masterState{}
	for i := range job.Stages {
		tasks := job.Stages[i].Tasks
		key := messages.AskKey(i * (maxIndividualAsks + 1))
		m.stages = append(m.stages, &stageState{Stage: &job.Stages[i], key: key, remainingCount: len(tasks)})
	}
	return m
}

func (r *replayer) getNodeIndex(host trace.Host) int { return int(host % trace.Host(r.cluster.Nodes)) }

func (r *replayer) enqueueTask(t *taskState) {
	s := t.stage
	t.isPending, s.pendingCount, s.pendingTasks, s.hasStaleAsks = true, s.pendingCount+1, append(s.pendingTasks, t), true
	if len(t.Hosts) > 0 {
		firstHostIndex := r.getNodeIndex(t.Hosts[0])
		s.tasksByHost[firstHostIndex] = append(s.tasksByHost[firstHostIndex], t)
	}
}

// scheduleMaster schedules j's master to run once the simulation is idle.
func (r *replayer) scheduleMaster(j *jobState) {
	if !j.master.isScheduled {
		j.master.isScheduled, r.dueMasters = true, append(r.dueMasters, j)
	}
}

// runMaster updates the cursor and asks of j's master, or finishes j if no task remains.
func (r *replayer) runMaster(j *jobState) {
	m := j.master
	m.isScheduled = false
	if j.remainingTaskCount == 0 {
		r.sendRequest(j.id.Address(), &messages.Allocate{FinalState: messages.Succeeded})
		m.stages = nil
		return
	}
	for hasUpdates := j.startTime != 0; hasUpdates; {
		allocation, ok := r.sendRequest(j.id.Address(), &messages.Allocate{Cursor: m.cursor}).(*messages.Allocation)
		hasUpdates = ok && allocation.Cursor != m.cursor
		if hasUpdates {
			m.cursor = allocation.Cursor
		}
	}
	request := messages.Allocate{Cursor: m.cursor}
	for i, s := range m.stages {
		if s.WaitsForPrevious && slices.ContainsFunc(m.stages[:i],
			func(earlierStage *stageState) bool { return earlierStage.remainingCount > 0 }) {
			break
		}
		if !s.isStarted {
			s.isStarted, s.tasksByHost = true, map[int][]*taskState{}
			for i := range s.Tasks {
				r.enqueueTask(&taskState{Task: &s.Tasks[i], stage: s})
			}
		}
		if s.hasStaleAsks {
			request.Asks = append(request.Asks, r.buildAsks(s)...)
		}
	}
	response := r.sendRequest(j.id.Address(), &request)
	if failure, isRejected := response.(*messages.Failure); isRejected {
		j.failureReason = failure.Message
	}
}

// buildAsks returns the asks that replace all current asks of s.
func (r *replayer) buildAsks(s *stageState) []messages.WorkerAsk {
	s.hasStaleAsks = false
	// A preempted task appears in s.pendingTasks twice.
	isListed := make(map[*taskState]bool, s.pendingCount)
	s.pendingTasks = slices.DeleteFunc(s.pendingTasks, func(t *taskState) bool {
		shouldDrop := !t.isPending || isListed[t]
		isListed[t] = true
		return shouldDrop
	})
	asks := make([]messages.WorkerAsk, 1+len(s.individualTasks))
	appendAsk := func(slot int, tasks []*taskState, maxHostsPerTask int) {
		key, counts := s.key+messages.AskKey(slot), map[int]int32{}
		worker := messages.WorkerAsk{
			Command: []string{strconv.Itoa(int(key))},
			Ask:     messages.Ask{Key: key, Size: s.Size, ContainerCount: int32(len(tasks)), ImplyRacks: true},
		}
		var hosts []int
		for _, t := range tasks {
			for _, host := range t.Hosts[:min(maxHostsPerTask, len(t.Hosts))] {
				hosts = append(hosts, r.getNodeIndex(host))
				counts[r.getNodeIndex(host)]++
			}
		}
		slices.Sort(hosts)
		for _, host := range slices.Compact(hosts) {
			if len(worker.Ask.Hosts) < messages.MaxListLength {
				preference := messages.LocalityPreference{Name: string(r.nodeNames[host]), ContainerCount: counts[host]}
				worker.Ask.Hosts = append(worker.Ask.Hosts, preference)
			}
		}
		asks = append(asks, worker)
	}
	for slot := range asks {
		// An ask without a command is withdrawn, unless a later ask has the same key.
		asks[slot].Ask.Key = s.key + messages.AskKey(slot)
	}
	s.individualTasks = nil
	if s.pendingCount > maxIndividualAsks || len(s.Tasks[0].Hosts) == 0 {
		appendAsk(0, s.pendingTasks, 1)
		return asks
	}
	s.individualTasks = slices.Clone(s.pendingTasks)
	for i := range s.individualTasks {
		appendAsk(1+i, s.individualTasks[i:i+1], messages.MaxListLength)
	}
	return asks
}

func popPendingTask(tasks *[]*taskState) *taskState {
	for len(*tasks) > 0 {
		firstTask := (*tasks)[0]
		*tasks = (*tasks)[1:]
		if firstTask.isPending {
			return firstTask
		}
	}
	return nil
}

// assignTask selects the task for process. In order of preference, it is the task of the process's individual ask, a
// task whose input is on the process's node, or any pending task.
func (r *replayer) assignTask(j *jobState, process *sim.Task) (t *taskState) {
	key, _ := strconv.Atoi(process.Process.Command[0])
	s, slot, nodeIndex := j.master.stages[key/(maxIndividualAsks+1)], key%(maxIndividualAsks+1), r.nodeIndices[process.Machine.Name()]
	if slot > 0 && slot <= len(s.individualTasks) && s.individualTasks[slot-1].isPending {
		t = s.individualTasks[slot-1]
	} else if localTasks := s.tasksByHost[nodeIndex]; localTasks != nil {
		t = popPendingTask(&localTasks)
		s.tasksByHost[nodeIndex] = localTasks
	}
	if t == nil {
		t = popPendingTask(&s.pendingTasks)
		if t == nil {
			return nil
		}
		s.hasStaleAsks = s.hasStaleAsks || len(t.Hosts) > 0 // The shared ask still counts this task at its preferred host.
	}
	t.isPending, s.pendingCount = false, s.pendingCount-1
	needsIndividualAsks := s.pendingCount == maxIndividualAsks && len(t.Hosts) > 0 && s.individualTasks == nil
	s.hasStaleAsks = s.hasStaleAsks || needsIndividualAsks
	if s.hasStaleAsks {
		r.scheduleMaster(j)
	}
	if len(t.Hosts) > 0 {
		j.localityTaskCount++
		nodesPerRack := r.cluster.NodesPerRack
		isInSameRack := func(h trace.Host) bool { return r.getNodeIndex(h)/nodesPerRack == nodeIndex/nodesPerRack }
		if slices.ContainsFunc(t.Hosts, func(h trace.Host) bool { return r.getNodeIndex(h) == nodeIndex }) {
			j.hostLocalCount++
		} else if slices.ContainsFunc(t.Hosts, isInSameRack) {
			j.rackLocalCount++
		}
	}
	return t
}

// handleTaskEnd handles the end of t's container. Unless isFinal is set, t is requested again.
func (r *replayer) handleTaskEnd(j *jobState, t *taskState, isFinal bool) {
	if isFinal {
		t.stage.remainingCount--
	} else {
		r.enqueueTask(t)
	}
	if !isFinal || t.stage.remainingCount == 0 {
		r.scheduleMaster(j)
	}
}
