package api

import (
	"context"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// ConvertJobSpec is the inverse of spec.BuildJobSpec.
func ConvertJobSpec(jobSpec *messages.JobSpec) client.Job {
	process := &jobSpec.Process
	job := client.Job{
		Name: jobSpec.Name, Queue: string(jobSpec.Queue), Priority: int32(jobSpec.Priority),
		Command: process.Command, Commands: jobSpec.Commands, Tasks: jobSpec.RequestedTaskCount,
		MaxParallel: jobSpec.MaxParallel,
		Resources:   ConvertResources(jobSpec.Size),
		EnvFile:     process.EnvFile, Dir: process.Dir, SubmitDir: process.SubmitDir, Output: process.OutputPath,
		Scratch: process.UseScratchDir, WaitChildren: process.WaitForChildren, Umask: process.Umask.String(),
		AttachOutput: process.AttachOutput, AttachStdin: process.AttachStdin,
		Timeout: client.Duration(process.Timeout), Retries: jobSpec.MaxRetries,
		Grace:  new(client.Duration(process.GracePeriod)),
		OnLost: string(jobSpec.LossPolicy),
		Gang:   jobSpec.IsGang, MaxPerNode: jobSpec.MaxPerNode,
		PreferHosts:    spec.ConvertNames[string](jobSpec.PreferredHosts),
		PreferRacks:    spec.ConvertNames[string](jobSpec.PreferredRacks),
		StrictLocality: jobSpec.HasStrictLocality, AvoidHosts: spec.ConvertNames[string](jobSpec.AvoidedHosts),
		Partition: string(jobSpec.Partition),
		Require:   convertLabels(jobSpec.RequiredLabels), Tags: convertLabels(jobSpec.Tags), Env: map[string]string{},
		Master: jobSpec.HasMaster, Unmanaged: jobSpec.IsUnmanaged, Attempts: jobSpec.MaxAttempts,
		KeepContainers: jobSpec.KeepContainers, Key: jobSpec.IdempotencyKey,
		MasterTimeout: client.Duration(jobSpec.MasterTimeout),
	}
	signal, signalTarget := process.TimeLimitSignal.FormatFlags()
	job.Error, job.Signal, job.SignalTarget = process.ErrorPath, signal, client.SignalTarget(signalTarget)
	spec.ConvertAllocationFields(&job, jobSpec)
	spec.ConvertUploads(&job, process)
	job.Image, job.Mounts = spec.ConvertImage(process.Image)
	for _, entry := range process.Env {
		name, value, _ := strings.Cut(entry, "=")
		job.Env[name] = value
	}
	spec.ConvertJobControl(&job, jobSpec)
	spec.ConvertNotificationSettings(&job, jobSpec.Notifications)
	return job
}

// AssignOwner sets the owner of jobSpec to caller or, if caller is an admin, to the user named by ownerName. It returns
// the owner.
func (s *Server) AssignOwner(caller *Caller, ownerName string, jobSpec *messages.JobSpec) (messages.Caller, error) {
	owner := caller.Caller
	if ownerName != "" && messages.UserName(ownerName) != caller.User {
		if !caller.IsAdmin {
			return owner, messages.Fail(messages.CodeForbidden, "only an admin may submit for another user (caller "+
				"%s, --as %.200q); omit --as", caller.User, ownerName)
		}
		if err := messages.CheckName("user", ownerName); err != nil {
			return owner, err
		}
		groups, err := s.getUserGroups(context.Background(), messages.UserName(ownerName))
		if err != nil {
			return owner, err
		}
		owner = messages.Caller{User: messages.UserName(ownerName), Groups: groups}
	}
	jobSpec.Process.User, jobSpec.Process.IsAdmin = owner.User, caller.IsAdmin
	return owner, nil
}

// ConvertAppID returns the client representation of id. Zero becomes the empty string.
func ConvertAppID(id messages.AppID) client.AppID {
	if id == 0 {
		return ""
	}
	return client.AppID(id.String())
}

// ConvertTime returns the client representation of t, which is nil if t is unset.
func ConvertTime(t messages.Time) *time.Time {
	if t == 0 {
		return nil
	}
	return new(t.Std())
}

// ConvertResources returns the client representation of amount.
func ConvertResources(amount messages.Resources) client.Resources {
	return client.ConvertResources(amount)
}

func convertLabels(labels []messages.Label) map[string]string {
	pairs := make(map[string]string, len(labels))
	for _, label := range labels {
		pairs[label.Key] = label.Value
	}
	return pairs
}

// mapSlice applies convertItem to each element of list. The result is never nil, so it is encoded as a JSON array.
func mapSlice[Source, Target any](list []Source, convertItem func(*Source) Target) []Target {
	results := make([]Target, len(list))
	for i := range list {
		results[i] = convertItem(&list[i])
	}
	return results
}
