// Package table prints rows in the formats that the options of squeue, sinfo, sacct and sacctmgr specify.
package table

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// defaultLongWidth is the width of a field of --Format that specifies none.
	defaultLongWidth = 20
	maxWidth         = 10_000
	digits           = "0123456789"
)

// Field is one attribute of a Row.
type Field[Row any] struct {
	// Letter is the field's specifier in a % format, or zero.
	Letter byte
	// Names lists the field's names, separated by spaces.
	Names string
	Title string
	// Width is the default width in an accounting format. A negative one aligns left.
	Width  int
	Format func(Row) string
}

// NewField returns a field of squeue or sinfo.
func NewField[Row any](letter byte, names, title string, format func(Row) string) Field[Row] {
	return Field[Row]{Letter: letter, Names: names, Title: title, Format: format}
}

// NewAccountingField returns a field of sacct or sacctmgr, whose title is its first name.
func NewAccountingField[Row any](names string, width int, format func(Row) string) Field[Row] {
	title, _, _ := strings.Cut(names, " ")
	return Field[Row]{Names: names, Title: title, Width: width, Format: format}
}

// Column is a field with its layout.
type Column[Row any] struct {
	Field Field[Row]
	// Width is zero if values are neither padded nor truncated.
	Width          int
	IsRightAligned bool
	Prefix, Suffix string
	// FitsContent makes Print use the width of the longest value.
	FitsContent bool
}

// ParsePercentFormat parses the argument of --format of squeue and sinfo, whose fields are %[.][WIDTH]LETTER.
func ParsePercentFormat[Row any](format string, fields []Field[Row]) ([]Column[Row], error) {
	if format == "%all" {
		return listAllColumns(fields), nil
	}
	prefix, specifiers, hasSpecifier := strings.Cut(format, "%")
	if !hasSpecifier {
		return []Column[Row]{{Field: Field[Row]{Format: func(Row) string { return "" }}, Prefix: prefix}}, nil
	}
	var columns []Column[Row]
	for specifier := range strings.SplitSeq(specifiers, "%") {
		column, remainder, err := parseLayout[Row](specifier)
		if err != nil {
			return nil, err
		}
		index := slices.IndexFunc(fields, func(field Field[Row]) bool {
			return remainder != "" && field.Letter != 0 && field.Letter == remainder[0]
		})
		if index < 0 {
			return nil, fmt.Errorf("invalid or unsupported format specification %%%.20s", specifier)
		}
		column.Field, column.Suffix = fields[index], remainder[1:]
		columns = append(columns, column)
	}
	columns[0].Prefix = prefix
	return columns, nil
}

func listAllColumns[Row any](fields []Field[Row]) []Column[Row] {
	var columns []Column[Row]
	for _, field := range fields {
		if field.Letter != 0 {
			columns = append(columns, Column[Row]{Field: field, Prefix: "|"})
		}
	}
	columns[0].Prefix = ""
	return columns
}

// parseLayout parses the [.][WIDTH] or # at the start of layoutText.
func parseLayout[Row any](layoutText string) (column Column[Row], remainder string, err error) {
	layoutText, column.IsRightAligned = strings.CutPrefix(layoutText, ".")
	layoutText, column.FitsContent = strings.CutPrefix(layoutText, "#")
	layoutText = strings.TrimPrefix(layoutText, "-")
	remainder = strings.TrimLeft(layoutText, digits)
	if len(remainder) < len(layoutText) {
		column.Width, err = parseWidth(layoutText[:len(layoutText)-len(remainder)])
	}
	return column, remainder, err
}

func parseWidth(widthText string) (int, error) {
	width, err := strconv.Atoi(widthText)
	if err != nil || width > maxWidth || width < -maxWidth {
		return 0, fmt.Errorf("field width %.20q is not a number of at most %d", widthText, maxWidth)
	}
	return width, nil
}

// ParseLongFormat parses the argument of --Format of squeue and sinfo, whose fields are NAME[:[.][WIDTH][SUFFIX]].
func ParseLongFormat[Row any](format string, fields []Field[Row]) ([]Column[Row], error) {
	var columns []Column[Row]
	for specifier := range strings.SplitSeq(format, ",") {
		name, layout, hasLayout := strings.Cut(specifier, ":")
		column, suffix, err := parseLayout[Row](layout)
		if err != nil {
			return nil, err
		}
		if !hasLayout {
			column.Width = defaultLongWidth
		}
		column.Suffix = suffix
		column.Field, err = findField(name, fields)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column)
	}
	return columns, nil
}

// ParseAccountingFormat parses the fields of sacct and sacctmgr, each of which is NAME[%[-]WIDTH].
func ParseAccountingFormat[Row any](specifiers []string, fields []Field[Row]) ([]Column[Row], error) {
	var columns []Column[Row]
	for _, specifier := range specifiers {
		name, widthText, hasWidth := strings.Cut(strings.TrimSpace(specifier), "%")
		field, err := findField(name, fields)
		width := field.Width
		if err == nil && hasWidth {
			width, err = parseWidth(widthText)
		}
		if err != nil {
			return nil, err
		}
		columns = append(columns, Column[Row]{Field: field, Width: max(width, -width), IsRightAligned: width > 0})
	}
	return columns, nil
}

// findField returns the field that has name, or else the first one that name abbreviates. It ignores case.
func findField[Row any](name string, fields []Field[Row]) (Field[Row], error) {
	lowerName := strings.ToLower(name)
	for _, pattern := range []string{" " + lowerName + " ", " " + lowerName} {
		for _, field := range fields {
			if name != "" && strings.Contains(" "+strings.ToLower(field.Names)+" ", pattern) {
				return field, nil
			}
		}
	}
	return Field[Row]{}, fmt.Errorf("invalid field %.100q: it is unknown or unsupported", name)
}
