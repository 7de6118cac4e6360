//go:build linux

package rpc_test

import (
	"net"
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// testMaster is an application master that runs in the test's process.
type testMaster struct {
	*fixture
	owner      testUser
	app        messages.AppID
	scheduler  connection
	responseID int32
	// nodeTokens maps the address of each node to its token.
	nodeTokens map[string]*schema.Token
	// allocatedContainers and completedContainers accumulate the contents of all responses.
	allocatedContainers []*schema.Container
	completedContainers []*schema.ContainerStatus
}

func buildSize(cores int32, memoryMiB int64) *schema.Resource {
	return &schema.Resource{VirtualCores: &cores, MemoryMib: &memoryMiB}
}

// buildRow returns one row of an ask for containers of 1 core and 512 MiB.
func buildRow(priority int32, location string, count int32) *schema.ResourceRequest {
	return &schema.ResourceRequest{
		Priority: &schema.Priority{Value: &priority}, ResourceName: &location, ContainerCount: &count,
		Capability: buildSize(1, 512), RequestId: new(int64(7)),
	}
}

// buildSubmission reserves an id for submission, and returns its request.
func (f *fixture) buildSubmission(c connection, submission *schema.SubmissionContext) *schema.SubmitApplicationRequest {
	reserveResponse := callMethod[schema.GetNewApplicationResponse](c, "getNewApplication",
		&schema.GetNewApplicationRequest{})
	submission.ApplicationId, submission.Resource = reserveResponse.ApplicationId, buildSize(1, 512)
	if submission.LaunchContext == nil {
		submission.LaunchContext = &schema.LaunchContext{Command: []string{"sleep", "600"}}
	}
	return &schema.SubmitApplicationRequest{Context: submission}
}

func (f *fixture) submitApplication(owner testUser, submission *schema.SubmissionContext) messages.AppID {
	f.t.Helper()
	c := f.dialAsUser(owner)
	callMethod[schema.SubmitApplicationResponse](c, "submitApplication", f.buildSubmission(c, submission))
	return messages.AppID(submission.ApplicationId.GetId())
}

// startMaster submits an application, and registers as the master of its first attempt.
func (f *fixture) startMaster(owner testUser, submission *schema.SubmissionContext) *testMaster {
	f.t.Helper()
	m, _ := f.registerMaster(owner, f.submitApplication(owner, submission), 1)
	return m
}

func (f *fixture) registerMaster(
	owner testUser, app messages.AppID, attempt messages.Attempt,
) (*testMaster, *schema.RegisterApplicationMasterResponse) {
	f.t.Helper()
	m := &testMaster{fixture: f, owner: owner, app: app, nodeTokens: map[string]*schema.Token{}}
	testutil.WaitUntil(f.t, "the master's task runs", func() bool {
		tasks := m.listTasks()
		return tasks[0].State == client.Running && tasks[0].Attempts == int32(attempt)
	})
	m.scheduler = f.dialAsMaster(rpc.MasterProtocol, app, attempt)
	return m, callMethod[schema.RegisterApplicationMasterResponse](m.scheduler, "registerApplicationMaster",
		&schema.RegisterApplicationMasterRequest{Host: new("driver"), RpcPort: new(int32(-1)), TrackingUrl: new("driver:4040")})
}

func (m *testMaster) getClientID() client.AppID { return client.AppID(m.app.String()) }

func (m *testMaster) listTasks() []client.Task {
	return testutil.Must(m.owner.client.TaskPage(m.t.Context(), m.getClientID(), client.TaskQuery{})).Tasks
}

func formatNodeAddress(id *schema.NodeID) string {
	return net.JoinHostPort(id.GetHost(), strconv.Itoa(int(id.GetPort())))
}

func (m *testMaster) sendAllocate(request *schema.AllocateRequest) *schema.AllocateResponse {
	m.t.Helper()
	request.ResponseId = new(m.responseID)
	response := callMethod[schema.AllocateResponse](m.scheduler, "allocate", request)
	m.responseID = response.GetResponseId()
	m.allocatedContainers = append(m.allocatedContainers, response.AllocatedContainers...)
	m.completedContainers = append(m.completedContainers, response.CompletedContainers...)
	for _, entry := range response.NmTokens {
		m.nodeTokens[formatNodeAddress(entry.NodeId)] = entry.Token
	}
	return response
}

// requestContainers sends rows, and returns the next count containers.
func (m *testMaster) requestContainers(count int, rows ...*schema.ResourceRequest) []*schema.Container {
	m.t.Helper()
	previousCount := len(m.allocatedContainers)
	m.sendAllocate(&schema.AllocateRequest{Asks: rows})
	m.pollUntil("the containers are allocated", func() bool { return len(m.allocatedContainers) >= previousCount+count })
	return m.allocatedContainers[previousCount:]
}

func (m *testMaster) pollUntil(description string, condition func() bool) {
	m.t.Helper()
	testutil.WaitUntil(m.t, description, func() bool {
		if !condition() {
			m.sendAllocate(&schema.AllocateRequest{})
		}
		return condition()
	})
}

// waitForCompletion returns the final status of container.
func (m *testMaster) waitForCompletion(container *schema.Container) (status *schema.ContainerStatus) {
	m.t.Helper()
	m.pollUntil("the container has completed", func() bool {
		for _, candidate := range m.completedContainers {
			if candidate.ContainerId.GetId() == container.Id.GetId() {
				status = candidate
			}
		}
		return status != nil
	})
	return status
}

// dialNode connects to the relay of container's node, with that node's token.
func (m *testMaster) dialNode(container *schema.Container) connection {
	m.t.Helper()
	address := formatNodeAddress(container.NodeId)
	credential := ipc.Credential{Identifier: m.nodeTokens[address].Identifier, Password: m.nodeTokens[address].Password}
	rpcClient, err := ipc.Dial(m.t.Context(), address, rpc.ContainerProtocol, credential)
	testutil.RequireNoError(m.t, err)
	m.t.Cleanup(func() { _ = rpcClient.Close() })
	return connection{rpcClient, m.t}
}

// startContainer returns the message of the exception for container, or "" on success.
func startContainer(node connection, container *schema.Container, launchContext *schema.LaunchContext) string {
	node.t.Helper()
	response := callMethod[schema.StartContainersResponse](node, "startContainers", &schema.StartContainersRequest{
		Requests: []*schema.StartContainerRequest{{ContainerToken: container.ContainerToken, LaunchContext: launchContext}},
	})
	testutil.AssertEqual(node.t, "the result count", len(response.SucceededContainers)+len(response.Failures), 1)
	if len(response.Failures) > 0 {
		return response.Failures[0].Exception.GetMessage()
	}
	return ""
}

func buildCommand(command string) *schema.LaunchContext {
	return &schema.LaunchContext{Command: []string{command}}
}
