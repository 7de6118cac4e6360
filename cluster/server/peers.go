package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

const (
	// peerReportPath is the route on which each server, active or standby, reports its status to its peers.
	peerReportPath = "/v1/peer-report"
	// checkCopyParameter is the query parameter that requests peerReport.IsCaughtUp.
	checkCopyParameter = "check_copy"

	peerTimeout      = 3 * time.Second
	copyCheckTimeout = time.Second
)

// peerReport is the status that a server reports to its peers.
type peerReport struct {
	Version string `json:"version"`
	// JournalFormat is the newest journal format that the server can read.
	JournalFormat int  `json:"journal_format"`
	IsCaughtUp    bool `json:"caught_up"`
	// IsStopping is set once the server's shutdown has begun.
	IsStopping bool `json:"stopping"`
	// YARNRPCAddress is the result of GetYARNRPCAddress.
	YARNRPCAddress string `json:"yarn_rpc,omitempty"`
}

// peer is the result of requesting one server's peerReport.
type peer struct {
	address     identity.Address
	isReachable bool
	// report is nil if the server is unreachable, or predates journal format 2.
	report *peerReport
	// knowsLeader is set if report is nil and the server is active or forwards requests to the active server.
	knowsLeader bool
	// yarnRPCAddress is from the latest report that this process has received, so it outlasts the peer's outage.
	yarnRPCAddress string
}

func (s *Server) getPeerAuthorization() string { return "Bearer " + s.identity.DeriveSecret("peers") }

// isPeerRequest reports whether r is a peer's request for path. It returns false for a request that an older standby
// has forwarded, because the request was addressed to that standby.
func (s *Server) isPeerRequest(r *http.Request, path string) bool {
	return r.URL.Path == path && r.Header.Get(forwardedByHeader) == "" &&
		subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(s.getPeerAuthorization())) == 1
}

func (s *Server) servePeerReport(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	// The peer retries if the write fails.
	_ = json.NewEncoder(w).Encode(s.buildPeerReport(r.Context(), r.URL.Query().Has(checkCopyParameter)))
}

func (s *Server) buildPeerReport(ctx context.Context, shouldCheckCopy bool) *peerReport {
	return &peerReport{
		Version: s.options.Version, JournalFormat: journal.Format, IsCaughtUp: shouldCheckCopy && s.isCaughtUp(ctx),
		IsStopping: s.isStopping.Load(), YARNRPCAddress: s.yarnRPCAddress,
	}
}

func (s *Server) isCaughtUp(ctx context.Context) bool {
	if _, err := s.replica.Leader(); err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, copyCheckTimeout)
	defer cancel()
	return !s.addresses.isClustered(s.options) || s.broker.WaitForLocalReplica(ctx, journal.StreamName)
}

// queryPeers requests the status of every server, including this server, in the order of the cluster file.
func (f *httpFrontend) queryPeers(ctx context.Context, shouldCheckCopy bool) []peer {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	peers := make([]peer, len(f.server.addresses.servers))
	var queries sync.WaitGroup
	for i, address := range f.server.addresses.servers {
		queries.Go(func() { peers[i] = f.queryPeer(ctx, address, shouldCheckCopy) })
	}
	queries.Wait()
	f.resolveYARNRPCAddresses(peers)
	return peers
}

// resolveYARNRPCAddresses stores the reported RPC addresses, and sets yarnRPCAddress in each of peers.
func (f *httpFrontend) resolveYARNRPCAddresses(peers []peer) {
	for i, p := range peers {
		if p.report != nil {
			f.yarnRPCAddresses.Store(p.address, p.report.YARNRPCAddress)
		}
		if address, isKnown := f.yarnRPCAddresses.Load(p.address); isKnown {
			peers[i].yarnRPCAddress = address.(string)
		}
	}
}

func (f *httpFrontend) queryPeer(ctx context.Context, address identity.Address, shouldCheckCopy bool) peer {
	s := f.server
	if address == s.addresses.self {
		return peer{address: address, isReachable: true, report: s.buildPeerReport(ctx, shouldCheckCopy)}
	}
	target := identity.FormatURLs([]identity.Address{address}, s.addresses.usesTLS)[0] + peerReportPath
	if shouldCheckCopy {
		target += "?" + checkCopyParameter
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return peer{address: address}
	}
	request.Header.Set("Authorization", s.getPeerAuthorization())
	response, err := f.transport.RoundTrip(request)
	if err != nil {
		return peer{address: address}
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return peer{address: address, isReachable: true, knowsLeader: response.StatusCode == http.StatusUnauthorized}
	}
	var report peerReport
	if err := json.NewDecoder(response.Body).Decode(&report); err != nil {
		return peer{address: address}
	}
	return peer{address: address, isReachable: true, report: &report}
}
