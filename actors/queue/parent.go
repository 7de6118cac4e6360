package queue

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Parent owns the queue configuration. Every request that adds a job to a queue passes through it, so a configuration
// change cannot race with a submission.
type Parent struct {
	cluster    *actors.Cluster
	storedTree messages.QueueTree
	tree       *tree

	// pendingConfig is an ApplyConfig that waits for the queues' occupancy. deferredRequests are the requests that
	// arrived after pendingConfig.
	pendingConfig    *actors.Input
	nonce            uint64
	deferredRequests []actors.Input
}

// Apply applies one record: a new tree, a created queue, a queue's closed state, or the advance reservations.
func (p *Parent) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.QueueTree:
		p.storedTree = *m
		p.tree = newTree(m)
	case *messages.Queue:
		p.storedTree.CreatedQueues = append(p.storedTree.CreatedQueues, *m)
		p.tree.addQueue(*m)
	case *messages.AdvanceReservationSet:
		p.storedTree.AdvanceReservations = *m
	case *messages.SetQueueClosed:
		isSameQueue := func(override messages.SetQueueClosed) bool { return override.Queue == m.Queue }
		p.storedTree.Overrides = append(slices.DeleteFunc(p.storedTree.Overrides, isSameQueue), *m)
		p.tree.findQueue(m.Queue).IsClosed = m.IsClosed
	}
}

// Checkpoint returns the stored queue tree.
func (p *Parent) Checkpoint() messages.Message { return &p.storedTree }

// Step handles one message.
func (p *Parent) Step(input actors.Input, effects *actors.Effects) {
	if !input.Recipient.IsParent() {
		p.handleForMissingChild(input, effects)
		return
	}
	switch m := input.Message.(type) {
	case *messages.Started:
		p.nonce = uint64(m.Incarnation) << 20
		if p.tree == nil {
			effects.Record(p, &messages.QueueTree{DeclaredConfig: *messages.Clone(cmp.Or(p.cluster.InitialConfig,
				messages.DefaultConfig()))})
		}
		p.publishConfig(p.tree.config.Queues, effects)
		p.expireAdvanceReservations(input.Now, effects)
		p.publishAdvanceReservations(effects)
	case *messages.ListAdvanceReservations:
		effects.Send(input.Sender, &p.storedTree.AdvanceReservations)
	case *messages.GetConfig:
		effects.Send(input.Sender, &p.tree.config)
	case *messages.QueueSetupRequest:
		p.sendQueueSetup(m.Queue, effects)
	case *messages.Occupancy:
		p.finishApplyConfig(input.Now, m, effects)
	case *messages.Wake:
		p.expireAdvanceReservations(input.Now, effects)
		p.requestOccupancy(input.Now, effects)
	default:
		if p.pendingConfig != nil {
			p.deferredRequests = append(p.deferredRequests, input.Clone())
			return
		}
		p.handleRequest(input, effects)
	}
}

// needsUploadCheck reports whether request would start a job with uploads that the artifact registry has not checked.
func needsUploadCheck(request messages.Message) bool {
	switch m := request.(type) {
	case *messages.Submit:
		return len(m.Spec.Process.Uploads) > 0 && !m.HasCheckedUploads && !m.DryRun
	case *messages.RetryArchivedApp:
		return len(m.State.Spec.Process.Uploads) > 0 && !m.HasCheckedUploads
	}
	return false
}

func (p *Parent) handleRequest(input actors.Input, effects *actors.Effects) {
	if needsUploadCheck(input.Message) {
		effects.SendAs(input.Sender, messages.Artifacts, input.Message)
		return
	}
	switch m := input.Message.(type) {
	case *messages.ArtifactScan:
		m.Settings = p.tree.config.Uploads
		effects.Send(messages.Apps, m)
	case *messages.Submit:
		p.handleSubmit(input, m, effects)
	case *messages.Move:
		requestedQueue := m.Queue
		m.Queue = p.tree.resolvePath(requestedQueue)
		if !p.tree.isLeaf(m.Queue) {
			effects.Reply(input.Sender, p.tree.newNotLeafError(requestedQueue, "move the job to"))
			return
		}
		m.QueueChain = p.tree.getChain(m.Queue)
		forwardOrReject(input, checkAccess(m.QueueChain, &m.Caller), effects)
	case *messages.RetryArchivedApp:
		if path := m.State.Summary.Queue; p.tree.isLeaf(path) {
			m.Limits = p.getLiveLimits(p.tree.findQueue(path))
			forwardOrReject(input, checkOpen(p.tree.getChain(path)), effects)
		} else {
			effects.Reply(input.Sender, messages.Fail(messages.CodeConflict,
				"the job's queue %q is no longer a leaf queue; submit a new job to another queue", path))
		}
	case *messages.SetQueueClosed:
		effects.Reply(input.Sender, p.setClosed(input.Now, m, effects))
	case *messages.CreateAdvanceReservation:
		effects.Reply(input.Sender, p.createAdvanceReservation(input.Now, &m.Reservation, effects))
	case *messages.DeleteAdvanceReservation:
		effects.Reply(input.Sender, p.deleteAdvanceReservation(input.Now, m, effects))
	case *messages.ApplyConfig:
		p.pendingConfig = &input
		p.nonce++
		p.requestOccupancy(input.Now, effects)
	}
}

