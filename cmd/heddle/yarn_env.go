package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/env"
)

func newYARNEnvCommand() *cobra.Command {
	var options env.Options
	cmd := &cobra.Command{
		Use: "yarn-env --out DIR", Short: "Configure Spark and other YARN clients for this cluster", Args: cobra.NoArgs,
		Long: "Write a Hadoop configuration, a token file, a trust store and Spark defaults for your user,\n" +
			"and print the export commands that select them. The servers need --yarn-rpc.\n" +
			"Your own Spark configuration still applies; run this again after you edit its spark-defaults.conf.",
		Example: "  eval \"$(heddle yarn-env --out ~/hadoop-conf)\"\n" +
			"  eval \"$(heddle yarn-env --out ~/hadoop-conf --spark-home /opt/spark)\"",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			options.Notify = func(message string) { printNoticef(cmd, "%s", message) }
			variables, err := env.Write(cmd.Context(), c, options)
			if err != nil {
				return err
			}
			values := map[string]string{}
			for _, variable := range variables {
				values[variable.Name] = variable.Value
			}
			if isJSONRequested(cmd) {
				return printJSON(cmd.OutOrStdout(), values, "  ")
			}
			for _, variable := range variables {
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), variable.FormatExport()); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&options.Directory, "out", "", "write the files to `DIR`")
	cmd.Flags().StringVar(&options.SparkHome, "spark-home", "",
		"upload the jars of the Spark installation in `DIR` once, instead of with each job")
	_ = cmd.MarkFlagRequired("out") // MarkFlagRequired fails only for an undefined flag.
	return cmd
}
