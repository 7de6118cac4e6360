package journal

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestRecordsPersistAcrossRestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	broker := startNATS(t, dir)
	r := openReplica(t, broker, dir, true)
	firstTerm := mustLead(t, r)
	appendAndWait(t, firstTerm, newLabelRecord(messages.OpChange, 1, "old"),
		newLabelRecord(messages.OpCheckpoint, 1, "base"),
		newLabelRecord(messages.OpCheckpoint, 2, "brief"))
	appendAndWait(t, firstTerm, newLabelRecord(messages.OpChange, 1, generateRandomText(3<<20)))
	appendAndWait(t, firstTerm, newEndedJobRecords(2)...)
	if keys, records := firstTerm.Keys(), firstTerm.Load(messages.AppID(1).Address()); len(keys) != 1 || len(records) != 2 ||
		records[0].Op != messages.OpCheckpoint {
		t.Fatalf("actual keys %v and %d records, expected one key with a checkpoint and a change", keys, len(records))
	}
	expected := dumpState(t, firstTerm)
	testutil.RequireNoError(t, r.Close())
	broker.Shutdown()

	secondTerm := mustLead(t, openReplica(t, startNATS(t, dir), dir, true))
	requireState(t, secondTerm, expected)
	if expected := (messages.Epoch{Cluster: firstTerm.Epoch().Cluster, Number: firstTerm.Epoch().Number +
		1}); secondTerm.Epoch() != expected {
		t.Fatalf("actual epoch %v, expected %v", secondTerm.Epoch(), expected)
	}
}

func TestAppendsAreBatchedAndCompleteInOrder(t *testing.T) {
	t.Parallel()
	r := openReplica(t, startNATS(t, t.TempDir()), t.TempDir(), true)
	term := mustLead(t, r)
	unblockSignal := make(chan struct{})
	term.Append(nil, func() { <-unblockSignal })
	var order []int
	for i := range 1000 {
		var records []messages.Record
		if i%2 == 0 {
			records = append(records, newLabelRecord(messages.OpChange, 1, "x"))
		}
		term.Append(records, func() { order = append(order, i) })
	}
	close(unblockSignal)
	term.Resign()
	if len(order) != 1000 || !slices.IsSorted(order) || r.state.Sequence > 3 {
		t.Fatalf("%d appends finished (in order: %t) in %d commits", len(order), slices.IsSorted(order), r.state.Sequence)
	}
}

func TestNewEpochFencesOldLeader(t *testing.T) {
	t.Parallel()
	broker := startNATS(t, t.TempDir())
	// As a single server, the first leader never renews its lease.
	oldTerm := mustLead(t, openReplica(t, broker, t.TempDir(), true))
	appendAndWait(t, oldTerm, newLabelRecord(messages.OpChange, 1, "kept"))
	expected := dumpState(t, oldTerm)
	standby := openReplica(t, broker, t.TempDir(), false)
	standby.tuning.lease = Lease
	nextTerm := mustLead(t, standby)

	oldTerm.Append([]messages.Record{newLabelRecord(messages.OpChange, 1, "late")},
		func() { t.Error("a deposed leader received an acknowledgement for its record") })
	<-oldTerm.Done()
	if !errors.Is(oldTerm.Err(), errSequenceConflict) || oldTerm.CheckWritable() == nil {
		t.Fatalf("the old term ended with %v", oldTerm.Err())
	}
	requireState(t, nextTerm, expected)
}

func TestStandbyWaitsUntilLeaderResigns(t *testing.T) {
	t.Parallel()
	broker := startNATS(t, t.TempDir())
	firstTerm := mustLead(t, openReplica(t, broker, t.TempDir(), false))
	standby := openReplica(t, broker, t.TempDir(), false)
	if term, err := standby.tryAcquireLeadership(t.Context()); term != nil {
		t.Fatalf("the standby acquired an unexpired lease (%v)", err)
	}
	testutil.WaitUntil(t, "the standby knows the leader", func() bool {
		_, _ = standby.tryAcquireLeadership(t.Context())
		leader, _ := standby.Leader()
		return leader.Epoch == firstTerm.Epoch() && leader.Address == firstTerm.Leadership().Address
	})
	appendAndWait(t, firstTerm, newEndedJobRecords(1)...)
	expected := dumpState(t, firstTerm)
	firstTerm.Resign()
	standby.tuning.lease = time.Hour
	var nextTerm *Term
	testutil.WaitUntil(t, "the standby leads", func() bool {
		nextTerm, _ = standby.tryAcquireLeadership(t.Context())
		return nextTerm != nil
	})
	requireState(t, nextTerm, expected)
}

