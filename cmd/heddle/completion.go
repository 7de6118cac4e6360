package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// completionTimeout keeps shell completion from hanging when the cluster is unreachable.
const completionTimeout = 2 * time.Second

// candidateLister returns the completion candidates of an argument, or nil if the request fails.
type candidateLister func(context.Context, *client.Client) []string

// addCompletion adds `heddle completion`, and dynamic completion of job IDs, node names and queue paths.
func addCompletion(root *cobra.Command) {
	completion := &cobra.Command{
		Use: "completion SHELL", Short: "Print the completion script for bash, zsh, fish or powershell",
		Example: "  source <(heddle completion bash)\n  heddle completion fish > ~/.config/fish/completions/heddle.fish",
		Args:    validateArguments, ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch output := cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(output, true)
			case "zsh":
				return root.GenZshCompletion(output)
			case "fish":
				return root.GenFishCompletion(output, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(output)
			}
			return newUsageErrorf("%q is not a known shell; use one of %s", args[0], strings.Join(cmd.ValidArgs, ", "))
		},
	}
	root.AddCommand(completion)
	walkCommands(root, func(cmd *cobra.Command) {
		if cmd.ValidArgs == nil && cmd.ValidArgsFunction == nil && !cmd.HasSubCommands() {
			cmd.ValidArgsFunction = completeArgument
		}
	})
}

func completeArgument(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var list candidateLister
	switch name := getArgumentName(listArgumentNames(cmd), len(args)); {
	case name == "ID":
		list = listRecentJobs
	case name == "NAME" && cmd.Parent().Name() == "node":
		list = listNodeNames
	case name == "QUEUE" || name == "PATH" && cmd.Parent().Name() == "queue":
		list = listQueuePaths
	default:
		return nil, cobra.ShellCompDirectiveDefault
	}
	c, err := openClient(cmd)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return list(ctx, c), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func listRecentJobs(ctx context.Context, c *client.Client) (ids []string) {
	page, _ := c.AppPage(ctx, client.AppQuery{All: true})
	for _, app := range page.Apps {
		description := messages.Printable(app.Name + " of " + app.User + ", " + string(app.State))
		ids = append(ids, cobra.CompletionWithDesc(string(app.ID), description))
	}
	return ids
}

func listNodeNames(ctx context.Context, c *client.Client) (names []string) {
	page, _ := c.NodePage(ctx, client.NodeQuery{Limit: client.MaxPage})
	for _, node := range page.Nodes {
		names = append(names, cobra.CompletionWithDesc(node.Name, node.State))
	}
	return names
}

func listQueuePaths(ctx context.Context, c *client.Client) (paths []string) {
	list, _ := c.Queues(ctx, "")
	for _, queue := range list.Queues {
		paths = append(paths, strings.TrimPrefix(queue.Path, "root."))
	}
	return paths
}
