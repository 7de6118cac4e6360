package main

import (
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/local/bench"
	"github.com/heddle-scheduler/heddle/cluster/server"
)

func newBenchTasksCommand() *cobra.Command {
	var load bench.TaskLoad
	cmd := &cobra.Command{
		Use: "tasks", Short: "Measure task throughput with real processes", Args: cobra.NoArgs,
		Example: "  heddle bench tasks --tasks 20000\n  time (seq 20000 | xargs -n1 -P256 /bin/true)",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := load.Check(); err != nil {
				return wrapUsageError(err)
			}
			ctx, stop := newSignalContext(cmd)
			defer stop()
			server.ConfigureGC()
			rate, err := load.Run(ctx)
			if err != nil {
				return err
			}
			return printResult(cmd, rate, func(t *table) {
				t.writeLinef("%d tasks in %.2f s: %.0f per second, with %d slots and %s",
					rate.Count, rate.Seconds, rate.PerSecond, rate.Slots, rate.Isolation)
			})
		},
	}
	cmd.Flags().IntVar(&load.Tasks, "tasks", 10_000, "run `N` tasks of /bin/true")
	cmd.Flags().IntVar(&load.Slots, "slots", 256, "run at most `N` tasks concurrently")
	return cmd
}
