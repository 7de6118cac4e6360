// Package local runs a complete cluster in one process: the cluster of `heddle dev`, or a temporary cluster for
// `heddle run --local`, benchmarks and tests. It is internal.
package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
	"github.com/heddle-scheduler/heddle/cluster/agent/relay"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxRealNodes      = 1000
	maxSimulatedNodes = 100_000
	// nodeJoinTimeout is the maximum time that the first client request waits for the nodes to register.
	nodeJoinTimeout = time.Minute
)

// Options configures a Cluster.
type Options struct {
	// Server contains the configuration, the planner count and the logger. If Server.DataDir is empty the cluster is
	// temporary: it listens on a free port, and Close deletes its journal. Journal writes are synced in both cases.
	Server server.Options
	// Servers is the server count, which may be 3 or 5 in a temporary cluster. The nodes do not reconnect after a
	// leader change.
	Servers int
	// Nodes is the number of nodes, named dev-1 to dev-N. Node configures every node.
	Nodes int
	Node  agent.Description
	// Simulate creates nodes that start no processes: a task runs until it is stopped.
	Simulate bool
	// OnStart, if set, is called with the number of tasks that a simulated node started. Calls may be concurrent.
	OnStart func(count int)
}

// Check applies the defaults, and validates the options without starting anything.
func (o *Options) Check() error {
	if o.Nodes < 0 || o.Nodes > maxSimulatedNodes || o.Nodes > maxRealNodes && !o.Simulate {
		return fmt.Errorf("--nodes is %d; expected a number from 0 to %d, or to %d with --simulate",
			o.Nodes, maxRealNodes, maxSimulatedNodes)
	}
	return o.Server.Validate()
}

// Cluster is a server and its nodes.
type Cluster struct {
	*server.Server
	// Client is authenticated as the cluster's admin.
	Client *client.Client

	options       Options
	standbys      []*server.Server
	nodes         []node.Settings
	host          *agent.Host
	relays        []*relay.Relay
	serverGroup   sync.WaitGroup
	tempDirectory string
}

// Start returns once the cluster accepts jobs and its nodes have registered. ctx limits only the startup.
func Start(ctx context.Context, options Options) (_ *Cluster, err error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	c := &Cluster{options: options}
	defer func() {
		if err != nil {
			_ = c.Close() // An error from Close would duplicate err.
		}
	}()
	if err := c.buildSettings(); err != nil {
		return nil, err
	}
	if options.Servers > 1 {
		err = c.startReplicatedServers(ctx)
	} else {
		c.Server, err = server.Start(ctx, c.options.Server)
	}
	if err != nil {
		return nil, err
	}
	if _, err := c.WaitForTerm(ctx); err != nil {
		return nil, err
	}
	c.Client, err = client.New(c.Context())
	return c, err
}

// Run runs a cluster until ctx is done, and prints a sign-in link for its web UI to output.
func Run(ctx context.Context, options Options, output io.Writer) error {
	c, err := Start(ctx, options)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	c.printSignInLink(ctx, output)
	select {
	case <-ctx.Done():
	case <-c.Done():
	}
	return c.Close()
}

func (c *Cluster) buildSettings() (err error) {
	o := &c.options.Server
	settings, err := c.options.Node.Settings("dev", o.Version)
	if err != nil {
		return err
	}
	for i := range c.options.Nodes {
		settings.Info.Name = messages.NodeName(fmt.Sprintf("dev-%d", i+1))
		settings.Info.Hostname = c.getNodeEndpoint(i).Hostname
		c.nodes, o.LocalNodes = append(c.nodes, settings), append(o.LocalNodes, settings.Info.Name)
	}
	o.Prepare = c.startNodes
	if o.DataDir == "" {
		c.tempDirectory, err = os.MkdirTemp("", "heddle-")
		o.DataDir, o.Listen, o.DisableAgents = c.tempDirectory, "127.0.0.1:0", true
	}
	return err
}

// startNodes starts the nodes during the first term, so that their first reports are received.
func (c *Cluster) startNodes(ctx context.Context, term *server.Term) (err error) {
	if c.host != nil || len(c.nodes) == 0 {
		return nil
	}
	log := term.Log.Named("nodes")
	if err := c.startRelays(term.Server().GetYARNRPCAddress(), log); err != nil {
		return err
	}
	hostOptions := agent.HostOptions{
		Peer: router.Local, Nodes: c.nodes, OnStart: c.options.OnStart, Log: log,
		OnRejected: func(name messages.NodeName, cause error) {
			log.Warn("a node was rejected, and stays stopped until the cluster restarts", "node", name, "cause", cause)
			go c.host.Evict(term.Server().Lifetime(), name)
		},
	}
	if !c.options.Simulate {
		admin := term.Server().Context()
		gpus, gpuDevices := c.options.Node.AssignGPUs(c.nodes, log)
		hostOptions.Keeper = func(name messages.NodeName) keeper.Options {
			return keeper.Options{
				Dir: filepath.Join(c.options.Server.DataDir, "nodes", string(name)), StopTasksOnExit: true, Logger: log,
				DataDir: c.options.Server.DataDir,
				Settings: keeper.Settings{
					Node: name, Version: c.options.Server.Version, RunsAsSelf: true,
					NodeKey: term.Server().GetLocalNodeKey(),
					Servers: admin.Servers, CA: admin.CA, GPUs: gpus[name], GPUDevices: gpuDevices, Limits: c.options.Node.Limits,
				},
			}
		}
	}
	c.host, err = agent.StartHost(hostOptions)
	if err != nil {
		return err
	}
	c.serverGroup.Go(func() {
		for serverCtx := term.Server().Lifetime(); ; time.Sleep(100 * time.Millisecond) {
			err := c.host.Serve(serverCtx, term.Server().Connect, func() {})
			if serverCtx.Err() != nil {
				return
			}
			log.Warn("the nodes lost their connection", "cause", err)
		}
	})
	c.waitForNodes(ctx, term)
	return nil
}

func (c *Cluster) waitForNodes(ctx context.Context, term *server.Term) {
	ctx, cancel := context.WithTimeout(ctx, nodeJoinTimeout)
	defer cancel()
	pendingNodes := map[messages.NodeName]bool{}
	for _, settings := range c.nodes {
		pendingNodes[settings.Info.Name] = true
	}
	for delay := time.Millisecond; len(pendingNodes) > 0; delay = min(2*delay, 100*time.Millisecond) {
		time.Sleep(delay)
		list, err := api.Ask[*messages.NodeList](ctx, term.API, messages.PlannerAt(0), &messages.ListNodes{})
		if err != nil {
			return
		}
		for i := range list.Nodes {
			delete(pendingNodes, list.Nodes[i].Info.Name)
		}
	}
}

// Close stops the servers and then the tasks, which run again at the next start.
func (c *Cluster) Close() (err error) {
	if c.Client != nil {
		c.Client.Close()
	}
	var group errgroup.Group
	for _, s := range append(c.standbys, c.Server) {
		if s != nil {
			group.Go(s.Close)
		}
	}
	err = group.Wait()
	c.serverGroup.Wait()
	c.closeRelays()
	if c.host != nil {
		err = errors.Join(err, c.host.Close())
		c.host = nil
	}
	return errors.Join(err, os.RemoveAll(c.tempDirectory))
}
