package queue

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// tree is the effective configuration: the declared queues, the dynamically created queues and the closed-state
// overrides.
type tree struct {
	config      messages.Config
	indexByPath map[messages.QueuePath]int
	children    map[messages.QueuePath][]messages.QueuePath
}

func newTree(storedTree *messages.QueueTree) *tree {
	t := &tree{
		config:      storedTree.DeclaredConfig,
		indexByPath: map[messages.QueuePath]int{},
		children:    map[messages.QueuePath][]messages.QueuePath{},
	}
	t.config.Queues = nil
	for _, queue := range slices.Concat(storedTree.DeclaredConfig.Queues, storedTree.CreatedQueues) {
		t.addQueue(queue)
	}
	for _, override := range storedTree.Overrides {
		t.findQueue(override.Queue).IsClosed = override.IsClosed
	}
	return t
}

func (t *tree) addQueue(queue messages.Queue) {
	if queue.IsAutoCreated && queue.Template != nil {
		applyTemplateGuarantee(&queue)
	}
	t.indexByPath[queue.Path] = len(t.config.Queues)
	t.config.Queues = append(t.config.Queues, queue)
	t.children[queue.Path.Parent()] = append(t.children[queue.Path.Parent()], queue.Path)
}

// applyTemplateGuarantee gives a created parent queue the same guarantee as its created sibling leaves. Without a
// guarantee it would be scheduled last, and the guarantees of its own leaves would not be enforced.
func applyTemplateGuarantee(parent *messages.Queue) {
	template := parent.Template
	parent.Min, parent.MinTimeout = template.Min, template.MinTimeout
	parent.Weight, parent.Priority = template.Weight, template.Priority
	parent.AccessiblePartitions, parent.Partitions = template.AccessiblePartitions, nil
	for _, limits := range template.Partitions {
		parent.Partitions = append(parent.Partitions, messages.PartitionLimits{Partition: limits.Partition, Min: limits.Min})
	}
}

func (t *tree) findQueue(path messages.QueuePath) *messages.Queue {
	if index, found := t.indexByPath[path]; found {
		return &t.config.Queues[index]
	}
	return nil
}

func (t *tree) isLeaf(path messages.QueuePath) bool {
	queue := t.findQueue(path)
	return queue != nil && !queue.IsParent && len(t.children[path]) == 0
}

// getChain returns the queues from root down to path, which must exist.
func (t *tree) getChain(path messages.QueuePath) []messages.Queue {
	chain := make([]messages.Queue, 0, strings.Count(string(path), ".")+1)
	for ; path != ""; path = path.Parent() {
		chain = append(chain, *t.findQueue(path))
	}
	slices.Reverse(chain)
	return chain
}

func (t *tree) listLeaves() []messages.QueuePath {
	var leaves []messages.QueuePath
	for i := range t.config.Queues {
		if path := t.config.Queues[i].Path; t.isLeaf(path) {
			leaves = append(leaves, path)
		}
	}
	return leaves
}

// buildMissingQueues returns the queues to create so that path becomes a leaf, or nil if that is not allowed.
func (t *tree) buildMissingQueues(path messages.QueuePath) []messages.Queue {
	const maxLevels = 2
	var missingPaths []messages.QueuePath
	for ; t.findQueue(path) == nil; path = path.Parent() {
		if len(missingPaths) == maxLevels || messages.CheckName("queue", path.Name()) != nil {
			return nil
		}
		missingPaths = append(missingPaths, path)
	}
	template := t.findQueue(path).Template
	if template == nil {
		return nil
	}
	var createdQueues []messages.Queue
	for i, path := range slices.Backward(missingPaths) {
		queue := *template
		queue.Path, queue.IsAutoCreated, queue.Template = path, true, nil
		if i > 0 {
			queue = messages.NewQueue(path)
			queue.IsAutoCreated, queue.IsParent = true, true
			queue.Template, queue.Order = template, t.findQueue(path.Parent()).Order
			queue.UsageHalfLife = t.findQueue(path.Parent()).UsageHalfLife
		}
		createdQueues = append(createdQueues, queue)
	}
	return createdQueues
}
