package main

import (
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func newClusterResumeCommand() *cobra.Command {
	var request client.ResumeRequest
	cmd := &cobra.Command{
		Use: "resume", Short: "Reactivate the jobs, triggers and nodes of a restored backup", Args: cobra.NoArgs,
		Long: "Reactivate the jobs, triggers and nodes of a restored backup, and list them.\n\n" +
			"A backup does not contain later changes. Review the list with --dry-run first: cancel the jobs that have run\n" +
			"or were cancelled since, pause or delete such triggers, and remove such nodes.",
		Example: "  heddle cluster resume --dry-run\n  heddle cluster resume",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			resumption, err := c.ResumeCluster(cmd.Context(), request)
			if err != nil {
				return err
			}
			return printResult(cmd, resumption, func(t *table) { printResumption(t, resumption, request.DryRun) })
		}),
	}
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "list what is suspended, and reactivate nothing")
	return cmd
}

func printResumption(t *table, resumption client.Resumption, isDryRun bool) {
	if !resumption.Suspended {
		t.writeLinef("The cluster is not suspended.")
		return
	}
	for _, name := range resumption.Nodes {
		t.writeRow("node", name)
	}
	for _, name := range resumption.Triggers {
		t.writeRow("trigger", name)
	}
	for _, job := range resumption.Jobs {
		t.writeRow("job", job.ID, job.User, job.Queue, job.Name)
	}
	verb := "Reactivated"
	if isDryRun {
		verb = "Would reactivate"
	}
	t.writeLinef("%s %s, %s and %s.", verb, formatCount(len(resumption.Nodes), "node"),
		formatCount(len(resumption.Triggers), "trigger"), formatCount(len(resumption.Jobs), "job"))
}
