package journal

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func getBlockPath(dir, name string) string {
	return filepath.Join(dir, "jetstream", "$G", "streams", StreamName, "msgs", name)
}

func verifyDirectory(dir string, isSingleServer bool) (log string, err error) {
	var output strings.Builder
	err = Verify(VerifyOptions{Dir: dir, StoreDir: dir, IsSingleServer: isSingleServer,
		Log: hclog.New(&hclog.LoggerOptions{Output: &output})})
	return output.String(), err
}

// writeJournal returns the directory of a stopped single server, and its block file.
func writeJournal(t *testing.T) (dir string, block []byte) {
	dir = t.TempDir()
	broker := startNATS(t, dir)
	r := openReplica(t, broker, dir, true)
	term := mustLead(t, r)
	for _, labelValue := range []string{"first", "middle", "final"} {
		appendAndWait(t, term, newLabelRecord(messages.OpChange, 1, labelValue+generateRandomText(50)))
	}
	testutil.RequireNoError(t, r.Close())
	broker.Shutdown()
	broker.WaitForShutdown()
	block, err := os.ReadFile(getBlockPath(dir, "1.blk"))
	testutil.RequireNoError(t, err)
	return dir, block
}

func TestVerifyDetectsEveryBitFlipAndTruncation(t *testing.T) {
	t.Parallel()
	dir, block := writeJournal(t)
	if log, err := verifyDirectory(dir, true); err != nil || log != "" {
		t.Fatalf("an intact directory gave error %v and log %q", err, log)
	}
	testutil.RequireNoError(t, os.Remove(filepath.Join(dir, historyFile))) // Verify must rely on the watermark alone.
	for offset := range block {
		flippedBlock := bytes.Clone(block)
		flippedBlock[offset] ^= 1 << (offset % 8)
		for corruption, contents := range map[string][]byte{"bit flip": flippedBlock, "truncation": block[:offset]} {
			testutil.RequireNoError(t, os.WriteFile(getBlockPath(dir, "1.blk"), contents, 0o600))
			if _, err := verifyDirectory(dir, true); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("a %s at offset %d of %d gave %v", corruption, offset, len(block), err)
			}
		}
	}
}

func TestVerifyAcceptsOnlyIncompleteFinalWrite(t *testing.T) {
	t.Parallel()
	dir, block := writeJournal(t)
	middleOffset := bytes.Index(block, []byte("middle"))
	flippedBlock, zeroedBlock := bytes.Clone(block), bytes.Clone(block)
	flippedBlock[middleOffset] ^= 1
	clear(zeroedBlock[middleOffset:][:40])
	for _, test := range []struct {
		name                       string
		contents                   []byte
		isSingleServer, isAccepted bool
	}{
		{"incomplete record", append(bytes.Clone(block), block[:60]...), true, true},
		{"zero-filled extension", append(bytes.Clone(block), make([]byte, 4096)...), true, true},
		{"zeros in the only copy", zeroedBlock, true, false},
		{"zeros in a lazily synced replica", zeroedBlock, false, true},
		{"truncated replica", block[:middleOffset], false, true},
		{"bit flip in a replica", flippedBlock, false, false},
	} {
		testutil.RequireNoError(t, os.WriteFile(getBlockPath(dir, "1.blk"), test.contents, 0o600))
		log, err := verifyDirectory(dir, test.isSingleServer)
		if (err == nil) != test.isAccepted || test.isAccepted && !strings.Contains(log, "incomplete write") {
			t.Errorf("%s: error %v and log %q; expected accepted=%t", test.name, err, log, test.isAccepted)
		}
	}
}

func TestVerifyRequiresOnlyTheCommitsAfterTheSnapshot(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	broker := startNATS(t, dir)
	r := openReplica(t, broker, dir, true)
	r.tuning.tableSnapshotBytes, r.tuning.fullSnapshotBytes = 1<<40, 1<<40
	term := mustLead(t, r)
	appendAndWait(t, term, newEndedJobRecords(9)...)
	testutil.RequireNoError(t, term.writeSnapshot(true)) // The purge after the snapshot leaves tombstones.
	for range 20 {                                       // The size limit of a block file is 8 MB.
		appendAndWait(t, term, newLabelRecord(messages.OpCheckpoint, 1, strings.Repeat("x", 500<<10)))
	}
	testutil.RequireNoError(t, term.writeSnapshot(false))
	expected := dumpState(t, term)
	testutil.RequireNoError(t, r.Close())
	broker.Shutdown()
	broker.WaitForShutdown()
	if log, err := verifyDirectory(dir, true); err != nil || log != "" {
		t.Fatalf("a purged journal gave error %v and log %q", err, log)
	}

	block, err := os.ReadFile(getBlockPath(dir, "1.blk"))
	testutil.RequireNoError(t, err)
	block[len(block)/2] ^= 1
	testutil.RequireNoError(t, os.WriteFile(getBlockPath(dir, "1.blk"), block, 0o600))
	historyPath := filepath.Join(dir, historyFile)
	testutil.RequireNoError(t, os.Rename(historyPath, historyPath+".moved"))
	if _, err := verifyDirectory(dir, true); !errors.Is(err, ErrCorrupt) {
		t.Errorf("without the history, which needs the corrupt commit, actual %v", err)
	}
	testutil.RequireNoError(t, os.Rename(historyPath+".moved", historyPath))
	if log, err := verifyDirectory(dir, true); err != nil || !strings.Contains(log, "superseded") {
		t.Errorf("with the history, actual error %v and log %q", err, log)
	}
	requireState(t, mustLead(t, openReplica(t, startNATS(t, dir), dir, true)), expected)
}

// startJournalEndingInFormat returns a broker whose journal has a last commit of the given format.
func startJournalEndingInFormat(t *testing.T, format uint16) *server.Server {
	broker := startNATS(t, t.TempDir())
	r := openReplica(t, broker, t.TempDir(), true)
	mustLead(t, r).Resign()
	c := commit{kind: kindResign, sequence: r.state.Sequence + 1, previousChecksum: r.state.Checksum}
	data := c.encode()[:headerBytes]
	binary.BigEndian.PutUint16(data, format)
	testutil.RequireNoError(t, r.stream.appendCommit(t.Context(), c, binary.BigEndian.AppendUint64(data, xxhash.Sum64(data))))
	return broker
}

func TestFormatUpgradeRequiresSuccessfulCheck(t *testing.T) {
	t.Parallel()
	broker := startJournalEndingInFormat(t, Format-1)
	upgradedReplica, rejection := openReplica(t, broker, t.TempDir(),
		false), errors.New("a majority of the servers run an older version")
	upgradedReplica.options.CheckFormatUpgrade = func(context.Context) error { return rejection }
	testutil.WaitUntil(t, "the check fails", func() bool {
		term, err := upgradedReplica.tryAcquireLeadership(t.Context())
		if term != nil {
			t.Fatal("the server became active although its check failed")
		}
		return errors.Is(err, rejection)
	})
	upgradedReplica.options.CheckFormatUpgrade = func(context.Context) error { return nil }
	mustLead(t, upgradedReplica).Resign()
	// The journal now has the current format, so no check applies.
	upgradedReplica.options.CheckFormatUpgrade = func(context.Context) error { return rejection }
	mustLead(t, upgradedReplica)
}
