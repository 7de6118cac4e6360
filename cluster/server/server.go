// Package server implements the process that stores a cluster's state. Every server replicates the journal,
// and the active server also runs the actors and the API. It is internal.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

// replicaCatchUpTimeout bounds how long a shutdown waits for lagging journal replicas.
const replicaCatchUpTimeout = 5 * time.Second

// Server is one server process, either active or standby.
type Server struct {
	options     Options
	log         hclog.Logger
	addresses   addressConfig
	identity    *identity.Identity
	credentials identity.Credentials
	urls        []string
	adminToken  atomic.Pointer[string]
	broker      *broker.Broker
	replica     *journal.Replica
	frontend    *httpFrontend
	isStopping  atomic.Bool
	// yarnRPCListener and yarnRPCAddress are zero unless Options.YARNRPC is set.
	yarnRPCListener net.Listener
	yarnRPCAddress  string

	// artifactConn is separate from the journal's connection, so that uploads do not delay commits.
	artifactConn *nats.Conn
	// replicaCount is the number of replicas of the journal and of the artifacts.
	replicaCount int

	lifetime context.Context
	stop     context.CancelFunc
	// closers are closed in reverse order at shutdown.
	closers []io.Closer
	done    chan struct{}
	err     error

	mu   sync.Mutex
	term *Term
	// termChanged is closed, and replaced, when term changes.
	termChanged chan struct{}
}

type closerFunc func()

func (c closerFunc) Close() error {
	c()
	return nil
}

// Start starts a server and returns once it listens, possibly before any server is active. ctx bounds only the startup.
func Start(ctx context.Context, options Options) (*Server, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	s := &Server{options: options, log: options.Log, done: make(chan struct{}), termChanged: make(chan struct{})}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	if err := s.openComponents(ctx); err != nil {
		s.closeComponents(err)
		return nil, err
	}
	go func() { s.closeComponents(s.leadAndWatchDisk()) }()
	return s, nil
}

func runServerOnce(ctx context.Context, options Options) error {
	s, err := Start(ctx, options)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	select {
	case <-ctx.Done():
	case <-s.done:
	}
	return s.Close()
}

func (s *Server) openComponents(ctx context.Context) error {
	o := s.options
	listener, err := s.acquirePortsAndDataDir()
	if err != nil {
		return err
	}
	conn, replicas, err := s.openNATS(ctx)
	if err != nil {
		return err
	}
	s.replicaCount = replicas
	if err := s.connectArtifactStore(); err != nil {
		return err
	}
	if err := s.getDataDirOwner().claimDirectory(o.DataDir); err != nil {
		return err
	}
	s.replica, err = journal.Open(journal.Options{
		Conn: conn, Dir: o.DataDir, Address: s.addresses.self.String(), Replicas: replicas, IsExternal: o.NATS.URL != "",
		IsSingleServer: s.hasOnlyCopy(), Log: s.log.Named("journal"),
		FinishRestore: s.finishRestore, RestoreArtifact: s.restoreArtifact, CheckFormatUpgrade: s.checkFormatUpgrade,
	})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, s.replica)

	s.urls = identity.FormatURLs(s.addresses.advertisedAddresses, s.addresses.usesTLS)
	s.adminToken.Store(new(s.getInitialAdminToken()))
	fields := []any{"url", identity.FormatURLs([]identity.Address{s.addresses.self}, s.addresses.usesTLS)[0], "data", o.DataDir}
	if o.ClusterFile == "" {
		if err := s.saveAdminFile(s.Context().Token); err != nil {
			return err
		}
		fields = append(fields, "context", s.getAdminFilePath())
	}
	s.frontend = startHTTPFrontend(s, listener)
	s.closers = append(s.closers, s.frontend)
	s.startYARNRPC()
	if s.yarnRPCAddress != "" {
		fields = append(fields, "yarn_rpc", s.yarnRPCAddress)
	}
	s.log.Info("listening", fields...)
	return nil
}

