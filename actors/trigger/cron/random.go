package cron

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// ResolveRandom replaces each ~ in a Unix expression, which cron treats as a random value in a range, with a value that
// depends only on seed. ~/15 becomes a range with a random start.
func ResolveRandom(expressionText, seed string) (string, error) {
	columns := strings.Fields(expressionText)
	fields := []*field{&minuteField, &hourField, &dayField, &monthField, &unixWeekdayField}
	if len(columns) != len(fields) {
		return expressionText, nil
	}
	var p parser
	for i, f := range fields {
		items := strings.Split(columns[i], ",")
		for j, item := range items {
			if strings.Contains(item, "~") {
				items[j] = p.resolveRandomItem(f, item, int(crc32.ChecksumIEEE(fmt.Append(nil, seed, i, j))>>1))
			}
		}
		columns[i] = strings.Join(items, ",")
	}
	if p.err != nil {
		return "", messages.Invalid("in the cron expression %.200q, %v", expressionText, p.err)
	}
	return strings.Join(columns, " "), nil
}

func (p *parser) resolveRandomItem(f *field, item string, randomValue int) string {
	span, step, hasStep := strings.Cut(item, "/")
	firstText, lastText, _ := strings.Cut(span, "~")
	firstValue, lastValue := f.minValue, f.maxValue
	if firstText != "" {
		firstValue = p.parseValue(f, firstText)
	}
	if lastText != "" {
		lastValue = p.parseValue(f, lastText)
	} else if f == &dayField && !hasStep {
		lastValue = max(firstValue, 28) // Every month has at least 28 days.
	}
	if lastValue < firstValue {
		p.recordError(f, "has the range %q, which is descending; put the lower value first", span)
		return item
	}
	if hasStep {
		return fmt.Sprintf("%d-%d/%s", firstValue+randomValue%min(p.parseStep(f, step), lastValue-firstValue+1),
			lastValue, step)
	}
	return strconv.Itoa(firstValue + randomValue%(lastValue-firstValue+1))
}
