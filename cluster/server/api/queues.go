package api

import (
	"context"
	"net/http"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// QueueAdministrators accepts admins and the administrators of the queue in the route's {path} parameter.
var QueueAdministrators = AllowUsersIf("the queue's administrators, and admins", func(s *Server, r *http.Request, caller *Caller) error {
	if caller.IsAdmin {
		return nil
	}
	config, err := s.getCurrentConfig(r.Context())
	if path := messages.QueuePath(r.PathValue("path")).GetFullPath(); err == nil &&
		!caller.MayAdminister(config.GetChain(path)) {
		return messages.Fail(messages.CodeForbidden,
			"%s administers no queue %.200q; pass the full queue path, or ask an admin", caller.User, path)
	}
	return err
})

func (s *Server) addQueueRoutes() {
	Handle(s, Route{Pattern: "GET /v1/queues", Summary: "List the queues, parents first", Access: Users}, s.listQueues)
	Handle(s, Route{
		Pattern: "GET /v1/shares", Summary: "List the entitlement, usage, rank and budgets of queues and users", Access: Users,
	}, s.listShares)
	Handle(s, Route{
		Pattern: "POST /v1/queues/{path}/close", Summary: "Close a queue to new jobs", Access: QueueAdministrators,
	}, s.newSetClosedHandler(true))
	Handle(s, Route{
		Pattern: "POST /v1/queues/{path}/open", Summary: "Open a queue to new jobs", Access: QueueAdministrators,
	}, s.newSetClosedHandler(false))
}

type queuesInput struct {
	Partition string `query:"partition" maxLength:"200"`
}

func (s *Server) listQueues(ctx context.Context, _ *Caller, input *queuesInput) (client.QueueList, error) {
	list, err := Ask[*messages.QueueList](ctx, s, messages.PlannerAt(0),
		&messages.ListQueues{Partition: spec.ParsePartition(input.Partition)})
	if err != nil {
		return client.QueueList{}, err
	}
	return ConvertQueueList(list), nil
}

// ConvertQueueList returns the client representation of list.
func ConvertQueueList(list *messages.QueueList) client.QueueList {
	return client.QueueList{
		Queues: mapSlice(list.Queues, ConvertQueue), Total: ConvertResources(list.TotalResources),
		Partitions: spec.ConvertNames[string](list.Partitions),
	}
}

// resolveQueueName expands name to a full path as a submission does: a unique leaf name is sufficient.
func (s *Server) resolveQueueName(ctx context.Context, name messages.QueuePath) (path messages.QueuePath, exists bool, err error) {
	if name == "" {
		return "", true, nil
	}
	config, err := s.getCurrentConfig(ctx)
	if err != nil {
		return "", false, err
	}
	if config.GetChain(name.GetFullPath()) != nil {
		return name.GetFullPath(), true, nil
	}
	leaves := config.FindLeavesNamed(name)
	if len(leaves) == 1 {
		return leaves[0], true, nil
	}
	return name.GetFullPath(), false, config.CheckUnambiguousName(name)
}

func newUnknownQueueError(path messages.QueuePath) error {
	return messages.Fail(messages.CodeNotFound, "unknown queue %.200q; `heddle queue list` lists the queues", path)
}

type queuePath struct {
	Path string `path:"path" maxLength:"1000"`
}

func (s *Server) newSetClosedHandler(isClosed bool) func(context.Context, *Caller, *queuePath) (Done, error) {
	return func(ctx context.Context, caller *Caller, input *queuePath) (Done, error) {
		return s.SendCommand(ctx, messages.Queues, &messages.SetQueueClosed{
			RequestingUser: caller.User, Queue: messages.QueuePath(input.Path), IsClosed: isClosed,
		})
	}
}