// acquirePortsAndDataDir binds the ports before it locks the data directory, so that a failed start creates no files.
func (s *Server) acquirePortsAndDataDir() (_ net.Listener, err error) {
	o := s.options
	var listedServers []string
	if o.ClusterFile != "" {
		s.identity, err = identity.Load(o.ClusterFile)
		if err != nil {
			return nil, fmt.Errorf("cannot use --cluster: %w", err)
		}
		listedServers = s.identity.Servers
	}
	s.addresses, err = resolveAddresses(o, listedServers)
	if err != nil {
		return nil, err
	}
	if o.TLS != (identity.Files{}) {
		s.credentials, err = o.TLS.Load(s.addresses.self.Host)
		if err != nil {
			return nil, err
		}
	}
	listener, err := s.addresses.bindPorts(o)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, closerFunc(func() { listener.Close() }))
	if err := s.bindYARNRPCPort(); err != nil {
		return nil, err
	}
	lock, err := datadir.LockVerifiedDirectory(o.DataDir, 0o700, s.verifyDataDirectory)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, lock)
	if s.identity == nil {
		s.identity, err = createSingleServerIdentity(o.DataDir)
	}
	if err == nil && s.addresses.usesTLS && o.TLS == (identity.Files{}) {
		s.credentials, err = s.identity.Issue(s.addresses.listCertificateHosts())
	}
	return listener, err
}

func (s *Server) getDataDirOwner() dataDirOwner {
	owner := dataDirOwner{UsesExternalNATS: s.options.NATS.URL != ""}
	if s.options.ClusterFile != "" {
		owner.Cluster, owner.Server, owner.Servers = s.identity.Name(), slices.Index(s.addresses.servers,
			s.addresses.self)+1, len(s.addresses.servers)
	}
	return owner
}

// openNATS returns the journal's connection. Actors and agents use the embedded broker even when the journal does not,
// because only the embedded broker restricts each node to its own subjects.
func (s *Server) openNATS(ctx context.Context) (conn *nats.Conn, replicas int, err error) {
	o := s.options
	brokerOptions := broker.Options{TLS: s.addresses.getServerTLSConfig(s.credentials), Log: s.log.Named("nats")}
	if !o.DisableAgents {
		brokerOptions.Listen = s.addresses.listenAddress.AddPortOffset(agentPortOffset).String()
	}
	if o.NATS.URL == "" {
		brokerOptions.Dir = filepath.Join(o.DataDir, brokerDirectory)
	}
	if s.addresses.isClustered(o) {
		brokerOptions.Routes, err = s.addresses.buildRoutes(s.identity)
		if err != nil {
			return nil, 0, err
		}
	}
	s.broker, err = broker.Start(ctx, brokerOptions)
	if err != nil {
		return nil, 0, err
	}
	s.closers = append(s.closers, closerFunc(s.broker.Close))
	if o.NATS.URL == "" {
		replicas = len(s.addresses.servers)
		conn, err = s.broker.Connect()
	} else {
		conn, replicas, err = o.NATS.Connect(ctx, s.identity.Name(), broker.LogErrors(brokerOptions.Log))
	}
	s.closers = append(s.closers, closerFunc(conn.Close))
	return conn, replicas, err
}

func (s *Server) runElectionLoop() error {
	for {
		s.waitForPeerTakeover()
		journalTerm, err := s.replica.Lead(s.lifetime)
		if err == nil {
			err = s.runTerm(journalTerm)
		}
		if s.lifetime.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (s *Server) closeComponents(err error) {
	s.stop()
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer.Close())
	}
	s.err = err
	close(s.done)
}

// Close stops the server after a handover to a standby or, if no standby can take over, after extending the node
// leases. It returns the error that stopped the server, if any.
func (s *Server) Close() error {
	if s.lifetime.Err() == nil {
		s.prepareForOutage()
	}
	if s.addresses.isClustered(s.options) && s.lifetime.Err() == nil {
		ctx, cancel := context.WithTimeout(s.lifetime, replicaCatchUpTimeout)
		defer cancel()
		s.broker.WaitForRemoteReplicas(ctx, journal.StreamName)
	}
	s.stop()
	<-s.done
	return s.err
}

// Done is closed once the server has stopped.
func (s *Server) Done() <-chan struct{} { return s.done }

// Lifetime returns a context that is cancelled when the server begins to stop.
func (s *Server) Lifetime() context.Context { return s.lifetime }

// Connect opens a connection with full permissions to the embedded NATS.
func (s *Server) Connect(options ...nats.Option) (*nats.Conn, error) {
	return s.broker.Connect(options...)
}

// WaitForTerm blocks until this server is active and serves clients.
func (s *Server) WaitForTerm(ctx context.Context) (*Term, error) {
	for {
		term, termChanged := s.getCurrentTerm()
		if term != nil {
			return term, nil
		}
		select {
		case <-termChanged:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.done:
			return nil, cmp.Or(s.err, journal.ErrResigned)
		}
	}
}

func (s *Server) getCurrentTerm() (*Term, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.term, s.termChanged
}

func (s *Server) setTerm(term *Term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.termChanged)
	s.term, s.termChanged = term, make(chan struct{})
}
