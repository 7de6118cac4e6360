package slurm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
)

// minJobAge is the time for which squeue can list a job after it has ended.
const minJobAge = 5 * time.Minute

func getSqueueOptions() optionSet {
	return optionSet{
		supported: `A|account|accounts= r|array M|clusters|cluster= o|format= O|Format= help i|iterate= j|jobs?
			l|long me n|name= w|nodelist|nodes= h|noheader p|partition|partitions= q|qos= S|sort= start t|states=
			usage u|user|users= V|version`,
		ignored:  `a|all array-unique federation hide local noconvert P|priority sibling v|verbose`,
		rejected: `json L|licenses= R|reservation= s|steps? yaml`,
	}
}

const squeueVariables = `account array format FORMAT2:Format NAMES:name partition qos sort states USERS:user`

func (call *invocation) runSqueue(ctx context.Context, args []string) error {
	settings, operands, err := call.parseQueryOptions(getSqueueOptions(), args, squeueVariables)
	if err != nil {
		return err
	}
	if len(operands) > 0 && !settings.Has("jobs") {
		return fmt.Errorf("unrecognized argument %.100q; select jobs with --jobs", operands[0])
	}
	references, err := syntax.ParseJobReferences(append(operands, settings.Get("jobs"))...)
	if err != nil {
		return err
	}
	defaultFormat := "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
	switch {
	case settings.Has("start"):
		defaultFormat = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
	case settings.Has("long"):
		defaultFormat = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
	}
	columns, err := parseColumns(settings, defaultFormat, listSqueueFields())
	if err != nil {
		return err
	}
	if err := call.connectClient(); err != nil {
		return err
	}
	return call.repeatListing(settings, func() error { return call.printQueue(ctx, settings, references, columns) })
}

func (call *invocation) printQueue(
	ctx context.Context, settings getopt.Settings, references []syntax.JobReference, columns []table.Column[*jobRecord],
) error {
	filter, err := call.buildJobFilter(ctx, settings, false)
	if err != nil {
		return err
	}
	if filter.states == nil {
		filter.states = []jobState{statePending}
		if !settings.Has("start") {
			filter.states = append(filter.states, stateRunning)
		}
	}
	loader := call.newJobLoader(ctx)
	loader.expandsGroups = settings.Has("array")
	query := filter.buildQuery()
	if slices.ContainsFunc(filter.states, jobState.hasEnded) {
		query.Since = loader.now.Add(-minJobAge)
	}
	records, err := loader.loadRecords(references, query)
	if err != nil {
		return err
	}
	if len(references) == 1 && len(records) == 0 {
		return fmt.Errorf("slurm_load_jobs error: %w", errInvalidJobID)
	}
	records = filter.selectRecords(records)
	slices.SortStableFunc(records, compareQueueOrder)
	if settings.Has("start") {
		if err := loader.loadStartEstimates(records); err != nil {
			return err
		}
	}
	if keys := settings.Get("sort"); keys != "" {
		if err := table.SortRows(records, keys, listSqueueFields()); err != nil {
			return err
		}
	}
	err = table.PrintRows(call.stdout, columns, records, !settings.Has("noheader"))
	return cmp.Or(loader.err, err)
}

// compareQueueOrder is squeue's default order: by partition, state code and descending priority.
func compareQueueOrder(a, b *jobRecord) int {
	return cmp.Or(strings.Compare(a.getPartition(), b.getPartition()),
		strings.Compare(a.state.code, b.state.code), cmp.Compare(b.app.Priority, a.app.Priority))
}
