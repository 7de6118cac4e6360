package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

const (
	identityFile = "identity.json"
	// brokerDirectory contains the server's replica of the journal.
	brokerDirectory = "nats"
)

// verifyDataDirectory performs every check of stored state that can fail a start, and modifies no file.
func (s *Server) verifyDataDirectory() error {
	dir := s.options.DataDir
	if err := s.getDataDirOwner().verifyOwnership(dir); err != nil {
		return err
	}
	_, err := os.Stat(filepath.Join(dir, ownerFileName))
	wasUsedBefore := err == nil
	areKeysMissing := false
	if s.identity == nil {
		s.identity, err = identity.Load(filepath.Join(dir, identityFile))
		areKeysMissing = errors.Is(err, fs.ErrNotExist)
		if err != nil && !areKeysMissing {
			return fmt.Errorf(
				"%w; restore the file from a copy, or delete it to generate new keys, after which agents must join again",
				err,
			)
		}
	}
	err = journal.Verify(journal.VerifyOptions{
		Dir: dir, StoreDir: filepath.Join(dir, brokerDirectory), IsSingleServer: s.hasOnlyCopy(),
		WasUsedBefore: wasUsedBefore,
		Log:           s.log.Named("journal"),
	})
	if err == nil && areKeysMissing && wasUsedBefore {
		s.log.Warn("the cluster's keys are missing, so new ones are created; agents need a new join token, and users a new context file",
			"file", filepath.Join(dir, identityFile))
	}
	return err
}

// hasOnlyCopy reports whether the journal is stored in this server's data directory and nowhere else.
func (s *Server) hasOnlyCopy() bool { return len(s.addresses.servers) == 1 && s.options.NATS.URL == "" }
