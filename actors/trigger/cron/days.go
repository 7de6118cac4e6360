package cron

import (
	"strings"
	"time"
)

// dayMatcher represents the day-of-month and day-of-week fields. Each uint64 is a bitmask.
type dayMatcher struct {
	// dayOfMonthMask is indexed from 1. lastDayOffsetMask is indexed backwards from the last day of the month, which is
	// bit 0.
	dayOfMonthMask, lastDayOffsetMask uint64
	// nearestWeekdayMask and nearestWeekdayOffsetMask are the days with the suffix W, which move to the nearest
	// weekday.
	nearestWeekdayMask, nearestWeekdayOffsetMask uint64
	// dayOfWeekMask is indexed from Sunday, which is bit 0.
	dayOfWeekMask uint64
	// occurrence, if nonzero, selects only that occurrence of the weekday in its month.
	occurrence int
	// matchEither is set if a day needs to match only one of the two fields.
	matchEither bool
}

const (
	lastOccurrence = -1
	allDays        = 1<<32 - 2
	allWeekdays    = 1<<7 - 1
)

// parseUnixDays follows Vixie cron: if either field begins with *, a day must match both fields; otherwise a match of
// one field suffices.
func (p *parser) parseUnixDays(d *dayMatcher, dayOfMonth, dayOfWeek string) {
	normalizeWildcard := func(fieldText string) string {
		if fieldText == "?" {
			return "*"
		}
		return fieldText
	}
	dayOfMonth, dayOfWeek = normalizeWildcard(dayOfMonth), normalizeWildcard(dayOfWeek)
	d.dayOfMonthMask = p.parseList(&dayField, dayOfMonth, nil)[0]
	d.dayOfWeekMask = p.parseList(&unixWeekdayField, dayOfWeek, nil)[0]
	d.matchEither = dayOfMonth[0] != '*' && dayOfWeek[0] != '*'
}

func (p *parser) parseQuartzDays(d *dayMatcher, dayOfMonth, dayOfWeek string) {
	d.dayOfMonthMask, d.dayOfWeekMask = allDays, allWeekdays
	if dayOfMonth != "?" {
		parseSpecialItem := func(item string) bool { return p.parseSpecialDay(d, item) }
		d.dayOfMonthMask = p.parseList(&dayField, dayOfMonth, parseSpecialItem)[0]
	}
	if dayOfWeek != "?" {
		p.parseQuartzWeekdays(d, strings.ToUpper(dayOfWeek))
	}
	if (dayOfMonth == "?") == (dayOfWeek == "?") {
		p.recordError(&quartzWeekdayField, "is %q and the day-of-month field is %q; "+
			"exactly one must be ? in a Quartz expression (six or seven fields; Unix cron has five)",
			dayOfWeek, dayOfMonth)
	}
}

// parseSpecialDay parses the forms L, L-2, 15W, LW and L-2W. It reports whether item has one of these forms.
func (p *parser) parseSpecialDay(d *dayMatcher, item string) bool {
	item, isNearestWeekday := strings.CutSuffix(item, "W")
	offset, isFromLastDay := strings.CutPrefix(item, "L")
	if !isFromLastDay {
		if isNearestWeekday {
			d.nearestWeekdayMask |= 1 << p.parseValue(&dayField, item)
		}
		return isNearestWeekday
	}
	lastDayOffset, ok := parseUnsignedInt(strings.TrimPrefix(offset, "-"))
	switch {
	case offset != "" && (!ok || offset[0] != '-' || lastDayOffset > 30):
		p.recordError(&dayField, "has %q; write L for the last day, or L-1 to L-30 for an offset from it", item)
	case isNearestWeekday:
		d.nearestWeekdayOffsetMask |= 1 << lastDayOffset
	default:
		d.lastDayOffsetMask |= 1 << lastDayOffset
	}
	return true
}

func (p *parser) parseQuartzWeekdays(d *dayMatcher, fieldText string) {
	f := &quartzWeekdayField
	weekday, occurrenceText, hasOccurrence := strings.Cut(fieldText, "#")
	switch {
	case fieldText == "L":
		d.dayOfWeekMask = 1 << time.Saturday
	case !strings.ContainsAny(fieldText, "L#"):
		d.dayOfWeekMask = p.parseList(f, fieldText, nil)[0]
	case strings.ContainsAny(fieldText, ",-/"):
		p.recordError(f, "has %q; L and # require a single day, as in 6L or FRI#3", fieldText)
	case hasOccurrence:
		d.dayOfWeekMask = 1 << (p.parseValue(f, weekday) - f.origin)
		d.occurrence, _ = parseUnsignedInt(occurrenceText)
		if d.occurrence < 1 || d.occurrence > 5 {
			p.recordError(f, "has %q; the number after # must be from 1 to 5", fieldText)
		}
	default:
		d.dayOfWeekMask, d.occurrence = 1<<(p.parseValue(f, strings.TrimSuffix(fieldText, "L"))-f.origin), lastOccurrence
	}
}

// computeMonthMask returns the bitmask of the matching days in the given month.
func (d *dayMatcher) computeMonthMask(year int, month time.Month) uint64 {
	end := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC)
	lastDay, lastWeekday := end.Day(), end.Weekday()
	validDayMask := uint64(1)<<(lastDay+1) - 2
	dateMask, weekdayMask := d.dayOfMonthMask, uint64(0)
	hasSpecialDays := d.lastDayOffsetMask|d.nearestWeekdayMask|d.nearestWeekdayOffsetMask != 0
	if d.dayOfWeekMask == allWeekdays && !hasSpecialDays && !d.matchEither {
		return dateMask & validDayMask
	}
	for day := 1; day <= lastDay; day++ {
		weekday := (lastWeekday + time.Weekday(35+day-lastDay)) % 7
		if d.lastDayOffsetMask>>(lastDay-day)&1 != 0 {
			dateMask |= 1 << day
		}
		if (d.nearestWeekdayMask>>day|d.nearestWeekdayOffsetMask>>(lastDay-day))&1 != 0 {
			dateMask |= 1 << findNearestWeekday(day, lastDay, weekday)
		}
		if d.dayOfWeekMask>>weekday&1 != 0 && (d.occurrence == 0 || d.occurrence == (day+6)/7 ||
			d.occurrence == lastOccurrence && day+7 > lastDay) {
			weekdayMask |= 1 << day
		}
	}
	if d.matchEither {
		return (dateMask | weekdayMask) & validDayMask
	}
	return dateMask & weekdayMask
}

// findNearestWeekday returns the weekday (Monday to Friday) that is nearest to day, within the same month.
func findNearestWeekday(day, lastDay int, weekday time.Weekday) int {
	switch {
	case weekday == time.Saturday && day == 1:
		return 3
	case weekday == time.Saturday:
		return day - 1
	case weekday == time.Sunday && day == lastDay:
		return day - 2
	case weekday == time.Sunday:
		return day + 1
	}
	return day
}
