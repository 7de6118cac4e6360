package messages

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The defaults for fields that a job leaves unset.
const (
	DefaultCPU   = Core
	DefaultMem   = MiB(256)
	DefaultGrace = 10 * time.Second
)

// Check validates a job specification independently of any cluster's state.
func (s *JobSpec) Check() error {
	return cmp.Or(
		CheckText("job name", s.Name), CheckText("queue", string(s.Queue)), s.checkKey(),
		s.checkCommand(), s.Process.Check(), s.Size.Check(), s.checkCounts(), s.checkOptionConflicts(),
		s.checkAllocation(), s.checkJobToken(), s.Notifications.Check(),
		checkNames("node", s.PreferredHosts), checkNames("node", s.AvoidedHosts), checkNames("rack", s.PreferredRacks),
		CheckPartition(s.Partition), CheckLabels(s.RequiredLabels), CheckLabels(s.Tags), s.checkArray(), s.checkJobControl(),
	)
}

func (s *JobSpec) checkKey() error {
	if s.Trigger != "" {
		return nil // A run's key is generated, and may exceed MaxNameLength.
	}
	return CheckText("key", s.IdempotencyKey)
}

func (s *JobSpec) checkCommand() error {
	hasCommand := len(s.Process.Command) > 0 && s.Process.Command[0] != ""
	switch {
	case hasCommand && len(s.Commands) > 0:
		return Invalid("the job has both a command and --commands; pass only one of them")
	case !hasCommand && len(s.Commands) == 0 && !s.IsUnmanaged && !s.IsAllocation && !s.Process.RunsImageCommand():
		return Invalid("the job has no command; pass one after --, or pass --commands FILE")
	case len(s.Commands) > 0 && s.RequestedTaskCount != 0 && int(s.RequestedTaskCount) != len(s.Commands):
		return Invalid("--tasks is %d but --commands has %d lines; omit --tasks", s.RequestedTaskCount, len(s.Commands))
	}
	if i := slices.IndexFunc(s.Commands, func(line string) bool { return hasNUL(line) || len(line) > MaxArgumentBytes }); i >= 0 {
		return Invalid("command %d has a NUL byte or more than %d bytes; put it in a script", i+1, MaxArgumentBytes)
	}
	return nil
}

func (s *JobSpec) checkCounts() error {
	return cmp.Or(
		checkRange("--tasks", int(s.RequestedTaskCount), MaxTasks),
		checkRange("the number of commands", len(s.Commands), MaxTasks),
		checkRange("--max-parallel", int(s.MaxParallel), MaxTasks), checkRange("--max-per-node", int(s.MaxPerNode), MaxTasks),
		checkRange("--retries", int(s.MaxRetries), MaxRetries), checkRange("--attempts", int(s.MaxAttempts), MaxRetries),
		checkRange("the number of dependencies", len(s.Dependencies), MaxListLength),
	)
}

func (s *JobSpec) checkOptionConflicts() error {
	tasks := s.TaskCount()
	switch {
	case s.LossPolicy != "" && s.LossPolicy != LostRerun && s.LossPolicy != LostFail:
		return Invalid("--on-lost is %q; use rerun or fail", string(s.LossPolicy))
	case s.IsGang && tasks > MaxGang:
		return Invalid("a gang of %d tasks exceeds the limit of %d", tasks, MaxGang)
	case s.IsGang && s.MaxParallel > 0 && s.MaxParallel < tasks:
		return Invalid("--max-parallel is %d, but all %d tasks of a gang run concurrently; omit --max-parallel", s.MaxParallel, tasks)
	case s.HasMaster && (tasks > 1 || s.IsGang || len(s.Commands) > 0):
		return Invalid("--master requires a single task, but the job has tasks=%d and gang=%t; omit --tasks, "+
			"--commands and --gang", tasks, s.IsGang)
	case !s.HasMaster && (s.MaxAttempts > 0 || s.KeepContainers || s.IsUnmanaged):
		return Invalid("--attempts and --keep-containers require --master; for a job without a master use --retries")
	case !s.HasMaster && s.MasterTimeout != 0:
		return Invalid("--master-timeout requires --master; for a job without a master use --timeout")
	case s.MasterTimeout != 0 && (s.MasterTimeout < MinMasterTimeout || s.MasterTimeout > MaxDuration):
		return Invalid("--master-timeout is %s; it must be between %s and 100 years", s.MasterTimeout, MinMasterTimeout)
	case s.Process.AttachStdin && (tasks > 1 && !s.IsAllocation || s.IsUnmanaged):
		return Invalid("attach_stdin requires a job of one task with a command, but the job has %d tasks; "+
			"omit attach_stdin", tasks)
	case s.HasStrictLocality && len(s.PreferredHosts)+len(s.PreferredRacks) == 0:
		return Invalid("--strict-locality requires --prefer-host or --prefer-rack")
	}
	return nil
}

