package history

import (
	"errors"
	"fmt"
	"io"

	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
	"github.com/heddle-scheduler/heddle/messages"
)

// importBatchBytes bounds the size of the records that Replace writes in one transaction.
const importBatchBytes = 4 << 20

// Export calls beginExport with the latest applied commit, and then emitRecord with the records from which Replace
// rebuilds an equal history. A record's body is valid only during the call of emitRecord.
func (s *Store) Export(beginExport func(Sequence) error, emitRecord func(messages.Record) error) error {
	// After runQuery flushes, the file contains all records up to addedSequence, even if totals.Applied is lower.
	addedSequence := s.Applied()
	return s.runQuery(func(t tables) error {
		totals := t.readTotals()
		if err := beginExport(max(addedSequence, totals.Applied)); err != nil {
			return err
		}
		exportTable := func(source table, expectedCount uint64, op messages.Op, tag messages.Tag,
			body func(key, value []byte) []byte) error {
			var count uint64
			err := source.ForEach(func(k, v []byte) error {
				count++
				value := verifyChecksum(k, v)
				record := messages.Record{Op: op, Tag: tag, Body: body(k, value)}
				if op == messages.OpArchive {
					record.Key = messages.AppID(decodeKeyPart(value, 0)).Address()
				}
				return emitRecord(record)
			})
			if err == nil && count != expectedCount {
				panic(fmt.Sprintf("the bucket has %d entries, expected %d", count, expectedCount))
			}
			return err
		}
		copyBody := func(_, body []byte) []byte { return body }
		loadState := func(_, id []byte) []byte { return t.readJobState(decodeKeyPart(id, 0)) }
		if err := exportTable(t.ranks, totals.Jobs, messages.OpArchive, new(messages.AppState).MessageTag(), loadState); err != nil {
			return err
		}
		if err := exportTable(t.events, totals.Events, messages.OpEvent, new(messages.Event).MessageTag(), copyBody); err != nil {
			return err
		}
		usageTag := new(messages.Usage).MessageTag()
		if err := exportTable(t.hourlyUsage, totals.UsageRows, messages.OpUsage, usageTag, copyBody); err != nil {
			return err
		}
		return exportTable(t.dailyUsage, t.dailyUsage.Sequence(), messages.OpUsage, usageTag,
			func(key, value []byte) []byte {
				row := decodeUsageRow(key, value)
				return messages.Encode(row.buildRecord())
			})
	})
}

// Replace atomically replaces the history with the exported records that readRecord returns until io.EOF.
// After any other error, the history is unchanged. Add must not be called concurrently.
func (s *Store) Replace(appliedSequence Sequence, readRecord func() (messages.Record, error)) error {
	temporaryFile, err := atomicfile.CreateWithFixedName(s.path)
	if err != nil {
		return err
	}
	defer temporaryFile.Discard()
	defer temporaryFile.Close() // bbolt opens and syncs its own descriptor.
	replacement, err := openFile(temporaryFile.Name())
	if err != nil {
		return err
	}
	err = replacement.importRecords(appliedSequence, readRecord, s.limits)
	s.writeMutex.Lock()
	defer s.writeMutex.Unlock()
	if err == nil {
		err = temporaryFile.Rename()
	}
	if err != nil {
		replacement.db.Close()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	go s.database.db.Close() // Close blocks until the open read transactions end.
	s.database, s.pendingRecords, s.corruptionErr = replacement, nil, nil
	s.addedSequence, s.storedSequence = appliedSequence, appliedSequence
	s.notifyFlushWaiters()
	return nil
}

func (f *database) importRecords(appliedSequence Sequence, readRecord func() (messages.Record, error), limits Limits) error {
	var batch []messages.Record
	for size := 0; ; {
		record, err := readRecord()
		if errors.Is(err, io.EOF) {
			return f.writeRecords(batch, appliedSequence, limits)
		} else if err != nil {
			return err
		}
		batch = append(batch, record)
		size += len(record.Body)
		if size > importBatchBytes {
			if err := f.writeRecords(batch, 0, limits); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
}