func TestLateCommitRenewsLeaseOnlyIfWriterMayBeActive(t *testing.T) {
	t.Parallel()
	const lease = time.Hour
	for name, c := range map[string]struct {
		gap         time.Duration
		kinds       []commitKind
		isAvailable bool
	}{
		"one commit after the confirmation timeout":  {2 * lease, []commitKind{kindRecords}, true},
		"one commit before the confirmation timeout": {lease * 3 / 2, []commitKind{kindRecords}, false},
		"two commits after the confirmation timeout": {2 * lease, []commitKind{kindRecords, kindRecords}, false},
		"a new term after the confirmation timeout":  {2 * lease, []commitKind{kindEpoch}, false},
	} {
		standby := &Replica{processID: "standby", tuning: tuning{lease: lease}, lastCommitTime: time.Now().Add(-c.gap)}
		standby.state.Sequence = 1
		for _, kind := range c.kinds {
			standby.updateLease(kind)
		}
		testutil.AssertEqual(t, "the lease's availability for "+name, standby.isLeaseAvailable(), c.isAvailable)
	}
}

func TestAppendCommitIsIdempotent(t *testing.T) {
	t.Parallel()
	r := openReplica(t, startNATS(t, t.TempDir()), t.TempDir(), true)
	mustLead(t, r).Resign()
	c := commit{kind: kindRecords, sequence: r.state.Sequence + 1, previousChecksum: r.state.Checksum}
	data := c.encode()
	for range 2 {
		testutil.WaitUntil(t, "it is stored", func() bool { return r.stream.appendCommit(t.Context(), c, data) == nil })
	}
	if _, lastSequence, err := r.stream.fetchBounds(t.Context()); err != nil || lastSequence != c.sequence {
		t.Fatalf("the stream ends at %d (%v), expected %d", lastSequence, err, c.sequence)
	}
}

func TestIncompleteFragmentedRecordIsDiscarded(t *testing.T) {
	t.Parallel()
	broker := startNATS(t, t.TempDir())
	r := openReplica(t, broker, t.TempDir(), true)
	mustLead(t, r).Resign()
	testutil.RequireNoError(t, r.writeCommit(t.Context(), kindFragment, []byte("\xff\xff\x01half a record"), nil,
		r.stream.appendCommit))

	secondTerm := mustLead(t, openReplica(t, broker, t.TempDir(), true))
	appendAndWait(t, secondTerm, newLabelRecord(messages.OpChange, 1, "after"))
	expected := dumpState(t, secondTerm)
	secondTerm.Resign()
	requireState(t, mustLead(t, openReplica(t, broker, t.TempDir(), true)), expected)
}

// appendUntilPurged appends ended jobs until the stream's first sequence exceeds minSequence.
func appendUntilPurged(t *testing.T, term *Term, firstID messages.AppID, minSequence Sequence) {
	t.Helper()
	reader := term.replica.stream.cloneForSnapshots()
	testutil.WaitUntil(t, "the journal is purged", func() bool {
		firstID++
		appendAndWait(t, term, newLabelRecord(messages.OpCheckpoint, 1, generateRandomText(5000)),
			newLabelRecord(messages.OpChange, 2, "x"))
		appendAndWait(t, term, newEndedJobRecords(firstID)...)
		firstSequence, _, _ := reader.fetchBounds(t.Context())
		return firstSequence > minSequence
	})
}

