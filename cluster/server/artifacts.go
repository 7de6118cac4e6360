package server

import (
	"context"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/artifact"
	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// minFreeBytesForUploads exceeds the journal's own thresholds, so that uploads stop before jobs do.
	minFreeBytesForUploads = 256 << 20
	// Unregistered objects are deleted every collectionInterval, and on request at most every minCollectionInterval.
	collectionInterval    = 5 * time.Minute
	minCollectionInterval = time.Second
)

func (s *Server) connectArtifactStore() (err error) {
	if s.options.NATS.URL == "" {
		s.artifactConn, err = s.broker.Connect()
	} else {
		s.artifactConn, err = s.options.NATS.ConnectUnverified(broker.LogErrors(s.log.Named("nats")))
	}
	if err == nil {
		s.closers = append(s.closers, closerFunc(s.artifactConn.Close))
	}
	return err
}

// newArtifactStore returns a store on the server's connection for artifacts. Only a Term can locate a digest.
func (s *Server) newArtifactStore(
	locateObject func(context.Context, messages.ArtifactDigest) (messages.ObjectID, error),
) *artifact.Store {
	options := artifact.Options{Conn: s.artifactConn, Replicas: s.replicaCount, Locate: locateObject}
	if s.options.NATS.URL == "" {
		options.CheckSpace = func() error { return s.replica.CheckFreeSpace(minFreeBytesForUploads) }
	}
	return artifact.NewStore(options)
}

func (t *Term) locateArtifact(ctx context.Context, digest messages.ArtifactDigest) (messages.ObjectID, error) {
	storedArtifact, err := api.Ask[*messages.Artifact](ctx, t.API, messages.Artifacts,
		&messages.FindArtifact{Digest: digest})
	if err != nil {
		return "", err
	}
	return storedArtifact.Object, nil
}

func (t *Term) listRegisteredObjects(ctx context.Context) ([]messages.ObjectID, error) {
	list, err := api.Ask[*messages.ObjectList](ctx, t.API, messages.Artifacts, &messages.ListObjects{})
	if err != nil {
		return nil, err
	}
	return list.Objects, nil
}

func newCollectionService(t *Term) func(context.Context) { return t.collectObjects }

// collectObjects deletes the objects that the artifact registry does not list, until ctx is cancelled.
func (t *Term) collectObjects(ctx context.Context) {
	for ticks := time.Tick(collectionInterval); ; {
		var err error
		if t.server.replicaCount > 1 {
			// Creating a replicated stream can require servers that are down at the time of the first upload.
			err = t.Artifacts.CreateBucket(ctx)
		}
		if err == nil {
			_, err = t.Artifacts.Collect(ctx, t.listRegisteredObjects)
		}
		if err != nil && ctx.Err() == nil {
			t.Log.Warn("cannot delete unreferenced uploads", "error", err, "retry_in", collectionInterval)
		}
		select {
		case <-time.After(minCollectionInterval):
		case <-ctx.Done():
			return
		}
		select {
		case <-ticks:
		case <-t.Artifacts.CollectionRequests():
		case <-ctx.Done():
			return
		}
	}
}
