package history

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"iter"
	"math"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/heddle-scheduler/heddle/messages"
)

// ErrCorrupt is wrapped by the error of any operation that detects corruption of the file.
var ErrCorrupt = errors.New("the history is corrupt")

// totalsKey includes the layout version, so a file of another layout is treated as corrupt and rebuilt.
var totalsKey = []byte("totals-1")

// totals contains the counters of a database file.
type totals struct {
	Applied                  Sequence
	Jobs, JobBytes, LastRank uint64
	Events, LastEvent        uint64
	UsageRows                uint64
}

// tables are the buckets within one transaction.
type tables struct {
	meta      table
	summaries table // Maps a job id to its completion rank, the size of its AppState in bytes, and its AppSummary.
	states    table // Maps a job id and a part index to that part of the compressed AppState.
	ranks     table // Maps a completion rank to a job id.
	events    table // Maps a sequence number to an Event.
	appEvents table // Has an empty value for each job id and sequence number of its events.
	jobBlocks table // Has the tasks and commands of large jobs; see writeBlocks.
	// submitTimes maps a group of consecutive job ids to a lower bound on the submit times of its jobs.
	submitTimes table

	dailyUsage  table // Has a usageRow for each day and series.
	hourlyUsage table // Maps an hour, a user and a queue to a Usage of the first release.
	// usageRecordCounts maps the id of a live or retained job to the Usage.RecordCount of its latest record.
	usageRecordCounts table
}

func (t *tables) indexByName() map[string]*table {
	return map[string]*table{
		"meta": &t.meta, "summaries": &t.summaries, "states": &t.states, "ranks": &t.ranks,
		"events": &t.events, "app-events": &t.appEvents, "job-blocks": &t.jobBlocks, "submit-times": &t.submitTimes,
		"daily-usage": &t.dailyUsage, "usage": &t.hourlyUsage, "usage-record-counts": &t.usageRecordCounts,
	}
}

func openTables(tx *bbolt.Tx) (t tables) {
	for name, table := range t.indexByName() {
		table.Bucket = tx.Bucket([]byte(name))
		if table.Bucket != nil { // A file of the first release lacks some buckets until it is opened for writing.
			table.FillPercent = 0.9 // Keys are mostly inserted in ascending order.
		}
	}
	return t
}

// table is a bucket whose entries have a checksum, which bbolt's pages lack. Its methods panic on corruption, as
// bbolt's do, and recoverCorruption converts both panics to an error.
type table struct{ *bbolt.Bucket }

func computeChecksum(key, value []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)
}

func (t table) put(key, value []byte) {
	entry := binary.BigEndian.AppendUint32(make([]byte, 0, crc32.Size+len(value)), computeChecksum(key, value))
	panicOnError(t.Put(key, append(entry, value...)))
}

// get returns the verified value of key, or nil if key is missing. The value is valid until the transaction ends.
func (t table) get(key []byte) []byte {
	entry := t.Get(key)
	if entry == nil {
		return nil
	}
	return verifyChecksum(key, entry)
}

// scanPrefix yields the keys that start with prefix, and their verified values.
func (t table) scanPrefix(prefix []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		cursor := t.Cursor()
		for k, v := cursor.Seek(prefix); k != nil && bytes.HasPrefix(k, prefix); k, v = cursor.Next() {
			if !yield(k, verifyChecksum(k, v)) {
				return
			}
		}
	}
}

func (t table) deletePrefix(prefix []byte) {
	var keys [][]byte // A deletion invalidates the cursor.
	for key := range t.scanPrefix(prefix) {
		keys = append(keys, key)
	}
	for _, key := range keys {
		panicOnError(t.Delete(key))
	}
}

func verifyChecksum(key, entry []byte) []byte {
	value := entry[crc32.Size:]
	if binary.BigEndian.Uint32(entry) != computeChecksum(key, value) {
		panic(fmt.Sprintf("the entry with key %x does not match its checksum", key))
	}
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func recoverCorruption(operation func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: panic while accessing the history file: %v", ErrCorrupt, cause)
		}
	}()
	return operation()
}

