//go:build linux

package rpc_test

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const teamQueues = `
policy: capacity
allocation: {max: {mem: 4G}}
queues:
  - {name: default, min: 75%}
  - name: team
    min: 25%
    max: 50%
    administer: [lead]
    queues: [{name: etl, min: 40%}, {name: shut, min: 60%, closed: true}]`

func newPlainJob(name, queue string, tags map[string]string) client.Job {
	return client.Job{
		Name: name, Queue: queue, Tags: tags, Command: []string{"true"},
		Resources: client.Resources{CPU: 0.5, MemMiB: 1024},
	}
}

func (f *fixture) killApplication(c connection, app messages.AppID) {
	f.t.Helper()
	request := &schema.KillApplicationRequest{ApplicationId: f.buildApplicationID(app), Diagnostics: new("obsolete")}
	testutil.WaitUntil(f.t, "the kill completes", func() bool {
		return callMethod[schema.KillApplicationResponse](c, "forceKillApplication", request).GetIsCompleted()
	})
}

// assertValues compares the space-separated text of values with expected.
func assertValues(t *testing.T, expected string, values ...any) {
	t.Helper()
	testutil.AssertEqual(t, "values", fmt.Sprintln(values...), expected+"\n")
}

func TestNewApplicationAndResourceTypes(t *testing.T) {
	f := startCluster(t, teamQueues)
	c := f.dialAsUser(f.createUser("ann"))
	for expectedID := range int32(2) {
		response := callMethod[schema.GetNewApplicationResponse](c, "getNewApplication", &schema.GetNewApplicationRequest{})
		testutil.AssertEqual(t, "id", response.ApplicationId.GetId(), expectedID+1)
		testutil.AssertEqual(t, "cluster", response.ApplicationId.GetClusterTimestamp(), int64(f.yarn.ID))
		maximum := response.MaximumCapability
		assertValues(t, "4096 8 yarn.io/gpu 1", maximum.GetMemoryMib(), maximum.GetVirtualCores(),
			maximum.Values[0].GetName(), maximum.Values[0].GetValue())
	}
	request := &schema.GetResourceTypeInfoRequest{}
	types := callMethod[schema.GetResourceTypeInfoResponse](c, "getResourceTypeInfo", request).ResourceTypes
	assertValues(t, "memory-mb Mi vcores yarn.io/gpu",
		types[0].GetName(), types[0].GetUnits(), types[1].GetName(), types[2].GetName())
}

func TestReportOfAPlainJob(t *testing.T) {
	f := startCluster(t, teamQueues)
	ann := f.createUser("ann")
	c := f.dialAsUser(ann)
	app := ann.submitJob(t, newPlainJob("load", "team.etl", map[string]string{"day": "1"}))
	report := f.waitForState(c, app, schema.ApplicationState_RUNNING)
	assertValues(t, "ann load root.team.etl HEDDLE [day=1] FINAL_UNDEFINED N/A -1 1024 1",
		report.GetUser(), report.GetName(), report.GetQueue(), report.GetApplicationType(), report.Tags,
		report.GetFinalStatus(), report.GetHost(), report.GetRpcPort(),
		report.Usage.UsedResources.GetMemoryMib(), report.Usage.UsedResources.GetVirtualCores())
	testutil.AssertEqual(t, "tracking URL", report.GetTrackingUrl(), f.cluster.Context().Servers[0]+"/jobs/app-1")

	f.killApplication(c, app)
	report = f.getReport(c, app)
	assertValues(t, "KILLED FINAL_KILLED obsolete 1",
		report.GetState(), report.GetFinalStatus(), report.GetDiagnostics(), report.GetProgress())

	anotherClustersID := &schema.ApplicationID{Id: new(int32(app)), ClusterTimestamp: new(int64(-1))}
	for _, id := range []*schema.ApplicationID{nil, anotherClustersID, f.buildApplicationID(app + 1)} {
		request := &schema.GetApplicationReportRequest{ApplicationId: id}
		c.expectException("getApplicationReport", request, classApplicationNotFound)
	}
}

