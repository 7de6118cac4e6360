package history

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const day = 24 * time.Hour

// newUsage returns the first record of a job that has one core in [startTime, endTime). A tag is "KEY=VALUE".
func newUsage(user messages.UserName, startTime, endTime time.Duration, tags ...string) messages.Usage {
	usage := messages.Usage{User: user, Queue: "root.a", RecordCount: 1}
	usage.Spans = messages.AppendUsage(nil, messages.ResourceSeconds{Core: 1}, messages.Time(startTime), messages.Time(endTime))
	for _, tag := range tags {
		key, value, _ := strings.Cut(tag, "=")
		usage.Tags = append(usage.Tags, messages.Label{Key: key, Value: value})
	}
	return usage
}

func newUsageRecord(id messages.AppID, usage messages.Usage) messages.Record {
	return messages.NewRecord(messages.OpUsage, id.Address(), &usage)
}

func sumUsage(t testing.TB, s *Store, query UsageQuery, groupBy string) UsageReport {
	t.Helper()
	query.Dimensions = testutil.Must(messages.ParseUsageDimensions(groupBy))
	return testutil.Must(s.SumUsage(&query))
}

// assertUsage compares the groups of a report with expected, which has entries "VALUES=CORE_SECONDS".
func assertUsage(t *testing.T, s *Store, query UsageQuery, groupBy, expected string) UsageReport {
	t.Helper()
	report := sumUsage(t, s, query, groupBy)
	var entries []string
	for _, group := range report.Groups {
		entries = append(entries, fmt.Sprintf("%s=%g", strings.Join(group.Values, ","), group.Usage.Core))
	}
	testutil.AssertEqual(t, "the usage by "+groupBy, strings.Join(entries, " "), expected)
	return report
}

func TestUsageIsGroupedByAnyDimensions(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	addCommit(s, newUsageRecord(1, newUsage("bob", day, day+time.Second, "site=x", "project=p")),
		newUsageRecord(2, newUsage("ann", day, day+2*time.Second, "project=p")),
		newUsageRecord(3, newUsage("ann", day, day+4*time.Second)))
	assertUsage(t, s, UsageQuery{}, "queue", "root.a=7")
	assertUsage(t, s, UsageQuery{}, "user,tag:project", "ann,=4 ann,p=2 bob,p=1")
	assertUsage(t, s, UsageQuery{}, "tag:site,tag:project,queue,user", ",,root.a,ann=4 ,p,root.a,ann=2 x,p,root.a,bob=1")
}

func TestUsageIsExactForReportedRange(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), newEmptyStore(t, DefaultLimits)
	getRandomRange := func() (startTime, endTime time.Duration) {
		startTime = day + time.Duration(random.Int64N(int64(3*day)))
		return startTime, startTime + time.Duration(1+random.Int64N(int64(2*day)>>random.IntN(12)))
	}
	var jobRanges [][2]time.Duration
	for id := range messages.AppID(200) {
		startTime, endTime := getRandomRange()
		jobRanges = append(jobRanges, [2]time.Duration{startTime, endTime})
		addCommit(s, newUsageRecord(id, newUsage("ann", startTime, endTime, fmt.Sprint("group=", id%3))))
	}
	for range 200 {
		startTime, endTime := getRandomRange()
		report := sumUsage(t, s, UsageQuery{StartTime: messages.Time(startTime), EndTime: messages.Time(endTime)}, "user")
		reportStart, reportEnd := time.Duration(report.StartTime), time.Duration(report.EndTime)
		for _, extension := range []time.Duration{startTime - reportStart, reportEnd - endTime} {
			if extension < 0 || extension >= messages.UsageIntervalLength {
				t.Fatalf("the range [%s, %s) became [%s, %s)", startTime, endTime, reportStart, reportEnd)
			}
		}
		difference := 0.0
		for _, jobRange := range jobRanges {
			difference += max(0, min(jobRange[1], reportEnd)-max(jobRange[0], reportStart)).Seconds()
		}
		for _, group := range report.Groups {
			difference -= group.Usage.Core
		}
		if math.Abs(difference) > 1e-6 {
			t.Fatalf("the usage in [%s, %s) differs by %g core-seconds", reportStart, reportEnd, difference)
		}
	}
}

