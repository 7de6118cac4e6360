package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

// triggerFlags are the flags that describe a trigger and its job.
type triggerFlags struct {
	overrides map[string]string
	job       *jobFlags
}

func addTriggerFlags(cmd *cobra.Command) *triggerFlags {
	f := &triggerFlags{overrides: map[string]string{}}
	for _, setting := range jobfile.TriggerSettings {
		value := &flagValue{typeName: setting.Value, set: func(value string) error {
			f.overrides[setting.Name] = value
			return nil
		}}
		flag := cmd.Flags().VarPF(value, setting.Name, "", setting.Usage)
		if setting.Value == "" {
			value.typeName, flag.NoOptDefVal = "bool", "true"
		}
	}
	f.job = addJobFlags(cmd, jobfile.TriggerExcludedSettings...)
	return f
}

// applyTo updates trigger from the flags and command, and then runs the client-side validation.
func (f *triggerFlags) applyTo(trigger *client.Trigger, command []string) error {
	wrapError := func(name string, err error) error { return newUsageErrorf("--%s: %w", name, err) }
	if err := jobfile.SetTrigger(trigger, f.overrides, wrapError); err != nil {
		return err
	}
	if err := f.job.applyTo(&trigger.Job, command); err != nil {
		return err
	}
	return wrapUsageError(checkTrigger(trigger))
}

func checkTrigger(trigger *client.Trigger) error {
	_, err := spec.BuildTriggerDraft(trigger)
	return err
}

// validateTriggerArguments accepts one name, optionally followed by "--" and a command.
func validateTriggerArguments(cmd *cobra.Command, args []string) error {
	switch dash := cmd.ArgsLenAtDash(); {
	case len(args) == 0 || dash == 0:
		return fmt.Errorf("NAME is missing; usage: %s", cmd.UseLine())
	case dash > 1 || dash < 0 && len(args) > 1:
		return fmt.Errorf("unexpected argument %q; quote a cron expression, and put the command after --", args[1])
	}
	return nil
}

func newTriggerCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME (--cron EXPR | --every DURATION | --at TIME) [flags] -- COMMAND [ARG...]",
		Short: "Run a job on a schedule", Args: validateTriggerArguments,
		Long: "Run a job on a schedule. Each run gets HEDDLE_TRIGGER and HEDDLE_DUE_TIME.",
		Example: `  heddle trigger create nightly --cron '30 2 * * *' --tz Europe/Berlin --mem 4G -- ./report.sh
  heddle trigger create disks --every 1h --every-node --cpu 0.1 -- df -h`,
	}
	flags := addTriggerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		trigger := client.Trigger{Name: args[0]}
		if err := flags.applyTo(&trigger, args[1:]); err != nil {
			return err
		}
		if trigger.Cron != "" {
			if _, err := cron.Parse(trigger.Cron); err != nil {
				return newUsageErrorf("--cron: %w", err)
			}
		}
		if err := inheritFromSubmitter(&trigger.Job); err != nil {
			return err
		}
		if err := checkTrigger(&trigger); err != nil {
			return wrapUsageError(err)
		}
		return withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			status, err := c.CreateTrigger(cmd.Context(), trigger)
			return printTriggerResult(cmd, c, "created", status, err)
		})(cmd, args)
	}
	return cmd
}

func newTriggerUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME [flags] [-- COMMAND [ARG...]]",
		Short: "Update a trigger; unspecified settings are unchanged", Args: validateTriggerArguments,
		Example: "  heddle trigger update nightly --cron '0 3 * * *' --deadline 2h\n  heddle trigger update nightly -- ./report.sh --full",
	}
	flags := addTriggerFlags(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(flags.overrides)+len(flags.job.overrides)+len(flags.job.file) == 0 && len(args) == 1 {
			return newUsageErrorf("no update specified for trigger %q; pass a flag, or a command after --", args[0])
		}
		currentStatus, err := c.Trigger(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		trigger := currentStatus.Trigger
		trigger.Paused = nil
		replacedLists := map[string]*[]string{
			"prefer-host": &trigger.Job.PreferHosts, "prefer-rack": &trigger.Job.PreferRacks, "avoid-host": &trigger.Job.AvoidHosts,
			"mail-to": &trigger.Job.MailTo,
		}
		for name, list := range replacedLists {
			if cmd.Flags().Changed(name) {
				*list = nil
			}
		}
		removeReplacedCommand(cmd, &trigger.Job, args[1:])
		if err := flags.applyTo(&trigger, args[1:]); err != nil {
			return err
		}
		trigger.Name = args[0] // The argument may name the owner.
		status, err := c.UpdateTrigger(cmd.Context(), trigger, currentStatus.Revision)
		return printTriggerResult(cmd, c, "updated", status, err)
	})
	return cmd
}