func TestSnapshotsInitializeLaggingAndNewReplicas(t *testing.T) {
	t.Parallel()
	broker := startNATS(t, t.TempDir())
	r, laggingReplica := openReplica(t, broker, t.TempDir(), false), openReplica(t, broker, t.TempDir(), false)
	r.tuning.tableSnapshotBytes, r.tuning.fullSnapshotBytes = 20<<10, 100<<10
	term := mustLead(t, r)
	appendAndWait(t, term, newEndedJobRecords(9)...)
	testutil.WaitUntil(t, "the late server has begun", func() bool { return laggingReplica.replayNewCommits(t.Context()) == nil })
	appendUntilPurged(t, term, 10, 50)
	term.Resign()
	expected := dumpState(t, term)

	for _, otherReplica := range []*Replica{laggingReplica, openReplica(t, broker, t.TempDir(), false)} {
		nextTerm := mustLead(t, otherReplica)
		requireState(t, nextTerm, expected)
		nextTerm.Resign()
	}
}

func TestCorruptHistoryIsRebuilt(t *testing.T) {
	t.Parallel()
	broker, dir := startNATS(t, t.TempDir()), t.TempDir()
	r := openReplica(t, broker, dir, true)
	r.tuning.tableSnapshotBytes, r.tuning.fullSnapshotBytes = 20<<10, 100<<10
	term := mustLead(t, r)
	appendUntilPurged(t, term, 10, 10)
	expected := dumpState(t, term)
	testutil.RequireNoError(t, r.Close())
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, historyFile), []byte(generateRandomText(64<<10)), 0o600))
	requireState(t, mustLead(t, openReplica(t, broker, dir, true)), expected)
}

func TestNewerJournalFormatIsRejected(t *testing.T) {
	t.Parallel()
	broker := startJournalEndingInFormat(t, Format+1)
	if _, err := leadWithTimeout(t, openReplica(t, broker, t.TempDir(), true)); !errors.Is(err, ErrNewerFormat) {
		t.Fatalf("unexpected error: %v", err)
	}
}

func TestCorruptJournalIsRejected(t *testing.T) {
	t.Parallel()
	newBitFlipper := func(marker string) func([]byte) []byte {
		return func(block []byte) []byte {
			block[strings.Index(string(block), marker)] ^= 1
			return block
		}
	}
	for name, corruptData := range map[string]func([]byte) []byte{
		"a bit in the first record": newBitFlipper("first"),
		"a bit in the middle":       newBitFlipper("middle"),
		"a bit in the last record":  newBitFlipper("final"),
		"a lost end":                func(block []byte) []byte { return block[:strings.Index(string(block), "final")] },
		"an empty file":             func([]byte) []byte { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			broker := startNATS(t, dir)
			r := openReplica(t, broker, dir, true)
			term := mustLead(t, r)
			for _, labelValue := range []string{"first", "middle", "final"} {
				appendAndWait(t, term, newLabelRecord(messages.OpChange, 1, labelValue))
			}
			testutil.RequireNoError(t, r.Close())
			broker.Shutdown()
			path := filepath.Join(dir, "jetstream", "$G", "streams", StreamName, "msgs", "1.blk")
			block, err := os.ReadFile(path)
			testutil.RequireNoError(t, err)
			testutil.RequireNoError(t, os.WriteFile(path, corruptData(block), 0o600))

			if _, err := leadWithTimeout(t, openReplica(t, startNATS(t, dir), dir, true)); !errors.Is(err, ErrCorrupt) ||
				!strings.Contains(err.Error(), "heddle restore") {
				t.Fatalf("unexpected error: %v", err)
			}
		})
	}
}

func TestFullDiskRejectsWritesUntilSpaceIsFreed(t *testing.T) {
	t.Parallel()
	r := openReplica(t, startNATS(t, t.TempDir()), t.TempDir(), true)
	var freeBytes atomic.Int64
	freeBytes.Store(minFreeBytesForNewWork - 1)
	r.tuning.getFreeBytes = func(string) (int64, error) { return freeBytes.Load(), nil }
	term := mustLead(t, r)
	if err := term.CheckWritable(); err == nil || !strings.Contains(err.Error(), "is full") {
		t.Fatalf("unexpected error: %v", err)
	}
	appendAndWait(t, term, newLabelRecord(messages.OpChange, 1, "a result still fits"))

	freeBytes.Store(0)
	var isStored atomic.Bool
	term.Append([]messages.Record{newLabelRecord(messages.OpChange, 1, "waits")}, func() { isStored.Store(true) })
	testutil.WaitUntil(t, "the commit waits", func() bool {
		term.mu.Lock()
		defer term.mu.Unlock()
		return term.stallCause != nil
	})
	if isStored.Load() {
		t.Fatal("a record was written to a full disk")
	}
	freeBytes.Store(1 << 30)
	testutil.WaitUntil(t, "the commit is stored", isStored.Load)
	testutil.RequireNoError(t, term.CheckWritable())
}

