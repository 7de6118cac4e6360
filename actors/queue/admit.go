package queue

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxQueues is the queue count at which placement rules stop creating queues.
const maxQueues = 20_000

// placement is the chain of queues from root to a job's leaf, and the subset that must be created first.
type placement struct {
	chain         []messages.Queue
	createdQueues []messages.Queue
}

func (p *placement) getLeaf() *messages.Queue { return &p.chain[len(p.chain)-1] }

// placeJob evaluates the placement rules in order. After a rule has matched the requested queue, later rules may place
// the job only in that queue or its descendants, so that a mistyped name is reported and not silently redirected.
func (t *tree) placeJob(caller *messages.Caller, requestedQueue messages.QueuePath) (placement, error) {
	var requiredAncestor messages.QueuePath
	for i := range t.config.Rules {
		rule := &t.config.Rules[i]
		audience := messages.Access{AllowsEveryone: len(rule.Users)+len(rule.Groups) == 0, Users: rule.Users,
			Groups: rule.Groups}
		if !audience.Allows(caller) {
			continue
		}
		if rule.Kind == messages.RuleReject && requiredAncestor != "" {
			break
		}
		if rule.Kind == messages.RuleReject {
			return placement{}, messages.Fail(messages.CodeForbidden,
				"the placement rules reject this job of user %s; pass --queue with an accessible queue, "+
					"or ask an admin", caller.User)
		}
		for _, path := range t.listCandidatePaths(rule, caller, requestedQueue) {
			if requiredAncestor != "" && !path.IsWithin(requiredAncestor) {
				continue
			}
			if t.isLeaf(path) {
				return placement{chain: t.getChain(path)}, nil
			}
			if createdQueues := t.buildMissingQueues(path); rule.MayCreateQueue && createdQueues != nil &&
				len(t.config.Queues) < maxQueues {
				return placement{chain: append(t.getChain(createdQueues[0].Path.Parent()), createdQueues...),
					createdQueues: createdQueues}, nil
			}
		}
		if requestedQueue != "" && rule.Kind == messages.RuleSpecified {
			requiredAncestor = t.resolvePath(requestedQueue)
		}
	}
	return placement{}, t.newNotLeafError(requestedQueue, "set --queue to")
}

func (t *tree) listCandidatePaths(
	rule *messages.Rule, caller *messages.Caller, requestedQueue messages.QueuePath,
) []messages.QueuePath {
	if rule.Kind == messages.RuleSpecified {
		if requestedQueue == "" {
			return nil
		}
		return []messages.QueuePath{t.resolvePath(requestedQueue)}
	}
	groups := []messages.GroupName{""}
	switch {
	case strings.Contains(rule.Queue, "{secondary_group}"):
		groups = caller.Groups[min(1, len(caller.Groups)):]
	case strings.Contains(rule.Queue, "{primary_group}") && len(caller.Groups) == 0:
		return nil
	}
	if !strings.Contains(rule.Queue, "{") {
		return []messages.QueuePath{t.resolvePath(messages.QueuePath(rule.Queue))}
	}
	var primaryGroup messages.GroupName
	if len(caller.Groups) > 0 {
		primaryGroup = caller.Groups[0]
	}
	var paths []messages.QueuePath
	for _, group := range groups {
		replacer := strings.NewReplacer(
			"{user}", escapeDots(caller.User), "{primary_group}", escapeDots(primaryGroup), "{secondary_group}",
			escapeDots(group))
		paths = append(paths, t.resolvePath(messages.QueuePath(replacer.Replace(rule.Queue))))
	}
	return paths
}

// escapeDots replaces the dots in name, as YARN does, so that it is a single component of a queue path.
func escapeDots[N ~string](name N) string { return strings.ReplaceAll(string(name), ".", "_dot_") }

// resolvePath returns the full form of path. A unique leaf name resolves to that leaf, as in YARN's Capacity
// Scheduler.
func (t *tree) resolvePath(path messages.QueuePath) messages.QueuePath {
	if t.findQueue(path.GetFullPath()) == nil {
		requiredAncestor := t.config.FindLeavesNamed(path)
		if len(requiredAncestor) == 1 {
			return requiredAncestor[0]
		}
	}
	return path.GetFullPath()
}