func forwardOrReject(input actors.Input, rejection error, effects *actors.Effects) {
	if rejection != nil {
		effects.Reply(input.Sender, rejection)
		return
	}
	effects.SendAs(input.Sender, messages.Apps, input.Message)
}

func (p *Parent) handleSubmit(input actors.Input, m *messages.Submit, effects *actors.Effects) {
	var target placement
	err := p.admitToAdvanceReservation(m)
	if err == nil {
		target, err = p.tree.admitJob(m)
	}
	if err == nil && m.UploadRejection != nil {
		err = m.UploadRejection
	}
	admitRequest := messages.Acquire[messages.Admit]()
	defer messages.Release(admitRequest)
	*admitRequest = messages.Admit{Submit: *m, Allocation: p.tree.config.Allocation}
	if err != nil {
		// Forward the rejected submission too: a duplicate of an accepted submission must still receive that job's id.
		admitRequest.Rejection = messages.AsFailure(err)
	} else {
		admitRequest.Limits = p.getLiveLimits(target.getLeaf())
		admitRequest.IsQueueAdministrator = m.Caller.MayAdminister(target.chain)
	}
	if err == nil && !m.DryRun && len(target.createdQueues) > 0 {
		for i := range target.createdQueues {
			effects.Record(p, &target.createdQueues[i])
			effects.EmitEvent(messages.Event{Time: input.Now, Kind: "queue_created", RequestingUser: m.RequestingUser,
				Queue: target.createdQueues[i].Path})
		}
		p.publishConfig(target.chain, effects)
	}
	effects.SendAs(input.Sender, messages.Apps, admitRequest)
}

func (p *Parent) getLiveLimits(leaf *messages.Queue) messages.LiveLimits {
	config := &p.tree.config
	return messages.LiveLimits{
		ClusterLimit: config.MaxPendingApps, UserLimit: config.MaxPendingAppsPerUser,
		QueueLimit: leaf.MaxApps, QueueUserLimit: leaf.MaxAppsPerUser,
	}
}

func (p *Parent) setClosed(now messages.Time, m *messages.SetQueueClosed, effects *actors.Effects) error {
	if err := p.tree.config.CheckUnambiguousName(m.Queue); err != nil {
		return err
	}
	m.Queue = p.tree.resolvePath(m.Queue)
	if p.tree.findQueue(m.Queue) == nil {
		return messages.Fail(messages.CodeNotFound, "unknown queue %q; `heddle queue list` lists the queues", m.Queue)
	}
	effects.Record(p, m)
	kind := messages.EventKind("queue_opened")
	if m.IsClosed {
		kind = "queue_closed"
	}
	effects.EmitEvent(messages.Event{Time: now, Kind: kind, RequestingUser: m.RequestingUser, Queue: m.Queue})
	p.publishConfig(nil, effects)
	return nil
}

// publishConfig sends a QueueSetup to each queue in changedQueues, and the whole configuration to the planners.
func (p *Parent) publishConfig(changedQueues []messages.Queue, effects *actors.Effects) {
	for i := range changedQueues {
		if path := changedQueues[i].Path; path != messages.RootQueue {
			effects.Spawn(path.Address())
			p.sendQueueSetup(path, effects)
		}
	}
	config := p.tree.config
	config.Source, config.Channels = "", nil
	p.cluster.SendToPlanners(effects, &config)
}

func (p *Parent) sendQueueSetup(path messages.QueuePath, effects *actors.Effects) {
	queueSetup := messages.QueueSetup{IsRemoved: p.tree.findQueue(path) == nil}
	if !queueSetup.IsRemoved {
		queueSetup.QueueChain, queueSetup.Children = p.tree.getChain(path), p.tree.children[path]
	}
	effects.Send(path.Address(), &queueSetup)
}

