package messages

import "slices"

// checkArray validates Array. Tasks must equal its number of indices, so that TaskCount takes constant time.
func (s *JobSpec) checkArray() error {
	if len(s.Array) == 0 {
		return nil
	}
	if err := IndexList(s.Array).Check(); err != nil {
		return err
	}
	switch indexCount := IndexList(s.Array).Count(); {
	case len(s.Commands) > 0:
		return Invalid("the job has both --array and --commands; pass only one of them")
	case int(s.RequestedTaskCount) != indexCount:
		return Invalid("--tasks is %d but --array has %d indices; omit --tasks", s.RequestedTaskCount, indexCount)
	case s.IsGang || s.HasMaster:
		return Invalid("--array conflicts with --gang and --master, whose tasks count from 0; use --tasks for a gang")
	case s.Process.AttachStdin:
		return Invalid("attach_stdin conflicts with --array; omit attach_stdin")
	}
	return nil
}

func (s *JobSpec) checkJobControl() error {
	hasTaskDependency := slices.ContainsFunc(s.Dependencies, func(dependency Dependency) bool {
		return dependency.IsPerTask
	})
	switch {
	case hasTaskDependency && (s.IsGang || s.HasMaster):
		return Invalid("--after-each conflicts with --gang and --master, whose tasks do not start independently; " +
			"use --after")
	case s.IsExclusive && s.HasMaster:
		return Invalid("--exclusive conflicts with --master, which sets the sizes of its own containers")
	case s.IsRequeueDisabled && s.LossPolicy == LostRerun:
		return Invalid("--no-requeue conflicts with --on-lost rerun; pass only one of them")
	case s.IsUnmanaged && (s.IsHeld || s.BeginTime != 0 || s.IsSingleton):
		return Invalid("--hold, --begin and --singleton do not apply to an unmanaged master, which is already running")
	case s.BeginTime < 0:
		return Invalid("--begin is %s; it must be after 1970", s.BeginTime)
	}
	return nil
}
