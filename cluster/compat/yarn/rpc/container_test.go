//go:build linux

package rpc_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func useRealNodes(options *local.Options) {
	options.Simulate, options.Node.Amounts = false, map[messages.ResourceName]int64{messages.CPU: 8000, messages.Mem: 8192}
}

func (u testUser) buildToken(kind token.Kind) token.Token {
	return token.Token{Identifier: u.credential.Identifier, Password: u.credential.Password, Kind: kind}
}

// stageFile stores content through WebHDFS, and returns it as a resource of resourceType.
func (f *fixture) stageFile(
	owner testUser, path string, content []byte, resourceType schema.LocalResourceType,
) *schema.LocalResource {
	url := f.cluster.Context().Servers[0] + "/webhdfs/v1" + path + "?delegation=" + owner.buildToken(token.KindWebHDFS).EncodeURL()
	sendRequest := func(method, operation string, body []byte) *http.Response {
		request := testutil.Must(http.NewRequestWithContext(f.t.Context(), method, url+"&op="+operation, bytes.NewReader(body)))
		return testutil.Must(http.DefaultClient.Do(request))
	}
	createResponse := sendRequest(http.MethodPut, "CREATE&overwrite=true", content)
	defer createResponse.Body.Close()
	testutil.AssertEqual(f.t, "the status of CREATE", createResponse.StatusCode, http.StatusCreated)
	response := sendRequest(http.MethodGet, "GETFILESTATUS", nil)
	defer response.Body.Close()
	var body struct {
		FileStatus struct{ ModificationTime int64 }
	}
	testutil.RequireNoError(f.t, json.NewDecoder(response.Body).Decode(&body))
	resource := buildResource("webhdfs", path, resourceType)
	resource.ModificationTime = &body.FileStatus.ModificationTime
	return resource
}

