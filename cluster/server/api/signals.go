package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"sync"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxConcurrentSignalNodes bounds the nodes that one request signals at the same time.
const maxConcurrentSignalNodes = 256

func (s *Server) addSignalRoutes() {
	Handle(s, Route{
		Pattern: "POST /v1/apps/{id}/signal", Summary: "Send a signal to a job's running tasks", Access: JobManagers,
	}, s.signalTasks)
	Handle(s, Route{
		Pattern: "PUT /v1/apps/{id}/timeout", Summary: "Change a live job's time limit", Access: JobManagers,
	}, s.setTimeLimit)
}

type signalInput struct {
	AppPath
	RequestID string `query:"request_id" maxLength:"100" doc:"An idempotency key. A retry signals no task twice."`
	Body      client.SignalRequest
}

func (s *Server) signalTasks(ctx context.Context, caller *Caller, input *signalInput) (Done, error) {
	name, nameErr := messages.ParseSignalName(input.Body.Signal)
	target, targetErr := messages.ParseSignalTarget(string(input.Body.Target))
	if err := cmp.Or(nameErr, targetErr); err != nil {
		return Done{}, err
	}
	request := messages.SignalRequest{
		ID: messages.SignalRequestID(cmp.Or(input.RequestID, rand.Text())), Signal: name, Target: target,
	}
	command := &messages.SignalTasks{RequestingUser: caller.User, Request: request, Tasks: input.Body.Tasks}
	response, err := Ask[*messages.SignalRecipients](ctx, s, input.ID.Address(), command)
	if err != nil {
		return Done{}, err
	}
	errorsByContainer := s.signalNodes(ctx, response.Recipients, request)
	if len(errorsByContainer) == 0 {
		return Done{}, nil
	}
	// A container that has ended in the meantime needs no signal.
	response, err = Ask[*messages.SignalRecipients](ctx, s, input.ID.Address(), command)
	if HasCode(err, messages.CodeEnded) {
		return Done{}, nil
	} else if err != nil {
		return Done{}, err
	}
	for _, recipient := range response.Recipients {
		for _, id := range recipient.Containers {
			err = cmp.Or(err, errorsByContainer[id])
		}
	}
	return Done{}, err
}

// signalNodes sends request to the containers of recipients, and returns the errors.
func (s *Server) signalNodes(
	ctx context.Context, recipients []messages.SignalRecipient, request messages.SignalRequest,
) map[messages.ContainerID]error {
	nodeErrors := make([]map[messages.ContainerID]error, len(recipients))
	semaphore := make(chan struct{}, maxConcurrentSignalNodes)
	var calls sync.WaitGroup
	for index, recipient := range recipients {
		semaphore <- struct{}{}
		calls.Go(func() {
			nodeErrors[index] = s.signalNode(ctx, recipient, request)
			<-semaphore
		})
	}
	calls.Wait()
	errorsByContainer := map[messages.ContainerID]error{}
	for _, containerErrors := range nodeErrors {
		maps.Copy(errorsByContainer, containerErrors)
	}
	return errorsByContainer
}

// signalNode is signalNodes for one node. After a timeout it sends no further request.
func (s *Server) signalNode(
	ctx context.Context, recipient messages.SignalRecipient, request messages.SignalRequest,
) map[messages.ContainerID]error {
	errorsByContainer := map[messages.ContainerID]error{}
	for index, id := range recipient.Containers {
		_, err := callNode[*messages.Done](ctx, s, waitTimeouts, recipient.Node,
			&messages.SignalContainer{Container: id, Request: request})
		if failure, isFailure := errors.AsType[*messages.Failure](err); isFailure {
			errorsByContainer[id] = messages.Fail(messages.CodeConflict,
				"node %s did not signal container %s: %s", recipient.Node, id, failure.Message)
		} else if err != nil {
			for _, remainingID := range recipient.Containers[index:] {
				errorsByContainer[remainingID] = messages.Fail(messages.CodeConflict,
					"node %s did not respond, so its tasks may not have received the signal; "+
						"`heddle node list` shows its state", recipient.Node)
			}
			break
		}
	}
	return errorsByContainer
}

type timeLimitInput struct {
	AppPath
	Body struct {
		Timeout client.Duration `json:"timeout"`
	}
}

func (s *Server) setTimeLimit(ctx context.Context, caller *Caller, input *timeLimitInput) (Done, error) {
	chain, err := s.getQueueChain(ctx, input.ID.AppID)
	if err != nil {
		return Done{}, err
	}
	command := &messages.SetTimeLimit{RequestingUser: caller.User, Timeout: messages.Duration(input.Body.Timeout)}
	if len(chain) > 0 { // The queue of an ended job may have been removed.
		command.Queue, command.MaxTimeout = chain[len(chain)-1].Path, chain[len(chain)-1].MaxTimeout
	}
	return s.SendCommand(ctx, input.ID.Address(), command)
}
