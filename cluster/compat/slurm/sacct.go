package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
)

func getSacctOptions() optionSet {
	return optionSet{
		supported: `A|account|accounts= X|allocations a|allusers b|brief M|clusters|cluster= delimiter= E|endtime=
			o|format|fields= h|help e|helpformat j|jobs= l|long name= N|nodelist= n|noheader p|parsable P|parsable2
			r|partition= q|qos= S|starttime= s|states= units= usage u|user|uid= V|version W|wckey|wckeys=`,
		ignored: `L|allclusters c|completion federation local noconvert use-local-uid v|verbose whole-hetjob?`,
		rejected: `x|associations= B|batch-script C|constraints= D|duplicates env-vars f|file= F|flags= g|gid|group=
			json I|ncpus= i|nnodes= R|reason= K|timelimit-max= k|timelimit-min= T|truncate yaml`,
	}
}

func (call *invocation) runSacct(ctx context.Context, args []string) error {
	settings, operands, err := call.parseQueryOptions(getSacctOptions(), args, "")
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		return fmt.Errorf("unrecognized argument %.100q; select jobs with --jobs", operands[0])
	}
	reader := &valueReader{Settings: settings}
	fields := listSacctFields(strings.ToUpper(readValue(reader, "units", newChoiceParser("k", "m", "g", "t", "p"))))
	if settings.Has("helpformat") {
		titles := mapSlice(fields, func(field table.Field[*jobRecord]) string { return field.Title })
		_, err := fmt.Fprintln(call.stdout, strings.Join(slices.Sorted(slices.Values(titles)), "\n"))
		return err
	}
	columns, err := table.ParseAccountingFormat(selectSacctFormat(settings), fields)
	if err := cmp.Or(err, reader.err, call.connectClient()); err != nil {
		return err
	}
	loader := call.newJobLoader(ctx)
	records, err := call.loadAccountingRecords(loader, settings)
	if err != nil {
		return err
	}
	err = table.PrintAccounting(call.stdout, columns, records, readAccountingStyle(settings))
	return cmp.Or(loader.err, err)
}

func selectSacctFormat(settings getopt.Settings) []string {
	format := strings.Join(settings.GetList("format"), ",")
	switch {
	case format != "":
	case settings.Has("brief"):
		format = "JobID,State,ExitCode"
	case settings.Has("long"):
		format = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES"
	default:
		format = cmp.Or(os.Getenv("SACCT_FORMAT"), "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode")
	}
	return strings.Split(format, ",")
}

func (call *invocation) loadAccountingRecords(loader *jobLoader, settings getopt.Settings) ([]*jobRecord, error) {
	var jobLists []string
	for _, setting := range settings {
		if setting.Name == "jobs" {
			jobLists = append(jobLists, setting.Value)
		}
	}
	references, err := syntax.ParseJobReferences(jobLists...)
	if err != nil {
		return nil, err
	}
	filter, err := call.buildJobFilter(loader.ctx, settings, !settings.Has("allusers", "jobs"))
	if err != nil {
		return nil, err
	}
	window, err := readTimeWindow(settings, loader.now)
	if err != nil {
		return nil, err
	}
	query := filter.buildQuery()
	query.All, query.Since, query.Until = true, window.start, window.end
	records, err := loader.loadRecords(references, query)
	if err != nil {
		return nil, err
	}
	var rows []*jobRecord
	for _, record := range filter.selectRecords(records) {
		if !window.overlapsRecord(record) {
			continue
		}
		rows = append(rows, record)
		if !settings.Has("allocations") && record.isBatchJob() && record.getOutcome().Started != nil {
			batchStep := *record
			batchStep.isBatchStep = true
			rows = append(rows, &batchStep)
		}
	}
	return rows, nil
}

// timeWindow is the interval in which sacct searches. A zero time leaves that end unbounded.
type timeWindow struct{ start, end time.Time }

// readTimeWindow returns the window of --starttime and --endtime, whose defaults depend on --jobs and --state.
func readTimeWindow(settings getopt.Settings, now time.Time) (timeWindow, error) {
	parsePastTime := func(timeText string) (time.Time, error) { return syntax.ParseTime(timeText, now, syntax.Past) }
	reader := &valueReader{Settings: settings}
	window := timeWindow{readValue(reader, "starttime", parsePastTime), readValue(reader, "endtime", parsePastTime)}
	if settings.Has("endtime") && window.end.Before(window.start) {
		return window, cmp.Or(reader.err, fmt.Errorf("--starttime %s is after --endtime %s",
			formatTime(&window.start, ""), formatTime(&window.end, "")))
	}
	if window.end.Equal(now) {
		window.end = time.Time{} // The server's clock may be ahead of this machine's.
	}
	switch {
	case settings.Has("starttime", "jobs"):
	case settings.Has("states"):
		window.start = now
	default:
		window.start = time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, now.Location())
	}
	return window, reader.err
}

func (w timeWindow) overlapsRecord(record *jobRecord) bool {
	end := record.getOutcome().Ended
	hasEndedEarlier := record.state.hasEnded() && end != nil && end.Before(w.start)
	return !hasEndedEarlier && (w.end.IsZero() || !record.app.Submitted.After(w.end))
}
