package server

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// extendLeasesPath is the route on which a standby notifies the active server that its shutdown breaks the quorum.
	extendLeasesPath = "/v1/extend-leases"
	// extensionTimeout bounds the wait for one node's confirmation, and outagePreparationTimeout bounds the total wait.
	extensionTimeout         = 2 * time.Second
	outagePreparationTimeout = 10 * time.Second
	maxConcurrentExtensions  = 4096
)

// prepareForOutage extends the node leases if no server can be active after this server stops.
func (s *Server) prepareForOutage() {
	s.isStopping.Store(true)
	ctx, cancel := context.WithTimeout(s.lifetime, outagePreparationTimeout)
	defer cancel()
	var remainingCount, runningCount int
	for _, peer := range s.frontend.queryPeers(ctx, false) {
		if peer.isReachable {
			runningCount++
		}
		if peer.isReachable && (peer.report == nil || !peer.report.IsStopping) {
			remainingCount++
		}
	}
	requiredCount := 1
	if s.addresses.isClustered(s.options) {
		requiredCount = len(s.addresses.servers)/2 + 1
	}
	if remainingCount >= requiredCount || runningCount < requiredCount {
		return // A successor exists, or the quorum is already lost.
	}
	// Retry, because a leader election may be in progress among servers that stop together.
	for ticks := time.Tick(leaderPollInterval); ; <-ticks {
		err := s.extendLeases(ctx)
		if err == nil {
			return
		}
		if ctx.Err() != nil || runningCount == 1 {
			s.log.Warn("cannot extend the node leases, so tasks pause after --node-timeout", "cause", err)
			return
		}
	}
}

func (s *Server) extendLeases(ctx context.Context) error {
	if term, _ := s.getCurrentTerm(); term != nil {
		term.extendLeases(ctx)
		return nil
	}
	leader, err := s.replica.Leader()
	if err != nil {
		return err
	}
	if leader.Address == s.addresses.self.String() || s.options.ClusterFile == "" {
		return fmt.Errorf("the leadership term of server %s has not started", s.addresses.self)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost,
		s.frontend.getLeaderURL(leader).JoinPath(extendLeasesPath).String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", s.getPeerAuthorization())
	response, err := s.frontend.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	// A server that predates node leases lacks the route, and has granted no lease to extend.
	if response.StatusCode == http.StatusServiceUnavailable {
		return fmt.Errorf("server %s is no longer active", leader.Address)
	}
	return nil
}

func (s *Server) serveLeaseExtension(w http.ResponseWriter, r *http.Request) {
	term, _ := s.getCurrentTerm()
	if term == nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	term.extendLeases(r.Context())
	w.WriteHeader(http.StatusNoContent)
}

// extendLeases extends the lease of each connected node, and waits up to extensionTimeout for each confirmation.
func (t *Term) extendLeases(ctx context.Context) {
	var requests errgroup.Group
	requests.SetLimit(maxConcurrentExtensions)
	var nodeCount int
	var unconfirmedCount atomic.Int64
	for _, key := range t.Journal.Keys() {
		if key.Kind != messages.KindLink || key.IsParent() || !t.server.broker.IsNodeConnected(messages.NodeName(key.Name)) {
			continue
		}
		nodeCount++
		requests.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, extensionTimeout)
			defer cancel()
			if _, err := t.Transport.Ask(ctx, key, &messages.ExtendLease{}); err != nil {
				unconfirmedCount.Add(1)
			}
			return nil
		})
	}
	_ = requests.Wait() // The goroutines record failures in unconfirmedCount.
	if nodeCount > 0 {
		t.Log.Info("no server remains to take over, so the nodes were granted a long lease",
			"duration", messages.LongLease, "node_count", nodeCount, "unconfirmed_count", unconfirmedCount.Load())
	}
}

// fencedTransport drops messages to nodes while the term is unconfirmed. A server that was paused, and has not yet
// detected its successor, would otherwise renew leases that the successor assumes have expired.
type fencedTransport struct {
	transport *router.ServerTransport
	term      *journal.Term
}

func (t fencedTransport) Send(envelopes []messages.Envelope) {
	if t.term.IsConfirmedWithin(messages.MaxLeaderOverlap) {
		t.transport.Send(envelopes)
		return
	}
	for index := range envelopes {
		if !envelopes[index].Recipient.IsOnNode() {
			t.transport.Send(envelopes[index : index+1])
		}
	}
}
