package cron

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// checkStepAfterName records an error if item has a step after a name, and the step changes the matched values. Quartz
// ignores a step after a name, but applies a step after a number.
func (p *parser) checkStepAfterName(f *field, item string) {
	span, _, hasStep := strings.Cut(item, "/")
	if !hasStep || span == "" || !unicode.IsLetter(rune(span[0])) || p.err != nil {
		return
	}
	var valuesWithStep, valuesWithoutStep bitset
	p.parseItem(f, item, &valuesWithStep)
	p.parseItem(f, span, &valuesWithoutStep)
	if valuesWithStep != valuesWithoutStep {
		p.recordError(f, "has %q, which is ambiguous because Quartz ignores a step after a name; "+
			"write %s to ignore the step, or %s to apply it",
			item, p.formatNumericItem(f, span, &valuesWithoutStep), p.formatNumericItem(f, item, &valuesWithStep))
	}
}

// formatNumericItem returns item with each name replaced by its number, followed by the names of the matched values.
func (p *parser) formatNumericItem(f *field, item string, values *bitset) string {
	span, _, _ := strings.Cut(item, "/")
	var bounds, names []string
	for bound := range strings.SplitSeq(span, "-") {
		bounds = append(bounds, strconv.Itoa(p.parseValue(f, bound)))
	}
	for index, name := range f.names {
		if values.has(f.minValue + index - f.origin) {
			names = append(names, strings.ToUpper(name[:3]))
		}
	}
	return fmt.Sprintf("%s%s (%s)", strings.Join(bounds, "-"), item[len(span):], strings.Join(names, ","))
}
