package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
)

func newBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Back up the state of a running cluster", Args: cobra.ExactArgs(1),
		Long: "Back up the state of a running cluster: jobs, history, configuration, triggers, nodes, tokens, and the\n" +
			"uploads that live jobs and triggers use.\n\n" +
			"The cluster's keys (cluster.json, or a single server's identity.json) are not included. FILE is replaced only by a\n" +
			"complete backup; - is standard output.",
		Example: "  heddle backup heddle-$(date +%F).backup",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			ctx, stop := newSignalContext(cmd)
			defer stop()
			backup, err := c.Backup(ctx)
			if err != nil {
				return err
			}
			defer backup.Close()
			if args[0] == "-" {
				restrictStdout(cmd)
				_, err := journal.Inspect(io.TeeReader(backup, cmd.OutOrStdout()))
				return err
			}
			contents, err := journal.Save(backup, args[0])
			if err != nil {
				return fmt.Errorf("no backup was saved to %s: %w", args[0], err)
			}
			return printBackupContents(cmd, contents, "Saved to "+args[0])
		}),
	}
}

func newRestoreCommand() *cobra.Command {
	var dir string
	var options journal.RestoreOptions
	cmd := &cobra.Command{
		Use: "restore FILE --data-dir DIR", Short: "Create a new cluster from a backup", Args: cobra.ExactArgs(1),
		Long: "Create a new cluster from a backup.\n\n" +
			"This verifies FILE (- is standard input) and copies it to an empty data directory, from which the server loads it at its\n" +
			"first start. With several servers, run it on each before starting any. Tasks that were running count as lost.\n\n" +
			"A backup does not contain the revocations and cancellations that followed it, so by default users' tokens, browser\n" +
			"sessions and join tokens are dropped, and restored jobs, triggers and nodes wait for `heddle cluster resume`.",
		Example: "  heddle restore heddle.backup --data-dir /var/lib/heddle/server\n  heddle server",
		RunE: func(cmd *cobra.Command, args []string) error {
			if dir == "" {
				return newUsageErrorf("--data-dir is missing; set it to an empty directory for the new server")
			}
			backup := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return fmt.Errorf("cannot read the backup: %w", err)
				}
				defer file.Close()
				backup = file
			}
			contents, err := journal.Restore(backup, dir, options)
			if err != nil {
				return fmt.Errorf("cannot restore %s: %w", args[0], err)
			}
			if !options.KeepTokens {
				printNoticef(cmd,
					"all tokens and browser sessions will be dropped, and the server will write a new admin.json; --keep-tokens keeps them")
			}
			if !options.Resume {
				printNoticef(cmd, "restored jobs, triggers and nodes will be suspended until an admin runs `heddle cluster resume`")
			}
			return printBackupContents(cmd, contents, "Ready for a server with --data-dir "+dir)
		},
	}
	cmd.Flags().StringVar(&dir, "data-dir", "", "the new server's data `DIR`, which must be empty or not exist")
	cmd.Flags().BoolVar(&options.KeepTokens, "keep-tokens", false,
		"keep users' tokens, browser sessions and join tokens, including any that were revoked after the backup")
	cmd.Flags().BoolVar(&options.Resume, "resume", false, "start restored jobs and triggers immediately, without heddle cluster resume")
	return cmd
}

func printBackupContents(cmd *cobra.Command, c journal.Contents, outcome string) error {
	return printResult(cmd, c, func(t *table) {
		t.writeLinef("%s: %s, %s, %s, %s, %s", outcome,
			formatCount(c.LiveJobs, "live job"), formatCount(c.EndedJobs, "ended job"),
			formatCount(c.Triggers, "trigger"), formatCount(c.Events, "event"), formatCount(c.Uploads, "upload"))
	})
}
