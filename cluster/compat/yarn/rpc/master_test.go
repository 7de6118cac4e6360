//go:build linux

package rpc_test

import (
	"fmt"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	exceptionPackage              = "org.apache.hadoop.yarn.exceptions."
	classInvalidRequest ipc.Class = exceptionPackage + "InvalidResourceRequestException"
	singleQueue                   = "queues: [default]"
)

func TestApplicationRunsFromRegistrationUntilItsMasterFinishes(t *testing.T) {
	f := startCluster(t, singleQueue)
	ann := f.createUser("ann")
	c := f.dialAsUser(ann)
	submission := &schema.SubmissionContext{Name: new("sum"), ApplicationType: new("SPARK"), IsUnmanaged: new(true)}
	request := f.buildSubmission(c, submission)
	for range 2 {
		callMethod[schema.SubmitApplicationResponse](c, "submitApplication", request)
	}
	f.waitForState(c, 1, schema.ApplicationState_ACCEPTED)
	f.dialAsMaster(rpc.MasterProtocol, 1, 1).expectException("allocate", &schema.AllocateRequest{},
		exceptionPackage+"ApplicationMasterNotRegisteredException", "has not registered")

	m, registration := f.registerMaster(ann, 1, 1)
	testutil.AssertEqual(t, "the queue", registration.GetQueue(), "root.default")
	testutil.AssertEqual(t, "the maximum memory", registration.MaximumCapability.GetMemoryMib(), 8192)
	report := f.waitForState(c, 1, schema.ApplicationState_RUNNING)
	testutil.AssertEqual(t, "the tracking URL", report.GetTrackingUrl(), "http://driver:4040")

	callMethod[schema.FinishApplicationMasterResponse](m.scheduler, "finishApplicationMaster",
		&schema.FinishApplicationMasterRequest{
			FinalStatus: schema.FinalStatus_FINAL_FAILED.Enum(), Diagnostics: new("secret\n\tat Sum.main"),
		})
	report = f.waitForState(c, 1, schema.ApplicationState_FINISHED)
	testutil.AssertEqual(t, "the final status", report.GetFinalStatus(), schema.FinalStatus_FINAL_FAILED)
	testutil.AssertEqual(t, "the owner's diagnostics", report.GetDiagnostics(), "secret at Sum.main")
	testutil.AssertEqual(t, "another user's diagnostics", f.getReport(f.dialAsUser(f.createUser("bob")), 1).GetDiagnostics(),
		"final state set by its master")
}

func TestAllocateWithALostResponseGrantsEachContainerOnce(t *testing.T) {
	f := startCluster(t, singleQueue)
	m := f.startMaster(f.createUser("ann"), &schema.SubmissionContext{})
	rows := []*schema.ResourceRequest{buildRow(3, "*", 4)}
	for range 3 {
		m.responseID, m.allocatedContainers = 0, nil
		m.requestContainers(4, rows...)
	}
	response := m.sendAllocate(&schema.AllocateRequest{Asks: []*schema.ResourceRequest{buildRow(3, "*", 0)}})
	testutil.AssertEqual(t, "the container count", len(m.allocatedContainers), 4)
	testutil.AssertEqual(t, "the task count", len(m.listTasks()), 5)
	testutil.AssertEqual(t, "the node count", response.GetNodeCount(), 2)
	testutil.AssertEqual(t, "the headroom's cores", response.Headroom.GetVirtualCores(), 11)
	for i, container := range m.allocatedContainers {
		actual := fmt.Sprint(container.Id.GetId(), container.Priority.GetValue(), container.GetRequestId())
		testutil.AssertEqual(t, "the number, priority and request id", actual, fmt.Sprint(i+2, 3, 7))
	}
	m.sendAllocate(&schema.AllocateRequest{Releases: []*schema.ContainerID{m.allocatedContainers[0].Id}})
	testutil.AssertEqual(t, "a released container's exit status",
		m.waitForCompletion(m.allocatedContainers[0]).GetExitStatus(), -100)
}

