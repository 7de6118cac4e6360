package journal

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// createBackup returns a backup with one ended job and one live job that has changeCount records, and its source term.
func createBackup(t testing.TB, changeCount int) (backup []byte, sourceTerm *Term) {
	t.Helper()
	term := mustLead(t, openReplica(t, startNATS(t, t.TempDir()), t.TempDir(), true))
	records := append(newEndedJobRecords(2), newLabelRecord(messages.OpCheckpoint, 1, "base"))
	for range changeCount {
		records = append(records, newLabelRecord(messages.OpChange, 1, generateRandomText(100<<10)))
	}
	appendAndWait(t, term, records...)
	var buffer bytes.Buffer
	testutil.RequireNoError(t, term.Backup(&buffer, nil))
	return buffer.Bytes(), term
}

func stageBackup(t *testing.T, backup []byte) (dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "data")
	contents, err := Restore(bytes.NewReader(backup), dir, RestoreOptions{})
	testutil.RequireNoError(t, err)
	if expected := (Contents{LiveJobs: 1, EndedJobs: 1, Events: 1}); contents != expected {
		t.Fatalf("actual %+v, expected %+v", contents, expected)
	}
	return dir
}

func TestRestorePreservesStateAndAssignsNewClusterID(t *testing.T) {
	t.Parallel()
	backup, originalTerm := createBackup(t, 1)
	broker, dirs := startNATS(t, t.TempDir()), []string{stageBackup(t, backup), stageBackup(t, backup)}
	for _, dir := range dirs {
		term := mustLead(t, openReplica(t, broker, dir, false))
		requireState(t, term, dumpState(t, originalTerm))
		if term.Epoch().Cluster == originalTerm.Epoch().Cluster {
			t.Error("the restored cluster has the identity of the old one")
		}
		if _, err := os.Stat(filepath.Join(dir, stagedBackupFile)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the backup is still in the data directory (%v)", err)
		}
		term.Resign()
	}
}

func TestInterruptedRestoreResumes(t *testing.T) {
	t.Parallel()
	backup, originalTerm := createBackup(t, 14)
	broker, dir := startNATS(t, t.TempDir()), stageBackup(t, backup)
	firstReplica := openReplica(t, broker, dir, true)
	firstReplica.tuning.getFreeBytes = func(string) (int64, error) {
		if firstReplica.state.restoredCount > 0 {
			return 0, nil
		}
		return 1 << 30, nil
	}
	testutil.WaitUntil(t, "a part is restored", func() bool {
		_, _ = firstReplica.tryAcquireLeadership(t.Context())
		return firstReplica.state.restoredCount > 0
	})
	testutil.RequireNoError(t, firstReplica.Close())

	otherReplica := openReplica(t, broker, t.TempDir(), true)
	testutil.WaitUntil(t, "a server without the backup does not become the leader", func() bool {
		term, err := otherReplica.tryAcquireLeadership(t.Context())
		if term != nil {
			t.Fatal("a term began with a partially restored backup")
		}
		return err != nil && strings.Contains(err.Error(), "half done")
	})
	requireState(t, mustLead(t, openReplica(t, broker, dir, true)), dumpState(t, originalTerm))
}

func TestRestoreRejectsExistingData(t *testing.T) {
	t.Parallel()
	backup, _ := createBackup(t, 0)
	dir := stageBackup(t, backup)
	if _, err := Restore(bytes.NewReader(backup), dir, RestoreOptions{}); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("unexpected error %v for a used directory", err)
	}
	broker := startNATS(t, t.TempDir())
	mustLead(t, openReplica(t, broker, t.TempDir(), true))
	if _, err := leadWithTimeout(t, openReplica(t, broker, dir, true)); !errors.Is(err, errBackupMismatch) {
		t.Errorf("unexpected error %v for an initialized cluster", err)
	}
}

func TestTruncatedOrCorruptBackupIsRejected(t *testing.T) {
	t.Parallel()
	backup, _ := createBackup(t, 0)
	dir := filepath.Join(t.TempDir(), "data")
	if _, err := Restore(bytes.NewReader(backup[:len(backup)-1]), dir, RestoreOptions{}); !errors.Is(err, ErrCorrupt) {
		t.Errorf("unexpected error: %v", err)
	}
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a rejected restore left its directory (%v)", err)
	}
	for offset := range backup {
		modifiedData := bytes.Clone(backup)
		modifiedData[offset] ^= 0x10
		for corruption, corruptData := range map[string][]byte{"cut": backup[:offset], "changed": modifiedData} {
			if _, err := Inspect(bytes.NewReader(corruptData)); err == nil {
				t.Errorf("a backup that is %s at byte %d was accepted", corruption, offset)
			}
		}
	}
}

func FuzzInspect(f *testing.F) {
	backup, _ := createBackup(f, 0)
	f.Add(backup)
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Inspect(bytes.NewReader(data)); err != nil && !errors.Is(err, ErrCorrupt) &&
			!errors.Is(err, ErrNewerFormat) && !errors.Is(err, errNotImage) {
			t.Fatalf("the error wraps no sentinel error: %v", err)
		}
	})
}

func FuzzDecodeRecords(f *testing.F) {
	encodeRecords := func(records []messages.Record) []byte {
		var buffer bytes.Buffer
		for i := range records {
			appendRecord(&buffer, &records[i])
		}
		return buffer.Bytes()
	}
	f.Add(encodeRecords(newEndedJobRecords(1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		records, err := decodeRecords(data)
		if err != nil {
			return
		}
		if decodedAgain, err := decodeRecords(encodeRecords(records)); err != nil ||
			!bytes.Equal(encodeRecords(decodedAgain), encodeRecords(records)) {
			t.Fatalf("records do not survive a round trip (%v)", err)
		}
	})
}
