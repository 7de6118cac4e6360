package messages

// EstimateMemory returns the approximate size in bytes of one decoded copy of the specification.
func (s *JobSpec) EstimateMemory() int64 {
	const entryBytes = 16 // The size of a string header.
	entryCount := len(s.Commands) + len(s.Process.Command) + len(s.Process.Env) + len(s.Dependencies) + len(s.Array) +
		len(s.PreferredHosts) + len(s.PreferredRacks) + len(s.AvoidedHosts)
	return int64(s.ProtoSize() + entryBytes*entryCount)
}