func TestReportExplainsWhyAJobIsPending(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUser("ann")
	c := f.dialAsUser(ann)
	app := ann.submitJob(t, client.Job{Command: []string{"true"}, Resources: client.Resources{CPU: 100}})
	testutil.WaitUntil(t, "the report has the reason", func() bool {
		return strings.Contains(f.getReport(c, app).GetDiagnostics(), "cpu=100")
	})
}

func TestReportsRedactPathsForOtherUsers(t *testing.T) {
	f := startCluster(t, defaultQueues, func(options *local.Options) { options.Simulate, options.Nodes = false, 1 })
	ann := f.createUser("ann")
	app := ann.submitJob(t, client.Job{Command: []string{"/private/program"}})
	report := f.waitForState(f.dialAsUser(ann), app, schema.ApplicationState_FAILED)
	testutil.AssertContains(t, report.GetDiagnostics(), "/private/program")
	bob := f.dialAsUser(f.createUser("bob"))
	list := callMethod[schema.GetApplicationsResponse](bob, "getApplications", &schema.GetApplicationsRequest{})
	for _, report := range []*schema.ApplicationReport{f.getReport(bob, app), list.Reports[0]} {
		testutil.AssertEqual(t, "diagnostics", report.GetDiagnostics(), "a task could not be launched")
	}
}

func (f *fixture) getRESTApplication(app messages.AppID) string {
	admin := f.cluster.Context()
	url := admin.Servers[0] + "/ws/v1/cluster/apps/" + f.yarn.ID.FormatApplicationID(app)
	request := testutil.Must(http.NewRequestWithContext(f.t.Context(), http.MethodGet, url, nil))
	request.Header.Set("Authorization", "Bearer "+admin.Token)
	response := testutil.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return string(testutil.Must(io.ReadAll(response.Body)))
}

func TestReportFollowsAnUnmanagedMaster(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUser("ann")
	c := f.dialAsUser(ann)
	app := ann.submitJob(t, client.Job{Master: true, Unmanaged: true, Tags: map[string]string{model.RPCTag: "true"}})
	report := f.getReport(c, app)
	assertValues(t, "ACCEPTED true [] YARN_AM_RM_TOKEN",
		report.GetState(), report.GetIsUnmanaged(), report.Tags, report.AmRmToken.GetKind())
	f.dialClient(rpc.MasterProtocol, ipc.Credential{
		Identifier: report.AmRmToken.Identifier, Password: report.AmRmToken.Password,
	})
	for _, otherCredential := range []ipc.Credential{f.createUser("bob").credential, f.deriveCredential(f.cluster.Client)} {
		testutil.AssertEqual(t, "token", f.getReport(f.dialClient(rpc.ClientProtocol, otherCredential), app).AmRmToken, nil)
	}

	registration := &messages.MasterRegistration{Host: "driver", Port: 7077, URL: "http://driver:4040"}
	request := &messages.Allocate{Attempt: 1, Registration: registration}
	testutil.Must(api.Ask[*messages.Allocation](t.Context(), f.yarn.Server, app.Address(), request))
	report = f.getReport(c, app)
	assertValues(t, "RUNNING driver 7077 http://driver:4040",
		report.GetState(), report.GetHost(), report.GetRpcPort(), report.GetTrackingUrl())
	testutil.AssertContains(t, f.getRESTApplication(app),
		`"state":"RUNNING"`, `"trackingUrl":"http://driver:4040"`, `"amRPCAddress":"driver:7077"`)

	finishRequest := client.AllocateRequest{Finish: client.Failed, Message: "no input"}
	testutil.Must(ann.client.Allocate(t.Context(), client.AppID(app.String()), finishRequest))
	report = f.waitForState(c, app, schema.ApplicationState_FINISHED)
	assertValues(t, "FINAL_FAILED no input true",
		report.GetFinalStatus(), report.GetDiagnostics(), report.AmRmToken == nil)
	testutil.AssertContains(t, f.getRESTApplication(app), `"state":"FINISHED","finalStatus":"FAILED"`)
}

