package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
	"github.com/heddle-scheduler/heddle/messages"
)

// evictionGracePeriod is the time between SIGTERM and SIGKILL for the tasks of a removed node.
const evictionGracePeriod = 10 * time.Second

// hostedNode is one node of a Host.
type hostedNode struct {
	settings node.Settings
	// endpoint, if not nil, has the Hostname and YARNPort that replace those in settings.
	endpoint atomic.Pointer[messages.NodeInfo]
	// keeper is nil for a simulated node.
	keeper     keeper.Client
	isRejected atomic.Bool
	// evictionHandler, once set, receives the keeper's snapshots instead of the node actor.
	evictionHandler atomic.Pointer[func(*messages.KeeperSnapshot)]
}

func (n *hostedNode) openKeeper(options keeper.Options, system *actors.System) error {
	keeperClient, err := keeper.Open(options, func(m messages.Message) {
		handleSnapshot := n.evictionHandler.Load()
		if handleSnapshot == nil {
			sendFromKeeper(system, n.settings.Info.Name.Address(), m)
		} else if snapshot, isSnapshot := m.(*messages.KeeperSnapshot); isSnapshot {
			(*handleSnapshot)(snapshot)
		}
	})
	if err == nil {
		n.keeper = keeperClient
	}
	return err
}

// callKeeper forwards a ContainerRequest to the keeper. It responds to any other message with Done, which the server
// uses as a liveness check.
func (n *hostedNode) callKeeper(ctx context.Context, envelope *messages.Envelope, respond keeper.ResponseHandler) {
	m, err := envelope.Decode()
	request, isCall := m.(messages.ContainerRequest)
	var response messages.Message
	switch {
	case !isCall:
		response = &messages.Done{}
	case n.keeper == nil:
		response = request.NewEmptyResponse()
	default:
		err = n.keeper.Forward(ctx, request, respond)
	}
	if err != nil {
		response = messages.AsFailure(err)
	}
	if response != nil {
		respond(response.MessageTag(), messages.Encode(response))
	}
}

// Evict drops the node's outgoing messages and stops its tasks. Call Evict after the cluster has marked the tasks as
// lost.
func (h *Host) Evict(ctx context.Context, name messages.NodeName) {
	n := h.nodes[name]
	n.isRejected.Store(true)
	if n.keeper == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*evictionGracePeriod)
	defer cancel()
	n.evictionHandler.Store(new(func(snapshot *messages.KeeperSnapshot) {
		var commands messages.KeeperCommands
		for _, status := range snapshot.Statuses {
			if status.Phase == messages.PhaseEnded {
				commands.ContainersToForget = append(commands.ContainersToForget, status.ID)
			} else {
				commands.Stops = append(commands.Stops, messages.Stop{
					ID: status.ID, Cause: messages.CauseLost, GracePeriod: evictionGracePeriod,
				})
			}
		}
		n.keeper.Send(&commands)
		if len(snapshot.Statuses) == 0 {
			cancel()
		}
	}))
	for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
		n.keeper.Send(&messages.Attach{})
	}
}
