//go:build linux

package keeper

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/output"
	"github.com/heddle-scheduler/heddle/messages"
)

// keeperGroup implements Client. It presents the current keeper, which starts all new containers, and any older
// keepers that still have containers from before an upgrade, to the node as one keeper.
type keeperGroup struct {
	options        Options
	deliverMessage func(messages.Message)
	// ctx is cancelled by Close, and workers tracks the goroutines that retire older keepers or probe the runtime.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// deliveryMu keeps the messages of all keepers in one order. It is held during deliver, which may call Send.
	deliveryMu sync.Mutex

	mu            sync.Mutex
	currentKeeper *remoteKeeper
	// olderKeepers is in order of generation.
	olderKeepers []*olderKeeper
	// attachRequest is the node's latest Attach. It is sent to the current keeper after all older keepers respond.
	attachRequest *messages.Attach
	// logImportsDone has a channel for each retired keeper, which is closed after that keeper's logs are imported.
	logImportsDone []chan struct{}
	// imageSupport is added to each snapshot, which sets hasReportedImageSupport.
	imageSupport            messages.ImageSupport
	hasReportedImageSupport bool
}

func openGroup(options Options, deliverMessage func(messages.Message)) (Client, error) {
	base, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	generations, err := listGenerations(base)
	if err != nil {
		return nil, err
	}
	g := &keeperGroup{options: options, deliverMessage: deliverMessage}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.findImageRuntime()
	if err := g.connect(base, generations); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	if g.options.OCIRuntime != "" {
		g.workers.Go(g.probeImageRuntime)
	}
	return g, nil
}

// connect connects to the keeper of each generation, and starts a new generation unless the latest has the agent's
// version.
func (g *keeperGroup) connect(base string, generations []generation) error {
	g.deliveryMu.Lock()
	defer g.deliveryMu.Unlock()
	if len(generations) == 0 {
		generations = []generation{0}
	}
	for index := 0; g.currentKeeper == nil; index++ {
		options := g.options
		options.Dir = generations[index].getDirectory(base)
		connection, err := openRemoteKeeper(options, g.handleMessage)
		if err != nil {
			return err
		}
		version, isLatest := connection.getConnection().version, index == len(generations)-1
		if isLatest && version.Version == options.Version && version.Features == messages.AllFeatures {
			g.currentKeeper = connection
			continue
		}
		g.olderKeepers = append(g.olderKeepers, newOlderKeeper(connection))
		options.Logger.Warn("a keeper of another version finishes its tasks, and a new keeper takes all new ones",
			"keeper_version", version.Version, "agent_version", options.Version, "directory", options.Dir)
		if err := output.TrimOpenStore(filepath.Join(options.Dir, outputDir)); err != nil {
			options.Logger.Warn("cannot check the older keeper's output for a full disk", "error", err)
		}
		if isLatest {
			generations = append(generations, generations[index]+1)
		}
	}
	return nil
}

// Send implements Client.
func (g *keeperGroup) Send(m messages.Message) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.olderKeepers) == 0 {
		g.currentKeeper.Send(m)
		return
	}
	switch m := m.(type) {
	case *messages.Attach:
		g.attachRequest = messages.Clone(m)
		for _, keeper := range g.olderKeepers {
			keeper.snapshot = nil
			keeper.Send(m)
		}
	case *messages.KeeperCommands:
		remainingCommands := messages.Clone(m)
		for _, keeper := range g.olderKeepers {
			keeper.extractCommands(remainingCommands)
		}
		g.currentKeeper.Send(remainingCommands)
		g.retireIdleKeepers()
	}
}

func (g *keeperGroup) handleMessage(sender *remoteKeeper, m messages.Message) {
	g.deliveryMu.Lock()
	defer g.deliveryMu.Unlock()
	if mergedMessage := g.mergeMessage(sender, m); mergedMessage != nil {
		g.deliverMessage(mergedMessage)
	}
}

