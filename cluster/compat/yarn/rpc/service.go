// Package rpc serves YARN's client, application master and container management protocols over Hadoop IPC.
// It is internal.
package rpc

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
)

// Options are the dependencies of the service.
type Options struct {
	API *api.Server
	// WebURL is the URL of the server's web UI, without a trailing slash.
	WebURL string
}

// service serves the three protocols during one term.
type service struct {
	model.Cluster
	launcher launch.Service
	webURL   string
	lifetime context.Context

	nodeDirectoryCache nodeDirectoryCache
}

// NewBackend returns the service of one term. Its connections close when lifetime is cancelled.
func NewBackend(lifetime context.Context, options Options) ipc.Backend {
	cluster := model.NewCluster(options.API)
	return &service{Cluster: cluster, launcher: launch.Service{Cluster: cluster}, webURL: options.WebURL, lifetime: lifetime}
}

func (s *service) GetLifetime() context.Context { return s.lifetime }

func (s *service) GetPassword(identifier []byte) ([]byte, error) {
	password, err := s.DerivePassword(string(identifier))
	if err != nil {
		return nil, convertError(err, ipc.ClassConnectFailure)
	}
	return []byte(password), nil
}

func (s *service) Authenticate(ctx context.Context, credential ipc.Credential) error {
	if _, err := s.identifyCaller(ctx, credential); err != nil {
		return convertError(err, ipc.ClassConnectFailure)
	}
	return nil
}

func (s *service) identifyCaller(ctx context.Context, credential ipc.Credential) (*api.Caller, error) {
	return s.AuthenticateCredential(ctx, api.DerivedCredential{
		Identifier: string(credential.Identifier), Password: string(credential.Password),
	})
}

func (s *service) ServeCall(ctx context.Context, call *ipc.Call) (proto.Message, error) {
	protocol, isKnown := protocols[call.Protocol]
	if !isKnown {
		return nil, s.newUnsupportedError(ipc.ClassNoSuchProtocol, fmt.Sprintf("protocol %.200q", call.Protocol))
	}
	response, err := s.authorizeAndServe(ctx, protocol, call)
	if err != nil {
		return nil, convertError(err, protocol.retryClass)
	}
	return response, nil
}

// authorizeAndServe applies the checks of an HTTP route to call. It decodes the request only if they pass.
func (s *service) authorizeAndServe(ctx context.Context, protocol protocol, call *ipc.Call) (proto.Message, error) {
	caller, err := s.identifyCaller(ctx, call.Credential)
	if err != nil {
		return nil, err
	}
	ctx, release, err := s.AdmitRequest(ctx, caller, int64(len(call.Request)))
	if err != nil {
		return nil, err
	}
	defer release()
	if err := protocol.checkCaller(caller); err != nil {
		return nil, err
	}
	method, isKnown := protocol.methods[call.Method]
	if !isKnown {
		feature := fmt.Sprintf("method %.200q of %s", call.Method, call.Protocol)
		return nil, s.newUnsupportedError(ipc.ClassNoSuchMethod, feature)
	}
	if method.effect == writes {
		if err := s.CheckWritable(); err != nil {
			return nil, err
		}
	}
	return method.serve(s, ctx, caller, call.Request)
}
