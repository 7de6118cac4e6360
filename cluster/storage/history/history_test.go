package history

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func openStore(t testing.TB, path string, limits Limits) *Store {
	t.Helper()
	s, err := Open(path, limits)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func newEmptyStore(t testing.TB, limits Limits) *Store {
	t.Helper()
	return openStore(t, filepath.Join(t.TempDir(), "history"), limits)
}

func addCommit(s *Store, records ...messages.Record) { s.Add(s.Applied()+1, records) }

func newJobRecord(summary messages.AppSummary, commands ...string) messages.Record {
	return messages.NewRecord(messages.OpArchive, summary.ID.Address(),
		&messages.AppState{Summary: summary, Spec: messages.JobSpec{Commands: commands}})
}

func newEventRecord(app messages.AppID, owner messages.UserName) messages.Record {
	return messages.NewRecord(messages.OpEvent, messages.Apps, &messages.Event{App: app, Owner: owner, Message: "something happened"})
}

func assertApps(t *testing.T, s *Store, query messages.ListApps, expected ...messages.AppID) {
	t.Helper()
	apps, err := s.Apps(&query)
	testutil.RequireNoError(t, err)
	var actual []messages.AppID
	for _, app := range apps {
		actual = append(actual, app.ID)
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("%v lists %v, expected %v", &query, actual, expected)
	}
}

func assertEvents(t *testing.T, s *Store, query EventQuery, expected ...uint64) {
	t.Helper()
	events, err := s.ListEvents(query)
	testutil.RequireNoError(t, err)
	var actual []uint64
	for _, event := range events {
		actual = append(actual, event.Sequence)
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("%+v lists %v, expected %v", query, actual, expected)
	}
}

func TestJobsAreListedNewestFirstWithFilters(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	addCommit(s,
		newJobRecord(messages.AppSummary{ID: 3, Name: "Nightly Load", User: "ann", Queue: "root.etl.daily", State: messages.Failed}),
		newJobRecord(messages.AppSummary{ID: 1, Name: "train", User: "bob", Queue: "root.etl2", State: messages.Succeeded}),
		newJobRecord(messages.AppSummary{ID: 300, Name: "load", User: "ann", Queue: "root.etl", State: messages.Succeeded}))
	assertApps(t, s, messages.ListApps{}, 300, 3, 1)
	assertApps(t, s, messages.ListApps{BeforeId: 300, Limit: 1}, 3)
	assertApps(t, s, messages.ListApps{User: "bob"}, 1)
	assertApps(t, s, messages.ListApps{Queue: "etl"}, 300, 3)
	assertApps(t, s, messages.ListApps{State: messages.Failed}, 3)
	assertApps(t, s, messages.ListApps{State: messages.Running})
	assertApps(t, s, messages.ListApps{Search: "LOAD"}, 300, 3)
}

func TestJobIsIdenticalBeforeAndAfterFlush(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	var lines []string
	for i := range 50_000 {
		lines = append(lines, time.Duration(i*i).String())
	}
	addCommit(s, newJobRecord(messages.AppSummary{ID: 1, Name: "first try"}, slices.Concat(lines, lines[:9000])...))
	testutil.RequireNoError(t, s.Flush())
	addCommit(s, newJobRecord(messages.AppSummary{ID: 1, Name: "retried"}, lines...))
	for range 2 {
		state, err := s.App(1)
		testutil.RequireNoError(t, err)
		summary, err := s.Summary(1)
		testutil.RequireNoError(t, err)
		if summary.Name != "retried" || !slices.Equal(state.Spec.Commands, lines) {
			t.Fatalf("unexpected job %q with %d commands", summary.Name, len(state.Spec.Commands))
		}
		testutil.RequireNoError(t, s.Flush())
	}
	if _, err := s.App(2); err == nil || messages.AsFailure(err).Code != messages.CodeNotFound {
		t.Fatalf("unexpected error %v for an unknown job", err)
	}
}

func TestEvictionRemovesOldestEntriesAndRetainsUsage(t *testing.T) {
	s := newEmptyStore(t, Limits{Jobs: 3, JobBytes: 1000, Events: 2})
	for _, id := range []messages.AppID{5, 1, 2, 3} {
		addCommit(s, newJobRecord(messages.AppSummary{ID: id}), newEventRecord(id, "ann"),
			newUsageRecord(id, newUsage("ann", time.Hour, time.Hour+10*time.Second)))
	}
	assertApps(t, s, messages.ListApps{}, 3, 2, 1)
	assertEvents(t, s, EventQuery{}, 3, 4)
	assertEvents(t, s, EventQuery{App: 5})
	addCommit(s, newJobRecord(messages.AppSummary{ID: 9}, strings.Repeat("x", 2000)))
	assertApps(t, s, messages.ListApps{}, 9)
	assertUsage(t, s, UsageQuery{}, "user", "ann=40")
}

func TestEventQueriesFilterAndWait(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	addCommit(s, newEventRecord(1, "ann"), newEventRecord(2, "bob"), newEventRecord(1, "ann"), newEventRecord(0, ""))
	assertEvents(t, s, EventQuery{App: 1}, 1, 3)
	assertEvents(t, s, EventQuery{App: 1, NewestCount: 1}, 3)
	assertEvents(t, s, EventQuery{Owner: "bob"}, 2)
	assertEvents(t, s, EventQuery{Substring: "ann"}, 1, 3)
	assertEvents(t, s, EventQuery{Substring: "bob", NewestCount: 1}, 2)
	assertEvents(t, s, EventQuery{Substring: "bob", App: 1})
	assertEvents(t, s, EventQuery{AfterSequence: 1, Limit: 2}, 2, 3)
	assertEvents(t, s, EventQuery{NewestCount: 2}, 3, 4)

	go addCommit(s, newEventRecord(1, "ann"), newEventRecord(2, "bob"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if events, err := s.WaitForEvents(ctx, EventQuery{App: 2, AfterSequence: 4}); err != nil || len(events) != 1 ||
		events[0].Sequence != 6 {
		t.Fatalf("unexpected result %v, error %v", events, err)
	}
}

func TestReplayIsIdempotent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	for range 2 {
		s := openStore(t, path, DefaultLimits)
		s.Add(1, []messages.Record{newEventRecord(1, "ann")})
		s.Add(2, []messages.Record{newEventRecord(1, "ann")})
		assertEvents(t, s, EventQuery{}, 1, 2)
		testutil.RequireNoError(t, s.Close())
	}
}

// copyHistory replaces destination with an export of source, and returns the exported records.
func copyHistory(t *testing.T, source, destination *Store) (records []messages.Record) {
	t.Helper()
	testutil.RequireNoError(t, source.Export(func(Sequence) error { return nil }, func(record messages.Record) error {
		record.Body = bytes.Clone(record.Body)
		records = append(records, record)
		return nil
	}))
	readCount := 0
	testutil.RequireNoError(t, destination.Replace(1, func() (messages.Record, error) {
		if readCount == len(records) {
			return messages.Record{}, io.EOF
		}
		readCount++
		return records[readCount-1], nil
	}))
	return records
}

func TestExportAndReplaceRoundTrip(t *testing.T) {
	limits := Limits{Jobs: 2, JobBytes: 1000, Events: 2}
	s, otherStore := newEmptyStore(t, limits), newEmptyStore(t, limits)
	addCommit(s, newJobRecord(messages.AppSummary{ID: 7}), newJobRecord(messages.AppSummary{ID: 2}), newEventRecord(7, ""),
		newEventRecord(7, ""), newEventRecord(2, ""))
	addCommit(otherStore, newJobRecord(messages.AppSummary{ID: 99}))
	copyHistory(t, s, otherStore)
	addCommit(otherStore, newJobRecord(messages.AppSummary{ID: 3}), newEventRecord(3, ""))
	assertApps(t, otherStore, messages.ListApps{}, 3, 2)
	assertEvents(t, otherStore, EventQuery{}, 3, 4)
}

func TestBitFlipIsDetectedOnRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	s := openStore(t, path, DefaultLimits)
	addCommit(s, newEventRecord(1, "ann"))
	testutil.RequireNoError(t, s.Close())
	data, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte("happened"), []byte("hapqened")), 0o600))

	s = openStore(t, path, DefaultLimits)
	if events, err := s.ListEvents(EventQuery{}); err == nil || !errors.Is(s.CorruptionError(), ErrCorrupt) {
		t.Fatalf("unexpected result %v, error %v", events, err)
	}
}
