package application

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// targetChainDuration is the expected duration of a chain. It is well below messages.ChainWindow, so that few
	// successors expire.
	targetChainDuration = 200 * time.Millisecond
	maxChainLength      = 64
	// minChainSampleCount is the number of allocations that must have ended before a job grants successors.
	minChainSampleCount = 16
)

// chain lists the live containers of one chain; see messages.ChainWindow. The first holds the allocation.
type chain struct {
	members []*container
	// length counts the ended members too, except those that ended before the last checkpoint that was loaded.
	length int
}

// joinChain appends c to its chain, if it has one.
func (t *containerTable) joinChain(c *container) {
	if c.Chain == 0 {
		return
	}
	if t.chains[c.Chain] == nil {
		setMapEntry(&t.chains, c.Chain, &chain{})
	}
	ch := t.chains[c.Chain]
	ch.members, ch.length = append(ch.members, c), ch.length+1
	if len(ch.members) > 1 {
		c.isWaiting = true
		t.waitingCount++
	}
}

// leaveChain removes c from its chain, if it has one. It returns the successor that inherits c's allocation, or nil.
func (t *containerTable) leaveChain(c *container) (successor *container) {
	ch := t.chains[c.Chain]
	if ch == nil {
		return nil
	}
	index := slices.Index(ch.members, c)
	ch.members = slices.Delete(ch.members, index, index+1)
	if len(ch.members) == 0 {
		delete(t.chains, c.Chain)
		return nil
	}
	t.waitingCount--
	if c.isWaiting {
		return nil
	}
	successor = ch.members[0]
	successor.isWaiting = false
	t.addToIndexes(successor)
	return successor
}

// hasSuccessors reports whether other containers share the allocation of c.
func (t *containerTable) hasSuccessors(c *container) bool {
	ch := t.chains[c.Chain]
	return ch != nil && len(ch.members) > 1
}

// countAllocations returns the number of containers that hold resources.
func (t *containerTable) countAllocations() int { return t.countContainers() - t.waitingCount }

func (c *container) isSuccessor() bool { return c.Chain != 0 && c.Chain != c.Serial }

// chainEstimator estimates how long each task occupies its allocation, including the delays in the server and the node.
type chainEstimator struct {
	taskDuration messages.Duration
	sampleCount  int
}

// addSample rises to a longer duration at once, and decays slowly.
func (e *chainEstimator) addSample(taskDuration messages.Duration) {
	e.taskDuration = max(taskDuration, (3*e.taskDuration+taskDuration)/4)
	e.sampleCount++
}

func (e *chainEstimator) getChainLength() int {
	if e.sampleCount < minChainSampleCount || e.taskDuration <= 0 {
		return 1
	}
	return int(min(max(1, targetChainDuration/e.taskDuration), maxChainLength))
}

// sampleTaskDuration updates the estimate with the result of c, before the result is recorded.
func (a *App) sampleTaskDuration(now messages.Time, c *container, result *messages.Result) {
	length := 1
	if ch := a.liveContainers.chains[c.Chain]; ch != nil {
		if c != ch.members[len(ch.members)-1] {
			return
		}
		length = ch.length
	}
	if result.ContinuesChain() {
		a.chainEstimator.addSample(now.Sub(c.grantTime) / messages.Duration(length))
	} else if c.isSuccessor() {
		a.chainEstimator.addSample(targetChainDuration)
	}
}

// allowsChains reports whether the tasks of spec are interchangeable on a node, and can run again if the node is lost
// before it reports whether they started. A successor runs before the application knows, so it must not be a task that
// calls the API about itself: its step, requeue or signal would be rejected.
func allowsChains(spec *messages.JobSpec) bool {
	isPlainArray := !spec.IsGang && !spec.HasMaster && !spec.Process.AttachOutput
	mayCallAPI := spec.Process.NeedsJobToken || spec.IsAllocation
	return isPlainArray && !mayCallAPI && !spec.FailsOnLoss() && spec.MaxPerNode == 0 && spec.Size.GPU == 0 &&
		!spec.IsExclusive
}

// appendSuccessors makes each of grants the first container of a chain, if the job's tasks are short. The chains take
// at most half of the remaining tasks, so that the last tasks are spread over all allocations.
func (a *App) appendSuccessors(grants []messages.Grant) []messages.Grant {
	grantCount := len(grants)
	remainingCount := int(a.tasks.countStartableTasks()) - grantCount
	allocationCount := a.liveContainers.countAllocations() + grantCount
	successorCount := min(a.chainEstimator.getChainLength()-1, remainingCount/(2*allocationCount))
	if successorCount <= 0 || !allowsChains(a.getSpec()) {
		return grants
	}
	for index := range grantCount {
		grants[index].Chain = grants[index].Serial
		successor := grants[index]
		for range successorCount {
			successor.Serial = grants[len(grants)-1].Serial + 1
			grants = append(grants, successor)
		}
	}
	return grants
}
