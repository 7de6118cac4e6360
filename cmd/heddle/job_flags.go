package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
)

// jobFlags are the flags that describe a job.
type jobFlags struct {
	file      string
	overrides []settingOverride
}

type settingOverride struct {
	jobfile.Setting
	value string
}

// addJobFlags adds a flag to cmd for each job setting whose name is not in excludedFlags.
func addJobFlags(cmd *cobra.Command, excludedFlags ...string) *jobFlags {
	f, flags := &jobFlags{}, cmd.Flags()
	flags.SortFlags = false
	if !slices.Contains(excludedFlags, "file") {
		flags.StringVarP(&f.file, "file", "f", "", "read the settings and the command from a YAML `FILE`; flags override it")
	}
	for _, setting := range jobfile.Settings {
		if slices.Contains(excludedFlags, setting.Name) {
			continue
		}
		usage := setting.Usage
		if setting.IsRepeatable {
			usage += " (repeatable)"
		}
		value := &flagValue{typeName: setting.Value, set: func(value string) error {
			if value == "--" {
				return errors.New("value is missing")
			}
			f.overrides = append(f.overrides, settingOverride{setting, value})
			return nil
		}}
		flag := flags.VarPF(value, setting.Name, "", usage)
		if setting.Value == "" {
			value.typeName, flag.NoOptDefVal = "bool", "true"
		}
	}
	return f
}

// applyTo updates job from the job file, then from command if it is not empty, then from the flags that were set.
func (f *jobFlags) applyTo(job *client.Job, command []string) error {
	for _, override := range f.overrides {
		if override.Name == "image" {
			job.Image = override.value // An earlier --env-all depends on it. The loop below parses the value.
		}
	}
	if f.file != "" {
		if err := jobfile.Read(job, f.file); err != nil {
			return err
		}
	}
	if len(command) > 0 {
		job.Command, job.Commands = command, nil
	}
	for _, override := range f.overrides {
		if err := override.Set(job, override.value); err != nil {
			return wrapUsageError(fmt.Errorf("--%s: %w", override.Name, err))
		}
		if override.Name == "commands" && len(command) == 0 {
			job.Command = nil
		}
	}
	return nil
}

// buildJob builds a job from the flags and command, and runs the client-side validation.
func (f *jobFlags) buildJob(command []string) (client.Job, error) {
	var job client.Job
	if err := f.applyTo(&job, command); err != nil {
		return job, err
	}
	if err := inheritFromSubmitter(&job); err != nil {
		return job, err
	}
	jobSpec, err := spec.BuildJobSpec(job)
	if err == nil && jobSpec.IsClientAllocation() {
		err = errors.New("the job has no command; pass one after --, or use `heddle run --pty --allocation -- bash`")
	}
	return job, wrapUsageError(err)
}
