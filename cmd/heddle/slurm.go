package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm"
	_ "github.com/heddle-scheduler/heddle/cmd/heddle/launchentry" // Its init starts the tasks of a step.
	_ "github.com/heddle-scheduler/heddle/cmd/heddle/slurmentry"  // Its init runs the other Slurm commands.
)

func newSlurmInstallCommand() *cobra.Command {
	return &cobra.Command{
		Use: "install DIR", Short: "Create the Slurm commands in a directory", Args: cobra.ExactArgs(1),
		Long: "Create these links to this binary in DIR: " + strings.Join(slurm.ListCommandNames(), ", ") + ".\n" +
			"Each also runs as `heddle slurm COMMAND`, and lists its options with --help.\n" +
			"HEDDLE_CONTEXT selects their cluster.",
		Example: "  heddle slurm install ~/.local/bin",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := slurm.Install(args[0]); err != nil {
				return fmt.Errorf("cannot install the Slurm commands: %w", err)
			}
			printNoticef(cmd, "the Slurm commands are in %s; add it to PATH", args[0])
			return nil
		},
	}
}
