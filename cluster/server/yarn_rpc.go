package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

// bindYARNRPCPort opens the listener of Options.YARNRPC, if that is set, and determines its advertised address.
func (s *Server) bindYARNRPCPort() error {
	if s.options.YARNRPC == "" {
		return nil
	}
	address, err := identity.ParseAddress(s.options.YARNRPC)
	if err != nil {
		return err
	}
	listener, err := listenUntilPortIsFree(address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("the address %s is already in use; pass --yarn-rpc with a free port", address)
	}
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w; pass --yarn-rpc with an address of this machine", address,
			errors.Unwrap(err))
	}
	s.closers = append(s.closers, closerFunc(func() { listener.Close() }))
	address.Port = listener.Addr().(*net.TCPAddr).Port
	if address.IsWildcard() || s.options.Advertise != "" && !address.IsLoopback() {
		address.Host = s.addresses.self.Host
	}
	s.yarnRPCListener, s.yarnRPCAddress = listener, address.String()
	return nil
}

// GetYARNRPCAddress returns the HOST:PORT at which clients reach this server's Hadoop RPC listener, or "" if it has
// none.
func (s *Server) GetYARNRPCAddress() string { return s.yarnRPCAddress }

// startYARNRPC serves Hadoop RPC until the server stops, on a standby too.
func (s *Server) startYARNRPC() {
	if s.yarnRPCListener == nil {
		return
	}
	s.closers = append(s.closers, ipc.Serve(s.yarnRPCListener, ipc.Options{
		GetBackend: s.getYARNRPCBackend, Limits: ipc.DefaultLimits(), Log: s.log.Named("yarn-rpc"),
	}))
}

func (s *Server) getYARNRPCBackend() (ipc.Backend, error) {
	if term, _ := s.getCurrentTerm(); term != nil {
		return term.yarnRPCBackend, nil
	}
	leader, err := s.replica.Leader()
	if err == nil && s.options.ClusterFile != "" && leader.Address != s.addresses.self.String() {
		return nil, ipc.NewException(ipc.ClassStandby, "server %s is a standby; the active server is %s",
			s.addresses.self, leader.Address)
	}
	// The protocol is unknown before the handshake ends, and a node's client does not retry a StandbyException.
	return nil, ipc.NewException(ipc.ClassConnectFailure, "server %s knows no active server; retry shortly",
		s.addresses.self)
}

func mountYARNRPC(t *Term) func(context.Context) {
	webURL := identity.FormatURLs([]identity.Address{t.server.addresses.self}, t.server.addresses.usesTLS)[0]
	t.yarnRPCBackend = rpc.NewBackend(t.Transport.Context(), rpc.Options{API: t.API, WebURL: webURL})
	api.Handle(t.API, api.Route{
		Pattern: "POST /v1/yarn/tokens", Summary: "Derive a token for Hadoop RPC and WebHDFS from your token",
		Access: api.CredentialOwners, IsReadOnly: true,
	}, t.createYARNToken)
	return nil
}

func (t *Term) createYARNToken(ctx context.Context, caller *api.Caller, _ *api.NoInput) (client.YARNToken, error) {
	s := t.server
	if s.yarnRPCAddress == "" {
		return client.YARNToken{}, messages.Fail(messages.CodeConflict,
			"Hadoop RPC is disabled on server %s; start every server with --yarn-rpc HOST:PORT", s.addresses.self)
	}
	credential, err := t.API.DeriveCredential(caller)
	if err != nil {
		return client.YARNToken{}, err
	}
	token := client.YARNToken{
		User: string(caller.User), Identifier: credential.Identifier, Password: credential.Password,
	}
	for _, p := range s.frontend.queryPeers(ctx, false) {
		if p.yarnRPCAddress != "" {
			token.RPCAddresses = append(token.RPCAddresses, p.yarnRPCAddress)
		}
	}
	return token, nil
}
