package rpc

import (
	"context"
	"net"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// noRequestID is the request id of a container whose ask has none, or belongs to an earlier attempt.
const noRequestID = -1

// containerList contains containers, and one token for each of their nodes.
type containerList struct {
	containers []*schema.Container
	nodeTokens []*schema.NMToken
}

// buildContainerList describes workers to master. asks provides the request id of each worker's key.
func (s *service) buildContainerList(
	ctx context.Context, master *api.Caller, workers []*messages.Task, asks []messages.WorkerAsk,
) (list containerList, err error) {
	requestIDs := map[messages.AskKey]int64{}
	for i := range asks {
		requestIDs[asks[i].Ask.Key] = asks[i].RequestID
	}
	nodeIDs := map[messages.NodeName]*schema.NodeID{}
	nodeToken := s.BuildMasterToken(master.Master, master.Attempt, token.KindNode).ToProto()
	for _, worker := range workers {
		attempt := getWorkerAttempt(worker)
		nodeID := nodeIDs[attempt.Node]
		if nodeID == nil {
			nodeID, err = s.findNodeID(ctx, attempt.Node)
			if err != nil {
				return list, err
			}
			nodeIDs[attempt.Node] = nodeID
			list.nodeTokens = append(list.nodeTokens, &schema.NMToken{NodeId: nodeID, Token: nodeToken})
		}
		requestID, hasRequestID := requestIDs[worker.Key]
		if !hasRequestID {
			requestID = noRequestID
		}
		id := s.buildContainerID(worker)
		containerToken, err := buildContainerToken(id)
		if err != nil {
			return list, err
		}
		list.containers = append(list.containers, &schema.Container{
			Id: id, NodeId: nodeID, NodeHttpAddress: new(net.JoinHostPort(nodeID.GetHost(), "0")),
			Resource: buildResource(attempt.Size), Priority: buildPriority(getKeyPriority(worker.Key)),
			RequestId: &requestID, ContainerToken: containerToken,
		})
	}
	return list, nil
}

// findNodeID returns the current address of the relay of node. The port is 0 if the node has been removed.
func (s *service) findNodeID(ctx context.Context, node messages.NodeName) (*schema.NodeID, error) {
	views, err := s.ListNodes(ctx, node)
	if len(views) == 0 {
		return buildNodeID(&messages.NodeInfo{Name: node}), err
	}
	return buildNodeID(&views[0].Info), err
}

// buildContainerToken returns a token that only identifies the container, so it has no password. The connection's
// token proves which job the caller is the master of, and that job's actor determines which containers it may start.
func buildContainerToken(id *schema.ContainerID) (*schema.Token, error) {
	identifier, err := proto.Marshal(id)
	return token.Token{Identifier: identifier, Kind: token.KindContainer}.ToProto(), err
}

func parseContainerToken(containerToken *schema.Token) (*schema.ContainerID, error) {
	id := &schema.ContainerID{}
	if err := proto.Unmarshal(containerToken.GetIdentifier(), id); err != nil || id.AttemptId == nil {
		return nil, messages.Invalid("the container token was not issued by this cluster; send that of an allocated container")
	}
	return id, nil
}

// buildPreemptionMessage lists the workers that are marked for preemption in a negotiable contract, because releasing
// other containers also removes the marks.
func (s *service) buildPreemptionMessage(
	ctx context.Context, app messages.AppID, markedTasks []messages.TaskIndex,
) (*schema.PreemptionMessage, error) {
	contract := &schema.PreemptionContract{}
	for _, task := range markedTasks {
		if task == 0 {
			continue
		}
		worker, err := s.getWorker(ctx, app, task)
		if err != nil {
			return nil, err
		}
		contract.Containers = append(contract.Containers, &schema.PreemptionContainer{Id: s.buildContainerID(worker)})
		contract.Resources = append(contract.Resources, &schema.PreemptionResourceRequest{Resource: &schema.ResourceRequest{
			Priority: buildPriority(getKeyPriority(worker.Key)), ResourceName: new(anyLocation),
			Capability: buildResource(getWorkerAttempt(worker).Size), ContainerCount: new(int32(1)),
		}})
	}
	if len(contract.Containers) == 0 {
		return nil, nil
	}
	return &schema.PreemptionMessage{Contract: contract, StrictContract: &schema.StrictPreemptionContract{}}, nil
}

func (s *service) getWorker(ctx context.Context, app messages.AppID, task messages.TaskIndex) (*messages.Task, error) {
	list, err := s.ListJobTasks(ctx, app, &messages.ListTasks{StartIndex: task, Limit: 1})
	if err != nil {
		return nil, err
	}
	if len(list.Tasks) == 0 {
		return nil, messages.Invalid("%s has no container %d", s.ID.FormatApplicationID(app), task+masterContainerNumber)
	}
	return &list.Tasks[0], nil
}
