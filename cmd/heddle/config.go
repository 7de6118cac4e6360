package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

func newConfigCheckCommand() *cobra.Command {
	var showResolved bool
	cmd := &cobra.Command{
		Use: "check FILE", Short: "Validate a configuration file; needs no cluster", Args: validateArguments,
		Example: "  heddle config check heddle.yaml\n  heddle config check --resolved heddle.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			parsedConfig, err := config.Load(args[0])
			if err != nil {
				return err
			}
			if showResolved {
				return printConfig(cmd, client.Config{YAML: config.FormatResolvedConfig(parsedConfig)})
			}
			validation := struct {
				IsValid bool                 `json:"valid"`
				Queues  []messages.QueuePath `json:"queues"`
			}{IsValid: true}
			for i := range parsedConfig.Queues {
				validation.Queues = append(validation.Queues, parsedConfig.Queues[i].Path)
			}
			return printResult(cmd, validation, func(t *table) {
				t.writeLinef("The configuration is valid, with %s below root.", formatCount(len(parsedConfig.Queues)-1, "queue"))
			})
		},
	}
	cmd.Flags().BoolVar(&showResolved, "resolved", false, "print every setting of every queue, with defaults and inheritance applied")
	return cmd
}

// withConfigFile returns a RunE that validates the configuration file args[0], then calls run with it and a client.
func withConfigFile(run func(*cobra.Command, *client.Client, client.Config) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		parsedConfig, err := config.Load(args[0])
		if err != nil {
			return err
		}
		return withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			return run(cmd, c, client.Config{YAML: parsedConfig.Source})
		})(cmd, args)
	}
}

func newConfigPlanCommand() *cobra.Command {
	return &cobra.Command{
		Use: "plan FILE", Short: "Show what a configuration file would change; exit 1 if it cannot be applied now",
		Args:    validateArguments,
		Example: "  heddle config plan heddle.yaml",
		RunE: withConfigFile(func(cmd *cobra.Command, c *client.Client, file client.Config) error {
			plan, err := c.PlanConfig(cmd.Context(), file)
			if err != nil {
				return err
			}
			if err := printResult(cmd, plan, func(t *table) { describePlan(t, plan) }); err != nil || plan.Applicable {
				return err
			}
			return errors.New(plan.Problem)
		}),
	}
}

func newConfigApplyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "apply FILE", Short: "Replace the configuration atomically", Args: validateArguments,
		Example: "  heddle config apply heddle.yaml\n  heddle config import fair-scheduler.xml | heddle config apply -",
		RunE: withConfigFile(func(cmd *cobra.Command, c *client.Client, file client.Config) error {
			if strings.TrimSpace(file.YAML) == "" {
				// An empty file usually means that the previous command in a pipeline failed.
				return errors.New("configuration not applied: the file is empty; to restore the defaults, " +
					"apply a file that contains {}")
			}
			plan, err := c.ApplyConfig(cmd.Context(), file)
			if err != nil {
				return err
			}
			return printResult(cmd, plan, func(t *table) { describePlan(t, plan) })
		}),
	}
}

func describePlan(t *table, plan client.ConfigPlan) {
	if len(plan.Changes) == 0 {
		t.writeLinef("No setting changes.")
	}
	for _, change := range plan.Changes {
		switch config.ChangeKind(change.Kind) {
		case config.Added:
			t.writeRow("+", change.Queue, change.To)
		case config.Removed:
			t.writeRow("-", change.Queue)
		default:
			t.writeRow("~", cmp.Or(change.Queue, "(cluster)"), fmt.Sprintf("%s: %s -> %s", change.Setting, change.From, change.To))
		}
	}
	describeEffects(t, plan)
}

func describeEffects(t *table, plan client.ConfigPlan) {
	const maxListedVictims = 20
	if len(plan.Effects) > 0 {
		t.writeLinef("")
		t.writeRow("QUEUE", "PARTITION", "SHARE-NOW", "SHARE-THEN", "GAINS", "LOSES")
	}
	for _, effect := range plan.Effects {
		t.writeRow(effect.Queue, effect.Partition, effect.ShareBefore, effect.ShareAfter, effect.Gains, effect.Loses)
	}
	if plan.Preemptions > 0 {
		t.writeLinef("")
		t.writeLinef("%s would be preempted:", formatCount(plan.Preemptions, "task"))
	}
	for _, victim := range plan.Victims[:min(maxListedVictims, len(plan.Victims))] {
		t.writeLinef("  %s task %d on %s, for %s", victim.App, victim.Task, victim.Node, victim.For)
	}
	if len(plan.Victims) > maxListedVictims {
		t.writeLinef("  and more, which --json lists")
	}
	for _, warning := range plan.Warnings {
		t.writeLinef("Warning: %s.", warning)
	}
}

func newConfigShowCommand() *cobra.Command {
	var showResolved bool
	cmd := &cobra.Command{
		Use: "show", Short: "Print the current configuration", Args: cobra.NoArgs,
		Example: "  heddle config show > heddle.yaml\n  heddle config show --resolved",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			readConfig := c.Config
			if showResolved {
				readConfig = c.ResolvedConfig
			}
			currentConfig, err := readConfig(cmd.Context())
			if err != nil {
				return err
			}
			return printConfig(cmd, currentConfig)
		}),
	}
	cmd.Flags().BoolVar(&showResolved, "resolved", false,
		"print every setting of every queue, including dynamically created and closed queues")
	return cmd
}

func printConfig(cmd *cobra.Command, file client.Config) error {
	return printYAML(cmd, file, file.YAML)
}

// printYAML prints value as JSON if --json is set. Otherwise it prints yamlText unescaped, because YAML has no control
// characters.
func printYAML(cmd *cobra.Command, value any, yamlText string) error {
	if isJSONRequested(cmd) {
		return printResult(cmd, value, nil)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), strings.TrimSuffix(yamlText, "\n")+"\n")
	return err
}
