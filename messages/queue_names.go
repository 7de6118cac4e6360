package messages

// ListedQueues is the maximum number of queues that an error message lists.
const ListedQueues = 8

// FindLeavesNamed returns the declared leaf queues whose last path element is name.
func (c *Config) FindLeavesNamed(name QueuePath) (paths []QueuePath) {
	for index := range c.Queues {
		queue := &c.Queues[index]
		if queue.Path.Name() == string(name) && !queue.IsParent && !queue.IsAutoCreated {
			paths = append(paths, queue.Path)
		}
	}
	return paths
}

// CheckUnambiguousName returns an error if name is not a queue path and matches several leaf queues.
func (c *Config) CheckUnambiguousName(name QueuePath) error {
	paths := c.FindLeavesNamed(name)
	if len(paths) < 2 || c.GetChain(name.GetFullPath()) != nil {
		return nil
	}
	return Invalid("the queue name %q is ambiguous, as %d queues have it; use a full path: %s",
		name, len(paths), FormatList(paths[:min(ListedQueues, len(paths))]))
}
