// Package spec converts the client types of jobs and triggers to validated messages, for the API server and the file
// parsers. It is internal.
package spec

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// BuildJobSpec converts job to a validated specification that has no owner yet.
func BuildJobSpec(job client.Job) (messages.JobSpec, error) {
	size, sizeErr := BuildResources(job.Resources)
	env, envErr := BuildEnv(job.Env)
	spec := messages.JobSpec{
		Name: job.Name, Queue: messages.QueuePath(job.Queue), Priority: messages.Priority(job.Priority),
		Process: messages.Process{
			Command: job.Command, Env: env, EnvFile: job.EnvFile, Dir: job.Dir, SubmitDir: job.SubmitDir,
			OutputPath: job.Output, ErrorPath: job.Error,
			Timeout: time.Duration(job.Timeout), GracePeriod: messages.DefaultGrace, EnforceMem: size.Mem > 0,
			UseScratchDir: job.Scratch, WaitForChildren: job.WaitChildren,
			AttachOutput: job.AttachOutput, AttachStdin: job.AttachStdin, Image: BuildImage(job.Image, job.Mounts),
		},
		Size: size, RequestedTaskCount: job.Tasks, MaxParallel: job.MaxParallel, Commands: job.Commands,
		MaxRetries: job.Retries,
		LossPolicy: messages.OnLost(job.OnLost), IsGang: job.Gang, MaxPerNode: job.MaxPerNode,
		PreferredHosts:    ConvertNames[messages.NodeName](job.PreferHosts),
		PreferredRacks:    ConvertNames[messages.Rack](job.PreferRacks),
		HasStrictLocality: job.StrictLocality, AvoidedHosts: ConvertNames[messages.NodeName](job.AvoidHosts),
		Partition: ParsePartition(job.Partition), RequiredLabels: BuildLabels(job.Require), Tags: BuildLabels(job.Tags),
		HasMaster: job.Master, IsUnmanaged: job.Unmanaged, MaxAttempts: job.Attempts, KeepContainers: job.KeepContainers,
		IdempotencyKey: job.Key, MasterTimeout: time.Duration(job.MasterTimeout),
	}
	spec.Notifications = buildNotificationSettings(&job)
	setAllocationFields(&spec, &job)
	if err := addUploads(&spec.Process, &job); err != nil {
		return spec, err
	}
	if job.Umask != "" {
		umask, err := messages.ParseUmask(job.Umask)
		if err != nil {
			return spec, err
		}
		spec.Process.Umask = umask
	}
	signal, err := messages.ParseTimeLimitSignal(job.Signal, string(job.SignalTarget))
	if err != nil {
		return spec, err
	}
	spec.Process.TimeLimitSignal = signal
	if job.MasterTimeout == client.Never {
		spec.MasterTimeout = 0
	}
	if job.Grace != nil {
		spec.Process.GracePeriod = time.Duration(*job.Grace)
	}
	if err := addJobControl(&spec, &job); err != nil {
		return spec, err
	}
	return spec, cmp.Or(sizeErr, envErr, spec.Check())
}

// BuildResources converts request to messages.Resources, and validates the amounts.
func BuildResources(request client.Resources) (messages.Resources, error) {
	cores, err := messages.ConvertCores(request.CPU)
	size := messages.Resources{CPU: cores, Mem: messages.MiB(request.MemMiB), GPU: request.GPU}
	if err != nil {
		return size, err
	}
	if len(request.Custom) > messages.MaxResources {
		return size, messages.Invalid("the request has %d custom resources, which exceeds the limit of %d",
			len(request.Custom), messages.MaxResources)
	}
	for name, amount := range request.Custom {
		if err := messages.CheckName("resource", name); err != nil {
			return size, err
		}
		if slices.Contains([]string{"cpu", "mem", "mem_mib", "gpu"}, name) {
			return size, messages.Invalid(
				"%q cannot name a custom resource; use --cpu, --mem and --gpu, or in JSON cpu, mem_mib and gpu", name,
			)
		}
		size = size.With(messages.ResourceName(name), amount)
	}
	return size, size.Check()
}

// BuildEnv converts variables to NAME=VALUE entries, sorted by name.
func BuildEnv(variables map[string]string) ([]string, error) {
	var env []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if strings.Contains(name, "=") {
			return nil, messages.Invalid("%.100q cannot name an environment variable, as it has an equals sign", name)
		}
		env = append(env, name+"="+variables[name])
	}
	return env, nil
}

// BuildLabels converts pairs to labels, sorted by key.
func BuildLabels(pairs map[string]string) []messages.Label {
	var labels []messages.Label
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		labels = append(labels, messages.Label{Key: key, Value: pairs[key]})
	}
	return labels
}

// ParsePartition converts a user-supplied name. "default" denotes the default partition, whose name is empty.
func ParsePartition(name string) messages.Partition {
	if name == "default" {
		return ""
	}
	return messages.Partition(name)
}

// ConvertNames converts names to another string type. The result is never nil, so it is encoded as a JSON array.
func ConvertNames[Target, Source ~string](names []Source) []Target {
	convertedNames := make([]Target, len(names))
	for i, name := range names {
		convertedNames[i] = Target(name)
	}
	return convertedNames
}
