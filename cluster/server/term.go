package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/registry"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/artifact"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
)

// shutdownGracePeriod bounds how long write requests in flight can delay a planned shutdown.
const shutdownGracePeriod = 300 * time.Millisecond

// Term is the state of one period in which this server is active. A Term is discarded when the period ends.
type Term struct {
	Journal   *journal.Term
	History   *history.Store
	Artifacts *artifact.Store
	Transport *router.ServerTransport
	API       *api.Server
	Log       hclog.Logger
	// Restarts counts the panics of actors.
	Restarts atomic.Uint64

	server *Server
	// inFlightWriteCount is the number of non-GET requests in flight.
	inFlightWriteCount atomic.Int64
	// salts caches the salts of the node credentials actor. Only this term modifies the salts, under saltMutex.
	salts     atomic.Pointer[messages.Salts]
	saltMutex sync.Mutex
	// restore is the restore actor's state at the start of the term.
	restore messages.RestoreState
	// yarnRPCBackend serves the Hadoop RPC connections of this term.
	yarnRPCBackend ipc.Backend
}

// Server returns the server that this term belongs to.
func (t *Term) Server() *Server { return t.server }

// recordAuditEvent waits at most journal.Lease for event to be stored, because a backup must also work on a full disk.
func (t *Term) recordAuditEvent(event messages.Event) {
	event.Time = messages.TimeOf(time.Now())
	commitDone := make(chan struct{})
	t.Journal.Append([]messages.Record{messages.NewRecord(messages.OpEvent, messages.NodeCredentials, &event)}, func() {
		close(commitDone)
	})
	select {
	case <-commitDone:
	case <-time.After(journal.Lease):
	}
}

// runTerm runs the actors and the API until journalTerm ends. If it returns an error, the server must stop.
func (s *Server) runTerm(journalTerm *journal.Term) error {
	t := &Term{Journal: journalTerm, History: s.replica.History(), Log: s.log, server: s}
	t.Artifacts = s.newArtifactStore(t.locateArtifact)
	if err := t.loadSalts(); err != nil {
		return fmt.Errorf("cannot load the token revocation state from the journal: %w", err)
	}
	if err := t.loadRestoreState(); err != nil {
		return err
	}
	if err := s.saveAdminFile(api.CreateAdminToken(t.getAdminSecret())); err != nil {
		s.log.Warn(err.Error())
	}
	ctx, endTerm := context.WithCancelCause(context.Background())
	t.Transport = router.NewServerTransport(ctx, s.options.LocalNodes, s.log.Named("router"))
	ctx = t.Transport.Context()
	go func() {
		<-journalTerm.Done()
		endTerm(journalTerm.Err())
	}()
	system := t.startActors()
	activeSystem.Store(system)
	defer activeSystem.CompareAndSwap(system, nil)
	var goroutines sync.WaitGroup
	t.initAPI()
	disconnectNodes := s.broker.AcceptNodes(t.authenticateNode)
	defer func() {
		endTerm(journal.ErrResigned)
		system.Stop()
		journalTerm.Resign()
		t.Transport.Close()
		disconnectNodes()
		goroutines.Wait()
	}()

	if err := t.Transport.Start(s.broker.Connect, system.Deliver); err != nil {
		return fmt.Errorf("cannot connect the actors to NATS: %w", err)
	}
	for _, startService := range services {
		if run := startService(t); run != nil {
			goroutines.Go(func() { run(ctx) })
		}
	}
	serveContext, stopServing := context.WithCancel(ctx)
	defer stopServing()
	defer context.AfterFunc(s.lifetime, stopServing)()
	if s.options.Prepare != nil {
		if err := s.options.Prepare(serveContext, t); err != nil {
			return err
		}
	}
	t.serveClients(serveContext)
	if cause := context.Cause(ctx); cause != nil {
		s.log.Warn("no longer the active server", "cause", cause)
	}
	return nil
}

func (t *Term) serveClients(ctx context.Context) {
	t.server.setTerm(t)
	t.Log.Info("this server is active", "epoch", t.Journal.Epoch().Number)
	<-ctx.Done()
	t.server.setTerm(nil)
	for startTime := time.Now(); t.inFlightWriteCount.Load() > 0 && time.Since(startTime) < shutdownGracePeriod; {
		time.Sleep(time.Millisecond)
	}
}

func (t *Term) startActors() *actors.System {
	o := t.server.options
	cluster := &actors.Cluster{
		MemoryBytes: getMachineMemory(),
		Epoch:       t.Journal.Epoch(), PlannerCount: o.Planners, NodeTimeout: o.NodeTimeout, LongLease: messages.LongLease,
		Version:       o.Version,
		InitialAdmin:  api.GetFirstAdmin(),
		InitialConfig: o.Config, MasterToken: api.NewMasterTokenSigner(t.getMasterSecret()), Restore: t.restore,
		JobToken: api.NewJobTokenSigner(t.getMasterSecret()),
	}
	system := actors.NewSystem(actors.Options{
		Factory: registry.NewFactory(cluster), Transport: fencedTransport{t.Transport, t.Journal},
		Journal: t.Journal, Clock: time.Now, Log: t.Log.Named("actors"),
		OnRestart: func(messages.Kind) { t.Restarts.Add(1) },
	})
	keys := t.Journal.Keys()
	if o.Config != nil && slices.Contains(keys, messages.Queues) {
		t.Log.Info("the cluster has a configuration already, so --config is not used; change it with `heddle config apply`")
	}
	system.Start(append(registry.ListInitialAddresses(cluster), keys...)...)
	return system
}

func (t *Term) initAPI() {
	t.API = api.New(api.Options{
		Ask: t.Ask, AskBatch: t.Transport.AskBatch,
		History: t.History, Secret: t.getMasterSecret(), AdminSecret: t.getAdminSecret,
		GetAdminReplacementTime: func() messages.Time { return t.salts.Load().AdminReplacementTime },
		Status:                  t.getStatus, Writable: t.Journal.CheckWritable, Log: t.Log.Named("api"),
		Backup: t.writeBackup, Audit: t.recordAuditEvent, Artifacts: t.Artifacts, CA: t.server.credentials.CA,
	})
	t.addNodeRoutes()
	t.addNodeDownloadRoute()
	t.addTokenRoutes()
	t.addServerListRoute()
}

func (t *Term) getStatus() client.Status {
	s, leadership := t.server, t.Journal.Leadership()
	return client.Status{
		Leader: s.addresses.self.String(), Servers: formatAddresses(s.addresses.servers), Version: s.options.Version,
		Cluster: fmt.Sprintf("%08x", uint32(leadership.Epoch.Cluster)), Epoch: leadership.Epoch.Number,
		Since: leadership.StartTime,
	}
}
