//go:build linux

package rpc_test

import (
	"errors"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	classYARN                ipc.Class = "org.apache.hadoop.yarn.exceptions.YarnException"
	classApplicationNotFound ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException"
	classAttemptNotFound     ipc.Class = "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException"
)

// fixture is an in-process cluster that serves Hadoop RPC on a loopback port.
type fixture struct {
	t       testing.TB
	cluster *local.Cluster
	yarn    model.Cluster
}

// startCluster starts a cluster with the configuration in yaml, and two simulated nodes of 8 cores, 8 GiB and one GPU.
// Each of modifiers may change these options.
func startCluster(t *testing.T, yaml string, modifiers ...func(*local.Options)) *fixture {
	t.Parallel()
	return newFixture(t, yaml, modifiers...)
}

func newFixture(t testing.TB, yaml string, modifiers ...func(*local.Options)) *fixture {
	amounts := map[messages.ResourceName]int64{messages.CPU: 8000, messages.Mem: 8192, messages.GPU: 1}
	options := local.Options{
		Server: server.Options{Config: testutil.Must(config.Parse(yaml)), YARNRPC: "127.0.0.1:0"},
		Nodes:  2, Simulate: true, Node: agent.Description{Amounts: amounts},
	}
	for _, modify := range modifiers {
		modify(&options)
	}
	cluster := testutil.Must(local.Start(t.Context(), options))
	t.Cleanup(func() { _ = cluster.Close() })
	return &fixture{t, cluster, model.NewCluster(testutil.Must(cluster.WaitForTerm(t.Context())).API)}
}

// testUser has a user's HTTP client, and the credential that is derived from that client's token.
type testUser struct {
	client     *client.Client
	credential ipc.Credential
}

func (f *fixture) createUser(name string) testUser {
	return f.createUserWithToken(client.TokenRequest{User: name})
}

func (f *fixture) createUserWithToken(request client.TokenRequest) testUser {
	userContext := f.cluster.Context()
	userContext.Token = testutil.Must(f.cluster.Client.CreateToken(f.t.Context(), request)).Secret
	httpClient := testutil.Must(client.New(userContext))
	f.t.Cleanup(httpClient.Close)
	return testUser{httpClient, f.deriveCredential(httpClient)}
}

func (f *fixture) deriveCredential(httpClient *client.Client) ipc.Credential {
	derivedToken := testutil.Must(httpClient.CreateYARNToken(f.t.Context()))
	return ipc.Credential{Identifier: []byte(derivedToken.Identifier), Password: []byte(derivedToken.Password)}
}

func (f *fixture) getMasterCredential(app messages.AppID, attempt messages.Attempt) ipc.Credential {
	masterToken := f.yarn.BuildMasterToken(app, attempt, token.KindMaster)
	return ipc.Credential{Identifier: masterToken.Identifier, Password: masterToken.Password}
}

// connection is an RPC connection that is closed at the end of the test.
type connection struct {
	*ipc.Client
	t testing.TB
}

func (f *fixture) tryDial(protocol string, credential ipc.Credential) (connection, error) {
	rpcClient, err := ipc.Dial(f.t.Context(), f.cluster.GetYARNRPCAddress(), protocol, credential)
	if err == nil {
		f.t.Cleanup(func() { _ = rpcClient.Close() })
	}
	return connection{rpcClient, f.t}, err
}

func (f *fixture) dialClient(protocol string, credential ipc.Credential) connection {
	f.t.Helper()
	c, err := f.tryDial(protocol, credential)
	testutil.RequireNoError(f.t, err)
	return c
}

// dialAsUser connects to the client protocol.
func (f *fixture) dialAsUser(user testUser) connection {
	f.t.Helper()
	return f.dialClient(rpc.ClientProtocol, user.credential)
}

// dialAsMaster connects to protocol with the token of an attempt's master.
func (f *fixture) dialAsMaster(protocol string, app messages.AppID, attempt messages.Attempt) connection {
	f.t.Helper()
	return f.dialClient(protocol, f.getMasterCredential(app, attempt))
}

func (f *fixture) buildApplicationID(app messages.AppID) *schema.ApplicationID {
	return &schema.ApplicationID{Id: new(int32(app)), ClusterTimestamp: new(int64(f.yarn.ID))}
}

// callMethod returns the response of method, and fails the test on an exception. Only Response needs to be specified.
func callMethod[Response any, Pointer interface {
	*Response
	proto.Message
}](c connection, method string, request proto.Message) Pointer {
	c.t.Helper()
	response := Pointer(new(Response))
	testutil.RequireNoError(c.t, c.Call(c.t.Context(), method, request, response))
	return response
}

// expectException calls method, and requires an exception of class whose message has all of substrings.
func (c connection) expectException(method string, request proto.Message, class ipc.Class, substrings ...string) {
	c.t.Helper()
	err := c.Call(c.t.Context(), method, request, &schema.SubmitApplicationResponse{})
	assertException(c.t, err, class, substrings...)
}

func assertException(t testing.TB, err error, class ipc.Class, substrings ...string) {
	t.Helper()
	exception, isException := errors.AsType[*ipc.Exception](err)
	if !isException || exception.Class != class {
		t.Fatalf("the error is %v, expected %s", err, class)
	}
	testutil.AssertContains(t, exception.Message, substrings...)
}

// getReport calls getApplicationReport.
func (f *fixture) getReport(c connection, app messages.AppID) *schema.ApplicationReport {
	f.t.Helper()
	request := &schema.GetApplicationReportRequest{ApplicationId: f.buildApplicationID(app)}
	return callMethod[schema.GetApplicationReportResponse](c, "getApplicationReport", request).Report
}

// waitForState returns the first report of app with state.
func (f *fixture) waitForState(
	c connection, app messages.AppID, state schema.ApplicationState,
) (report *schema.ApplicationReport) {
	f.t.Helper()
	testutil.WaitUntil(f.t, app.String()+" is "+state.String(), func() bool {
		report = f.getReport(c, app)
		return report.GetState() == state
	})
	return report
}

// submitJob submits job over HTTP.
func (u testUser) submitJob(t *testing.T, job client.Job) messages.AppID {
	t.Helper()
	submission, err := u.client.Submit(t.Context(), job)
	testutil.RequireNoError(t, err)
	return testutil.Must(messages.ParseAppID(string(submission.ID)))
}
