package server

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startMockPeer returns the address of a server that is "upgraded", "older" or "stopped".
func startMockPeer(t *testing.T, kind string) identity.Address {
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch kind {
		case "upgraded":
			_ = json.NewEncoder(w).Encode(peerReport{JournalFormat: journal.Format})
		case "older":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(mock.Close)
	address, err := identity.ParseAddress(mock.Listener.Addr().String())
	testutil.RequireNoError(t, err)
	return address
}

func newServerWithMockPeers(t *testing.T, peers string) *Server {
	s := &Server{identity: &identity.Identity{}}
	s.frontend = &httpFrontend{server: s, transport: &http.Transport{DisableKeepAlives: true}}
	s.addresses.servers = []identity.Address{s.addresses.self}
	for kind := range strings.FieldsSeq(peers) {
		s.addresses.servers = append(s.addresses.servers, startMockPeer(t, kind))
	}
	return s
}

func TestFormatUpgradeWaitsForUpgradedMajority(t *testing.T) {
	for peers, isAllowed := range map[string]bool{
		"older older": false, "older stopped": false, "older upgraded": true, "stopped stopped": true,
		"older older older upgraded": false, "older older upgraded upgraded": true,
	} {
		s := newServerWithMockPeers(t, peers)
		if err := s.checkFormatUpgrade(t.Context()); (err == nil) != isAllowed {
			t.Errorf("with peers %q, the error is %v; expected allowed=%t", peers, err, isAllowed)
		}
	}
}

func TestStandbyListsServersForOlderLeader(t *testing.T) {
	s := newServerWithMockPeers(t, "older upgraded stopped")
	s.addresses.servers = s.addresses.servers[1:] // The server under test has no journal for a peerReport.
	leader := journal.Leadership{Address: s.addresses.servers[0].String()}
	request := httptest.NewRequest(http.MethodGet, serverListPath, nil)

	unauthorizedResponse := &http.Response{StatusCode: http.StatusUnauthorized, Request: request, Body: http.NoBody}
	if err := s.frontend.substituteServerList(unauthorizedResponse, leader); err != nil ||
		unauthorizedResponse.StatusCode != http.StatusUnauthorized {
		t.Errorf("the response to an invalid token became %d (%v)", unauthorizedResponse.StatusCode, err)
	}
	response := &http.Response{StatusCode: http.StatusNotFound, Request: request, Body: http.NoBody}
	var servers []client.ServerStatus
	err := errors.Join(s.frontend.substituteServerList(response, leader), json.NewDecoder(response.Body).Decode(&servers))
	var roles []client.ServerRole
	for _, server := range servers {
		roles = append(roles, server.Role)
	}
	expected := []client.ServerRole{client.RoleActive, client.RoleStandby, client.RoleUnreachable}
	if !slices.Equal(roles, expected) {
		t.Errorf("roles are %v (%v); expected %v", roles, err, expected)
	}
}
