package rest

import (
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
)

func FuzzIDAndFilter(f *testing.F) {
	for _, inputText := range []string{
		"application_17_0001", "application_017_12345", "application_18_0001", "application_17_0",
		"application_17_9223372036854775808", "application_17_1_2",
		"", "states=running,+Failed&state=KILLED&finalStatus=undefined&limit=5",
		"applicationTags=a,b&applicationTags=A&applicationTypes=spark&user=ada&queue=a.b&name=x%20y",
		"startedTimeBegin=5&startedTimeEnd=9&finishedTimeEnd=0&deSelects=timeouts", "startedTimeBegin=9&startedTimeEnd=5",
		"limit=0", "states=asleep",
	} {
		f.Add(inputText)
	}
	s, validIDPattern := model.Cluster{ID: 17}, regexp.MustCompile(`^application_0*17_0*([1-9][0-9]*)$`)
	f.Fuzz(func(t *testing.T, inputText string) {
		match := validIDPattern.FindStringSubmatch(inputText)
		if id, err := s.ID.ParseApplicationID(inputText); err == nil {
			reparsedID, _ := s.ID.ParseApplicationID(s.ID.FormatApplicationID(id))
			if match == nil || match[1] != fmt.Sprint(uint64(id)) || reparsedID != id {
				t.Errorf("%q is parsed as %s, and then as %s", inputText, id, reparsedID)
			}
		} else if match != nil && len(match[1]) < 19 {
			t.Errorf("%q: %v", inputText, err)
		}
		checkFilter(t, inputText)
	})
}

func checkFilter(t *testing.T, query string) {
	parseQuery := func(query string) (*model.Filter, error) {
		return parseFilter(&http.Request{URL: &url.URL{RawQuery: query}})
	}
	actual, err := parseQuery(query)
	if err != nil {
		return
	}
	isUnknownState := func(state string) bool { return !slices.Contains(allStates, state) }
	isInvalidRange := func(s model.TimeRange) bool { return s.StartMillis < 0 || s.StartMillis > s.End }
	hasInvalidCount := min(actual.Limit, actual.EndedLimit) < 1 || max(len(actual.Tags), len(actual.Types)) > 100
	if hasInvalidCount || slices.ContainsFunc(actual.States, isUnknownState) || isInvalidRange(actual.StartTimeRange) ||
		isInvalidRange(actual.FinishTimeRange) {
		t.Fatalf("%q is accepted as %+v", query, actual)
	}
	encodedQuery := url.Values{
		"states": actual.States, "finalStatus": actual.FinalStatuses, "applicationTypes": actual.Types,
		"applicationTags": {strings.Join(actual.Tags, ",")},
		"user":            spec.ConvertNames[string](actual.Users), "queue": spec.ConvertNames[string](actual.Queues),
		"name":              {actual.Name},
		"startedTimeBegin":  {fmt.Sprint(actual.StartTimeRange.StartMillis)},
		"startedTimeEnd":    {fmt.Sprint(actual.StartTimeRange.End)},
		"finishedTimeBegin": {fmt.Sprint(actual.FinishTimeRange.StartMillis)},
		"finishedTimeEnd":   {fmt.Sprint(actual.FinishTimeRange.End)},
	}
	if actual.Limit == actual.EndedLimit {
		encodedQuery.Set("limit", fmt.Sprint(actual.Limit))
	}
	if reparsedFilter, err := parseQuery(encodedQuery.Encode()); err != nil || !reflect.DeepEqual(reparsedFilter, actual) {
		t.Fatalf("the filter %+v became %+v after a round trip (error %v)", actual, reparsedFilter, err)
	}
}