func TestLeaderResignsOnLowDiskSpace(t *testing.T) {
	t.Parallel()
	broker := startNATS(t, t.TempDir())
	lowSpaceReplica, healthyReplica := openReplica(t, broker, t.TempDir(), false), openReplica(t, broker, t.TempDir(),
		false)
	var freeBytes atomic.Int64
	freeBytes.Store(minFreeBytesForNewWork)
	lowSpaceReplica.tuning.getFreeBytes = func(string) (int64, error) { return freeBytes.Load(), nil }
	term := mustLead(t, lowSpaceReplica)
	appendAndWait(t, term, newLabelRecord(messages.OpChange, 1, "kept"))
	expected := dumpState(t, term)

	freeBytes.Store(minFreeBytesForNewWork - 1)
	<-term.Done()
	if err := term.Err(); !strings.Contains(err.Error(), "is full") {
		t.Fatalf("the term ended with %v", err)
	}
	if reacquiredTerm, err := lowSpaceReplica.tryAcquireLeadership(t.Context()); reacquiredTerm != nil || err == nil {
		t.Fatalf("the server with the full disk reacquired the lease immediately: %v", err)
	}
	nextTerm := mustLead(t, healthyReplica)
	requireState(t, nextTerm, expected)

	// Without another candidate, the server with the full disk becomes and remains the leader, so that task results are
	// still recorded.
	nextTerm.Resign()
	testutil.RequireNoError(t, lowSpaceReplica.replayNewCommits(t.Context()))
	lowSpaceReplica.lastCommitTime = time.Now().Add(-3 * lowSpaceReplica.tuning.lease)
	lastTerm := mustLead(t, lowSpaceReplica)
	if lastTerm.hadFreeSpace {
		t.Fatal("hadFreeSpace is true, so the term would resign again")
	}
	appendAndWait(t, lastTerm, newLabelRecord(messages.OpChange, 1, "a result"))
}

func TestTermEndsWhenLeaseRenewalFails(t *testing.T) {
	t.Parallel()
	broker := startNATS(t, t.TempDir())
	r := openReplica(t, broker, t.TempDir(), false)
	r.tuning.lease = Lease / 4
	term := mustLead(t, r)
	testutil.RequireNoError(t, broker.ShutdownJetStream())
	<-term.Done()
	if _, err := r.Leader(); !strings.Contains(term.Err().Error(), "lease") || err == nil {
		t.Fatalf("the term ended with %v, and the error of Leader is %v", term.Err(), err)
	}
}

func TestSingleServerTermSurvivesPauseLongerThanLease(t *testing.T) {
	t.Parallel()
	r := openReplica(t, startNATS(t, t.TempDir()), t.TempDir(), true)
	r.tuning.lease = Lease / 4
	term := mustLead(t, r)
	term.Append(nil, func() { time.Sleep(r.tuning.getConfirmationTimeout() * 3 / 2) })
	appendAndWait(t, term)
	appendAndWait(t, term, newLabelRecord(messages.OpChange, 1, "in the same term"))
}

func TestSingleServerTermEndsAfterMaxPause(t *testing.T) {
	t.Parallel()
	r := openReplica(t, startNATS(t, t.TempDir()), t.TempDir(), true)
	r.tuning.lease, r.tuning.maxPause = Lease/4, Lease/4
	term := mustLead(t, r)
	term.Append(nil, func() { time.Sleep(2 * r.tuning.maxPause) })
	testutil.WaitUntil(t, "the term ends", func() bool { return term.Err() != nil })
	if !strings.Contains(term.Err().Error(), "process paused") {
		t.Fatal(term.Err())
	}
}
