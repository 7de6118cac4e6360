package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/local/bench"
	"github.com/heddle-scheduler/heddle/cluster/server"
)

func newBenchAllocCommand() *cobra.Command {
	var load bench.AllocLoad
	var profilePath string
	cmd := &cobra.Command{
		Use: "alloc", Short: "Measure grants per second, synced to disk and accepted by simulated nodes",
		Args:    cobra.NoArgs,
		Example: "  heddle bench alloc --nodes 5000 --apps 2 --tasks 10000\n  heddle bench alloc --queues 100 --apps 10000 --tasks 10000",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("tasks") {
				load.Tasks = max(load.Tasks, load.Apps)
			}
			if err := load.Check(); err != nil {
				return wrapUsageError(err)
			}
			if profilePath != "" {
				profile, err := os.Create(profilePath)
				if err != nil {
					return err
				}
				defer profile.Close()
				load.CPUProfile = profile
			}
			ctx, stop := newSignalContext(cmd)
			defer stop()
			server.ConfigureGC()
			rate, err := load.Run(ctx)
			if err != nil {
				return err
			}
			return printResult(cmd, rate, func(t *table) {
				t.writeLinef("%d allocations in %.3f s: %.0f per second", rate.Count, rate.Seconds, rate.PerSecond)
			})
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&load.Nodes, "nodes", 2000, "simulate `N` nodes")
	flags.IntVar(&load.Queues, "queues", 2, "spread the jobs over `N` queues")
	flags.IntVar(&load.Apps, "apps", 2, "submit `N` jobs")
	flags.IntVar(&load.Users, "users", 1, "spread the jobs over `N` users")
	flags.IntVar(&load.Tasks, "tasks", 10_000, "submit `N` tasks in total")
	flags.IntVar(&load.Capacity, "room", 0, "size the cluster for about `N` tasks, leaving the rest pending (default: all)")
	flags.IntVar(&load.Planners, "planners", 1, "run `N` planners")
	flags.IntVar(&load.Servers, "servers", 1, "run `N` servers, 1, 3 or 5, each with a replica of the journal")
	flags.BoolVar(&load.SubmitFirst, "submit-first", false, "start timing once all jobs are pending, to exclude submission")
	flags.BoolVar(&load.HasGuarantees, "guarantees", false,
		"give every queue a guarantee, so that the planner checks for starvation")
	flags.IntVar(&load.HTTPBatchSize, "http-batch", 0, "submit through the HTTP API, `N` jobs in each request")
	flags.StringVar(&profilePath, "cpu-profile", "", "write a CPU profile of the timed part to `FILE`")
	return cmd
}
