package table

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	outputBufferBytes = 64 << 10
	spaces            = "                                "
)

// PrintRows writes rows as squeue and sinfo do. A value that exceeds the width of its column is truncated.
func PrintRows[Row any](output io.Writer, columns []Column[Row], rows []Row, hasHeader bool) error {
	columns = slices.Clone(columns)
	for index := range columns {
		if columns[index].FitsContent {
			columns[index].Width = measureContent(columns[index].Field, rows)
		}
	}
	writer := bufio.NewWriterSize(output, outputBufferBytes)
	writeLine := func(getText func(*Field[Row]) string) {
		for index := range columns {
			column := &columns[index]
			writer.WriteString(column.Prefix)
			column.writeCell(writer, getText(&column.Field), "")
			writer.WriteString(column.Suffix)
		}
		writer.WriteByte('\n')
	}
	if hasHeader {
		writeLine(func(field *Field[Row]) string { return field.Title })
	}
	for _, row := range rows {
		writeLine(func(field *Field[Row]) string { return field.Format(row) })
	}
	return writer.Flush()
}

func measureContent[Row any](field Field[Row], rows []Row) int {
	width := len(field.Title)
	for _, row := range rows {
		width = max(width, utf8.RuneCountInString(field.Format(row)))
	}
	return width
}

// writeCell pads cellText to the column's width, or truncates it so that it ends with truncationMark.
func (c *Column[Row]) writeCell(writer *bufio.Writer, cellText, truncationMark string) {
	padding := c.Width - utf8.RuneCountInString(cellText)
	if c.Width > 0 && padding < 0 {
		cellText = string([]rune(cellText)[:c.Width-len(truncationMark)]) + truncationMark
	}
	if !c.IsRightAligned {
		writer.WriteString(cellText)
	}
	for ; padding > 0; padding -= len(spaces) {
		writer.WriteString(spaces[:min(padding, len(spaces))])
	}
	if c.IsRightAligned {
		writer.WriteString(cellText)
	}
}

// AccountingStyle selects the output format of sacct and sacctmgr.
type AccountingStyle struct {
	HasHeader bool
	// Delimiter, unless empty, separates unpadded values. HasFinalDelimiter also writes it after the last one.
	Delimiter         string
	HasFinalDelimiter bool
}

// PrintAccounting writes rows as sacct and sacctmgr do. A truncated value ends with a plus sign.
func PrintAccounting[Row any](output io.Writer, columns []Column[Row], rows []Row, style AccountingStyle) error {
	writer := bufio.NewWriterSize(output, outputBufferBytes)
	writeLine := func(truncationMark string, getText func(*Column[Row]) string) {
		for index := range columns {
			column := &columns[index]
			if style.Delimiter == "" {
				column.writeCell(writer, getText(column), truncationMark)
				writer.WriteByte(' ')
				continue
			}
			writer.WriteString(getText(column))
			if index < len(columns)-1 || style.HasFinalDelimiter {
				writer.WriteString(style.Delimiter)
			}
		}
		writer.WriteByte('\n')
	}
	if style.HasHeader {
		writeLine("", func(column *Column[Row]) string { return column.Field.Title })
	}
	if style.HasHeader && style.Delimiter == "" {
		writeLine("", func(column *Column[Row]) string { return strings.Repeat("-", column.Width) })
	}
	for _, row := range rows {
		writeLine("+", func(column *Column[Row]) string { return column.Field.Format(row) })
	}
	return writer.Flush()
}
