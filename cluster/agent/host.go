package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/idlekeeper"
	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/cluster/agent/relay"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
)

// HostOptions configure the nodes of one process.
type HostOptions struct {
	Peer  router.Peer
	Nodes []node.Settings
	// Keeper returns each node's keeper options. If Keeper is nil, the nodes are simulated and start no process.
	Keeper func(messages.NodeName) keeper.Options
	// OnStart, if set, is called with the number of tasks that a simulated node started. Calls may be concurrent.
	OnStart func(count int)
	// OnRejected is called when the server rejects a node. That node sends no further messages.
	OnRejected func(messages.NodeName, error)
	Log        hclog.Logger
}

// Host runs node actors. Each node has its own keeper, and all nodes share one connection to the server.
type Host struct {
	options   HostOptions
	ctx       context.Context
	cancel    context.CancelFunc
	system    *actors.System
	transport *router.AgentTransport
	nodes     map[messages.NodeName]*hostedNode
}

// StartHost starts the nodes. They are connected to a server only while Serve runs.
func StartHost(options HostOptions) (*Host, error) {
	h := &Host{options: options, nodes: map[messages.NodeName]*hostedNode{}}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.transport = router.NewAgentTransport(h.ctx, options.Peer)
	h.system = actors.NewSystem(actors.Options{
		Factory: h.newActor, Transport: (*hostTransport)(h), Clock: time.Now, Log: options.Log,
	})
	var addresses, limitedNodes []messages.Address
	for _, settings := range options.Nodes {
		name := settings.Info.Name
		n := &hostedNode{settings: settings}
		h.nodes[name] = n
		if options.Keeper == nil {
			addresses = append(addresses, name.Keeper())
		} else if err := n.openKeeper(options.Keeper(name), h.system); err != nil {
			return nil, errors.Join(err, h.Close())
		}
		addresses = append(addresses, name.Address())
		if settings.MinFreeMem > 0 || settings.MaxLoad > 0 {
			limitedNodes = append(limitedNodes, name.Address())
		}
	}
	h.system.Start(addresses...)
	if len(limitedNodes) > 0 {
		go h.publishMachineMetrics(limitedNodes)
	}
	return h, nil
}

func (h *Host) newActor(address messages.Address) actors.Actor {
	name := messages.NodeName(address.Name)
	if address.Kind == messages.KindKeeper {
		return idlekeeper.New(name, h.options.OnStart)
	}
	n := h.nodes[name]
	settings := n.settings
	if endpoint := n.endpoint.Load(); endpoint != nil {
		settings.Info.Hostname, settings.Info.YARNPort = endpoint.Hostname, endpoint.YARNPort
	}
	return node.New(settings)
}

// SetEndpoint sets the host name and the relay's port that a node reports from the next call of Serve on.
func (h *Host) SetEndpoint(name messages.NodeName, hostname string, port relay.Port) {
	endpoint := &messages.NodeInfo{Hostname: hostname, YARNPort: int32(port)}
	h.nodes[name].endpoint.Store(endpoint)
	sendFromKeeper(h.system, name.Address(), endpoint)
}

// Serve connects the nodes to a server, blocks until the connection ends, and returns the cause.
func (h *Host) Serve(ctx context.Context, dial router.Dial, onConnected func()) error {
	return h.transport.Serve(ctx, dial, func() {
		// Messages may have been lost. KeeperLost makes a node request a new session immediately.
		for name := range h.nodes {
			sendFromKeeper(h.system, name.Address(), &messages.KeeperLost{})
		}
		onConnected()
	}, h.handleServerMessages)
}

// SetServers sends the cluster's current server URLs and CA certificate to the keepers.
func (h *Host) SetServers(servers []string, ca string) {
	for _, n := range h.nodes {
		if n.keeper != nil {
			n.keeper.SetServers(servers, ca)
		}
	}
}

func sendFromKeeper(system *actors.System, recipient messages.Address, m messages.Message) {
	system.Deliver([]messages.Envelope{messages.NewEnvelope(messages.NodeName(recipient.Name).Keeper(), recipient, m)})
}

func (h *Host) handleServerMessages(envelopes []messages.Envelope) {
	nodeEnvelopes := envelopes[:0]
	for i := range envelopes {
		switch recipient := envelopes[i].Recipient; recipient.Kind {
		case messages.KindNode:
			nodeEnvelopes = append(nodeEnvelopes, envelopes[i])
		case messages.KindOutput:
			if n := h.nodes[messages.NodeName(recipient.Name)]; n != nil {
				go h.serveOutput(n, envelopes[i])
			}
		}
	}
	h.system.Deliver(nodeEnvelopes)
}

func (h *Host) serveOutput(n *hostedNode, request messages.Envelope) {
	n.callKeeper(h.ctx, &request, func(tag messages.Tag, body []byte) {
		if h.ctx.Err() == nil && request.Sender.Kind == messages.KindClient { // An actor expects no response.
			h.transport.Send([]messages.Envelope{
				{Sender: request.Recipient, Recipient: request.Sender, Tag: tag, Body: body},
			})
		}
	})
}

func (h *Host) publishMachineMetrics(nodes []messages.Address) {
	var logOnce sync.Once
	ticks := time.Tick(time.Second)
	for {
		if metrics, err := machine.ReadMetrics(); err != nil {
			logOnce.Do(func() { h.options.Log.Error("cannot read the machine metrics for the limiter", "error", err) })
		} else {
			for _, address := range nodes {
				sendFromKeeper(h.system, address, metrics)
			}
		}
		select {
		case <-ticks:
		case <-h.ctx.Done():
			return
		}
	}
}

// Close stops the nodes. Their tasks are stopped only if the keeper has Options.StopTasksOnExit set.
func (h *Host) Close() error {
	h.cancel()
	h.system.Stop()
	var workers sync.WaitGroup
	failures := make([]error, len(h.options.Nodes))
	for i, settings := range h.options.Nodes {
		if n := h.nodes[settings.Info.Name]; n != nil && n.keeper != nil {
			workers.Go(func() { failures[i] = n.keeper.Close() })
		}
	}
	workers.Wait()
	return errors.Join(failures...)
}

// hostTransport is the actors.Transport of a Host.
type hostTransport Host

var rejectedTag = (*messages.Rejected)(nil).MessageTag()

func (t *hostTransport) Send(envelopes []messages.Envelope) {
	for i := range envelopes {
		envelope := &envelopes[i]
		n := t.nodes[messages.NodeName(envelope.Sender.Name)]
		switch {
		case n.isRejected.Load():
		case !envelope.Recipient.IsOnNode():
			t.transport.Send(envelopes[i : i+1])
		case envelope.Tag == rejectedTag:
			n.isRejected.Store(true)
			t.options.OnRejected(n.settings.Info.Name, errors.New(mustDecode(envelope).(*messages.Rejected).Message))
		case n.keeper != nil:
			n.keeper.Send(mustDecode(envelope))
		default:
			t.system.Deliver(messages.CopyEnvelopes(envelopes[i : i+1]))
		}
	}
}

// mustDecode decodes an envelope that this process encoded, and panics if that fails.
func mustDecode(envelope *messages.Envelope) messages.Message {
	m, err := envelope.Decode()
	if err != nil {
		panic(err)
	}
	return m
}
