package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

func newNodeTokenCommand() *cobra.Command {
	lifetime := client.DefaultJoinLifetime
	var outputPath string
	cmd := &cobra.Command{
		Use: "token", Short: "Create a join token for agents", Args: cobra.NoArgs,
		Example: "  heddle node token --ttl 1h --out token.txt",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if outputPath == "" && cmd.Flags().Changed("out") {
				return newUsageErrorf("--out is empty; specify a file, or omit --out to print the token")
			}
			token, err := c.CreateJoinToken(cmd.Context(), client.JoinTokenRequest{TTL: messages.FormatDuration(lifetime)})
			if err != nil {
				return err
			}
			if outputPath != "" {
				return saveJoinToken(cmd, token, outputPath)
			}
			restrictStdout(cmd)
			return printResult(cmd, token, func(t *table) { t.writeLinef("%s", token.Token) })
		}),
	}
	addDurationFlag(cmd, &lifetime, "ttl", "the lifetime of the join token")
	cmd.Flags().StringVar(&outputPath, "out", "", "write the token to this `FILE`, with mode 0600 (default: print it)")
	return cmd
}

// saveJoinToken writes token to path, and prints its metadata without the secret.
func saveJoinToken(cmd *cobra.Command, token client.JoinToken, path string) error {
	if err := atomicfile.Write(path, []byte(token.Token+"\n")); err != nil {
		return fmt.Errorf("cannot write the join token to --out %s: %w", path, err)
	}
	printNoticef(cmd, "wrote %s, which expires %s; use it with `heddle agent --join @FILE`", path, formatCell(&token.Expires))
	savedToken := struct {
		Path       string    `json:"path"`
		ExpiryTime time.Time `json:"expires"`
	}{path, token.Expires}
	return printResult(cmd, savedToken, func(*table) {})
}

func newClusterInitCommand() *cobra.Command {
	var serverAddresses []string
	var outputDirectory, caFile string
	cmd := &cobra.Command{
		Use: "init --server HOST:PORT... --out DIR", Short: "Write the files of a new cluster of three or five servers",
		Example: "  heddle cluster init --server head1:7460 --server head2:7460 --server head3:7460 --out keys",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, extraAddresses []string) error {
			servers, err := identity.ParseServers(append(serverAddresses, extraAddresses...))
			if err != nil {
				return wrapUsageError(err)
			}
			ca, err := identity.ReadCA(caFile)
			if err != nil {
				return err
			}
			if err := server.InitCluster(servers, ca, outputDirectory); err != nil {
				return err
			}
			files := map[string]string{
				"cluster": filepath.Join(outputDirectory, server.ClusterFileName),
				"admin":   filepath.Join(outputDirectory, server.AdminFileName),
			}
			return printResult(cmd, files, func(t *table) {
				t.writeRow(files["cluster"], "secret; pass it to each server with heddle server --cluster")
				t.writeRow(files["admin"], "secret; use it with heddle login, or --context")
			})
		},
	}
	cmd.Flags().StringSliceVar(&serverAddresses, "server", nil,
		"a server's `HOST:PORT`, as reachable from the other servers"+repeatableSuffix)
	cmd.Flags().StringVar(&outputDirectory, "out", "", "the `DIR` to write cluster.json and admin.json into")
	cmd.Flags().StringVar(&caFile, "tls-ca", "", "the PEM `FILE` of your CA certificate, if the servers will use --tls-cert")
	_ = cmd.MarkFlagRequired("server") // MarkFlagRequired fails only for an undefined flag.
	_ = cmd.MarkFlagRequired("out")
	return cmd
}

func newRevokeJoinTokensCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke-tokens", Short: "Revoke all join tokens; joined nodes are unaffected", Args: cobra.NoArgs,
		Example: "  heddle node revoke-tokens",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			err := c.RevokeJoinTokens(cmd.Context())
			if err == nil {
				printNoticef(cmd, "every join token is revoked; check `heddle node list` for unknown nodes and remove them")
			}
			return err
		}),
	}
}

func newReplaceAdminCommand() *cobra.Command {
	return &cobra.Command{
		Use: "replace-admin", Short: "Revoke the token of admin.json, and have the active server write a new file",
		Args: cobra.NoArgs,
		Long: "Revoke the token of admin.json, and have the active server write a new file.\n\n" +
			"The new admin.json is written only to that server's data directory, so you need read access to it.\n" +
			"All browser sessions are revoked. Other tokens, nodes and jobs are not affected.",
		Example: "  heddle token replace-admin\n  heddle login /var/lib/heddle/server/admin.json",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			file, err := c.ReplaceFirstAdmin(cmd.Context())
			if err != nil {
				return err
			}
			return printResult(cmd, file, func(t *table) {
				t.writeLinef("The old token is revoked. The new one is in %s on server %s, for `heddle login`.", file.Path, file.Server)
			})
		}),
	}
}
