package main

import (
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rest"
)

func newYARNProxyCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use: "yarn-proxy", Short: "Serve YARN's read routes on loopback, for tools that cannot send a token", Args: cobra.NoArgs,
		Long: "Serve YARN's read routes on loopback, for tools that cannot send a token.\n" +
			"Every user of this machine can then read what this context's user can.",
		Example: "  heddle yarn-proxy &\n  curl http://127.0.0.1:8088/ws/v1/cluster/metrics",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			listener, err := rest.ListenProxy(address)
			if err != nil {
				return err
			}
			printNoticef(cmd, "serving YARN's read routes at http://%s/ws/v1/cluster", listener.Addr())
			ctx, stop := newSignalContext(cmd)
			defer stop()
			return rest.ServeProxy(ctx, listener, c)
		}),
	}
	cmd.Flags().StringVar(&address, "listen", rest.DefaultProxyAddress, "the loopback `HOST:PORT` to serve on")
	return cmd
}
