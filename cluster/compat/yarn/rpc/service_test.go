//go:build linux

package rpc_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newModifiedService returns a function that calls a second service of the cluster, whose API has other options.
func (f *fixture) newModifiedService(modify func(*api.Options)) func(ipc.Credential, string) error {
	options := f.yarn.Options
	modify(&options)
	backend := rpc.NewBackend(f.t.Context(), rpc.Options{API: api.New(options)})
	return func(credential ipc.Credential, method string) error {
		call := &ipc.Call{Credential: credential, Protocol: rpc.ClientProtocol, Method: method}
		_, err := backend.ServeCall(f.t.Context(), call)
		return err
	}
}

func TestCallsCountTowardTheRateLimit(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann, bob := f.createUser("ann"), f.createUser("bob")
	serveCall := f.newModifiedService(func(options *api.Options) { options.RequestsPerSecond = 1 })
	var err error
	testutil.WaitUntil(t, "a call is rejected", func() bool {
		err = serveCall(ann.credential, "getClusterMetrics")
		return err != nil
	})
	assertException(t, err, ipc.ClassRetriable, "user ann", "requests per second")
	testutil.RequireNoError(t, serveCall(bob.credential, "getClusterMetrics"))
}

func TestFullDiskRejectsOnlyWrites(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUser("ann")
	serveCall := f.newModifiedService(func(options *api.Options) {
		options.Writable = func() error { return errors.New("the disk is full") }
	})
	assertException(t, serveCall(ann.credential, "getNewApplication"), classYARN, "the disk is full")
	testutil.RequireNoError(t, serveCall(ann.credential, "getApplications"))
}

func TestUnavailableServerMakesTheClientFailOver(t *testing.T) {
	f := startCluster(t, defaultQueues)
	serveCall := f.newModifiedService(func(options *api.Options) {
		options.Ask = func(context.Context, messages.Address, messages.Message) (messages.Message, error) {
			return nil, errors.New("the term has ended")
		}
	})
	for _, credential := range []ipc.Credential{f.createUser("ann").credential, f.deriveCredential(f.cluster.Client)} {
		assertException(t, serveCall(credential, "getClusterMetrics"), ipc.ClassStandby)
	}
}

func TestThreeServersFailOver(t *testing.T) {
	f := startCluster(t, defaultQueues, func(options *local.Options) { options.Servers, options.Nodes = 3, 0 })
	ann := f.createUser("ann")
	dialServer := func(address string) (connection, error) {
		rpcClient, err := ipc.Dial(t.Context(), address, rpc.ClientProtocol, ann.credential)
		return connection{rpcClient, t}, err
	}
	addresses := testutil.Must(ann.client.CreateYARNToken(t.Context())).RPCAddresses
	var standbyAddresses []string
	for i, status := range testutil.Must(ann.client.Servers(t.Context())) {
		testutil.AssertEqual(t, "RPC address", status.YARNRPCAddress, addresses[i])
		if status.Role != client.RoleActive {
			standbyAddresses = append(standbyAddresses, status.YARNRPCAddress)
		}
	}
	testutil.AssertEqual(t, "standby count", len(standbyAddresses), 2)
	testutil.WaitUntil(t, "a standby responds with StandbyException", func() bool {
		_, err := dialServer(standbyAddresses[0])
		exception, isException := errors.AsType[*ipc.Exception](err)
		return isException && exception.Class == ipc.ClassStandby
	})
	c := f.dialAsUser(ann)
	c.expectException("getContainers", metricsRequest, "java.lang.UnsupportedOperationException", "getContainers")

	testutil.RequireNoError(t, f.cluster.Server.Close())
	<-c.Done()
	testutil.WaitUntil(t, "another server accepts the token", func() bool {
		return slices.ContainsFunc(standbyAddresses, func(address string) bool {
			var err error
			c, err = dialServer(address)
			return err == nil
		})
	})
	defer c.Close()
	testutil.AssertEqual(t, "node count", getMetrics(c).GetNodeCount(), 0)
}