// newNotLeafError returns the error for a requested path that is not a leaf queue. instruction says how the caller's
// command selects a queue.
func (t *tree) newNotLeafError(requestedQueue messages.QueuePath, instruction string) error {
	if err := t.config.CheckUnambiguousName(requestedQueue); err != nil {
		return err
	}
	leaves := t.listLeaves()
	choices := instruction + " one of " + messages.FormatList(leaves[:min(messages.ListedQueues, len(leaves))])
	if len(leaves) > messages.ListedQueues {
		choices += ", or another from `heddle queue list`"
	}
	switch {
	case requestedQueue == "":
		return messages.Invalid("the job specifies no queue, and no placement rule matches it; %s", choices)
	case t.findQueue(requestedQueue.GetFullPath()) != nil:
		return messages.Invalid("queue %q is a parent queue and accepts no jobs; %s", requestedQueue.GetFullPath(), choices)
	}
	return messages.Invalid("unknown queue %q; %s", requestedQueue.GetFullPath(), choices)
}

func checkOpen(chain []messages.Queue) error {
	if index := slices.IndexFunc(chain, func(q messages.Queue) bool { return q.IsClosed }); index >= 0 {
		return messages.Fail(messages.CodeConflict,
			"queue %q is closed to new jobs; use another queue, or ask an admin to run `heddle queue open %s`",
			chain[index].Path, chain[index].Path)
	}
	return nil
}

func checkAccess(chain []messages.Queue, caller *messages.Caller) error {
	if !caller.MaySubmit(chain) {
		return messages.Fail(messages.CodeForbidden,
			"%s may not submit to queue %q; use another queue, or ask an admin to add you to its submit list",
			caller.User, chain[len(chain)-1].Path)
	}
	return checkOpen(chain)
}

// admitJob validates and places the job in m, and fills the unset fields of m.Spec with the queue's defaults.
func (t *tree) admitJob(m *messages.Submit) (placement, error) {
	spec := &m.Spec
	if err := spec.Check(); err != nil {
		return placement{}, err
	}
	// A trigger's notifications were checked when it was stored. Its runs start even if a channel was removed since.
	if spec.Trigger == "" {
		if err := t.config.CheckNotifications(spec.Notifications, m.Caller.User); err != nil {
			return placement{}, err
		}
	}
	target, err := t.placeJob(&m.Caller, spec.Queue)
	if err != nil {
		return target, err
	}
	leaf := target.getLeaf()
	spec.Queue, spec.Partition = leaf.Path, cmp.Or(spec.Partition, leaf.DefaultPartition)
	if !leaf.MayUse(spec.Partition) {
		return target, messages.Fail(messages.CodeForbidden,
			"queue %q has no access to %s; use another queue or partition", leaf.Path, spec.Partition.Describe())
	}
	if err := cmp.Or(checkAccess(target.chain, &m.Caller), setTimeout(&spec.Process, leaf), t.setSize(spec, leaf)); err != nil {
		return target, err
	}
	if spec.IsGang {
		return target, messages.CheckQueueLimits(target.chain, spec.Partition, "the gang", spec.Size.Times(int64(spec.TaskCount())))
	}
	return target, messages.CheckQueueLimits(target.chain, spec.Partition, "each task", spec.Size)
}

func (t *tree) setSize(spec *messages.JobSpec, leaf *messages.Queue) (err error) {
	spec.Process.EnforceMem = spec.Process.EnforceMem || spec.Size.Mem == 0 && leaf.DefaultSize.Mem != 0
	valueOrDefault := func(value, fallback int64) int64 { return cmp.Or(value, fallback) }
	globalDefault := messages.Resources{CPU: messages.DefaultCPU, Mem: messages.DefaultMem}
	size := spec.Size.Combine(leaf.DefaultSize, valueOrDefault).Combine(globalDefault, valueOrDefault)
	spec.Size, err = t.config.Allocation.Normalize(size)
	return err
}

func setTimeout(process *messages.Process, leaf *messages.Queue) error {
	process.Timeout = cmp.Or(process.Timeout, leaf.DefaultTimeout, leaf.MaxTimeout)
	if leaf.MaxTimeout > 0 && process.Timeout > leaf.MaxTimeout {
		return messages.Invalid("--timeout is %s, but queue %q allows at most %s; lower it, or use another queue",
			messages.FormatDuration(process.Timeout), leaf.Path, messages.FormatDuration(leaf.MaxTimeout))
	}
	if process.Timeout == messages.Never {
		process.Timeout = 0
	}
	return nil
}
