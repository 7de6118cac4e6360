package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// StreamName is the journal's name in JetStream.
	StreamName = "HEDDLE_JOURNAL"
	// Subjects is the wildcard for the stream's subjects, to which only servers may publish.
	Subjects      = subjectPrefix + ">"
	subjectPrefix = "heddle-journal."

	// A request's timeout starts at initialTimeout and doubles after each consecutive timeout, up to maxTimeout, so
	// that an unresponsive server does not delay a failover, and a request to a slow server eventually succeeds.
	initialTimeout = 500 * time.Millisecond
	maxTimeout     = 8 * time.Second

	maxReadBytes = 4 << 20
	maxReadCount = 4096

	// errCodeAppendInFlight is JetStream's error for an append with an expected sequence while another append is in
	// flight.
	errCodeAppendInFlight jetstream.ErrorCode = 10164
)

var (
	errSequenceConflict = errors.New("another server has written to the journal")
	errCommitNotFound   = errors.New("commit not found in the journal stream")
)

// stream wraps the JetStream operations of the journal. It uses no consumers, each of which would need its own election
// after a failure. It is not safe for concurrent use.
type stream struct {
	conn    *nats.Conn
	js      jetstream.JetStream
	timeout time.Duration
	// useMaxTimeout applies maxTimeout to every request.
	useMaxTimeout bool
}

func (s *stream) callWithTimeout(ctx context.Context, request func(context.Context) error) error {
	if s.useMaxTimeout {
		s.timeout = maxTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, max(s.timeout, initialTimeout))
	defer cancel()
	err := request(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		s.timeout = min(maxTimeout, 2*max(s.timeout, initialTimeout))
	} else {
		s.timeout = 0
	}
	return err
}

// getMaxPayload returns the payload limit of a commit. It reserves space for headers, which count toward NATS's limit.
func (s *stream) getMaxPayload() int { return int(min(s.conn.MaxPayload(), 1<<20)) - 1024 }

func (s *stream) createStream(ctx context.Context, replicas int) error {
	return s.callWithTimeout(ctx, func(ctx context.Context) error {
		_, err := s.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: StreamName, Subjects: []string{Subjects}, Storage: jetstream.FileStorage,
			Replicas: replicas, AllowDirect: true, DenyDelete: true,
		})
		return err
	})
}

func (s *stream) fetchBounds(ctx context.Context) (firstSequence, lastSequence Sequence, err error) {
	err = s.callWithTimeout(ctx, func(ctx context.Context) error {
		handle, err := s.js.Stream(ctx, StreamName)
		if err != nil {
			return err
		}
		info := handle.CachedInfo()
		if info.Config.Replicas > 1 && (info.Cluster == nil || info.Cluster.Leader == "") {
			return nats.ErrNoResponders
		}
		firstSequence, lastSequence = Sequence(info.State.FirstSeq), Sequence(info.State.LastSeq)
		return nil
	})
	return firstSequence, lastSequence, err
}

// appendCommit stores c only at c.sequence, so it is idempotent. It returns errSequenceConflict if another commit has
// that sequence.
func (s *stream) appendCommit(ctx context.Context, c commit, data []byte) error {
	err := s.callWithTimeout(ctx, func(ctx context.Context) error {
		_, err := s.js.Publish(ctx, c.kind.getSubject(), data, jetstream.WithExpectLastSequence(uint64(c.sequence-1)),
			jetstream.WithRetryAttempts(0))
		return err
	})
	rejection, isRejected := errors.AsType[*jetstream.APIError](err)
	if !isRejected || (rejection.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequence &&
		rejection.ErrorCode != errCodeAppendInFlight) {
		return err
	}
	// The stored commit may be c itself, from an attempt whose response was lost.
	_, storedData, err := s.fetchCommit(ctx, getRequest{Sequence: c.sequence, NextBySubject: Subjects})
	if err == nil && !bytes.Equal(storedData, data) {
		return errSequenceConflict
	}
	return err
}

// getRequest is a message-get request of JetStream's API.
type getRequest struct {
	Sequence      Sequence `json:"seq,omitempty"`
	LastBySubject string   `json:"last_by_subj,omitempty"`
	NextBySubject string   `json:"next_by_subj,omitempty"`
	BatchSize     int      `json:"batch,omitempty"`
	MaxBytes      int      `json:"max_bytes,omitempty"`
}

func (l getRequest) encode() []byte {
	data, _ := json.Marshal(l)
	return data
}

// fetchCommit requests one commit from the stream's leader; the client library would query any replica.
func (s *stream) fetchCommit(ctx context.Context, request getRequest) (Sequence, []byte, error) {
	var response struct {
		Error   *jetstream.APIError
		Message struct {
			Seq  Sequence
			Data []byte
		}
	}
	err := s.callWithTimeout(ctx, func(ctx context.Context) error {
		reply, err := s.conn.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+StreamName, request.encode())
		if err != nil {
			return err
		}
		return json.Unmarshal(reply.Data, &response)
	})
	switch {
	case err != nil:
		return 0, nil, err
	case response.Error == nil:
		return response.Message.Seq, response.Message.Data, nil
	case response.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return 0, nil, errCommitNotFound
	}
	return 0, nil, response.Error
}

// rawCommit is a commit as read from the stream, before decoding.
type rawCommit struct {
	sequence Sequence
	data     []byte
}

// readCommits returns a batch of commits starting at firstSequence. Any replica may respond, so the commits are durable
// but may not include the latest commit.
func (s *stream) readCommits(ctx context.Context, firstSequence Sequence) (commits []rawCommit, err error) {
	inbox, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = inbox.Unsubscribe() }()
	request := getRequest{Sequence: firstSequence, NextBySubject: ">", BatchSize: maxReadCount, MaxBytes: maxReadBytes}
	if err := s.conn.PublishRequest("$JS.API.DIRECT.GET."+StreamName, inbox.Subject, request.encode()); err != nil {
		return nil, err
	}
	err = s.callWithTimeout(ctx, func(ctx context.Context) error {
		for {
			reply, err := inbox.NextMsgWithContext(ctx)
			if err != nil {
				return err
			}
			switch status := reply.Header.Get("Status"); status {
			case "":
			case "204", "404":
				return nil
			default:
				return fmt.Errorf("JetStream responded with status %s %s", status, reply.Header.Get("Description"))
			}
			sequence, err := strconv.ParseUint(reply.Header.Get(jetstream.SequenceHeader), 10, 64)
			if err != nil {
				return err
			}
			commits = append(commits, rawCommit{Sequence(sequence), reply.Data})
		}
	})
	if len(commits) > 0 {
		return commits, nil
	}
	return nil, err
}

func (s *stream) purgeCommitsThrough(ctx context.Context, lastSequence Sequence) error {
	return s.callWithTimeout(ctx, func(ctx context.Context) error {
		handle, err := s.js.Stream(ctx, StreamName)
		if err != nil {
			return err
		}
		return handle.Purge(ctx, jetstream.WithPurgeSequence(uint64(lastSequence)+1))
	})
}
