package rest

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/messages"
)

// queryParser parses URL query parameters, and records the first error in err.
type queryParser struct {
	url.Values
	err error
}

func (p *queryParser) recordError(format string, args ...any) {
	p.err = cmp.Or[error](p.err, messages.Invalid(format, args...))
}

// parseList returns the distinct upper-cased values of keys, whether comma-separated or repeated.
func (p *queryParser) parseList(keys ...string) (items []string) {
	for _, key := range keys {
		for item := range strings.SplitSeq(strings.Join(p.Values[key], ","), ",") {
			item = strings.ToUpper(strings.TrimSpace(item))
			if item != "" {
				items = append(items, item)
			}
		}
	}
	slices.Sort(items)
	const maxValueCount = 100
	items = slices.Compact(items)
	if len(items) > maxValueCount {
		p.recordError("%s has %d values, which exceeds the limit of %d", keys[0], len(items), maxValueCount)
		return nil
	}
	return items
}

func (p *queryParser) parseEnumList(allowedValues []string, keys ...string) []string {
	items := p.parseList(keys...)
	for _, item := range items {
		if !slices.Contains(allowedValues, item) {
			p.recordError("%.100q is not a valid value for %s; use one of %s", item, keys[0],
				strings.Join(allowedValues, ", "))
		}
	}
	return items
}

func (p *queryParser) parseInteger(key string, minimum, fallback int64) int64 {
	if p.Get(key) == "" {
		return fallback
	}
	n, err := strconv.ParseInt(p.Get(key), 10, 64)
	if err != nil || n < minimum {
		p.recordError("%s is %.100q; use an integer of at least %d", key, p.Get(key), minimum)
	}
	return n
}

func (p *queryParser) parseTimeRange(key string) model.TimeRange {
	s := model.TimeRange{StartMillis: p.parseInteger(key+"Begin", 0, 0), End: p.parseInteger(key+"End", 0, math.MaxInt64)}
	if s.StartMillis > s.End {
		p.recordError("%sEnd (%d) must not be before %[1]sBegin (%[3]d)", key, s.End, s.StartMillis)
	}
	return s
}

func parseFilter(r *http.Request) (*model.Filter, error) {
	p := queryParser{Values: r.URL.Query()}
	p.parseEnumList([]string{"RESOURCEREQUESTS", "TIMEOUTS", "APPNODELABELEXPRESSION", "AMNODELABELEXPRESSION",
		"RESOURCEINFO"}, "deSelects")
	f := &model.Filter{
		States:        p.parseEnumList(allStates, "states", "state"),
		FinalStatuses: p.parseEnumList([]string{"UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"}, "finalStatus"),
		Types:         p.parseList("applicationTypes"), Tags: p.parseList("applicationTags"),
		Name:           p.Get("name"),
		StartTimeRange: p.parseTimeRange("startedTime"), FinishTimeRange: p.parseTimeRange("finishedTime"),
		Limit:      p.parseInteger("limit", 1, math.MaxInt64),
		EndedLimit: p.parseInteger("limit", 1, model.DefaultEndedLimit),
	}
	if user := p.Get("user"); user != "" {
		f.Users = []messages.UserName{messages.UserName(user)}
	}
	if queue := p.Get("queue"); queue != "" {
		f.Queues = []messages.QueuePath{messages.QueuePath(queue)}
	}
	return f, p.err
}
