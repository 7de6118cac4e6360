package history

import (
	"bytes"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/bbolt"

	"github.com/heddle-scheduler/heddle/actors/application"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newCommandsJob returns a cancelled job of taskCount commands, in which every seventh task had no container.
func newCommandsJob(id messages.AppID, taskCount int) *messages.AppState {
	state := &messages.AppState{
		Summary: messages.AppSummary{ID: id, State: messages.Cancelled, SubmitTime: 1}, LastSerial: 9,
		Spec: messages.JobSpec{Name: "large", IdempotencyKey: "key"}, ClosingRecord: &messages.Closing{},
	}
	for i := range taskCount {
		state.Spec.Commands = append(state.Spec.Commands, fmt.Sprintf("gzip /data/input/file-%d.log", i))
		if i%7 != 0 {
			state.Tasks = append(state.Tasks, messages.Task{
				Index: messages.TaskIndex(i), State: messages.Succeeded + messages.State(i%2),
				Attempts: []messages.TaskAttempt{{Node: "node", Result: &messages.Result{CPUTime: time.Duration(i)}}},
			})
		}
	}
	return state
}

func archiveState(s *Store, state *messages.AppState) {
	addCommit(s, messages.NewRecord(messages.OpArchive, state.Summary.ID.Address(), state))
}

func readTaskPage(t testing.TB, s *Store, id messages.AppID, query *messages.ListTasks) (page *messages.TaskList) {
	t.Helper()
	testutil.RequireNoError(t, s.ReadJob(id, func(job *StoredJob) {
		page = application.ListArchivedTasks(job.Header, job, query)
	}))
	return page
}

// assertStoredJob compares the pages and the whole state of a stored job with state.
func assertStoredJob(t *testing.T, s *Store, state *messages.AppState) {
	t.Helper()
	for _, query := range []messages.ListTasks{
		{}, {StartIndex: 1400, Limit: 700}, {State: messages.Failed, StartIndex: 3}, {IsGrantedOnly: true}, {StartIndex: 1 << 20},
	} {
		query.IncludesCommands = true
		page := readTaskPage(t, s, state.Summary.ID, &query)
		if !bytes.Equal(messages.Encode(page), messages.Encode(application.ListArchivedTasks(state, state, &query))) {
			t.Errorf("the page for %v differs from that of the decoded job", &query)
		}
	}
	if !bytes.Equal(messages.Encode(testutil.Must(s.App(state.Summary.ID))), messages.Encode(state)) {
		t.Error("the stored job differs from the archived one")
	}
}

func TestStoredJobMatchesDecodedJob(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	archiveState(s, newCommandsJob(1, 3000))
	archiveState(s, newCommandsJob(3, 3000))
	unstartedJob := newCommandsJob(2, 3000)
	unstartedJob.Tasks = nil
	// Each state replaces the blocks of the previous one.
	for _, state := range []*messages.AppState{newCommandsJob(2, 5000), unstartedJob, newCommandsJob(2, 10), newCommandsJob(2, 1)} {
		archiveState(s, state)
		assertStoredJob(t, s, state)
		testutil.RequireNoError(t, s.Flush())
		assertStoredJob(t, s, state)
	}
	records := copyHistory(t, s, newEmptyStore(t, DefaultLimits))
	if !cmp.Equal(records[0].Body, messages.Encode(newCommandsJob(1, 3000))) {
		t.Error("the exported job differs from the archived one")
	}
}

func TestFileOfFirstReleaseIsIndexedOnOpen(t *testing.T) {
	path, state := filepath.Join(t.TempDir(), "history"), newCommandsJob(1, 3000)
	s := openStore(t, path, DefaultLimits)
	archiveState(s, state)
	testutil.RequireNoError(t, s.Flush())
	testutil.RequireNoError(t, s.database.db.Update(func(tx *bbolt.Tx) error {
		openTables(tx).states.put(encodeKey(1, 0), compressBytes(messages.Encode(state)))
		for _, name := range []string{"job-blocks", "submit-times", "daily-usage", "usage-record-counts"} {
			testutil.RequireNoError(t, tx.DeleteBucket([]byte(name)))
		}
		return nil
	}))
	testutil.RequireNoError(t, s.Close())
	testutil.AssertEqual(t, "the applied sequence", testutil.Must(ReadAppliedSequence(path)), 1)

	s = openStore(t, path, DefaultLimits)
	assertStoredJob(t, s, state)
	assertApps(t, s, messages.ListApps{EndTime: 1}, 1)
	testutil.RequireNoError(t, s.ReadJob(1, func(job *StoredJob) {
		testutil.AssertEqual(t, "the tasks in the header", len(job.Header.Tasks), 0)
	}))
}

// BenchmarkPagingEndedJobs reads pages of 100 tasks from jobs of 100,000 tasks in turn. It reports the cost relative to
// the same number of pages from one job.
func BenchmarkPagingEndedJobs(b *testing.B) {
	const pageCount = 1000
	s := newEmptyStore(b, DefaultLimits)
	for id := range messages.AppID(10) {
		archiveState(s, newCommandsJob(id+1, 100_000))
	}
	testutil.RequireNoError(b, s.Flush())
	measurePaging := func(jobCount int) float64 {
		startTime := time.Now()
		for i := range pageCount {
			query := messages.ListTasks{StartIndex: messages.TaskIndex(i / jobCount * 100), Limit: 100, IncludesCommands: true}
			readTaskPage(b, s, messages.AppID(1+i%jobCount), &query)
		}
		return time.Since(startTime).Seconds()
	}
	for _, jobCount := range []int{2, 10} {
		b.Run(fmt.Sprint("jobs=", jobCount), func(b *testing.B) {
			var oneJobSeconds, seconds float64
			for b.Loop() {
				oneJobSeconds += measurePaging(1)
				seconds += measurePaging(jobCount)
			}
			b.ReportMetric(seconds/oneJobSeconds, "x-one-job")
			b.ReportMetric(seconds*1000/pageCount/float64(b.N), "ms/page")
		})
	}
}