func buildZip(files fstest.MapFS) []byte {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	if err := archive.AddFS(files); err != nil || archive.Close() != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func (m *testMaster) readLog(container *schema.Container) string {
	var log strings.Builder
	options := client.LogOptions{Task: new(int32(container.Id.GetId() - 1))}
	testutil.Must(m.owner.client.Logs(m.t.Context(), m.getClientID(), options, func(entry client.LogEntry) error {
		log.Write(entry.Data)
		return nil
	}))
	return log.String()
}

func TestContainerRunsOnceWithItsResourcesAndEnvironment(t *testing.T) {
	f := startCluster(t, singleQueue, useRealNodes)
	ann := f.createUser("ann")
	nodeFile := filepath.Join(t.TempDir(), "node.txt")
	testutil.RequireNoError(t, os.WriteFile(nodeFile, []byte("from the node\n"), 0o600))
	archive := buildZip(fstest.MapFS{"conf/a.txt": {Data: []byte("from the archive\n")}})
	masterContext := buildCommand("sleep 600")
	masterContext.Environment = map[string]string{"MASTER_ONLY": "1"}
	masterContext.Tokens = token.Credentials{Tokens: map[string]token.Token{"rm": ann.buildToken(token.KindClient)}}.Encode()
	masterContext.LocalResources = map[string]*schema.LocalResource{
		"__conf__": f.stageFile(ann, "/staging/conf.zip", archive, schema.LocalResourceType_ARCHIVE),
	}
	m := f.startMaster(ann, &schema.SubmissionContext{LaunchContext: masterContext})
	job := testutil.Must(ann.client.App(t.Context(), m.getClientID())).Job
	if strings.Contains(fmt.Sprint(job.Command, job.Env), string(ann.credential.Password)) {
		t.Error("the job's specification contains the user's password")
	}
	// A job keeps the content that it was submitted with.
	f.stageFile(ann, "/staging/conf.zip", []byte("replaced"), schema.LocalResourceType_ARCHIVE)

	container := m.requestContainers(1, buildRow(0, "*", 1))[0]
	latePath := "/staging/" + f.yarn.ID.FormatApplicationID(m.app) + "/late.txt"
	launchContext := &schema.LaunchContext{
		Command: []string{
			"cat __conf__/conf/a.txt sub/node.txt staged.txt; echo $CONTAINER_ID $CLASSPATH [$MASTER_ONLY$HEDDLE_CONTEXT]",
			"1>", "<LOG_DIR>/stdout; exit 3",
		},
		Environment: map[string]string{"CLASSPATH": "{{FIRST}}<CPS>b", "FIRST": "a"},
		LocalResources: map[string]*schema.LocalResource{
			"__conf__":     masterContext.LocalResources["__conf__"],
			"sub/node.txt": buildResource("file", nodeFile, schema.LocalResourceType_FILE),
			"staged.txt":   f.stageFile(ann, latePath, []byte("staged later\n"), schema.LocalResourceType_FILE),
		},
	}
	node := m.dialNode(container)
	for range 2 {
		testutil.AssertEqual(t, "the exception", startContainer(node, container, launchContext), "")
	}
	status := m.waitForCompletion(container)
	testutil.AssertEqual(t, "the exit status", status.GetExitStatus(), 3)
	testutil.AssertContains(t, status.GetDiagnostics(), "exit code 3", "from the archive")
	testutil.AssertEqual(t, "the log", m.readLog(container), fmt.Sprintf(
		"from the archive\nfrom the node\nstaged later\ncontainer_%d_0001_01_000002 a:b []\n", f.yarn.ID))
}

func TestMasterControlsOnlyItsOwnContainers(t *testing.T) {
	f := startCluster(t, singleQueue, useRealNodes)
	ann := f.startMaster(f.createUser("ann"), &schema.SubmissionContext{IsUnmanaged: new(true)})
	bob := f.startMaster(f.createUser("bob"), &schema.SubmissionContext{IsUnmanaged: new(true)})
	container := ann.requestContainers(1, buildRow(0, "*", 1))[0]
	bobNode := bob.dialNode(bob.requestContainers(1, buildRow(0, "*", 1))[0])
	testutil.AssertContains(t, startContainer(bobNode, container, buildCommand("true")), "the container belongs to")
	stopRequest := &schema.StopContainersRequest{ContainerIds: []*schema.ContainerID{container.Id}}
	testutil.AssertEqual(t, "the failures of another master's stop",
		len(callMethod[schema.StopContainersResponse](bobNode, "stopContainers", stopRequest).Failures), 1)
	f.dialClient(rpc.ContainerProtocol, ann.owner.credential).expectException("stopContainers", stopRequest,
		"org.apache.hadoop.security.AccessControlException", "use a master's token")

	node := ann.dialNode(container)
	testutil.AssertEqual(t, "the exception", startContainer(node, container, buildCommand("sleep 600")), "")
	testutil.AssertContains(t, startContainer(node, container, buildCommand("sleep 601")), "already started")
	statuses := callMethod[schema.GetContainerStatusesResponse](node, "getContainerStatuses",
		&schema.GetContainerStatusesRequest{ContainerIds: stopRequest.ContainerIds}).Statuses
	testutil.AssertEqual(t, "the state", statuses[0].GetState(), schema.ContainerState_CONTAINER_RUNNING)
	callMethod[schema.StopContainersResponse](node, "stopContainers", stopRequest)
	testutil.AssertEqual(t, "the exit status", ann.waitForCompletion(container).GetExitStatus(), -100)
}

func TestMasterCannotLocalizeAnotherJobsStagedFile(t *testing.T) {
	f := startCluster(t, singleQueue, useRealNodes)
	ann := f.createUser("ann")
	buildContext := func(path string) *schema.LaunchContext {
		launchContext := buildCommand("cat input")
		launchContext.LocalResources = map[string]*schema.LocalResource{
			"input": f.stageFile(ann, path, []byte(path), schema.LocalResourceType_FILE),
		}
		return launchContext
	}
	// The jars of `heddle yarn-env --spark-home` are outside the job's directory, also for an unmanaged master.
	submittedContext := buildContext("/user/ann/shared.jar")
	m := f.startMaster(ann, &schema.SubmissionContext{IsUnmanaged: new(true), LaunchContext: submittedContext})
	container := m.requestContainers(1, buildRow(0, "*", 1))[0]
	node := m.dialNode(container)
	otherContext := buildContext("/user/ann/" + f.yarn.ID.FormatApplicationID(m.app+1) + "/keytab")
	testutil.AssertContains(t, startContainer(node, container, otherContext),
		`local resource "input"`, "only below a directory named "+f.yarn.ID.FormatApplicationID(m.app))

	testutil.AssertEqual(t, "the exception", startContainer(node, container, submittedContext), "")
	m.waitForCompletion(container)
	testutil.AssertEqual(t, "the log", m.readLog(container), "/user/ann/shared.jar")
}

func TestContainerOverItsMemoryGetsYARNsDiagnostics(t *testing.T) {
	f := startCluster(t, singleQueue, useRealNodes)
	m := f.startMaster(f.createUser("ann"), &schema.SubmissionContext{IsUnmanaged: new(true)})
	row := buildRow(0, "*", 1)
	row.Capability = buildSize(1, 64)
	container := m.requestContainers(1, row)[0]
	command := buildCommand("(head -c 300M /dev/zero; sleep 600) | tail")
	testutil.AssertEqual(t, "the exception", startContainer(m.dialNode(container), container, command), "")
	status := m.waitForCompletion(container)
	testutil.AssertEqual(t, "the exit status", status.GetExitStatus(), -104)
	testutil.AssertContains(t, status.GetDiagnostics(), " MB of 64 MB physical memory used")
}

func TestNextAttemptReceivesTheRetainedContainers(t *testing.T) {
	f := startCluster(t, singleQueue, useRealNodes)
	ann := f.createUser("ann")
	exitFile := filepath.Join(t.TempDir(), "exit")
	command := buildCommand(fmt.Sprintf("until rm %s 2>/dev/null; do sleep 0.02; done", exitFile))
	m := f.startMaster(ann, &schema.SubmissionContext{LaunchContext: command, KeepContainers: new(true)})
	containers := m.requestContainers(2, buildRow(5, "*", 2))
	container, unlaunchedContainer := containers[0], containers[1]
	testutil.AssertEqual(t, "the exception", startContainer(m.dialNode(container), container, buildCommand("sleep 600")), "")
	testutil.RequireNoError(t, os.WriteFile(exitFile, nil, 0o600))

	nextMaster, registration := f.registerMaster(ann, m.app, 2)
	testutil.AssertEqual(t, "the first attempt's cause", m.listTasks()[0].Tries[0].Cause, client.CauseUnfinished)
	retainedContainers := registration.ContainersFromPreviousAttempts
	testutil.AssertEqual(t, "the retained container count", len(retainedContainers), 1)
	testutil.AssertEqual(t, "the retained container", retainedContainers[0].Id.String(), container.Id.String())
	testutil.AssertEqual(t, "its priority", retainedContainers[0].Priority.GetValue(), 5)
	testutil.AssertEqual(t, "the exit status of the unlaunched container",
		nextMaster.waitForCompletion(unlaunchedContainer).GetExitStatus(), -100)
	testutil.AssertEqual(t, "the new container count", len(nextMaster.allocatedContainers), 0)
}
