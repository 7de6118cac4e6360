package main

import (
	"net/url"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func newUICommand() *cobra.Command {
	var serverURL string
	cmd := &cobra.Command{
		Use: "ui", Short: "Print a single-use sign-in link for the web UI", Args: cobra.NoArgs,
		Example: "  heddle ui\n  xdg-open \"$(heddle ui)\"\n" +
			"  heddle ui --server http://localhost:8000   # the local end of an SSH tunnel",
		PreRunE: func(*cobra.Command, []string) error {
			if serverURL == "" {
				return nil
			}
			address, err := url.Parse(serverURL)
			if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" || len(address.Path) > 1 {
				return newUsageErrorf("--server is %.200q; use a URL without a path, such as https://head2:7460", serverURL)
			}
			serverURL = address.Scheme + "://" + address.Host
			return nil
		},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			link, err := c.CreateSignInLink(cmd.Context())
			if err != nil {
				return err
			}
			if serverURL != "" {
				link.URL = serverURL + link.Path
			}
			restrictStdout(cmd)
			return printResult(cmd, link, func(t *table) { t.writeLinef("%s", link.URL) })
		}),
	}
	cmd.Flags().StringVar(&serverURL, "server", "",
		"the `URL` at which the browser reaches a server (default: the one that responds to this command)")
	return cmd
}