func (p *Parent) requestOccupancy(now messages.Time, effects *actors.Effects) {
	if p.pendingConfig != nil {
		effects.Send(messages.Apps, &messages.GetOccupancy{Nonce: p.nonce})
		effects.WakeAt(now.Add(actors.RetryInterval))
	}
}

func (p *Parent) finishApplyConfig(now messages.Time, occupancy *messages.Occupancy, effects *actors.Effects) {
	if p.pendingConfig == nil || occupancy.Nonce != p.nonce {
		return
	}
	requester, request := p.pendingConfig.Sender, p.pendingConfig.Message.(*messages.ApplyConfig)
	deferredRequests := p.deferredRequests
	p.pendingConfig, p.deferredRequests = nil, nil
	newTree, err := p.buildNextTree(&request.Config, occupancy.Queues)
	if err == nil && !request.DryRun {
		oldTree := p.tree
		effects.Record(p, newTree)
		message := fmt.Sprintf("%d queues", len(p.tree.config.Queues)-1)
		effects.EmitEvent(messages.Event{Time: now, Kind: "config_applied", RequestingUser: request.RequestingUser,
			Message: message})
		p.publishConfig(p.tree.config.Queues, effects)
		for i := range oldTree.config.Queues {
			if path := oldTree.config.Queues[i].Path; p.tree.findQueue(path) == nil {
				p.sendQueueSetup(path, effects)
			}
		}
	}
	effects.Reply(requester, err)
	for _, input := range deferredRequests {
		input.Now = now
		p.Step(input, effects)
	}
}

// buildNextTree returns the queue tree for config. A dynamically created queue is retained while it has live jobs.
func (p *Parent) buildNextTree(config *messages.Config, occupancies []messages.QueueOccupancy) (*messages.QueueTree, error) {
	candidateTree := &messages.QueueTree{DeclaredConfig: *config, AdvanceReservations: p.storedTree.AdvanceReservations}
	nextTree := newTree(candidateTree)
	for _, occupancy := range occupancies {
		if oldQueue := p.tree.findQueue(occupancy.Queue); oldQueue != nil && oldQueue.IsAutoCreated {
			for _, queue := range nextTree.buildMissingQueues(occupancy.Queue) {
				nextTree.addQueue(queue)
				candidateTree.CreatedQueues = append(candidateTree.CreatedQueues, queue)
			}
		}
		if !nextTree.isLeaf(occupancy.Queue) {
			return nil, messages.Fail(messages.CodeConflict,
				"configuration not applied: queue %q would be removed or become a parent queue, "+
					"but it has live jobs (%d, such as %s); close the queue and wait for them to end, "+
					"or use `heddle app move`",
				occupancy.Queue, occupancy.JobCount, messages.FormatList(occupancy.Apps))
		}
	}
	// An override from `heddle queue close` or `open` lasts until the configuration file changes that queue's closed
	// setting.
	declaredTree := newTree(&messages.QueueTree{DeclaredConfig: p.storedTree.DeclaredConfig,
		CreatedQueues: p.storedTree.CreatedQueues})
	for _, override := range p.storedTree.Overrides {
		if queue := nextTree.findQueue(override.Queue); queue != nil &&
			queue.IsClosed == declaredTree.findQueue(override.Queue).IsClosed {
			candidateTree.Overrides = append(candidateTree.Overrides, override)
		}
	}
	return candidateTree, nil
}

// handleForMissingChild responds for a queue that has no actor, because it was removed or its actor is about to start.
// Later messages may overtake the messages routed through the parent, so no message with a resource amount is
// forwarded. A new actor requests its settings and its children's usage itself.
func (p *Parent) handleForMissingChild(input actors.Input, effects *actors.Effects) {
	exists := p.tree.findQueue(messages.QueuePath(input.Recipient.Name)) != nil
	if exists {
		// If the queue was removed and added again, its old actor may have retired after the Spawn for the new one.
		effects.Spawn(input.Recipient)
	}
	switch m := input.Message.(type) {
	case *messages.UsageRequest:
		if exists {
			effects.SendAs(input.Sender, input.Recipient, m)
		} else {
			effects.SendAs(input.Recipient, input.Sender, &messages.UsageReport{AckedSequence: m.Sequence})
		}
	case *messages.Proposal:
		m.Decisions, m.IsTrimmed, m.QueueSequence = nil, true, messages.SequenceID{}
		effects.Send(m.App.Address(), m)
	}
}
