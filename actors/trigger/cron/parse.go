// Package cron parses Unix and Quartz cron expressions, and computes their due times in a time zone. It is internal.
package cron

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// FirstYear and LastYear bound the years that an expression supports. No schedule has a due time after LastYear.
const (
	FirstYear = 1970
	LastYear  = 2199
)

const maxLength = 1000

var macros = map[string]string{
	"@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
	"@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
}

// bitset is a set of integers from 0 to 255.
type bitset [4]uint64

func (s *bitset) add(n int)      { s[n/64] |= 1 << (n % 64) }
func (s *bitset) has(n int) bool { return s[n/64]&(1<<(n%64)) != 0 }

var allYears = bitset{math.MaxUint64, math.MaxUint64, math.MaxUint64, math.MaxUint64}

// field describes one field of an expression. A value is stored at bit index value - origin.
type field struct {
	name                       string
	minValue, maxValue, origin int
	// names are the symbolic names of the values, starting at minValue.
	names []string
	// cycleLength, if nonzero, is the number of distinct values: in Unix cron both 0 and 7 are Sunday.
	cycleLength int
}

var (
	weekdayNames = []string{"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"}
	monthNames   = []string{"january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
		"november", "december"}

	secondField        = field{name: "second", maxValue: 59}
	minuteField        = field{name: "minute", maxValue: 59}
	hourField          = field{name: "hour", maxValue: 23}
	dayField           = field{name: "day-of-month", minValue: 1, maxValue: 31}
	monthField         = field{name: "month", minValue: 1, maxValue: 12, names: monthNames}
	unixWeekdayField   = field{name: "day-of-week", maxValue: 7, names: weekdayNames, cycleLength: 7}
	quartzWeekdayField = field{name: "day-of-week", minValue: 1, maxValue: 7, origin: 1, names: weekdayNames}
	yearField          = field{name: "year", minValue: FirstYear, maxValue: LastYear, origin: FirstYear}
)

// parser retains the first error, so that callers can parse all fields before checking it.
type parser struct {
	isQuartz bool
	// allowStepAfterName enables a Quartz step after a symbolic name, as in MON/2.
	allowStepAfterName bool
	err                error
}

// Parse parses a cron expression. Five fields, or a macro such as @daily, are Unix cron; six or seven are Quartz.
func Parse(expressionText string) (*Expression, error) { return parseExpression(expressionText, false) }

// ParseStoredExpression is like Parse, for an expression that may be stored in an existing trigger. It accepts a Quartz
// step after a name, which Parse rejects as ambiguous, so that the trigger's due times do not change.
func ParseStoredExpression(expressionText string) (*Expression, error) {
	return parseExpression(expressionText, true)
}

func parseExpression(expressionText string, allowStepAfterName bool) (*Expression, error) {
	if len(expressionText) > maxLength {
		return nil, messages.Invalid("the cron expression has %d bytes; use at most %d", len(expressionText), maxLength)
	}
	columns := strings.Fields(expressionText)
	if len(columns) > 0 && columns[0][0] == '@' {
		expansion, isMacro := macros[strings.ToLower(strings.Join(columns, " "))]
		if !isMacro {
			return nil, messages.Invalid("%q is not a schedule macro; use @hourly, @daily, @weekly, "+
				"@monthly or @yearly, "+
				"or --every for an interval", expressionText)
		}
		columns = strings.Fields(expansion)
	}
	p, e := parser{isQuartz: len(columns) > 5, allowStepAfterName: allowStepAfterName}, new(Expression)
	switch len(columns) {
	case 5:
		columns = slices.Concat([]string{"0"}, columns, []string{"*"})
	case 6:
		columns = append(columns, "*")
	case 7:
	default:
		return nil, messages.Invalid("%q has %d fields; expected five (minute hour day-of-month month day-of-week), "+
			"or for Quartz six or seven (second first, year last)", expressionText, len(columns))
	}
	e.seconds = p.parseList(&secondField, columns[0], nil)[0]
	e.minutes = p.parseList(&minuteField, columns[1], nil)[0]
	e.hours = p.parseList(&hourField, columns[2], nil)[0]
	e.hasWildcardTime = columns[1][0] == '*' || columns[2][0] == '*' || e.hours == 1<<24-1
	e.months = p.parseList(&monthField, columns[4], nil)[0]
	e.years = allYears
	if columns[6] != "*" {
		e.years = p.parseList(&yearField, columns[6], nil)
	}
	if p.isQuartz {
		p.parseQuartzDays(&e.days, columns[3], columns[5])
	} else {
		p.parseUnixDays(&e.days, columns[3], columns[5])
	}
	if p.err != nil {
		return nil, messages.Invalid("in the cron expression %q, %v", expressionText, p.err)
	}
	return e, nil
}

