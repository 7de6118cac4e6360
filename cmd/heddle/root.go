package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// commandGroup is a command that only contains subcommands.
type commandGroup struct {
	name, summary string
	aliases       []string
	// subcommands must not be empty. The group uses the example of subcommands[0].
	subcommands []commandConstructor
}

type commandConstructor func() *cobra.Command

// listLeafCommands returns the top-level commands without subcommands by name, except completion and help.
// Each leaf command, also of a group, has a Short, an Example, Args and a RunE.
func listLeafCommands() map[string]commandConstructor {
	return map[string]commandConstructor{
		"run":        newRunCommand,
		"exec":       newExecCommand,
		"submit":     newSubmitCommand,
		"wait":       newWaitCommand,
		"logs":       newLogsCommand,
		"why":        newWhyCommand,
		"cancel":     newCancelCommand,
		"status":     newStatusCommand,
		"events":     newEventsCommand,
		"usage":      newUsageCommand,
		"ui":         newUICommand,
		"dev":        newDevCommand,
		"server":     newServerCommand,
		"agent":      newAgentCommand,
		"login":      newLoginCommand,
		"logout":     newLogoutCommand,
		"backup":     newBackupCommand,
		"restore":    newRestoreCommand,
		"sim":        newSimCommand,
		"version":    newVersionCommand,
		"yarn-proxy": newYARNProxyCommand,
		"yarn-env":   newYARNEnvCommand,
	}
}

func listCommandGroups() []commandGroup {
	return []commandGroup{
		{name: "app", summary: "Inspect and modify jobs", aliases: []string{"job"}, subcommands: []commandConstructor{
			newAppListCommand, newAppShowCommand, newAppTasksCommand, newAppMoveCommand,
			newAppPriorityCommand, newAppResizeCommand, newAppRetryCommand,
			newAppHoldCommand, newAppReleaseCommand, newAppRequeueCommand,
			newAppSignalCommand, newAppUpdateCommand, newAppExportCommand,
		}},
		{name: "bench", summary: "Benchmark a temporary cluster", subcommands: []commandConstructor{
			newBenchAllocCommand, newBenchTasksCommand,
		}},
		{name: "cluster", summary: "Set up a multi-server cluster, or resume a restored one", subcommands: []commandConstructor{
			newClusterInitCommand, newClusterResumeCommand,
		}},
		{name: "config", summary: "Validate, import and apply the configuration", subcommands: []commandConstructor{
			newConfigCheckCommand, newConfigPlanCommand, newConfigApplyCommand, newConfigShowCommand, newConfigImportCommand,
		}},
		{name: "node", summary: "Inspect, add, drain and remove nodes", subcommands: []commandConstructor{
			newNodeTokenCommand, newRevokeJoinTokensCommand,
			newNodeListCommand, newNodeShowCommand, newNodeDrainCommand, newNodeResumeCommand, newNodeRelabelCommand, newNodeRemoveCommand,
		}},
		{name: "notification", summary: "List the channels and the notifications", subcommands: []commandConstructor{
			newNotificationChannelsCommand, newNotificationListCommand,
		}},
		{name: "queue", summary: "Inspect, close and open queues", subcommands: []commandConstructor{
			newQueueListCommand, newQueueShowCommand, newQueueSharesCommand, newQueueCloseCommand, newQueueOpenCommand,
		}},
		{name: "reservation", summary: "Reserve nodes in advance", subcommands: []commandConstructor{
			newReservationCreateCommand, newReservationListCommand, newReservationDeleteCommand,
		}},
		{name: "slurm", summary: "Run sbatch, srun, squeue and Slurm's other commands", subcommands: []commandConstructor{
			newSlurmInstallCommand,
		}},
		{name: "systemd", summary: "Print the unit file of a server or an agent", subcommands: []commandConstructor{
			func() *cobra.Command { return newUnitCommand(newServerCommand, "--listen 0.0.0.0:7460") },
			func() *cobra.Command { return newUnitCommand(newAgentCommand, "--join @/etc/heddle/token") },
			newStopKeepersCommand,
		}},
		{name: "token", summary: "Create, list and revoke user tokens", subcommands: []commandConstructor{
			newReplaceAdminCommand, newTokenCreateCommand, newTokenListCommand, newTokenRevokeCommand,
		}},
		{name: "trigger", summary: "Run jobs on a schedule", subcommands: []commandConstructor{
			newTriggerCreateCommand, newTriggerUpdateCommand, newTriggerDeleteCommand, newTriggerPauseCommand, newTriggerResumeCommand,
			newTriggerFireCommand, newTriggerApplyCommand, newTriggerImportCommand,
			newTriggerListCommand, newTriggerShowCommand, newTriggerHistoryCommand, newTriggerNextCommand,
		}},
		{name: "upload", summary: "List and delete stored uploads", subcommands: []commandConstructor{
			newUploadListCommand, newUploadDeleteCommand,
		}},
	}
}

