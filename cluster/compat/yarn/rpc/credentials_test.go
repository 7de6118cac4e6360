//go:build linux

package rpc_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const defaultQueues = "queues: [{name: default}]"

var (
	metricsRequest = &schema.GetClusterMetricsRequest{}
	unmanagedJob   = client.Job{Master: true, Unmanaged: true}
)

func getMetrics(c connection) *schema.ClusterMetrics {
	c.t.Helper()
	return callMethod[schema.GetClusterMetricsResponse](c, "getClusterMetrics", metricsRequest).Metrics
}

func TestRevocationEndsOpenAndNewConnections(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUser("ann")
	c := f.dialAsUser(ann)
	testutil.AssertEqual(t, "node count", getMetrics(c).GetNodeCount(), 2)
	testutil.Must(f.cluster.Client.RevokeTokens(t.Context(), "ann"))
	c.expectException("getClusterMetrics", metricsRequest, ipc.ClassInvalidToken, "revoked")
	<-c.Done()
	_, err := f.tryDial(rpc.ClientProtocol, ann.credential)
	assertException(t, err, ipc.ClassInvalidToken, "revoked")
}

func TestExpiredTokenIsRejected(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUserWithToken(client.TokenRequest{User: "ann", Lifetime: client.Duration(5 * time.Second)})
	var err error
	testutil.WaitUntil(t, "the token expires", func() bool {
		var c connection
		if c, err = f.tryDial(rpc.ClientProtocol, ann.credential); err == nil {
			c.Close()
		}
		return err != nil
	})
	assertException(t, err, ipc.ClassInvalidToken, "the token of ann expired")
}

func TestReplacingTheAdminTokenRevokesItsCredential(t *testing.T) {
	f := startCluster(t, defaultQueues)
	c := f.dialClient(rpc.ClientProtocol, f.deriveCredential(f.cluster.Client))
	testutil.AssertEqual(t, "node count", getMetrics(c).GetNodeCount(), 2)
	testutil.Must(f.cluster.Client.ReplaceFirstAdmin(t.Context()))
	c.expectException("getClusterMetrics", metricsRequest, ipc.ClassInvalidToken, "revoked")
}

func TestWrongCredentialsAreRejected(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann, bob := f.createUser("ann"), f.createUser("bob")
	app := ann.submitJob(t, unmanagedJob)
	master := f.getMasterCredential(app, 1)
	for name, credential := range map[string]ipc.Credential{
		"another user's password": {Identifier: ann.credential.Identifier, Password: bob.credential.Password},
		"an admin's identifier":   {Identifier: []byte("admin.root"), Password: ann.credential.Password},
		"an unknown identifier":   {Identifier: []byte("ann"), Password: ann.credential.Password},
		"a padded identifier":     {Identifier: []byte("master.01.1"), Password: master.Password},
		"a future attempt":        f.getMasterCredential(app, 2),
		"an unknown job":          f.getMasterCredential(app+1, 1),
		"no identifier":           {},
	} {
		_, err := f.tryDial(rpc.ClientProtocol, credential)
		t.Run(name, func(t *testing.T) { assertException(t, err, ipc.ClassInvalidToken, "token") })
	}
}

func TestUserCredentialIsNotAnHTTPToken(t *testing.T) {
	f := startCluster(t, defaultQueues)
	for _, credential := range []ipc.Credential{f.createUser("ann").credential, f.deriveCredential(f.cluster.Client)} {
		identifier, password := string(credential.Identifier), string(credential.Password)
		for _, prefix := range []string{"", "heddle-" + identifier + ".", "heddle-derived." + identifier + "."} {
			_, err := f.yarn.Authenticate(t.Context(), prefix+password)
			testutil.AssertEqual(t, "error code", client.CodeOf(err), client.CodeUnauthenticated)
		}
	}
}

func TestEachPrincipalIsLimitedToItsProtocols(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUser("ann")
	app := ann.submitJob(t, unmanagedJob)
	credential := f.getMasterCredential(app, 1)
	testutil.AssertEqual(t, "identifier", string(credential.Identifier), "master.1.1")
	testutil.AssertContains(t, string(credential.Password), "heddle-master.1.1.")
	f.dialAsMaster(rpc.ClientProtocol, app, 1).
		expectException("getClusterMetrics", metricsRequest, ipc.ClassAccessControl, "use a user's token")
	for _, protocol := range []string{rpc.MasterProtocol, rpc.ContainerProtocol} {
		f.dialClient(protocol, ann.credential).
			expectException("allocate", metricsRequest, ipc.ClassAccessControl, "use a master's token")
		f.dialAsMaster(protocol, app, 1).
			expectException("getClusterMetrics", metricsRequest, ipc.ClassNoSuchMethod, "getClusterMetrics", protocol)
	}
	f.dialClient("HAServiceProtocol", ann.credential).
		expectException("monitorHealth", metricsRequest, ipc.ClassNoSuchProtocol, "HAServiceProtocol")
}

func TestMasterTokenExpiresWithItsAttempt(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUser("ann")
	app := ann.submitJob(t, unmanagedJob)
	master := f.dialAsMaster(rpc.MasterProtocol, app, 1)
	testutil.Must(ann.client.Cancel(t.Context(), client.AppID(app.String())))
	f.waitForState(f.dialAsUser(ann), app, schema.ApplicationState_KILLED)
	master.expectException("allocate", &schema.AllocateRequest{}, ipc.ClassInvalidToken, "attempt 1 of app-1 has ended")
}

func TestRPCIsDisabledByDefault(t *testing.T) {
	f := startCluster(t, defaultQueues, func(options *local.Options) { options.Server.YARNRPC = "" })
	testutil.AssertEqual(t, "RPC address", f.cluster.GetYARNRPCAddress(), "")
	_, err := f.cluster.Client.CreateYARNToken(t.Context())
	testutil.AssertError(t, err, "--yarn-rpc")
}