// mergeMessage returns the message to deliver to the node for a keeper's message m, or nil to drop m.
func (g *keeperGroup) mergeMessage(sender *remoteKeeper, m messages.Message) messages.Message {
	g.mu.Lock()
	defer g.mu.Unlock()
	isSender := func(keeper *olderKeeper) bool { return keeper.remoteKeeper == sender }
	switch index := slices.IndexFunc(g.olderKeepers, isSender); {
	case g.currentKeeper == nil:
		return nil // Open has failed.
	case index >= 0:
		return g.mergeOlderMessage(g.olderKeepers[index], m)
	case sender != g.currentKeeper:
		return nil // The sending keeper is being retired.
	}
	switch m := m.(type) {
	case *messages.KeeperSnapshot:
		if slices.ContainsFunc(g.olderKeepers, (*olderKeeper).isAttaching) {
			return nil // The snapshot responds to an Attach that the node has since repeated or replaced.
		}
		for _, keeper := range g.olderKeepers {
			keeper.mergeIntoSnapshot(m)
		}
		m.ImageSupport, g.hasReportedImageSupport = g.imageSupport, true
		g.retireIdleKeepers()
	case *messages.KeeperStatusUpdate:
		// The lease is renewed, and the node counts as alive, only while all keepers respond.
		if slices.ContainsFunc(g.olderKeepers, (*olderKeeper).isUnresponsive) {
			m.Lease = messages.LeaseRequest{}
		}
	}
	return m
}

func (g *keeperGroup) mergeOlderMessage(keeper *olderKeeper, m messages.Message) messages.Message {
	switch m := m.(type) {
	case *messages.KeeperSnapshot:
		if g.attachRequest != nil && m.Nonce == g.attachRequest.Nonce {
			keeper.applySnapshot(m)
			g.attachCurrentKeeper()
		}
		return nil
	case *messages.KeeperStatusUpdate:
		keeper.applyStatuses(m.Statuses)
		if len(m.Statuses) == 0 {
			return nil
		}
		return &messages.KeeperStatusUpdate{Statuses: m.Statuses}
	}
	return m
}

// attachCurrentKeeper forwards the node's Attach after all older keepers have responded. The current keeper's history
// ID represents all keepers, so it must change when the history ID of any older keeper changes.
func (g *keeperGroup) attachCurrentKeeper() {
	if slices.ContainsFunc(g.olderKeepers, (*olderKeeper).isAttaching) {
		return
	}
	request := *g.attachRequest
	for _, keeper := range g.olderKeepers {
		request.OlderHistories = append(request.OlderHistories, keeper.snapshot.History)
	}
	g.currentKeeper.Send(&request)
}

// Call implements Client.
func (g *keeperGroup) Call(ctx context.Context, request messages.ContainerRequest) (messages.Message, error) {
	return decodeResponse(g.routeCall(ctx, request))
}

// Forward implements Client.
func (g *keeperGroup) Forward(ctx context.Context, request messages.ContainerRequest, handler ResponseHandler) error {
	frame, err := g.routeCall(ctx, request)
	if err == nil {
		handler(frame.getTag(), frame.getBody())
		releaseFrameBuffer(frame.buffer)
	}
	return err
}

// routeCall sends request to the keeper that has its container or log.
func (g *keeperGroup) routeCall(ctx context.Context, request messages.ContainerRequest) (encodedFrame, error) {
	g.mu.Lock()
	olderKeepers := slices.Clone(g.olderKeepers)
	owner := slices.IndexFunc(olderKeepers, func(keeper *olderKeeper) bool { return keeper.acceptRequest(request) })
	isUnsupported := slices.ContainsFunc(olderKeepers, func(keeper *olderKeeper) bool { return keeper.rejectsStep(request) })
	g.mu.Unlock()
	if isUnsupported {
		return encodedFrame{}, messages.Fail(messages.CodeConflict,
			"%s started before its agent was upgraded, so it cannot run steps", request.GetContainerID())
	}
	if owner >= 0 {
		return olderKeepers[owner].callWithTimeout(ctx, request)
	}
	if readRequest, isRead := request.(*messages.ReadOutput); isRead {
		for _, keeper := range olderKeepers {
			if keeper.hasLog(ctx, readRequest.Container) {
				return keeper.callWithTimeout(ctx, request)
			}
		}
		g.waitForRetirements(ctx)
	}
	return g.currentKeeper.callWithTimeout(ctx, request)
}

// SetServers implements Client.
func (g *keeperGroup) SetServers(servers []string, ca string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	update := &messages.KeeperSettings{Servers: slices.Clone(servers), CA: ca}
	g.currentKeeper.sendServerUpdate(update)
	for _, keeper := range g.olderKeepers {
		keeper.sendServerUpdate(update)
	}
}

// Close implements Client.
func (g *keeperGroup) Close() error {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.workers.Wait()
	var err error
	for _, keeper := range g.olderKeepers {
		err = errors.Join(err, keeper.Close())
	}
	if g.currentKeeper != nil {
		err = errors.Join(err, g.currentKeeper.Close())
	}
	return err
}