func TestAsksFollowLocalityLabelsAndTheBlacklist(t *testing.T) {
	f := startCluster(t, "queues: [{name: default, accessible_partitions: [gpu]}]")
	m := f.startMaster(f.createUser("ann"), &schema.SubmissionContext{IsUnmanaged: new(true)})
	getNodes := func(containers []*schema.Container) (nodes string) {
		tasks := m.listTasks()
		for _, container := range containers {
			nodes += tasks[container.Id.GetId()-1].Node + " "
		}
		return nodes
	}
	rack, total := buildRow(1, "/default-rack", 3), buildRow(1, "*", 3)
	rack.RelaxLocality, total.RelaxLocality = new(false), new(false)
	testutil.AssertEqual(t, "the nodes of a strict ask",
		getNodes(m.requestContainers(3, buildRow(1, "dev-2", 3), rack, total)), "dev-2 dev-2 dev-2 ")

	m.sendAllocate(&schema.AllocateRequest{Blacklist: &schema.BlacklistRequest{Additions: []string{"dev-1", "dev-2"}}})
	m.sendAllocate(&schema.AllocateRequest{Blacklist: &schema.BlacklistRequest{Removals: []string{"dev-2"}}})
	testutil.AssertEqual(t, "the nodes outside the blacklist", getNodes(m.requestContainers(2, buildRow(2, "*", 2))),
		"dev-2 dev-2 ")

	m.sendAllocate(&schema.AllocateRequest{Blacklist: &schema.BlacklistRequest{Removals: []string{"dev-1"}}})
	testutil.RequireNoError(t, f.cluster.Client.Relabel(t.Context(), "dev-1", "gpu"))
	labelledRow := buildRow(3, "*", 1)
	labelledRow.NodeLabel = new("gpu")
	testutil.AssertEqual(t, "the node of a labelled ask", getNodes(m.requestContainers(1, labelledRow)), "dev-1 ")
	labelledRow.NodeLabel = new("other")
	m.scheduler.expectException("allocate", &schema.AllocateRequest{Asks: []*schema.ResourceRequest{labelledRow}},
		exceptionPackage+"InvalidLabelResourceRequestException", `"other"`)
}

func TestMasterMayUseANewRequestIDForEachContainer(t *testing.T) {
	f := startCluster(t, singleQueue)
	m := f.startMaster(f.createUser("ann"), &schema.SubmissionContext{IsUnmanaged: new(true)})
	for round := range int64(3) {
		var rows []*schema.ResourceRequest
		for i := range int64(400) {
			row := buildRow(0, "*", 0)
			row.RequestId = new(400*round + i)
			rows = append(rows, row)
		}
		rows[399].ContainerCount = new(int32(1))
		testutil.AssertEqual(t, "the request id", m.requestContainers(1, rows...)[0].GetRequestId(), 400*round+399)
	}
}

func TestUnsupportedRequestsAreRejectedByName(t *testing.T) {
	f := startCluster(t, "allocation: {max: {mem: 4G}}\n"+singleQueue)
	ann := f.createUser("ann")
	m := f.startMaster(ann, &schema.SubmissionContext{})
	oversizedRow, opportunisticRow := buildRow(0, "*", 1), buildRow(0, "*", 1)
	oversizedRow.Capability = buildSize(1, 5000)
	opportunisticRow.ExecutionType = &schema.ExecutionTypeRequest{
		ExecutionType: schema.ExecutionType_OPPORTUNISTIC.Enum(), IsEnforced: new(true),
	}
	for expectedText, row := range map[string]*schema.ResourceRequest{
		"maximum allocation": oversizedRow, "OPPORTUNISTIC": opportunisticRow, "priority is -1": buildRow(-1, "*", 1),
	} {
		request := &schema.AllocateRequest{Asks: []*schema.ResourceRequest{row}}
		m.scheduler.expectException("allocate", request, classInvalidRequest, expectedText)
	}
	c := f.dialAsUser(ann)
	for expectedText, resource := range map[string]*schema.LocalResource{
		`scheme "hdfs"`:     buildResource("hdfs", "/a.jar", schema.LocalResourceType_FILE),
		`type "PATTERN"`:    buildResource("file", "/a.jar", schema.LocalResourceType_PATTERN),
		"not a staged file": buildResource("swebhdfs", "/a.jar", schema.LocalResourceType_FILE),
	} {
		launchContext := buildCommand("true")
		launchContext.LocalResources = map[string]*schema.LocalResource{"a.jar": resource}
		request := f.buildSubmission(c, &schema.SubmissionContext{LaunchContext: launchContext})
		c.expectException("submitApplication", request, classYARN, expectedText)
	}
}

func TestPreemptionIsAnnouncedAndHasItsOwnExitStatus(t *testing.T) {
	f := startCluster(t, "preemption: {grace: 1s}\nqueues: [default, {name: urgent, min: 50%, min_timeout: 0s}]")
	ann := f.createUser("ann")
	m := f.startMaster(ann, &schema.SubmissionContext{IsUnmanaged: new(true)})
	containers := m.requestContainers(16, buildRow(0, "*", 16))
	ann.submitJob(t, client.Job{Queue: "urgent", Command: []string{"true"}})
	var contract *schema.PreemptionContract
	testutil.WaitUntil(t, "a container is marked", func() bool {
		contract = m.sendAllocate(&schema.AllocateRequest{}).Preemption.GetContract()
		return contract != nil
	})
	victim := containers[contract.Containers[0].Id.GetId()-2]
	testutil.AssertEqual(t, "the exit status", m.waitForCompletion(victim).GetExitStatus(), -102)
}

func buildResource(scheme, path string, resourceType schema.LocalResourceType) *schema.LocalResource {
	return &schema.LocalResource{Url: &schema.URL{Scheme: &scheme, Path: &path}, Type: &resourceType}
}