func TestApplicationFilters(t *testing.T) {
	f := startCluster(t, teamQueues)
	ann, bob := f.createUser("ann"), f.createUser("bob")
	c := f.dialAsUser(ann)
	ann.submitJob(t, newPlainJob("one", "team.etl", map[string]string{model.TypeTag: "SPARK"}))
	bob.submitJob(t, newPlainJob("two", "default", map[string]string{model.TagPrefix + "00": "nightly"}))
	f.killApplication(c, ann.submitJob(t, newPlainJob("three", "default", nil)))
	type request = schema.GetApplicationsRequest
	ownScope, future := schema.ApplicationScope_SCOPE_OWN.Enum(), new(int64(math.MaxInt64))
	for _, test := range []struct {
		request  *request
		expected string
	}{
		{&request{}, "[3 2 1]"},
		{&request{Limit: new(int64(2))}, "[3 2]"},
		{&request{ApplicationTypes: []string{"spark"}}, "[1]"},
		{&request{Tags: []string{"NIGHTLY", "other"}}, "[2]"},
		{&request{States: []schema.ApplicationState{schema.ApplicationState_KILLED}}, "[3]"},
		{&request{Users: []string{"bob", "cat"}}, "[2]"},
		{&request{Queues: []string{"team", "absent"}}, "[1]"},
		{&request{Queues: []string{"etl"}}, "[1]"},
		{&request{Name: new("two")}, "[2]"},
		{&request{Scope: ownScope}, "[3 1]"},
		{&request{Scope: ownScope, Users: []string{"bob"}}, "[]"},
		{&request{StartBegin: future}, "[]"},
		{&request{StartEnd: new(int64(1))}, "[]"},
		{&request{FinishBegin: new(int64(1)), FinishEnd: future}, "[3]"},
		{&request{FinishEnd: new(int64(0))}, "[2 1]"},
	} {
		var ids []int32
		for _, report := range callMethod[schema.GetApplicationsResponse](c, "getApplications", test.request).Reports {
			ids = append(ids, report.ApplicationId.GetId())
		}
		testutil.AssertEqual(t, "ids for "+test.request.String(), fmt.Sprint(ids), test.expected)
	}
	c.expectException("getApplications", &request{Limit: new(int64(0))}, classYARN, "limit is 0")
	c.expectException("getApplications", &request{Users: make([]string, 101)}, classYARN, "limit of 100")
}

func TestOnlyManagersChangeAJob(t *testing.T) {
	f := startCluster(t, teamQueues)
	ann := f.createUser("ann")
	app := ann.submitJob(t, newPlainJob("load", "team.etl", nil))
	id := f.buildApplicationID(app)
	move := &schema.MoveApplicationRequest{ApplicationId: id, TargetQueue: new("default")}
	priority := &schema.UpdateApplicationPriorityRequest{
		ApplicationId: id, Priority: &schema.Priority{Value: new(int32(3))},
	}
	bob := f.dialAsUser(f.createUser("bob"))
	bob.expectException("moveApplicationAcrossQueues", move, ipc.ClassAccessControl, "belongs to ann")
	bob.expectException("updateApplicationPriority", priority, ipc.ClassAccessControl, "belongs to ann")
	kill := &schema.KillApplicationRequest{ApplicationId: id}
	bob.expectException("forceKillApplication", kill, ipc.ClassAccessControl, "belongs to ann")

	lead, owner := f.dialAsUser(f.createUser("lead")), f.dialAsUser(ann)
	updateResponse := callMethod[schema.UpdateApplicationPriorityResponse](lead, "updateApplicationPriority", priority)
	testutil.AssertEqual(t, "priority", updateResponse.Priority.GetValue(), 3)
	for range 2 {
		callMethod[schema.MoveApplicationResponse](owner, "moveApplicationAcrossQueues", move)
		testutil.AssertEqual(t, "queue", f.getReport(owner, app).GetQueue(), "root.default")
	}
	move.TargetQueue = new("absent")
	owner.expectException("moveApplicationAcrossQueues", move, classYARN, "absent")
	owner.expectException("moveApplicationAcrossQueues", metricsRequest, classYARN, "invalid MoveApplicationRequest")
}