// removeReplacedCommand prepares the job of a trigger for an update, so that a new command does not become the
// arguments of the previous script, nor the previous command the arguments of a new script.
func removeReplacedCommand(cmd *cobra.Command, job *client.Job, command []string) {
	switch flags := cmd.Flags(); {
	case flags.Changed("script") && job.Script == "":
		job.Command, job.Commands = nil, nil
	case len(command) > 0 || flags.Changed("commands"):
		jobfile.RemoveScript(job)
	}
}

// printTriggerResult returns err if it is not nil. Otherwise it prints the trigger's name on stdout and its next due
// time on stderr.
func printTriggerResult(cmd *cobra.Command, c *client.Client, verb string, status client.TriggerStatus, err error) error {
	switch {
	case err != nil:
		return err
	case status.Next != nil:
		printNoticef(cmd, "%s; next due at %s", verb, convertToZone(*status.Next, status.TZ).Format(time.RFC3339))
	case *status.Paused:
		printNoticef(cmd, "%s; it is paused until `heddle trigger resume %s`", verb, status.Name)
	}
	warnIfNoEligibleNode(cmd, c, status.Trigger)
	return printResult(cmd, status, func(t *table) { t.writeRow(status.Name) })
}

// warnIfNoEligibleNode warns if no node can run trigger.Job, so the problem is reported before the first due time.
func warnIfNoEligibleNode(cmd *cobra.Command, c *client.Client, trigger client.Trigger) {
	if trigger.EveryNode {
		return
	}
	const dryRunTimeout = 2 * time.Second
	ctx, cancel := context.WithTimeout(cmd.Context(), dryRunTimeout)
	defer cancel()
	forecast, _ := c.DryRun(ctx, trigger.Job) // The warning is best effort; the trigger is already stored.
	for _, warning := range forecast.Warnings {
		printNoticef(cmd, "warning: the runs of %s would wait: %s", trigger.Name, localizeTimes(warning))
	}
}

// newTriggerCommand returns a command that calls action for each trigger name in its arguments.
func newTriggerCommand(verb, summary string, action func(*cobra.Command, *client.Client, string) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME...", Short: summary, Args: validateArguments, Example: "  heddle trigger " + verb + " nightly",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, names []string) error {
			return parallel.ForEach(names, func(name string) error { return action(cmd, c, name) })
		}),
	}
}

func newTriggerDeleteCommand() *cobra.Command {
	summary := "Delete triggers and their history; their jobs continue"
	return newTriggerCommand("delete", summary, func(cmd *cobra.Command, c *client.Client, name string) error {
		return c.DeleteTrigger(cmd.Context(), name)
	})
}

func newTriggerPauseCommand() *cobra.Command {
	summary := "Pause triggers, skipping their due times; their jobs continue"
	return newTriggerCommand("pause", summary, func(cmd *cobra.Command, c *client.Client, name string) error {
		return c.PauseTrigger(cmd.Context(), name)
	})
}

func newTriggerResumeCommand() *cobra.Command {
	summary := "Resume paused triggers from their next due time"
	return newTriggerCommand("resume", summary, func(cmd *cobra.Command, c *client.Client, name string) error {
		return c.ResumeTrigger(cmd.Context(), name)
	})
}

func newTriggerFireCommand() *cobra.Command {
	return &cobra.Command{
		Use: "fire NAME", Short: "Start a run now, and print its job's ID", Args: validateArguments,
		Long: "Start a run now, even of a paused trigger, and print its job's ID. The overlap policy applies;\n" +
			"if it skips the run, the exit status is 1.",
		Example: "  heddle trigger fire nightly\n  heddle logs --follow $(heddle trigger fire nightly)",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			runs, err := c.FireTrigger(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			skippedCount := 0
			for _, run := range runs {
				if run.Outcome == client.Skipped {
					skippedCount++
				}
				if run.App == "" && run.Node != "" {
					printNoticef(cmd, "%s on %s: %s", run.Outcome, run.Node, localizeTimes(run.Reason))
				} else if run.App == "" {
					printNoticef(cmd, "%s: %s", run.Outcome, localizeTimes(run.Reason))
				}
			}
			err = printResult(cmd, runs, func(t *table) {
				for _, run := range runs {
					if run.App != "" {
						t.writeRow(run.App)
					}
				}
			})
			if err == nil && skippedCount == len(runs) {
				return exitStatus(exitFailed)
			}
			return err
		}),
	}
}
