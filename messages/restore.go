package messages

// IsSuspended reports whether the cluster was restored from a backup and has not been resumed since.
func (s *RestoreState) IsSuspended() bool { return s.RestoreTime != 0 && s.ResumeTime == 0 }
