package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/sim/replay"
	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
	"github.com/heddle-scheduler/heddle/messages"
)

type simFlags struct {
	cluster     replay.Cluster
	configPaths []string
	htmlPath    string
}

func newSimCommand() *cobra.Command {
	var f simFlags
	cmd := &cobra.Command{
		Use: "sim TRACE", Short: "Replay a workload on a virtual clock, and compare configurations; needs no cluster",
		Args: validateArguments,
		Example: "  heddle sim jobs.swf --nodes 120 --cpu 2 --mem 4G\n" +
			"  heddle sim history.jsonl --config now.yaml --config next.yaml --nodes 40 --cpu 16 --mem 64G --html report.html",
		RunE: func(cmd *cobra.Command, args []string) error { return f.runSimulation(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.configPaths, "config", nil, "a configuration `FILE` to simulate (default: one queue)"+repeatableSuffix)
	flags.IntVar(&f.cluster.Nodes, "nodes", 0, "replay on `N` nodes")
	flags.IntVar(&f.cluster.NodesPerRack, "nodes-per-rack", 20, "put `N` nodes in each rack")
	flags.StringVar(&f.htmlPath, "html", "", "also write an HTML report with plots to this `FILE`")
	flags.Var(&flagValue{typeName: "CORES", set: f.newAmountSetter(messages.CPU)}, "cpu", "each node's cores")
	flags.Var(&flagValue{typeName: "SIZE", set: f.newAmountSetter(messages.Mem)}, "mem", "each node's memory, such as 64G")
	flags.Var(&flagValue{typeName: "N", set: f.newAmountSetter(messages.GPU)}, "gpu", "each node's GPUs")
	flags.Var(&flagValue{typeName: "NAME=N", set: newResourceSetter(f.newAmountSetter)}, "resource",
		"a custom resource of each node"+repeatableSuffix)
	return cmd
}

func (f *simFlags) newAmountSetter(resource messages.ResourceName) func(string) error {
	return func(flagText string) error {
		amount, err := messages.ParseAmount(resource, flagText)
		f.cluster.Size = f.cluster.Size.With(resource, amount)
		return err
	}
}

func (f *simFlags) runSimulation(cmd *cobra.Command, path string) error {
	if err := f.cluster.Check(); err != nil {
		return wrapUsageError(err)
	}
	names, configs := []string{"default"}, []*messages.Config{messages.DefaultConfig()}
	if len(f.configPaths) > 0 {
		names, configs = f.configPaths, nil
	}
	for _, name := range f.configPaths {
		parsedConfig, err := config.Load(name)
		if err != nil {
			return err
		}
		configs = append(configs, parsedConfig)
	}
	if _, err := os.Stat(filepath.Dir(f.htmlPath)); err != nil {
		return fmt.Errorf("cannot write --html %s: %w", f.htmlPath, err)
	}
	workload, err := readTrace(cmd, path)
	if err != nil {
		return err
	}
	server.ConfigureGC()
	reports, err := f.replayConfigs(cmd, workload, names, configs)
	if err != nil {
		return err
	}
	for _, report := range reports {
		printReportNotices(cmd, report)
	}
	return errors.Join(printResult(cmd, reports, func(t *table) {
		for _, row := range append([][]string{replay.Columns}, replay.BuildTable(reports)...) {
			cells := make([]any, len(row))
			for i := range row {
				cells[i] = row[i]
			}
			t.writeRow(cells...)
		}
	}), f.writeHTMLReport(path, reports))
}

func readTrace(cmd *cobra.Command, path string) (*trace.Workload, error) {
	input := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	workload, err := trace.Read(input)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	printSkippedRows(cmd, workload.SkippedCount,
		formatCount(workload.SkippedCount, "row")+" of "+path+" could not be used", workload.Skips)
	return workload, nil
}

func printSkippedRows(cmd *cobra.Command, count int, summary string, rows []trace.SkippedRow) {
	const maxListedRows = 10
	if count == 0 {
		return
	}
	outputLine := summary + ":"
	for _, row := range rows[:min(maxListedRows, len(rows))] {
		outputLine += "\n" + row.Row + ": " + row.Reason
	}
	if count > maxListedRows {
		outputLine += "\nand more; --json lists up to " + fmt.Sprint(len(rows))
	}
	printNoticef(cmd, "%s", outputLine)
}

// replayConfigs replays workload under each of configs, one on each core at a time.
func (f *simFlags) replayConfigs(
	cmd *cobra.Command, workload *trace.Workload, names []string, configs []*messages.Config,
) ([]*replay.Report, error) {
	const progressInterval = 2 * time.Second
	var outputMutex sync.Mutex
	reports := make([]*replay.Report, len(configs))
	group, ctx := errgroup.WithContext(cmd.Context())
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		group.Go(func() error {
			lastProgressTime := time.Now()
			report, err := replay.Run(ctx, workload, f.cluster, configs[i], func(finishedCount int) {
				if time.Since(lastProgressTime) > progressInterval {
					lastProgressTime = time.Now()
					outputMutex.Lock()
					defer outputMutex.Unlock()
					printNoticef(cmd, "%s: %d of %d jobs have finished", name, finishedCount, len(workload.Jobs))
				}
			})
			if err == nil {
				report.Config, reports[i] = name, report
			}
			return err
		})
	}
	return reports, group.Wait()
}

func printReportNotices(cmd *cobra.Command, report *replay.Report) {
	name := report.Config
	if report.PlacedByRules > 0 {
		printNoticef(cmd, "%s: the placement rules placed %s that the trace's queues rejected",
			name, formatCount(report.PlacedByRules, "job"))
	}
	unfinishedCount := report.Jobs - report.FinishedCount
	printSkippedRows(cmd, unfinishedCount, formatCount(unfinishedCount, "job")+" did not finish under "+name,
		report.UnfinishedJobs)
}

func (f *simFlags) writeHTMLReport(tracePath string, reports []*replay.Report) error {
	if f.htmlPath == "" {
		return nil
	}
	var page bytes.Buffer
	if err := replay.WritePage(&page, filepath.Base(tracePath), f.cluster, reports); err != nil {
		return err
	}
	return os.WriteFile(f.htmlPath, page.Bytes(), 0o644)
}