// TaskCount returns the job's initial number of tasks.
func (s *JobSpec) TaskCount() int32 {
	return max(1, s.RequestedTaskCount, int32(min(len(s.Commands), MaxTasks+1)))
}

// Check validates the command, environment, paths and durations.
func (p *Process) Check() error {
	if size := p.ProtoSize(); size > MaxProcessBytes {
		return Invalid("the command and its environment have %d bytes (limit %d); move large values to a file", size, MaxProcessBytes)
	}
	paths := []string{p.EnvFile, p.Dir, p.SubmitDir, p.OutputPath, p.ErrorPath}
	if slices.ContainsFunc(slices.Concat(p.Command, p.Env, paths), hasNUL) {
		return Invalid("the command, its environment or a path has a NUL byte; remove it")
	}
	for _, entry := range p.Env {
		if strings.IndexByte(entry, '=') < 1 {
			return Invalid("%q is not an environment variable; expected NAME=VALUE", entry)
		}
	}
	if p.UseScratchDir && p.Dir != "" {
		return Invalid("the job has both --scratch and --chdir %.200q; pass only one of them", p.Dir)
	}
	if p.Timeout < 0 || p.Timeout > MaxDuration && p.Timeout != Never || p.GracePeriod < 0 || p.GracePeriod > MaxDuration {
		return Invalid("--timeout is %s and --grace is %s; each must be between 0s and 100 years", p.Timeout, p.GracePeriod)
	}
	return cmp.Or(p.checkExecLimits(), p.checkEncoding(), p.checkUploads(), p.TimeLimitSignal.Check(), p.Image.Check())
}

// Check validates the description that an agent reports.
func (n *NodeInfo) Check() error {
	return cmp.Or(CheckName("node", n.Name), CheckName("rack", cmp.Or(n.Rack, "none")), CheckPartition(n.Partition),
		CheckLabels(n.Labels), n.Capacity.Check(), CheckText("version", n.Version), CheckText("isolation", n.Isolation))
}

// CheckPartition validates a partition name. The default partition's name is empty.
func CheckPartition(p Partition) error { return CheckName("partition", cmp.Or(p, "default")) }

// CheckLabels validates labels, requirements or tags.
func CheckLabels(labels []Label) error {
	const limit = 100
	for _, label := range labels {
		if err := cmp.Or(CheckName("label", label.Key), CheckText("label value", label.Value)); err != nil {
			return err
		}
	}
	return checkRange("the number of labels", len(labels), limit)
}

func checkNames[N ~string](description string, names []N) error {
	for _, name := range names {
		if err := CheckName(description, name); err != nil {
			return err
		}
	}
	return checkRange("the number of "+description+"s", len(names), MaxListLength)
}

func checkRange(description string, value, limit int) error {
	if value < 0 || value > limit {
		return Invalid("%s is %d; it must be between 0 and %d", description, value, limit)
	}
	return nil
}

func hasNUL(text string) bool { return strings.IndexByte(text, 0) >= 0 }

// FormatList joins names with commas.
func FormatList[Name any](names []Name) string {
	nameStrings := make([]string, len(names))
	for i, name := range names {
		nameStrings[i] = fmt.Sprint(name)
	}
	return strings.Join(nameStrings, ", ")
}
