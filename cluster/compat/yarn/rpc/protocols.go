package rpc

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// The names by which a client selects a protocol.
const (
	ClientProtocol    = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
	MasterProtocol    = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
	ContainerProtocol = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
)

type protocol struct {
	methods     map[string]method
	checkCaller func(*api.Caller) error
	// retryClass is the exception that the protocol's clients retry when the server is unavailable.
	retryClass ipc.Class
}

var protocols = map[string]protocol{
	ClientProtocol:    {clientMethods, requireUser, ipc.ClassStandby},
	MasterProtocol:    {masterMethods, requireMaster, ipc.ClassStandby},
	ContainerProtocol: {containerMethods, requireMaster, ipc.ClassRetriable},
}

var clientMethods = map[string]method{
	"getNewApplication":           newMethod(writes, (*service).getNewApplication),
	"submitApplication":           newMethod(writes, (*service).submitApplication),
	"getApplicationReport":        newMethod(readOnly, (*service).getApplicationReport),
	"getApplications":             newMethod(readOnly, (*service).getApplications),
	"getApplicationAttemptReport": newMethod(readOnly, (*service).getApplicationAttemptReport),
	"forceKillApplication":        newMethod(writes, (*service).forceKillApplication),
	"moveApplicationAcrossQueues": newMethod(writes, (*service).moveApplicationAcrossQueues),
	"updateApplicationPriority":   newMethod(writes, (*service).updateApplicationPriority),
	"getClusterMetrics":           newMethod(readOnly, (*service).getClusterMetrics),
	"getClusterNodes":             newMethod(readOnly, (*service).getClusterNodes),
	"getResourceTypeInfo":         newMethod(readOnly, (*service).getResourceTypeInfo),
	"getQueueInfo":                newMethod(readOnly, (*service).getQueueInfo),
}

var masterMethods = map[string]method{
	"registerApplicationMaster": newMethod(writes, (*service).registerApplicationMaster),
	"allocate":                  newMethod(writes, (*service).handleAllocate),
	"finishApplicationMaster":   newMethod(writes, (*service).finishApplicationMaster),
}

var containerMethods = map[string]method{
	"startContainers":      newMethod(writes, (*service).startContainers),
	"stopContainers":       newMethod(writes, (*service).stopContainers),
	"getContainerStatuses": newMethod(readOnly, (*service).getContainerStatuses),
}

func requireUser(caller *api.Caller) error {
	if caller.Master != 0 {
		return messages.Fail(messages.CodeForbidden,
			"the token of the master of %s is not valid for the client protocol; use a user's token", caller.Master)
	}
	return nil
}

func requireMaster(caller *api.Caller) error {
	if caller.Master == 0 {
		return messages.Fail(messages.CodeForbidden,
			"the token of user %s is valid only for the client protocol; use a master's token", caller.User)
	}
	return nil
}

// effect states whether a method stores anything. Only a readOnly method works on a full disk.
type effect bool

const (
	readOnly effect = false
	writes   effect = true
)

type method struct {
	effect effect
	serve  func(s *service, ctx context.Context, caller *api.Caller, encodedRequest []byte) (proto.Message, error)
}

// newMethod adapts a typed handler. A client repeats a call whose response it has not received, so the handler must be
// idempotent. Its error is converted by convertError.
func newMethod[Request any, Pointer interface {
	*Request
	proto.Message
}, Response proto.Message](
	effect effect, handler func(*service, context.Context, *api.Caller, Pointer) (Response, error),
) method {
	serve := func(s *service, ctx context.Context, caller *api.Caller, encodedRequest []byte) (proto.Message, error) {
		request := Pointer(new(Request))
		if err := proto.Unmarshal(encodedRequest, request); err != nil {
			return nil, messages.Invalid("invalid %s: %v", request.ProtoReflect().Descriptor().Name(), err)
		}
		return handler(s, ctx, caller, request)
	}
	return method{effect, serve}
}