func (p *parser) recordError(f *field, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("the %s field %s", f.name, fmt.Sprintf(format, args...))
	}
}

// parseList parses the comma-separated items of fieldText. parseSpecial, if not nil, reports whether it consumed an item.
func (p *parser) parseList(f *field, fieldText string, parseSpecial func(item string) bool) (values bitset) {
	for item := range strings.SplitSeq(fieldText, ",") {
		if parseSpecial == nil || !parseSpecial(strings.ToUpper(item)) {
			p.parseItem(f, item, &values)
		}
		if p.isQuartz && !p.allowStepAfterName && f.names != nil {
			p.checkStepAfterName(f, item)
		}
	}
	return values
}

func (p *parser) parseItem(f *field, item string, values *bitset) {
	span, stepText, hasStep := strings.Cut(item, "/")
	firstValue, lastValue, step := f.minValue, f.maxValue, 1
	firstText, lastText, isRange := strings.Cut(span, "-")
	isWildcard := span == "*" || span == "" && hasStep && p.isQuartz
	switch {
	case isWildcard:
	case isRange:
		firstValue, lastValue = p.parseValue(f, firstText), p.parseValue(f, lastText)
	case hasStep:
		firstValue = p.parseValue(f, span)
	default:
		firstValue = p.parseValue(f, span)
		lastValue = firstValue
	}
	if hasStep {
		step = p.parseStep(f, stepText)
	}
	if step == 0 {
		// With a step of 0, Quartz matches every value of a wildcard, and otherwise only the first value.
		step = 1
		if !isWildcard {
			lastValue = firstValue
		}
	}
	cycle := f.maxValue - f.minValue + 1
	if f.cycleLength != 0 {
		cycle = f.cycleLength
	}
	if lastValue < firstValue {
		if f == &yearField {
			p.recordError(f, "has the range %q, which is descending; put the earlier year first", span)
		}
		lastValue += cycle
	}
	for value := firstValue; value <= lastValue; value += step {
		if value < f.minValue+cycle {
			values.add(value - f.origin)
		} else {
			values.add(value - cycle - f.origin)
		}
	}
}

func (p *parser) parseStep(f *field, stepText string) int {
	minStep, maxStep := 0, f.maxValue
	if !p.isQuartz {
		minStep, maxStep = 1, maxLength // Unix cron accepts a step beyond the range, and then matches only the first value.
	}
	step, ok := parseUnsignedInt(stepText)
	if !ok || step < minStep || step > maxStep {
		p.recordError(f, "has the step %q; use a number from 1 to %d", stepText, f.maxValue)
		return 1
	}
	return step
}

func (p *parser) parseValue(f *field, valueText string) int {
	if n, ok := parseUnsignedInt(valueText); ok && n >= f.minValue && n <= f.maxValue {
		return n
	}
	lowercaseText := strings.ToLower(valueText)
	if index := slices.IndexFunc(f.names, func(name string) bool {
		return len(lowercaseText) >= 3 &&
			strings.HasPrefix(name, lowercaseText)
	}); index >= 0 {
		return f.minValue + index
	}
	rangeHint := fmt.Sprintf("use %d to %d", f.minValue, f.maxValue)
	if f.names != nil {
		rangeHint += fmt.Sprintf(", or %.3s to %.3s", f.names[0], f.names[len(f.names)-1])
	}
	hasQuartzSyntax := strings.HasSuffix(lowercaseText, "l") || strings.HasSuffix(lowercaseText, "w") ||
		strings.Contains(lowercaseText, "#")
	if !p.isQuartz && (f == &dayField || f == &unixWeekdayField) && hasQuartzSyntax {
		rangeHint += "; L, W and # need the six fields of Quartz"
	}
	p.recordError(f, "has %q; %s", valueText, rangeHint)
	return f.minValue
}

// parseUnsignedInt parses a decimal integer without a sign.
func parseUnsignedInt(numberText string) (int, bool) {
	n, err := strconv.ParseUint(numberText, 10, 16)
	return int(n), err == nil
}
