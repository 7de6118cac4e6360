// Package download streams artifacts from a cluster's servers to a node. The package is internal.
package download

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"math/rand/v2"
	"net/url"
	"strconv"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// idleTimeout ends a request that receives no data, for example from a paused server.
	idleTimeout      = 20 * time.Second
	minRetryInterval = 20 * time.Millisecond
	maxRetryInterval = time.Second
	// maxFailureCount limits the consecutive requests that reach an active server and receive no content.
	maxFailureCount = 30
)

// ErrCredentialRejected reports that the cluster does not accept the node's credential.
var ErrCredentialRejected = errors.New("the server rejected the node's credential")

// Endpoint contains the addresses of the servers and the node's credential.
type Endpoint struct {
	Servers []string
	// CA is the PEM certificate that verifies the servers.
	CA      string
	Node    messages.NodeName
	NodeKey string
}

// Request describes one download.
type Request struct {
	Digest messages.ArtifactDigest
	// GetEndpoint is called before each HTTP request, because the servers and the credential can change.
	GetEndpoint func() Endpoint
	// OnRetry is called with the cause of each retry.
	OnRetry func(cause error)
}

// Reader reads an artifact. After a connection failure it resumes at the same offset, and it waits for an active server
// until its context is done. It returns io.EOF only if the content matches the digest.
type Reader struct {
	ctx     context.Context
	request Request
	hash    hash.Hash
	offset  int64
	// response is nil between HTTP requests.
	response *response
	// requestCount selects the first server of each request, so that an unresponsive server does not block retries.
	requestCount int
}

// response is the body of one HTTP request.
type response struct {
	body      io.ReadCloser
	idleTimer *time.Timer
	// release cancels the request and closes its connection.
	release func()
}

// NewReader returns a Reader. It sends no request until the first Read.
func NewReader(ctx context.Context, request Request) *Reader {
	return &Reader{ctx: ctx, request: request, hash: sha256.New()}
}

// Read implements io.Reader.
func (r *Reader) Read(buffer []byte) (int, error) {
	failureCount := 0
	for retryInterval := minRetryInterval; ; retryInterval = min(2*retryInterval, maxRetryInterval) {
		count, err := r.readChunk(buffer)
		if count > 0 || err == nil {
			return count, nil // The response's body returns a read error again in the next call.
		}
		r.Close()
		if err == io.EOF { //nolint:errorlint // A connection error can wrap io.EOF, and is not the end of the body.
			return 0, r.verifyDigest()
		}
		if r.ctx.Err() != nil {
			return 0, r.ctx.Err()
		}
		switch client.CodeOf(err) {
		case client.CodeNotFound, client.CodeInvalid:
			return 0, err
		case client.CodeForbidden, client.CodeUnauthenticated:
			return 0, fmt.Errorf("%w: %w", ErrCredentialRejected, err)
		case client.CodeUnavailable, client.CodeUnanswered, client.CodeRateLimited:
		default:
			failureCount++
		}
		if failureCount == maxFailureCount {
			return 0, fmt.Errorf("%d download requests failed at offset %d: %w", failureCount, r.offset, err)
		}
		r.request.OnRetry(err)
		select {
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		case <-time.After(retryInterval/2 + rand.N(retryInterval/2)):
		}
	}
}

func (r *Reader) readChunk(buffer []byte) (int, error) {
	if r.response == nil {
		if err := r.sendRequest(); err != nil {
			return 0, err
		}
	}
	r.response.idleTimer.Reset(idleTimeout)
	count, err := r.response.body.Read(buffer)
	r.response.idleTimer.Stop()
	r.hash.Write(buffer[:count])
	r.offset += int64(count)
	return count, err
}

func (r *Reader) sendRequest() error {
	endpoint := r.request.GetEndpoint()
	apiClient, err := client.New(client.Context{
		Servers: rotateServers(endpoint.Servers, r.requestCount), Token: endpoint.NodeKey, CA: endpoint.CA,
	})
	if err != nil {
		return &client.Error{Code: client.CodeUnauthenticated, Message: err.Error()}
	}
	r.requestCount++
	apiClient.NoProxy = true // The agent's connections also use no proxy.
	ctx, cancel := context.WithCancel(r.ctx)
	idleTimer := time.AfterFunc(idleTimeout, cancel)
	release := func() {
		idleTimer.Stop()
		cancel()
		apiClient.Close()
	}
	httpResponse, err := apiClient.Stream(ctx, client.Request{
		Path:     identity.ArtifactsPath + url.PathEscape(string(r.request.Digest)),
		Query:    url.Values{"node": {string(endpoint.Node)}, "offset": {strconv.FormatInt(r.offset, 10)}},
		Patience: time.Nanosecond,
	})
	if err != nil {
		release()
		if client.CodeOf(err) == "" {
			// A timeout or a certificate error also means that no active server is reachable.
			return &client.Error{Code: client.CodeUnavailable, Message: "no response from the servers: " + err.Error()}
		}
		return err
	}
	r.response = &response{body: httpResponse.Body, idleTimer: idleTimer, release: release}
	return nil
}

func rotateServers(servers []string, rotationOffset int) []string {
	rotatedServers := make([]string, len(servers))
	for index := range servers {
		rotatedServers[index] = servers[(index+rotationOffset)%len(servers)]
	}
	return rotatedServers
}

func (r *Reader) verifyDigest() error {
	actual := messages.ArtifactDigest(hex.EncodeToString(r.hash.Sum(nil)))
	if actual != r.request.Digest {
		return fmt.Errorf("the downloaded content (%d bytes) has SHA-256 %s, expected %s",
			r.offset, actual, r.request.Digest)
	}
	return io.EOF
}

// Close ends the current HTTP request.
func (r *Reader) Close() error {
	if r.response != nil {
		r.response.body.Close()
		r.response.release()
		r.response = nil
	}
	return nil
}