func TestHourlyRowsOfFirstReleaseExtendRange(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	addCommit(s, newUsageRecord(1, messages.Usage{
		User: "ann", StartTime: messages.Time(105 * time.Minute), EndTime: messages.Time(165 * time.Minute),
		ResourceSeconds: messages.ResourceSeconds{Core: 100},
	}), newUsageRecord(2, newUsage("ann", 170*time.Minute, 200*time.Minute, "project=p")))
	query := UsageQuery{StartTime: messages.Time(150 * time.Minute), EndTime: messages.Time(195 * time.Minute)}
	report := assertUsage(t, s, query, "tag:project", "=75 p=1500")
	testutil.AssertEqual(t, "the start", report.StartTime, 2*hour)
	testutil.AssertEqual(t, "the end", report.EndTime, query.EndTime)
	report = assertUsage(t, s, UsageQuery{EndTime: messages.Time(70 * time.Minute)}, "user", "ann=25")
	testutil.AssertEqual(t, "the end", report.EndTime, 2*hour)
}

func TestUsageRecordedDuringQueryCountsOnce(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	liveUsage := newUsage("ann", day, day+time.Minute)
	liveUsage.RecordCount = 0
	query := UsageQuery{LiveJobs: []messages.LiveUsage{{App: 1, Usage: liveUsage}}}
	assertUsage(t, s, query, "user", "ann=60")
	addCommit(s, newUsageRecord(1, newUsage("ann", day, day+61*time.Second)), newJobRecord(messages.AppSummary{ID: 1}))
	assertUsage(t, s, query, "user", "ann=61")
	query.LiveJobs[0].Usage = newUsage("ann", 2*day, 2*day+time.Second) // The job was retried.
	assertUsage(t, s, query, "user", "ann=62")
}

func TestUsageSurvivesExportWithLongestTags(t *testing.T) {
	s, importedStore := newEmptyStore(t, DefaultLimits), newEmptyStore(t, DefaultLimits)
	var tags []string
	for i := range 99 {
		tags = append(tags, fmt.Sprintf("%0200d=%0200d", i, i))
	}
	for _, lastTag := range []string{"z=1", "z=2", "z=1"} {
		addCommit(s, newUsageRecord(1, newUsage("ann", day-time.Second, 2*day, append(tags, lastTag)...)))
	}
	addCommit(s, newUsageRecord(2, messages.Usage{User: "bob", EndTime: hour, ResourceSeconds: messages.ResourceSeconds{Core: 5}}))
	records := copyHistory(t, s, importedStore)
	assertUsage(t, importedStore, UsageQuery{}, "tag:z", "=5 1=172802 2=86401")
	if !cmp.Equal(records, copyHistory(t, importedStore, s)) {
		t.Error("the imported history exports different records")
	}
}

// BenchmarkUsageOfOneYear reports on a million jobs of up to two hours, from 200 users.
func BenchmarkUsageOfOneYear(b *testing.B) {
	const jobCount, year = 1_000_000, 365 * day
	for _, tagValueCount := range []int{1, jobCount} {
		s, random := newEmptyStore(b, DefaultLimits), rand.New(rand.NewPCG(1, 2))
		for i := range jobCount {
			startTime, user := day+year/jobCount*time.Duration(i), messages.UserName(strconv.Itoa(random.IntN(200)))
			endTime := startTime + time.Duration(1+random.Int64N(int64(2*time.Hour)))
			addCommit(s, newUsageRecord(1, newUsage(user, startTime, endTime, "run="+strconv.Itoa(i%tagValueCount))))
			if i%10_000 == 0 {
				testutil.RequireNoError(b, s.Flush())
			}
		}
		testutil.RequireNoError(b, s.Flush())
		for _, groupBy := range []string{"user", "tag:run"} {
			b.Run(fmt.Sprintf("tag_values=%d/by=%s", tagValueCount, groupBy), func(b *testing.B) {
				for b.Loop() {
					sumUsage(b, s, UsageQuery{}, groupBy)
				}
				b.ReportMetric(float64(testutil.Must(os.Stat(s.path)).Size())/(1<<20), "file-MiB")
			})
		}
	}
}
