package testkit

// ServerMemory sets the memory of the server's machine, which limits the total size of job specifications. By default
// there is no limit.
func ServerMemory(byteCount int64) Option {
	return func(c *Cluster) { c.options.MemoryBytes = byteCount }
}
