package server

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
)

var errDiskWasFull = errors.New("the journal stopped when the disk was full; space is available now, so restart the server")

// Run runs a server until ctx is cancelled. It restarts the server after recovery from a full disk.
func Run(ctx context.Context, options Options) error {
	for {
		if err := runServerOnce(ctx, options); !errors.Is(err, errDiskWasFull) {
			return err
		}
	}
}

// leadAndWatchDisk stops the server once disk space is available again after JetStream has failed with ENOSPC. The
// journal checks free space before its own writes, but a standby's broker stores replicated messages unchecked.
func (s *Server) leadAndWatchDisk() error {
	var monitors sync.WaitGroup
	defer monitors.Wait()
	monitors.Go(s.logReplicaComplete)
	monitors.Go(s.watchCertificate)
	monitors.Go(s.logVersionMismatches)
	diskResult := make(chan error, 1)
	go func() {
		diskResult <- s.watchDisk()
		s.stop()
	}()
	err := s.runElectionLoop()
	s.stop()
	return cmp.Or(err, <-diskResult)
}

// logReplicaComplete logs when this server's replica has caught up, after which the next server may be restarted.
func (s *Server) logReplicaComplete() {
	if s.addresses.isClustered(s.options) && s.broker.WaitForLocalReplica(s.lifetime, journal.StreamName) {
		s.log.Info("this server's copy of the journal is complete")
	}
}

func (s *Server) watchDisk() error {
	for ticks, wasOutOfSpace := time.Tick(time.Second), false; ; {
		select {
		case <-ticks:
		case <-s.lifetime.Done():
			return nil
		}
		if !wasOutOfSpace && s.options.NATS.URL == "" && s.broker.IsOutOfSpace() {
			s.log.Error(
				"this server's copy of the journal has stopped on a full disk; "+
					"free some space, and it resumes automatically",
				"data", s.options.DataDir,
			)
			wasOutOfSpace = true
		}
		if wasOutOfSpace && s.replica.HasFreeSpace() {
			s.log.Info("the disk has free space again")
			return errDiskWasFull
		}
	}
}
