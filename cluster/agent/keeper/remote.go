//go:build linux

package keeper

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// remoteKeeper is the agent's connection to the keeper of one directory.
type remoteKeeper struct {
	options        Options
	deliverMessage func(*remoteKeeper, messages.Message)
	ctx            context.Context
	cancel         context.CancelFunc
	done           chan struct{}

	mu           sync.Mutex
	keeper       *keeperConn
	lastCallID   callID
	pendingCalls map[callID]chan encodedFrame
	// serverUpdate, if not nil, has a newer server list than options, and is sent again after each reconnect.
	serverUpdate *messages.KeeperSettings
}

func openRemoteKeeper(options Options, deliverMessage func(*remoteKeeper, messages.Message)) (*remoteKeeper, error) {
	r := &remoteKeeper{
		options: options, deliverMessage: deliverMessage, done: make(chan struct{}),
		pendingCalls: map[callID]chan encodedFrame{},
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	go guardLease(r.ctx, options.Dir, options.Logger)
	keeper, err := connectToKeeper(r.ctx, options)
	if err != nil {
		r.cancel()
		return nil, err
	}
	r.keeper = keeper
	go r.maintainConnection()
	return r, nil
}

func (r *remoteKeeper) getConnection() *keeperConn {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.keeper
}

func (r *remoteKeeper) maintainConnection() {
	defer close(r.done)
	for {
		keeper := r.getConnection()
		stop := context.AfterFunc(r.ctx, keeper.closeConn)
		err := r.receiveMessages(keeper)
		stop()
		keeper.closeConn()
		if r.ctx.Err() != nil {
			return
		}
		r.options.Logger.Warn("lost the keeper", "error", err, "log", getLogPath(r.options.Dir))
		if !r.reconnect() {
			return
		}
		r.deliverMessage(r, &messages.KeeperLost{})
	}
}

func (r *remoteKeeper) receiveMessages(keeper *keeperConn) error {
	for {
		frame, err := readEncodedFrame(keeper.reader)
		if err != nil {
			return err
		}
		id := frame.getCallID()
		if id == 0 {
			m, err := frame.decodeAndRelease()
			if err != nil {
				return err
			}
			r.deliverMessage(r, m)
			continue
		}
		r.mu.Lock()
		if response := r.pendingCalls[id]; response != nil {
			response <- frame
			delete(r.pendingCalls, id)
		}
		r.mu.Unlock()
	}
}

func (r *remoteKeeper) reconnect() bool {
	for retryInterval := 50 * time.Millisecond; ; retryInterval = min(2*retryInterval, 5*time.Second) {
		select {
		case <-r.ctx.Done():
			return false
		case <-time.After(retryInterval):
		}
		keeper, err := connectToKeeper(r.ctx, r.options)
		if err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.keeper = keeper
			if r.serverUpdate != nil {
				keeper.send(0, r.serverUpdate)
			}
			return true
		}
		r.options.Logger.Error("cannot connect to a keeper, so the node starts no tasks", "error", err)
	}
}

func (r *remoteKeeper) Send(m messages.Message) { r.getConnection().send(0, m) }

func (r *remoteKeeper) sendServerUpdate(update *messages.KeeperSettings) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serverUpdate = update
	r.keeper.send(0, update)
}

func (r *remoteKeeper) callWithTimeout(ctx context.Context, request messages.ContainerRequest) (encodedFrame, error) {
	ctx, cancel := context.WithTimeout(ctx, outputWaitTimeout+5*time.Second)
	defer cancel()
	return r.sendRequest(ctx, request)
}

// decodeResponse decodes the result of a call. It returns a Failure as the error.
func decodeResponse(frame encodedFrame, err error) (messages.Message, error) {
	if err != nil {
		return nil, err
	}
	response, err := frame.decodeAndRelease()
	if failure, isFailure := response.(*messages.Failure); isFailure {
		return nil, failure
	}
	return response, err
}

func (r *remoteKeeper) sendRequest(ctx context.Context, request messages.Message) (encodedFrame, error) {
	response := make(chan encodedFrame, 1)
	r.mu.Lock()
	r.lastCallID = max(1, r.lastCallID+1) // Skip zero after an overflow: it denotes a message that is not a call.
	keeper, id := r.keeper, r.lastCallID
	r.pendingCalls[id] = response
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.pendingCalls, id)
	}()
	keeper.send(id, request)
	select {
	case frame := <-response:
		return frame, nil
	case <-keeper.closeSignal:
		return encodedFrame{}, messages.Fail(messages.CodeUnavailable,
			"the keeper of node %s is restarting; retry the request", r.options.Node)
	case <-ctx.Done():
		return encodedFrame{}, fmt.Errorf("the keeper of node %s did not respond: %w", r.options.Node, ctx.Err())
	}
}

func (r *remoteKeeper) Close() error {
	r.cancel()
	<-r.done
	keeper := r.getConnection()
	keeper.closeConn()
	if !r.options.StopTasksOnExit {
		return nil
	}
	if !keeper.waitForExit(maxDrainGracePeriod + time.Minute) {
		return fmt.Errorf("the keeper (pid %d) could not kill all tasks within %s, and continues to retry",
			keeper.pid, maxDrainGracePeriod+time.Minute)
	}
	return nil
}
