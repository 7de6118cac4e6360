package history

import (
	"time"

	"go.etcd.io/bbolt"
)

// ReadAppliedSequence returns the latest commit that the history at path has stored, without modifying the file.
func ReadAppliedSequence(path string) (appliedSequence Sequence, err error) {
	err = recoverCorruption(func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
		if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			appliedSequence = openTables(tx).readTotals().Applied
			return nil
		})
	})
	return appliedSequence, err
}
