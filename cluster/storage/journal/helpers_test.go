package journal

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var _ actors.Journal = (*Term)(nil)

func startNATS(t testing.TB, dir string) *server.Server {
	t.Helper()
	broker, err := server.NewServer(&server.Options{JetStream: true, StoreDir: dir, SyncAlways: true, DontListen: true, NoSigs: true})
	testutil.RequireNoError(t, err)
	broker.Start()
	t.Cleanup(broker.Shutdown)
	if !broker.ReadyForConnections(testutil.Timeout) {
		t.Fatal("NATS did not start")
	}
	return broker
}

// openReplica opens a Replica in dir. Unless isSingleServer is set, it shares broker with other replicas.
func openReplica(t testing.TB, broker *server.Server, dir string, isSingleServer bool) *Replica {
	t.Helper()
	conn, err := nats.Connect("", nats.InProcessServer(broker), nats.NoReconnect())
	testutil.RequireNoError(t, err)
	t.Cleanup(conn.Close)
	r, err := Open(Options{Conn: conn, Dir: dir, Address: filepath.Base(dir), IsSingleServer: isSingleServer})
	testutil.RequireNoError(t, err)
	// The lease is 20s, so that it expires only in tests that shorten it.
	r.tuning.lease, r.tuning.maxPause, r.tuning.fullSnapshotDelay = 20*time.Second, time.Hour, 0
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func leadWithTimeout(t testing.TB, r *Replica) (*Term, error) {
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	return r.Lead(ctx)
}

func mustLead(t testing.TB, r *Replica) *Term {
	t.Helper()
	term, err := leadWithTimeout(t, r)
	testutil.RequireNoError(t, err)
	return term
}

func appendAndWait(t testing.TB, term *Term, records ...messages.Record) {
	t.Helper()
	done := make(chan struct{})
	term.Append(records, func() { close(done) })
	select {
	case <-done:
	case <-term.Done():
		t.Fatalf("the term ended: %v", term.Err())
	}
}

func newLabelRecord(op messages.Op, app messages.AppID, labelValue string) messages.Record {
	return messages.NewRecord(op, app.Address(), &messages.Label{Value: labelValue})
}

func newEndedJobRecords(app messages.AppID) []messages.Record {
	return []messages.Record{
		messages.NewRecord(messages.OpArchive, app.Address(),
			&messages.AppState{Summary: messages.AppSummary{ID: app, Name: generateRandomText(300)}}),
		messages.NewRecord(messages.OpEvent, app.Address(), &messages.Event{App: app}),
		messages.NewRecord(messages.OpUsage, app.Address(),
			&messages.Usage{User: "ann", StartTime: 1, EndTime: 2, ResourceSeconds: messages.ResourceSeconds{Core: 1}}),
		{Op: messages.OpDelete, Key: app.Address()},
	}
}

// generateRandomText returns random text, which does not compress.
func generateRandomText(length int) string {
	randomBytes := make([]byte, length)
	for i := range randomBytes {
		randomBytes[i] = byte('0' + rand.N(75))
	}
	return string(randomBytes)
}

// dumpState formats the table and the history of term, for comparison.
func dumpState(t testing.TB, term *Term) string {
	t.Helper()
	var builder strings.Builder
	for _, key := range term.Keys() {
		for _, record := range term.Load(key) {
			fmt.Fprintf(&builder, "%s %d %q\n", key, record.Op, record.Body)
		}
	}
	testutil.RequireNoError(t, term.replica.history.Export(func(Sequence) error { return nil }, func(record messages.Record) error {
		_, err := fmt.Fprintf(&builder, "%d %q\n", record.Op, record.Body)
		return err
	}))
	return builder.String()
}

func requireState(t testing.TB, term *Term, expected string) {
	t.Helper()
	if actual := dumpState(t, term); actual != expected {
		t.Fatalf("the state differs: actual %d bytes\n%.500s\nexpected %d bytes\n%.500s", len(actual), actual, len(expected),
			expected)
	}
}
