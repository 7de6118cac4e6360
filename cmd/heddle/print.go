package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/messages"
)

func isJSONRequested(cmd *cobra.Command) bool { return cmd.Flag("json").Value.String() == "true" }

// printResult prints value as JSON if --json is set, and otherwise the table that fillTable writes.
func printResult(cmd *cobra.Command, value any, fillTable func(*table)) error {
	if isJSONRequested(cmd) {
		return printJSON(cmd.OutOrStdout(), value, "  ")
	}
	bufferedOutput := bufio.NewWriter(cmd.OutOrStdout())
	t := &table{tabwriter.NewWriter(bufferedOutput, 0, 0, 2, ' ', 0)}
	fillTable(t)
	return cmp.Or(t.columns.Flush(), bufferedOutput.Flush())
}

// printList prints items as a JSON array, or as a table with one row per item. heading has space-separated column names.
func printList[Item any](cmd *cobra.Command, items []Item, heading string, row func(Item) []any) error {
	return printResult(cmd, append([]Item{}, items...), func(t *table) {
		fmt.Fprintln(t.columns, strings.ReplaceAll(heading, " ", "\t"))
		for _, item := range items {
			t.writeRow(row(item)...)
		}
	})
}

// printJSON prints value, on one line if indent is empty. It escapes characters that could control a terminal.
func printJSON(w io.Writer, value any, indent string) error {
	var encodedJSON, escapedJSON bytes.Buffer
	encoder := json.NewEncoder(&encodedJSON)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encodedJSON.String() {
		if r > '~' && messages.Printable(string(r)) != string(r) {
			fmt.Fprintf(&escapedJSON, `\u%04x`, r)
		} else {
			escapedJSON.WriteRune(r)
		}
	}
	_, err := escapedJSON.WriteTo(w)
	return err
}

// table aligns columns, and escapes control characters in every cell.
type table struct{ columns *tabwriter.Writer }

// writeRow prints cells as one row, with times in the local time zone and a dash for an empty cell.
func (t *table) writeRow(cells ...any) {
	cellTexts := make([]string, len(cells))
	for i, cell := range cells {
		cellTexts[i] = cmp.Or(formatCell(cell), "-")
	}
	fmt.Fprintln(t.columns, strings.Join(cellTexts, "\t"))
}

// writeField prints name and value as one row, or nothing if value is empty.
func (t *table) writeField(name string, value any) {
	if cellText := formatCell(value); cellText != "" {
		t.writeRow(name+":", cellText)
	}
}

// writeLinef prints a formatted line without column alignment.
func (t *table) writeLinef(format string, args ...any) {
	fmt.Fprintln(t.columns, messages.Printable(fmt.Sprintf(format, args...)))
}

// timeLayout is the format of every printed time. It names the zone.
const timeLayout = time.DateTime + " MST"

var getTimestampPattern = messages.CompileLazily(`\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)

// localizeTimes reformats the UTC timestamps in a message of the server as formatCell does.
func localizeTimes(message string) string {
	return getTimestampPattern().ReplaceAllStringFunc(message, func(timestamp string) string {
		if parsedTime, err := time.Parse(time.RFC3339, timestamp); err == nil {
			return formatCell(parsedTime)
		}
		return timestamp
	})
}

func formatCell(cell any) string {
	switch cell := cell.(type) {
	case *time.Time:
		if cell == nil {
			return ""
		}
		return formatCell(*cell)
	case time.Time:
		if cell.IsZero() {
			return ""
		}
		return cell.Local().Format(timeLayout)
	case []string:
		return messages.Printable(strings.Join(cell, ","))
	}
	return messages.Printable(fmt.Sprint(cell))
}

// printNoticef prints a message on standard error. Continuation lines are indented, so that
// embedded text cannot be mistaken for a separate message.
func printNoticef(cmd *cobra.Command, format string, args ...any) {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i := range lines {
		lines[i] = messages.Printable(strings.ReplaceAll(lines[i], "\t", "  "))
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "heddle: "+strings.Join(lines, "\n  "))
}

// jsonStream prints a list without buffering it: as one JSON array, or as one object per line.
type jsonStream struct {
	output                    io.Writer
	isLineDelimited, hasItems bool
}

func (s *jsonStream) writeItem(item any) error {
	separator := ","
	if !s.hasItems {
		separator, s.hasItems = "[", true
	}
	if !s.isLineDelimited {
		fmt.Fprint(s.output, separator)
	}
	return printJSON(s.output, item, "")
}

// close terminates the array, unless cause is not nil. The returned error includes cause.
func (s *jsonStream) close(cause error) (err error) {
	switch {
	case cause != nil || s.isLineDelimited:
	case s.hasItems:
		_, err = fmt.Fprintln(s.output, "]")
	default:
		_, err = fmt.Fprintln(s.output, "[]")
	}
	return errors.Join(cause, err)
}