// encodeKey concatenates numbers in big-endian order, so that keys sort numerically.
func encodeKey(numbers ...uint64) []byte {
	key := make([]byte, 0, 8*len(numbers))
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return key
}

func decodeKeyPart(key []byte, index int) uint64 {
	return binary.BigEndian.Uint64(key[8*index:])
}

// seekPreviousKey moves cursor to the last entry whose key is less than limit.
func seekPreviousKey(cursor *bbolt.Cursor, limit []byte) (k, v []byte) {
	k, _ = cursor.Seek(limit)
	if k == nil {
		return cursor.Last()
	}
	return cursor.Prev()
}

func (t tables) readTotals() (counters totals) {
	_, err := binary.Decode(t.meta.get(totalsKey), binary.BigEndian, &counters)
	panicOnError(err)
	return counters
}

func (t tables) writeTotals(counters totals) {
	data, err := binary.Append(nil, binary.BigEndian, counters)
	panicOnError(err)
	t.meta.put(totalsKey, data)
}

// database is an open history file. The totals field is read once, when the file is opened.
type database struct {
	db     *bbolt.DB
	totals totals
}

func openFile(path string) (*database, error) {
	f := &database{}
	err := recoverCorruption(func() (err error) {
		// A memory mapping that never needs to grow lets writes proceed during a long export.
		f.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, InitialMmapSize: math.MaxInt32 / 2,
			FreelistType: bbolt.FreelistMapType})
		if _, isSystemError := errors.AsType[syscall.Errno](err); isSystemError || errors.Is(err, bolterrors.ErrTimeout) {
			return err
		}
		panicOnError(err)
		f.db.AllocSize = 1 << 20
		return f.initializeBuckets()
	})
	if err != nil && f.db != nil {
		f.db.Close()
	}
	return f, err
}

// initializeBuckets creates the buckets of a new file, and those that a file of the first release lacks.
func (f *database) initializeBuckets() error {
	isEmpty, isComplete := false, false
	err := f.db.View(func(tx *bbolt.Tx) error {
		firstKey, _ := tx.Cursor().First()
		isEmpty = firstKey == nil
		if t := openTables(tx); !isEmpty {
			f.totals, isComplete = t.readTotals(), t.dailyUsage.Bucket != nil
		}
		return nil
	})
	if err != nil || isComplete {
		return err
	}
	return f.db.Update(func(tx *bbolt.Tx) error {
		for name := range new(tables).indexByName() {
			if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
				return err
			}
		}
		t := openTables(tx)
		t.writeTotals(f.totals)
		t.indexStoredJobs()
		return nil
	})
}

func createFile(path string) (*database, error) {
	if err := removeFileIfExists(path); err != nil {
		return nil, err
	}
	return openFile(path)
}

func removeFileIfExists(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f *database) runReadTransaction(query func(tables) error) error {
	return recoverCorruption(func() error {
		return f.db.View(func(tx *bbolt.Tx) error { return query(openTables(tx)) })
	})
}

// writeRecords stores records in one transaction. The retained entries do not depend on how records are batched.
func (f *database) writeRecords(records []messages.Record, appliedSequence Sequence, limits Limits) error {
	return recoverCorruption(func() error {
		return f.db.Update(func(tx *bbolt.Tx) error {
			w := writeTransaction{tables: openTables(tx), limits: limits}
			w.totals = w.readTotals()
			for _, record := range records {
				switch record.Op {
				case messages.OpArchive:
					w.archiveJob(record.Body)
				case messages.OpEvent:
					w.appendEvent(record.Body)
				case messages.OpUsage:
					w.addUsage(&record)
				}
			}
			w.totals.Applied = appliedSequence
			w.writeTotals(w.totals)
			return nil
		})
	})
}

// writeTransaction contains the buckets, counters and limits for one call of writeRecords.
type writeTransaction struct {
	tables
	totals totals
	limits Limits
	// lastEvictedEvent is the sequence of the latest event that this transaction has deleted.
	lastEvictedEvent uint64
}
