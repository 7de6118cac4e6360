// Package agent is the process that runs a node: it joins a cluster, stays connected to the active server, and runs
// the node actor and its keeper client. It is internal.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
)

// Options configure an agent.
type Options struct {
	DataDir string
	// Join is the join token, which is required only for the first run.
	Join *identity.JoinToken
	// Name defaults to the name that the node joined with, or else to the host name.
	Name messages.NodeName
	// Description, if nil, defaults to the stored description, or to an empty Description if Join is set.
	Description *Description
	// Simulate runs the node without a keeper, so that it starts no processes.
	Simulate bool
	Version  string
	Log      hclog.Logger
}

// Run runs a node until ctx is done or the cluster rejects the node. Its tasks keep running after Run returns, unless
// the node was removed.
func Run(ctx context.Context, options Options) error {
	m, err := loadMembership(options)
	if err != nil {
		return err
	}
	settings, err := m.Description.Settings(m.Name, options.Version)
	if err != nil {
		return err
	}
	// Mode 0711 lets tasks of other accounts traverse DataDir to their scratch directories.
	lock, err := datadir.Lock(options.DataDir, 0o711)
	if err != nil {
		return err
	}
	defer lock.Close()
	if options.Join != nil {
		err = m.join(ctx, *options.Join, options.DataDir, options.Log)
	}
	if err == nil {
		err = m.save(options.DataDir)
	}
	if err == nil {
		err = runNode(ctx, m, settings, options)
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

func runNode(ctx context.Context, m membership, settings node.Settings, options Options) error {
	log := options.Log
	nodeCtx, cancelNode := context.WithCancelCause(ctx)
	defer cancelNode(nil)
	hostOptions := HostOptions{
		Peer: router.NewPeer(m.Name), Nodes: []node.Settings{settings}, Log: log,
		OnRejected: func(_ messages.NodeName, cause error) { cancelNode(cause) },
	}
	if !options.Simulate {
		gpus, gpuDevices := m.Description.AssignGPUs(hostOptions.Nodes, log)
		limits := m.Description.Limits
		// systemd sets CACHE_DIRECTORY for a unit with CacheDirectory=.
		unitCacheDirectory, _, _ := strings.Cut(os.Getenv("CACHE_DIRECTORY"), ":")
		limits.UploadCacheDir = cmp.Or(limits.UploadCacheDir, unitCacheDirectory)
		limits.ImageCacheDir = cmp.Or(limits.ImageCacheDir, unitCacheDirectory)
		hostOptions.Keeper = func(name messages.NodeName) keeper.Options {
			return keeper.Options{
				Dir: filepath.Join(options.DataDir, "keeper"), DataDir: options.DataDir, Logger: log.Named("keeper"),
				Settings: keeper.Settings{
					Node: name, Version: options.Version, RunAs: m.Description.RunAs,
					Servers: m.Servers, CA: m.CA, NodeKey: m.Key, GPUs: gpus[name], GPUDevices: gpuDevices, Limits: limits,
				},
			}
		}
	}
	host, err := StartHost(hostOptions)
	if err != nil {
		return err
	}
	defer host.Close()
	log.Info("the node has started", "name", m.Name, "capacity", hostOptions.Nodes[0].Info.Capacity.String())
	err = maintainConnection(nodeCtx, host, m, options)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case nodeCtx.Err() != nil:
		log.Warn("stopping the node's tasks, which the cluster counts as lost", "cause", context.Cause(nodeCtx))
		host.Evict(ctx, m.Name)
		return context.Cause(nodeCtx)
	case client.CodeOf(err) == client.CodeForbidden:
		log.Warn("stopping the node's tasks, which the cluster counts as lost", "cause", err)
		host.Evict(ctx, m.Name)
		return fmt.Errorf("%w; to join again, pass --join with a new token from `heddle node token`", err)
	}
	return err
}

// scheduleMemoryRelease returns the memory used at startup to the OS after 2 seconds, because an idle process allocates
// too little to trigger a garbage collection.
var scheduleMemoryRelease = sync.OnceFunc(func() { time.AfterFunc(2*time.Second, debug.FreeOSMemory) })

// maintainConnection keeps host connected to the active server until ctx is done or a server rejects the node.
func maintainConnection(ctx context.Context, host *Host, m membership, options Options) error {
	log := options.Log
	rpcRelay := yarnRelay{host: host, log: log.Named("relay")}
	defer rpcRelay.close()
	for {
		serverDiscovery := discovery{
			servers: m.Servers, caCertificate: m.CA, log: log,
			request: identity.JoinRequest{Cluster: m.Cluster, Node: string(m.Name)},
		}
		response, err := serverDiscovery.findActiveServer(ctx, identity.ConnectPath, m.Key)
		if err != nil {
			return err
		}
		m.applyResponse(response)
		host.SetServers(m.Servers, m.CA)
		if response.Version != options.Version {
			log.Warn("the server's version differs from this agent's; upgrade all servers, then all agents",
				"server_version", cmp.Or(response.Version, "unreported (first release)"), "agent_version", options.Version)
		}
		if err := rpcRelay.updateTarget(ctx, response.getNATSAddress(), response.YARNRPCAddress, &m); err != nil {
			return err
		}
		if err := m.save(options.DataDir); err != nil {
			log.Warn("cannot store the server addresses", "error", err)
		}
		startTime := time.Now()
		err = host.Serve(ctx, response.newDialer(m, log), func() {
			log.Info("connected", "server", response.serverURL.Host)
			scheduleMemoryRelease()
		})
		rpcRelay.target.Clear()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		log.Warn("no connection to the server; tasks run until the node's lease expires",
			"server", response.serverURL.Host, "nats_port", response.NATSPort, "cause", err)
		time.Sleep(maxRetryInterval - time.Since(startTime))
	}
}
