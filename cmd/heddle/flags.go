package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
	"github.com/heddle-scheduler/heddle/messages"
)

// flagValue is a pflag.Value that calls set with each value.
type flagValue struct {
	typeName, defaultText string
	set                   func(string) error
}

func (f *flagValue) Set(value string) error { return f.set(value) }
func (f *flagValue) String() string         { return f.defaultText }
func (f *flagValue) Type() string           { return f.typeName }

// addDurationFlag adds a flag that accepts values such as "90s", "2d" or "never". The default is *target.
func addDurationFlag(cmd *cobra.Command, target *time.Duration, name, usage string) {
	value := &flagValue{typeName: "DURATION", set: func(flagText string) (err error) {
		*target, err = messages.ParseDuration(flagText)
		return err
	}}
	if *target != 0 {
		value.defaultText = messages.FormatDuration(*target)
	}
	cmd.Flags().Var(value, name, usage)
}

// addTimeFlag adds a flag that accepts a timestamp, a date, or a duration before the current time.
func addTimeFlag(cmd *cobra.Command, target *time.Time, name, usage string) {
	cmd.Flags().Var(&flagValue{typeName: "TIME", set: func(flagText string) error {
		if instant, isValid := jobfile.ParseTimestamp(flagText, time.Local); isValid {
			*target = instant
			return nil
		}
		age, err := messages.ParseDuration(flagText)
		if err != nil || age == messages.Never {
			return fmt.Errorf("%q is not a valid timestamp; "+
				"use a value such as 2030-01-31, 2030-01-31T12:00:00Z, or 7d for seven days ago", flagText)
		}
		*target = time.Now().Add(-age)
		return nil
	}}, name, usage)
}

// addStateFlag adds --state, which parses a job or task state into target.
func addStateFlag(cmd *cobra.Command, target *client.State) {
	cmd.Flags().Var(&flagValue{typeName: "STATE", set: func(flagText string) error {
		state, err := messages.ParseState(flagText)
		*target = client.State(state.String())
		return err
	}}, "state", "filter by state: pending, running, succeeded, failed or cancelled")
}