func TestAttemptReport(t *testing.T) {
	f := startCluster(t, defaultQueues)
	ann := f.createUser("ann")
	c := f.dialAsUser(ann)
	app := ann.submitJob(t, client.Job{Master: true, Command: []string{"true"}})
	id := f.waitForState(c, app, schema.ApplicationState_RUNNING).CurrentAttemptId
	request := &schema.GetAttemptReportRequest{AttemptId: id}
	report := callMethod[schema.GetAttemptReportResponse](c, "getApplicationAttemptReport", request).Report
	assertValues(t, "ATTEMPT_RUNNING 1 1 0",
		report.GetState(), report.AttemptId.GetAttempt(), report.MasterContainerId.GetId(), report.GetFinishTime())
	f.killApplication(c, app)
	report = callMethod[schema.GetAttemptReportResponse](c, "getApplicationAttemptReport", request).Report
	assertValues(t, "ATTEMPT_KILLED true", report.GetState(), report.GetFinishTime() >= report.GetStartTime())
	id.Attempt = new(int32(2))
	c.expectException("getApplicationAttemptReport", request, classAttemptNotFound, "no attempt 2")
}

func TestNodesAndMetrics(t *testing.T) {
	f := startCluster(t, defaultQueues)
	c := f.dialAsUser(f.createUser("ann"))
	testutil.RequireNoError(t, f.cluster.Client.Drain(t.Context(), "dev-2", 0))
	testutil.WaitUntil(t, "dev-2 is drained", func() bool { return getMetrics(c).GetDecommissionedNodes() == 1 })
	assertValues(t, "1 1", getMetrics(c).GetNodeCount(), getMetrics(c).GetActiveNodes())
	request := &schema.GetClusterNodesRequest{}
	assertValues(t, "2", len(callMethod[schema.GetClusterNodesResponse](c, "getClusterNodes", request).Reports))
	request.States = []schema.NodeState{schema.NodeState_NODE_RUNNING}
	reports := callMethod[schema.GetClusterNodesResponse](c, "getClusterNodes", request).Reports
	assertValues(t, "1 NODE_RUNNING /default-rack 8192",
		len(reports), reports[0].GetState(), reports[0].GetRack(), reports[0].Capability.GetMemoryMib())
}

func TestQueueInfo(t *testing.T) {
	f := startCluster(t, teamQueues)
	ann := f.createUser("ann")
	c := f.dialAsUser(ann)
	ann.submitJob(t, newPlainJob("load", "team.etl", nil))
	ann.submitJob(t, newPlainJob("other", "default", nil))
	getQueue := func(request *schema.GetQueueInfoRequest) *schema.QueueInfo {
		return callMethod[schema.GetQueueInfoResponse](c, "getQueueInfo", request).Queue
	}
	team := getQueue(&schema.GetQueueInfoRequest{Queue: new("team"), IncludeApplications: new(true)})
	assertValues(t, "root.team 0.25 0.5 QUEUE_RUNNING 0 1", team.GetPath(), team.GetCapacity(),
		team.GetMaximumCapacity(), team.GetState(), len(team.Children), len(team.Applications))
	assertValues(t, "QUEUE_STOPPED", getQueue(&schema.GetQueueInfoRequest{Queue: new("shut")}).GetState())
	testutil.AssertEqual(t, "unknown queue", getQueue(&schema.GetQueueInfoRequest{Queue: new("absent")}), nil)
	for isRecursive, expected := range map[bool]string{false: "2 0", true: "2 2"} {
		root := getQueue(&schema.GetQueueInfoRequest{
			Queue: new("root"), IncludeChildren: new(true), IsRecursive: &isRecursive,
		})
		assertValues(t, expected, len(root.Children), len(root.Children[1].Children))
	}
}
