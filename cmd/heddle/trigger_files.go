package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/crontab"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/messages"
)

func newTriggerApplyCommand() *cobra.Command {
	var shouldPrune, isDryRun bool
	cmd := &cobra.Command{
		Use: "apply FILE", Short: "Create and update the triggers of a YAML file", Args: validateArguments,
		Long: `Create and update the triggers of a YAML file, whose keys are the flags of create:

  set: etl                  # default: the file's name
  defaults: {queue: etl, tz: Europe/Berlin}
  triggers:
    - name: nightly
      cron: "30 2 * * *"
      mem: 4G
      command: [/opt/etl/load, --full]

If one trigger is rejected, nothing changes. - is standard input.`,
		Example: "  heddle trigger apply triggers.yaml --prune --dry-run\n  heddle trigger apply triggers.yaml --prune",
		RunE: func(cmd *cobra.Command, args []string) error {
			set, err := jobfile.ReadTriggers(args[0], completeFileTrigger)
			if err != nil {
				return err
			}
			set.Prune, set.DryRun = shouldPrune, isDryRun
			changes, err := applyTriggers(cmd, set)
			if err != nil {
				return err
			}
			if isDryRun {
				printNoticef(cmd, "dry run: nothing was changed")
			}
			return printList(cmd, changes, "NAME ACTION", func(c client.TriggerChange) []any { return []any{c.Name, c.Action} })
		},
	}
	cmd.Flags().BoolVar(&shouldPrune, "prune", false,
		"delete the triggers of this set that you applied earlier and that are no longer in the file")
	cmd.Flags().BoolVar(&isDryRun, "dry-run", false, "print the changes without applying them")
	return cmd
}

// completeFileTrigger sets the fields that trigger inherits from the submitter, and validates trigger. A trigger with a
// chdir key does not depend on the submitter's working directory.
func completeFileTrigger(trigger *client.Trigger) error {
	if err := inheritFromSubmitter(&trigger.Job); err != nil {
		return err
	}
	if trigger.Job.Dir != "" {
		trigger.Job.SubmitDir = ""
	}
	return checkTrigger(trigger)
}

func applyTriggers(cmd *cobra.Command, set client.TriggerSet) ([]client.TriggerChange, error) {
	c, err := openClient(cmd)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	changes, err := c.ApplyTriggers(cmd.Context(), set)
	const maxCheckedTriggers = 20
	for _, trigger := range set.Triggers[:min(maxCheckedTriggers, len(changes), len(set.Triggers))] {
		warnIfNoEligibleNode(cmd, c, trigger)
	}
	return changes, err
}

func newTriggerImportCommand() *cobra.Command {
	var options crontab.Options
	var allowAnyNode, isDryRun, isStrict, shouldPrune bool
	cmd := &cobra.Command{
		Use: "import CRONTAB (--host NODE | --anywhere)", Short: "Create a trigger for each job in a crontab",
		Args: cobra.ExactArgs(1),
		Long: `Create a trigger for each job in a crontab; - is standard input. The triggers keep cron's semantics: a shell,
%, the home directory, background commands, overlapping runs and no catch-up. Each requests 0.1 core.
A second import of the same line reuses the existing trigger.`,
		Example: "  crontab -l | heddle trigger import - --dry-run\n  heddle trigger import /etc/crontab --system --host web-1 --paused",
		RunE: func(cmd *cobra.Command, args []string) error {
			if isOnHost := options.Host != ""; isOnHost && allowAnyNode || !isOnHost && !allowAnyNode && !isDryRun {
				return newUsageErrorf("pass either --host NODE, if the jobs need the files of one machine, or --anywhere")
			}
			if options.IsSystemCrontab && options.User != "" {
				return newUsageErrorf("--as conflicts with --system: a system crontab names the user of each job; omit --as")
			}
			if !isDryRun {
				options.CanSendMail = sync.OnceValue(func() bool { return canSendMail(cmd) })
			}
			importResult, err := readCrontab(cmd, args[0], options, isStrict)
			if err == nil && shouldPrune && len(importResult) == 0 {
				return errors.New("--prune is rejected for an empty crontab, which may result from a failed export; " +
					"use `heddle trigger delete`")
			}
			if err == nil && !isDryRun {
				name := fmt.Sprintf("crontab:%s:%s:%s:%s", options.Prefix, options.User, options.Host, filepath.Base(args[0]))
				var changes []client.TriggerChange
				changes, err = applyTriggers(cmd, client.TriggerSet{Name: name, Triggers: importResult, Prune: shouldPrune})
				for _, change := range changes[min(len(changes), len(importResult)):] {
					printNoticef(cmd, "%s %s", change.Action, change.Name)
				}
			}
			if err != nil {
				return err
			}
			return printList(cmd, importResult, "NAME CRON ZONE USER COMMAND", func(t client.Trigger) []any {
				return []any{t.Name, t.Cron, cmp.Or(t.TZ, "UTC"), t.Job.As, t.Job.Command[len(t.Job.Command)-1]}
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Host, "host", "", "run the jobs only on this `NODE`")
	flags.BoolVar(&allowAnyNode, "anywhere", false, "run the jobs on any node")
	flags.BoolVar(&options.IsSystemCrontab, "system", false, "each job names its user, as in /etc/crontab")
	flags.StringVar(&options.Prefix, "prefix", "cron", "prefix each trigger name with this `TEXT`")
	flags.StringVar(&options.Zone, "tz", "", "the time `ZONE` until the file sets CRON_TZ (default: this machine's)")
	flags.StringVar(&options.Queue, "queue", "", "the `QUEUE` of the jobs")
	flags.StringVar(&options.User, "as", "", "create the triggers as this `USER` (admins only)")
	flags.Var(&flagValue{typeName: "MODE", set: func(flagText string) (err error) {
		options.Umask, err = messages.ParseUmask(flagText)
		return err
	}}, "umask", "the octal umask of the jobs (default: cron's, 022)")
	flags.BoolVar(&options.IsPaused, "paused", false, "create the triggers paused")
	flags.BoolVar(&shouldPrune, "prune", false,
		"delete triggers from your earlier imports of this file whose lines were removed")
	flags.BoolVar(&isStrict, "strict", false, "fail if a line or a setting would be dropped")
	flags.BoolVar(&isDryRun, "dry-run", false, "print the triggers without creating them; needs no cluster")
	return cmd
}

// canSendMail returns false only if the cluster is known to have no mail channel. The import reports any other error.
func canSendMail(cmd *cobra.Command) bool {
	c, err := openClient(cmd)
	if err != nil {
		return true
	}
	defer c.Close()
	hasMailChannel, err := c.HasMailChannel(cmd.Context())
	return hasMailChannel || err != nil
}

func readCrontab(cmd *cobra.Command, path string, options crontab.Options, isStrict bool) ([]client.Trigger, error) {
	crontabText, err := textfile.ReadFile(path, crontab.MaxBytes)
	if err == nil && options.Zone == "" {
		options.Zone, err = crontab.GetLocalZone()
	}
	if err != nil {
		return nil, err
	}
	options.Now, options.Importer = time.Now(), crontab.GetLocalUser()
	importResult, err := crontab.Parse(crontabText, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, warning := range importResult.Warnings {
		printNoticef(cmd, "warning: %s: %s", path, warning)
	}
	if isStrict && len(importResult.Warnings) > 0 {
		return nil, fmt.Errorf("import aborted: --strict is set and %s has %s",
			path, formatCount(len(importResult.Warnings), "warning"))
	}
	if len(importResult.Triggers) == 0 {
		printNoticef(cmd, "%s has no jobs", path)
	}
	return importResult.Triggers, nil
}
