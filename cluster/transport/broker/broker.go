// Package broker runs the NATS server embedded in a Heddle server, authenticates its clients, and validates an
// external NATS cluster. It is internal.
package broker

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/heddle-scheduler/heddle/cluster/transport/router"
)

const (
	// serverUser is the NATS user of in-process connections and of routes.
	serverUser = "+server"
	// handshakeTimeoutSeconds is long because all agents connect simultaneously after a failover.
	handshakeTimeoutSeconds = 15
)

// Options configures a Broker. If only Dir is set, the broker opens no port.
type Options struct {
	// Dir is the directory of the streams, which are synced on every write. If it is empty, JetStream is disabled.
	Dir string
	// Listen is the HOST:PORT for agents. Port 0 selects a free port.
	Listen string
	// TLS, if set, is required for agent connections.
	TLS *tls.Config
	// Routes, if set, connects the broker to the other servers' brokers.
	Routes *Routes
	// Log receives the NATS server's log. It may be nil.
	Log hclog.Logger
}

// Routes configures a broker's membership in a NATS cluster.
type Routes struct {
	// Name identifies this broker, and must not change for the lifetime of its directory.
	Name string
	// Listen is this broker's HOST:PORT for routes, and Addresses lists the route address of every broker.
	Listen    string
	Addresses []string
	Password  string
	// TLS, if set, configures both ends of a route.
	TLS *tls.Config
}

// Broker is a running NATS server.
type Broker struct {
	nats *server.Server
	auth *authenticator
	log  hclog.Logger
}

// Start starts a broker, and returns once it accepts connections.
func Start(ctx context.Context, options Options) (*Broker, error) {
	if options.Log == nil {
		options.Log = hclog.NewNullLogger()
	}
	b := &Broker{auth: &authenticator{password: rand.Text()}, log: options.Log}
	settings, err := options.buildServerOptions()
	if err != nil {
		return nil, err
	}
	settings.CustomClientAuthentication = b.auth
	b.nats, err = server.NewServer(settings)
	if err != nil {
		return nil, fmt.Errorf("cannot start NATS: %w", err)
	}
	b.auth.nats = b.nats
	startupCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	b.nats.SetLoggerV2(&logAdapter{log: options.Log, onFatal: cancel}, options.Log.IsTrace(), false, false)
	b.nats.Start()
	for startupCtx.Err() == nil && !b.nats.ReadyForConnections(time.Millisecond) {
		time.Sleep(time.Millisecond)
	}
	if startupCtx.Err() != nil {
		b.Close()
		return nil, fmt.Errorf("cannot start NATS: %w", context.Cause(startupCtx))
	}
	return b, nil
}

func (o Options) buildServerOptions() (settings *server.Options, err error) {
	settings = &server.Options{
		ServerName: "heddle", NoSigs: true, DontListen: o.Listen == "",
		TLSConfig: o.TLS, TLSTimeout: handshakeTimeoutSeconds, AuthTimeout: 2 * handshakeTimeoutSeconds,
		JetStream: o.Dir != "", StoreDir: o.Dir, SyncAlways: true, DisableJetStreamBanner: true,
		// The default limit is a fraction of the free disk space at startup, which would stay low after a full disk is
		// cleared.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 30,
	}
	if o.Listen != "" {
		settings.Host, settings.Port, err = splitAddress(o.Listen)
		if err != nil {
			return nil, err
		}
	}
	if o.Dir != "" {
		if err := os.MkdirAll(o.Dir, 0o700); err != nil {
			return nil, err
		}
	}
	if o.Routes == nil {
		return settings, nil
	}
	// Nodes connect only to the active server, so the routes carry only the journal.
	denyRouterSubjects := &server.SubjectPermission{Deny: []string{router.Subjects}}
	settings.ServerName = o.Routes.Name
	settings.Cluster = server.ClusterOpts{
		Name: "heddle", Username: serverUser, Password: o.Routes.Password, NoAdvertise: true,
		TLSConfig: o.Routes.TLS, TLSTimeout: handshakeTimeoutSeconds, AuthTimeout: 2 * handshakeTimeoutSeconds,
		Permissions:  &server.RoutePermissions{Import: denyRouterSubjects, Export: denyRouterSubjects},
		PingInterval: 2 * time.Second, MaxPingsOut: 3, PoolSize: 1,
	}
	for _, address := range o.Routes.Addresses {
		routeURL := &url.URL{Scheme: "nats-route", User: url.UserPassword(serverUser, o.Routes.Password), Host: address}
		settings.Routes = append(settings.Routes, routeURL)
	}
	settings.Cluster.Host, settings.Cluster.Port, err = splitAddress(o.Routes.Listen)
	return settings, err
}

func splitAddress(address string) (host string, port int, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	if portText == "0" {
		return host, server.RANDOM_PORT, nil
	}
	port, err = strconv.Atoi(portText)
	return host, port, err
}

// Connect opens an in-process connection with all permissions.
func (b *Broker) Connect(options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect("", append([]nats.Option{
		nats.InProcessServer(b.nats), nats.UserInfo(serverUser, b.auth.password), nats.Timeout(time.Minute),
		nats.MaxReconnects(-1), nats.ReconnectWait(100 * time.Millisecond), nats.ReconnectBufSize(-1), LogErrors(b.log),
	}, options...)...)
}

// Port returns the port for agents, or 0 if the broker does not listen.
func (b *Broker) Port() int {
	if address, isListening := b.nats.Addr().(*net.TCPAddr); isListening {
		return address.Port
	}
	return 0
}

// Close transfers the broker's stream leaderships to other brokers, and shuts it down.
func (b *Broker) Close() {
	b.nats.Shutdown()
	b.nats.WaitForShutdown()
}
