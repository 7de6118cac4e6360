package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// askTimeout bounds the total wait for an actor's response, including retries.
	askTimeout = 30 * time.Second
	// initialRetryTimeout is the timeout of a request's first attempt. It doubles with each retry.
	initialRetryTimeout = 2 * time.Second
)

// Ask sends an idempotent request to an actor and retries it on timeout, because an actor restart can drop it.
func Ask[Response messages.Message](
	ctx context.Context, s *Server, recipient messages.Address, request messages.Message,
) (Response, error) {
	var response Response
	err := retryOnTimeout(ctx, request.ProtoSize(), func(timeout time.Duration) (err error) {
		response, err = askWithTimeout[Response](ctx, s, timeout, recipient, request)
		return err
	})
	return response, err
}

// askBatch is Ask for many requests, which are sent in order. It returns the response to each request that is not nil,
// at the same index. A response may be a *messages.Failure.
func (s *Server) askBatch(
	ctx context.Context, recipient messages.Address, requests []messages.Message,
) ([]messages.Message, error) {
	requestBytes := 0
	for _, request := range requests {
		if request != nil {
			requestBytes += request.ProtoSize()
		}
	}
	responses := make([]messages.Message, len(requests))
	return responses, retryOnTimeout(ctx, requestBytes, func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if err := s.AskBatch(ctx, recipient, requests, responses); err != nil {
			return newUnansweredError(ctx, recipient, err)
		}
		return nil
	})
}

// retryOnTimeout calls sendRequest with increasing timeouts, until it returns anything but a timeout.
func retryOnTimeout(ctx context.Context, requestBytes int, sendRequest func(timeout time.Duration) error) error {
	// A large request takes longer to process, and a retry would add to the delay: allow 1s per MiB.
	sizeAllowance := time.Duration(requestBytes>>20) * time.Second
	for timeout, remainingTime := initialRetryTimeout+sizeAllowance, askTimeout+sizeAllowance; ; timeout *= 2 {
		err := sendRequest(min(timeout, remainingTime))
		remainingTime -= timeout
		if remainingTime <= 0 || !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// AskOnce sends a non-idempotent request, without retries.
func AskOnce[Response messages.Message](
	ctx context.Context, s *Server, recipient messages.Address, request messages.Message,
) (Response, error) {
	return askWithTimeout[Response](ctx, s, askTimeout, recipient, request)
}

// SendCommand is Ask for a request whose response is Done.
func (s *Server) SendCommand(ctx context.Context, recipient messages.Address, request messages.Message) (Done, error) {
	_, err := Ask[*messages.Done](ctx, s, recipient, request)
	return Done{}, err
}

func askWithTimeout[Response messages.Message](
	ctx context.Context, s *Server, timeout time.Duration, recipient messages.Address, request messages.Message,
) (Response, error) {
	releaseSlot, err := acquirePlannerSlot(ctx, recipient, request)
	if err != nil {
		return *new(Response), err
	}
	defer releaseSlot()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := s.Ask(ctx, recipient, request)
	response, hasExpectedType := reply.(Response)
	_, isFailure := errors.AsType[*messages.Failure](err)
	switch {
	case isFailure || err == nil && hasExpectedType:
		return response, err
	case err == nil:
		return response, fmt.Errorf("actor %s responded to %T with unexpected type %T", recipient, request, reply)
	}
	return response, newUnansweredError(ctx, recipient, err)
}

// newUnansweredError describes a request that ended with err before recipient responded.
func newUnansweredError(ctx context.Context, recipient messages.Address, err error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("%s did not respond; check whether the request took effect before you retry (%w)",
			recipient, ctx.Err())
	}
	return &client.Error{
		Code: client.CodeUnanswered,
		Message: fmt.Sprintf("%s did not respond: %v; check whether the request took effect before you retry",
			recipient, err),
	}
}
