package api

import (
	"context"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addNodeRoutes() {
	Handle(s, Route{Pattern: "GET /v1/nodes", Summary: "List nodes, in order of name", Access: Users}, s.listNodes)
	Handle(s, Route{Pattern: "GET /v1/nodes/{name}", Summary: "Describe a node", Access: Users}, s.showNode)
	Handle(s, Route{
		Pattern: "POST /v1/nodes/{name}/drain", Summary: "Stop scheduling tasks on a node", Access: Admins,
	}, s.drainNode)
	Handle(s, Route{
		Pattern: "POST /v1/nodes/{name}/resume", Summary: "Resume scheduling tasks on a node", Access: Admins,
	}, s.resumeNode)
	Handle(s, Route{
		Pattern: "PUT /v1/nodes/{name}/partition", Summary: "Move a node to another partition", Access: Admins,
	}, s.setNodePartition)
	Handle(s, Route{
		Pattern: "DELETE /v1/nodes/{name}", Summary: "Remove a node and revoke its credential", Access: Admins,
	}, s.removeNode)
}

// NodePath is the path parameter of a route for one node. Other inputs embed it.
type NodePath struct {
	Name nodeParameter `path:"name"`
}

type nodeParameter struct{ messages.NodeName }

func (p *nodeParameter) UnmarshalText(text []byte) error {
	p.NodeName = messages.NodeName(text)
	return messages.CheckName("node", p.NodeName)
}

type nodesInput struct {
	State     string `query:"state" enum:"ready,draining,drained,unhealthy,lost"`
	Partition string `query:"partition" doc:"Use default for the unnamed partition."`
	Search    string `query:"search" maxLength:"200" doc:"A case-insensitive substring of the name, the rack or a KEY=VALUE label."`
	AfterName string `query:"after" doc:"The next field of the previous page."`
	Paging
}

func (s *Server) listNodes(ctx context.Context, _ *Caller, input *nodesInput) (client.NodePage, error) {
	list, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0), &messages.ListNodes{
		State: messages.NodeState(input.State), Partition: messages.Partition(input.Partition), Search: input.Search,
		AfterName: messages.NodeName(input.AfterName), Limit: input.Limit,
	})
	if err != nil {
		return client.NodePage{}, err
	}
	page := client.NodePage{Nodes: mapSlice(list.Nodes, ConvertNode), Total: int(list.TotalCount)}
	if list.HasMore {
		page.Next = page.Nodes[len(page.Nodes)-1].Name
	}
	return page, nil
}

func (s *Server) showNode(ctx context.Context, _ *Caller, input *NodePath) (client.Node, error) {
	list, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0), &messages.ListNodes{Name: input.Name.NodeName})
	if err != nil {
		return client.Node{}, err
	}
	if len(list.Nodes) == 0 {
		return client.Node{}, messages.Fail(messages.CodeNotFound, "unknown node %q; `heddle node list` lists the nodes",
			input.Name.NodeName)
	}
	return ConvertNode(&list.Nodes[0]), nil
}

type drainInput struct {
	NodePath
	Body *struct {
		Deadline *client.Duration `json:"deadline,omitempty" doc:"The delay after which running tasks are stopped. The default is never."`
		Reason   string           `json:"reason,omitempty" doc:"The text that users see. The default is that of the current drain."`
	}
}

func (s *Server) drainNode(ctx context.Context, caller *Caller, input *drainInput) (Done, error) {
	request := &messages.Drain{RequestingUser: caller.User, Deadline: messages.Never}
	if input.Body != nil && input.Body.Deadline != nil {
		request.Deadline = time.Duration(*input.Body.Deadline)
	}
	if input.Body != nil {
		request.Reason = input.Body.Reason
	}
	return s.SendCommand(ctx, input.Name.Link(), request)
}

func (s *Server) resumeNode(ctx context.Context, caller *Caller, input *NodePath) (Done, error) {
	return s.SendCommand(ctx, input.Name.Link(), &messages.Resume{RequestingUser: caller.User})
}

type nodePartitionInput struct {
	NodePath
	Body struct {
		Partition string `json:"partition" doc:"Empty, or default, for the unnamed partition."`
	}
}

func (s *Server) setNodePartition(ctx context.Context, caller *Caller, input *nodePartitionInput) (Done, error) {
	partition := spec.ParsePartition(input.Body.Partition)
	if err := messages.CheckPartition(partition); err != nil {
		return Done{}, err
	}
	return s.SendCommand(ctx, input.Name.Link(), &messages.Relabel{RequestingUser: caller.User, Partition: partition})
}

func (s *Server) removeNode(ctx context.Context, caller *Caller, input *NodePath) (Done, error) {
	_, err := AskOnce[*messages.Done](ctx, s, input.Name.Link(), &messages.RemoveNode{RequestingUser: caller.User})
	return Done{}, err
}
