package router

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/heddle-scheduler/heddle/messages"
)

// Ask sends the request m to recipient, and waits for the response. A Failure response is returned as
// the error.
func (t *ServerTransport) Ask(
	ctx context.Context, recipient messages.Address, m messages.Message,
) (messages.Message, error) {
	id, responses := t.requests.registerRequests(recipient, 1)
	defer t.requests.unregisterRequests(id, 1)
	t.Send([]messages.Envelope{messages.NewEnvelope(messages.ClientAddress(id), recipient, m)})
	_, response, err := t.receiveResponse(ctx, responses)
	if failure, isFailure := response.(*messages.Failure); isFailure {
		return nil, failure
	}
	return response, err
}

// AskBatch sends requests to recipient in order, and stores each response, including a Failure, at the same index of
// responses. It skips a request that is nil or already has a response, so a second call resends only the others.
func (t *ServerTransport) AskBatch(
	ctx context.Context, recipient messages.Address, requests, responses []messages.Message,
) error {
	firstID, receivedEnvelopes := t.requests.registerRequests(recipient, len(requests))
	defer t.requests.unregisterRequests(firstID, len(requests))
	envelopes := make([]messages.Envelope, 0, len(requests))
	for index, request := range requests {
		if request != nil && responses[index] == nil {
			sender := messages.ClientAddress(firstID + uint64(index))
			envelopes = append(envelopes, messages.NewEnvelope(sender, recipient, request))
		}
	}
	t.Send(envelopes)
	for range len(envelopes) {
		id, response, err := t.receiveResponse(ctx, receivedEnvelopes)
		if err != nil {
			return err
		}
		responses[id-firstID] = response
	}
	return nil
}

func (t *ServerTransport) receiveResponse(
	ctx context.Context, responses <-chan messages.Envelope,
) (requestID uint64, response messages.Message, err error) {
	select {
	case envelope := <-responses:
		response, err := decodeResponse(&envelope)
		return envelope.Recipient.ID, response, err
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	case <-t.ctx.Done():
		return 0, nil, fmt.Errorf("this server's leadership term has ended (%s)", context.Cause(t.ctx).Error())
	}
}

// requestTable tracks the requests that wait for a response.
type requestTable struct {
	mu              sync.Mutex
	lastID          uint64
	pendingRequests map[uint64]pendingRequest
}

type pendingRequest struct {
	recipient messages.Address
	responses chan messages.Envelope
}

// newRandomSequence returns an initial sequence number that is unlikely to collide with those of an earlier term or
// process.
func newRandomSequence() uint64 { return rand.Uint64() >> 1 }

// registerRequests registers count requests with consecutive ids, whose responses share one channel.
func (r *requestTable) registerRequests(
	recipient messages.Address, count int,
) (firstID uint64, _ <-chan messages.Envelope) {
	responses := make(chan messages.Envelope, count)
	r.mu.Lock()
	defer r.mu.Unlock()
	firstID = r.lastID + 1
	for range count {
		r.lastID++
		r.pendingRequests[r.lastID] = pendingRequest{recipient, responses}
	}
	return firstID, responses
}

func (r *requestTable) unregisterRequests(firstID uint64, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for offset := range uint64(count) {
		delete(r.pendingRequests, firstID+offset)
	}
}

// completeRequest accepts a response from any server actor, because the recipient may forward a request.
func (r *requestTable) completeRequest(envelope *messages.Envelope) {
	r.completeRequestIf(envelope, func(messages.Address) bool { return true })
}

// completeRequestFrom completes a request only if its recipient was sender.
func (r *requestTable) completeRequestFrom(sender messages.Address, envelope *messages.Envelope) {
	r.completeRequestIf(envelope, func(recipient messages.Address) bool { return recipient == sender })
}

func (r *requestTable) completeRequestIf(
	envelope *messages.Envelope, isAuthorized func(recipient messages.Address) bool,
) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if request, found := r.pendingRequests[envelope.Recipient.ID]; found && isAuthorized(request.recipient) {
		delete(r.pendingRequests, envelope.Recipient.ID)
		request.responses <- *envelope
	}
}