// newCommands returns the top-level command selectedName, or all top-level commands if none has that name.
func newCommands(selectedName string) (commands []*cobra.Command) {
	leafCommands, groups := listLeafCommands(), listCommandGroups()
	if newCommand, isLeaf := leafCommands[selectedName]; isLeaf {
		return []*cobra.Command{newCommand()}
	}
	for _, group := range groups {
		if group.name == selectedName {
			return []*cobra.Command{group.buildCommand()}
		}
	}
	for _, newCommand := range leafCommands {
		commands = append(commands, newCommand())
	}
	for _, group := range groups {
		commands = append(commands, group.buildCommand())
	}
	return commands
}

func (g commandGroup) buildCommand() *cobra.Command {
	parent := newGroupCommand(g.name, g.summary)
	parent.Aliases = g.aliases
	for _, newCommand := range g.subcommands {
		subcommand := newCommand()
		parent.Example = cmp.Or(parent.Example, subcommand.Example)
		parent.AddCommand(subcommand)
	}
	return parent
}

// findCommandName returns the first element of args after any leading global flags.
func findCommandName(args []string) string {
	for index := 0; index < len(args); index++ {
		switch {
		case args[index] == "--context":
			index++
		case args[index] != "--json" && !strings.HasPrefix(args[index], "--context="):
			return args[index]
		}
	}
	return ""
}

// newRootCommand returns the command tree. If args name a top-level command, the tree omits the others, because
// defining their flags would take a tenth of a short command's time.
func newRootCommand(args ...string) *cobra.Command {
	root := newGroupCommand("heddle", "Share Linux machines between teams: batch commands and cron schedules")
	root.Example = "  heddle run --local -- echo hello\n  heddle dev\n  heddle run --tasks 100 -- sh -c 'echo $HEDDLE_TASK_INDEX'"
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().String("context", "",
		"the context `FILE` that identifies the cluster (default: $HEDDLE_CONTEXT, else your login, else heddle dev's)")
	root.PersistentFlags().Bool("json", false, "print data as JSON")
	root.AddCommand(newCommands(findCommandName(args))...)
	addCompletion(root)
	addHelp(root)
	addVersionFlag(root)
	root.SetFlagErrorFunc(explainFlagError)
	walkCommands(root, wrapArgumentValidator)
	return root
}

// addHelp groups the commands of root by purpose, and adds a help command that rejects unknown command names.
func addHelp(root *cobra.Command) {
	for _, section := range []struct{ title, names string }{
		{"Run jobs:", "run submit wait logs why cancel exec app trigger upload notification"},
		{"Inspect the cluster:", "status node queue events usage ui"},
		{"Administer the cluster:",
			"dev server agent cluster config reservation token login logout systemd backup restore"},
		{"Use Slurm's and YARN's tools:", "slurm yarn-env yarn-proxy"},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(section.names), cmd.Name()) {
				cmd.GroupID = section.title
			}
		}
	}
	root.SetHelpCommand(&cobra.Command{
		Use: "help [COMMAND]", Short: "Describe a command", Example: "  heddle help app list",
		RunE: func(_ *cobra.Command, args []string) error {
			cmd, remainingArgs, err := root.Find(args)
			if err == nil && len(remainingArgs) > 0 && cmd.HasSubCommands() {
				err = newUnknownCommandError(cmd, remainingArgs[0])
			}
			if err != nil {
				return wrapUsageError(err)
			}
			cmd.InitDefaultHelpFlag()
			return cmd.Help()
		},
	})
}

func newGroupCommand(name, summary string) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: summary, SuggestionsMinimumDistance: 2,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return newUnknownCommandError(cmd, args[0])
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SetOut(cmd.ErrOrStderr())
			_ = cmd.Help() // Help always returns nil.
			return exitStatus(exitUsage)
		},
	}
}

// openClient returns a client for the context file that --context names, or for the default context.
func openClient(cmd *cobra.Command) (*client.Client, error) {
	c, err := client.Open(cmd.Flag("context").Value.String())
	if err != nil {
		return nil, err
	}
	c.OnRetry = newRetryNotifier(cmd)
	c.OnUploadProgress = newUploadProgressPrinter(cmd.ErrOrStderr())
	return c, nil
}

// newRetryNotifier returns a callback that prints, at a limited rate, the error for which a request is being retried.
func newRetryNotifier(cmd *cobra.Command) func(error, time.Duration) {
	const noticeDelay = 3 * time.Second
	limiter := rate.Sometimes{Interval: 30 * time.Second}
	return func(cause error, failureDuration time.Duration) {
		if failureDuration > noticeDelay {
			limiter.Do(func() { printNoticef(cmd, "retrying: %v", cause) })
		}
	}
}

// withClient returns a RunE that opens a client, passes it to run, and closes it.
func withClient(run func(cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := openClient(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd, c, args)
	}
}
