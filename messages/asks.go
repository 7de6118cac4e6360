package messages

// BuildAsk returns the resource request for count of the job's own tasks, or for its master.
func (s *JobSpec) BuildAsk(count int32) Ask {
	ask := Ask{
		Key: TaskKey, Size: s.Size, ContainerCount: count, IsStrict: s.HasStrictLocality, ImplyRacks: !s.HasStrictLocality,
		Partition: s.Partition, RequiredLabels: s.RequiredLabels, MaxRuntime: s.Process.MaxRuntime(),
		IsMaster: s.HasMaster, IsGang: s.IsGang, MaxPerNode: s.MaxPerNode,
		Features: s.RequiredFeatures(), IsExclusive: s.IsExclusive,
	}
	if s.HasMaster {
		ask.Key = MasterKey
	}
	for _, host := range s.PreferredHosts {
		ask.Hosts = append(ask.Hosts, LocalityPreference{Name: string(host), ContainerCount: count})
	}
	for _, rack := range s.PreferredRacks {
		ask.Racks = append(ask.Racks, LocalityPreference{Name: string(rack), ContainerCount: count})
	}
	return ask
}

// MaxRuntime returns the timeout plus the grace period, or zero if the process has no time limit.
func (p *Process) MaxRuntime() Duration {
	if p.Timeout == 0 || p.Timeout == Never {
		return 0
	}
	return p.Timeout + p.GracePeriod
}
