package slurm

import (
	"cmp"
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/table"
)

// parseColumns returns the columns that --format or --Format of squeue or sinfo specifies.
func parseColumns[Row any](
	settings getopt.Settings, defaultFormat string, fields []table.Field[Row],
) ([]table.Column[Row], error) {
	setting, _ := settings.FindLast("format", "Format")
	if setting.Name == "Format" {
		return table.ParseLongFormat(setting.Value, fields)
	}
	return table.ParsePercentFormat(cmp.Or(setting.Value, defaultFormat), fields)
}

// repeatListing calls printListing once, or with --iterate until it fails. With that option or --long, the time
// precedes each listing.
func (call *invocation) repeatListing(settings getopt.Settings, printListing func() error) error {
	reader := &valueReader{Settings: settings}
	interval := time.Duration(readValue(reader, "iterate", parsePositiveCount)) * time.Second
	if reader.err != nil {
		return reader.err
	}
	for {
		if settings.Has("iterate", "long") && !settings.Has("noheader") {
			fmt.Fprintln(call.stdout, time.Now().Format("Mon Jan 02 15:04:05 2006"))
		}
		if err := printListing(); err != nil || interval == 0 {
			return err
		}
		fmt.Fprintln(call.stdout)
		time.Sleep(interval)
	}
}

// readAccountingStyle returns the output format that the options of sacct or sacctmgr select.
func readAccountingStyle(settings getopt.Settings) table.AccountingStyle {
	style := table.AccountingStyle{HasHeader: !settings.Has("noheader")}
	if setting, isParsable := settings.FindLast("parsable", "parsable2"); isParsable {
		style.Delimiter = cmp.Or(settings.Get("delimiter"), "|")
		style.HasFinalDelimiter = setting.Name == "parsable"
	}
	return style
}

// newConstantFormat returns the format function of a field that has the same value in every row.
func newConstantFormat[Row any](value string) func(Row) string {
	return func(Row) string { return value }
}
