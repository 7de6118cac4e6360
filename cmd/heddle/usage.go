package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func newUsageCommand() *cobra.Command {
	var query client.UsageQuery
	var isCSV bool
	cmd := &cobra.Command{
		Use: "usage", Short: "Sum core, GPU and GiB hours by user, queue and tag", Args: cobra.NoArgs,
		Long: `Sum core, GPU and GiB hours by user, queue and tag, including running jobs up to now. The time
range is extended to whole quarter hours, and the sums are exact for the range that is printed.`,
		Example: "  heddle usage --since 30d --by queue\n" +
			"  heddle usage --since 2030-01-01 --until 2030-02-01 --by tag:project,user --csv",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			dimensions, err := messages.ParseUsageDimensions(query.By)
			if err != nil {
				return newUsageErrorf("%s", messages.AsFailure(err).Message)
			}
			if isCSV && isJSONRequested(cmd) {
				return newUsageErrorf("--csv and --json are mutually exclusive; omit one")
			}
			rows, err := c.Usage(cmd.Context(), query)
			if err != nil {
				return err
			}
			if isCSV {
				return writeUsageCSV(cmd.OutOrStdout(), dimensions, rows)
			}
			hasRange := !query.Since.IsZero() || !query.Until.IsZero()
			if hasRange && len(rows) > 0 && !isJSONRequested(cmd) {
				printNoticef(cmd, "usage from %s until %s", cmp.Or(formatCell(rows[0].Since), "the first job"),
					formatCell(rows[0].Until))
			}
			return printUsage(cmd, dimensions, rows)
		}),
	}
	addTimeFlag(cmd, &query.Since, "since", "start of the range: a time, a date, or a duration before now")
	addTimeFlag(cmd, &query.Until, "until", "end of the range: a time, a date, or a duration before now")
	cmd.Flags().StringVar(&query.By, "by", "user", "group by this comma-separated `LIST` of user, queue and tag:KEY")
	cmd.Flags().BoolVar(&isCSV, "csv", false, "print comma-separated values")
	return cmd
}

func getGroupValue(row *client.Usage, dimension messages.UsageDimension) string {
	if key, isTag := dimension.GetTagKey(); isTag {
		return row.Tags[key]
	} else if dimension == messages.UsageByQueue {
		return row.Queue
	}
	return row.User
}

func printUsage(cmd *cobra.Command, dimensions []messages.UsageDimension, rows []client.Usage) error {
	var heading strings.Builder
	for _, dimension := range dimensions {
		if key, isTag := dimension.GetTagKey(); isTag {
			heading.WriteString("TAG:" + key + " ")
		} else {
			heading.WriteString(strings.ToUpper(string(dimension)) + " ")
		}
	}
	return printList(cmd, rows, heading.String()+"CORE-HOURS GPU-HOURS GIB-HOURS", func(row client.Usage) (cells []any) {
		for _, dimension := range dimensions {
			cells = append(cells, getGroupValue(&row, dimension))
		}
		return append(cells, fmt.Sprintf("%.3f", row.Core), fmt.Sprintf("%.3f", row.GPU), fmt.Sprintf("%.3f", row.GiB))
	})
}

func writeUsageCSV(output io.Writer, dimensions []messages.UsageDimension, rows []client.Usage) error {
	var header []string
	for _, dimension := range dimensions {
		header = append(header, string(dimension))
	}
	records := [][]string{append(header, "core_hours", "gpu_hours", "gib_hours", "since", "until")}
	for _, row := range rows {
		var record []string
		for _, dimension := range dimensions {
			record = append(record, escapeFormulas(getGroupValue(&row, dimension)))
		}
		for _, hours := range []float64{row.Core, row.GPU, row.GiB} {
			record = append(record, strconv.FormatFloat(hours, 'f', 6, 64))
		}
		records = append(records, append(record, formatCSVTime(row.Since), formatCSVTime(row.Until)))
	}
	return csv.NewWriter(output).WriteAll(records)
}

func formatCSVTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// getFormulaStartPattern matches the start of a cell that a spreadsheet would evaluate. A cell also starts after a
// semicolon, which is the separator in many locales. A leading apostrophe matches so that escaping is reversible.
var getFormulaStartPattern = messages.CompileLazily(`(^|;)([\s\p{Z}"]*[-=+@＝＋－＠'])`)

// escapeFormulas inserts an apostrophe wherever a spreadsheet could start a formula in text.
func escapeFormulas(text string) string {
	return getFormulaStartPattern().ReplaceAllString(text, "$1'$2")
}
