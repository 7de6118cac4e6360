package server

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

// Defaults and limits of Options.
const (
	DefaultListen      = "127.0.0.1:7460"
	DefaultNodeTimeout = time.Minute
	MinNodeTimeout     = time.Second
	MaxPlanners        = 16
)

// Options configure a server. Only DataDir is required.
type Options struct {
	DataDir string
	// Listen is the HOST:PORT for HTTP; NATS uses the next two ports. Port 0 selects free ports. The default is
	// DefaultListen, or this machine's address in ClusterFile.
	Listen string
	// Advertise is the HOST or HOST:PORT that clients and peers connect to, if it differs from Listen.
	Advertise string
	// YARNRPC, if set, is the HOST:PORT on which Hadoop RPC is served. Port 0 selects a free port.
	YARNRPC string
	// ClusterFile is the path of cluster.json in a multi-server cluster.
	ClusterFile string
	// TLS, if set, replaces the certificate that Heddle generates.
	TLS identity.Files
	// NATS, if its URL is set, is the external NATS that stores the journal.
	NATS broker.External

	// Config is the configuration that applies while the journal contains none.
	Config      *messages.Config
	Planners    int
	NodeTimeout time.Duration

	// LocalNodes lists the nodes that run in the server's process.
	LocalNodes []messages.NodeName
	// DisableAgents disables the NATS port for agents.
	DisableAgents bool
	// Prepare, if set, is called at the start of each term, before any client is served. Its error stops the server.
	Prepare func(context.Context, *Term) error

	Version string
	Log     hclog.Logger
}

// Validate sets the defaults, and performs the checks that need no file or network access.
func (o *Options) Validate() error {
	o.Planners, o.NodeTimeout = cmp.Or(o.Planners, 1), cmp.Or(o.NodeTimeout, DefaultNodeTimeout)
	if o.Log == nil {
		o.Log = hclog.NewNullLogger()
	}
	switch {
	case o.Planners < 1 || o.Planners > MaxPlanners:
		return fmt.Errorf("--planners is %d; pass a number from 1 to %d", o.Planners, MaxPlanners)
	case o.NodeTimeout < MinNodeTimeout:
		return fmt.Errorf("--node-timeout is %s, below the minimum; pass %s or more", o.NodeTimeout,
			MinNodeTimeout)
	}
	if _, err := identity.ParseAddress(o.YARNRPC); o.YARNRPC != "" && err != nil {
		return fmt.Errorf("invalid --yarn-rpc: %w", err)
	}
	_, err := identity.ParseAddress(cmp.Or(o.Listen, DefaultListen))
	return err
}
