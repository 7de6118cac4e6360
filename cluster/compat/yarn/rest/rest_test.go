//go:build linux

package rest_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rest"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	basePath = "/ws/v1/cluster"

	capacityQueues = `
policy: capacity
calculator: memory
allocation: {max: {mem: 4G}}
queues:
  - {name: default, min: 75%, max_apps: 50, user_limit: {min_percent: 25, factor: 2}}
  - {name: team, min: 25%, max: 50%, administer: [lead], queues: [{name: etl, min: 40%}, {name: shut, min: 60%, closed: true}]}`
)

// userFixture sends requests as one user of a cluster with two simulated nodes of 8 cores and 8 GiB.
type userFixture struct {
	*testing.T
	cluster    *local.Cluster
	url, token string
}

func startCluster(t *testing.T, yaml string) userFixture {
	t.Parallel()
	cluster := testutil.Must(local.Start(t.Context(), local.Options{
		Server: server.Options{Config: testutil.Must(config.Parse(yaml))}, Nodes: 2, Simulate: true,
		Node: agent.Description{Amounts: map[messages.ResourceName]int64{messages.CPU: 8000, messages.Mem: 8192, messages.GPU: 1}},
	}))
	t.Cleanup(func() { _ = cluster.Close() })
	return userFixture{t, cluster, cluster.Context().Servers[0], cluster.Context().Token}
}

func (c userFixture) createUser(user string) userFixture {
	c.token = testutil.Must(c.cluster.Client.CreateToken(c.Context(), client.TokenRequest{User: user})).Secret
	return c
}

// jsonResponse is an HTTP response with its body text.
type jsonResponse struct {
	*http.Response
	t        *testing.T
	bodyJSON string
}

// expectStatus sends a request and requires status. Like real clients it sends no Accept header.
// headers are name-value pairs.
func (c userFixture) expectStatus(status int, method, path, body string, headers ...string) jsonResponse {
	c.Helper()
	a := c.sendRequest(method, path, body, headers...)
	if a.StatusCode != status {
		c.Fatalf("%s %s: status %d %s, expected %d", method, path, a.StatusCode, a.bodyJSON, status)
	}
	return a
}

func (c userFixture) sendRequest(method, path, body string, headers ...string) jsonResponse {
	request := testutil.Must(http.NewRequestWithContext(c.Context(), method, c.url+path, strings.NewReader(body)))
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response := testutil.Must(http.DefaultTransport.RoundTrip(request))
	defer response.Body.Close()
	return jsonResponse{response, c.T, string(testutil.Must(io.ReadAll(response.Body)))}
}

func (c userFixture) get(path string) jsonResponse {
	c.Helper()
	return c.expectStatus(http.StatusOK, http.MethodGet, basePath+path, "")
}

// getRawField returns the raw JSON at a path such as "apps.app.0.id". A final "#" selects a list's length.
func (a jsonResponse) getRawField(path string) string {
	value := json.RawMessage(a.bodyJSON)
	for key := range strings.SplitSeq(path, ".") {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if json.Unmarshal(value, &list) != nil {
			_ = json.Unmarshal(value, &object) // A scalar has no fields.
			value = object[key]
		} else if index, err := strconv.Atoi(key); err == nil && index < len(list) {
			value = list[index]
		} else {
			value = fmt.Append(nil, len(list))
		}
	}
	return string(value)
}

func (a jsonResponse) getString(path string) string { return strings.Trim(a.getRawField(path), `"`) }

// assertFields checks fields given as name=JSON, or as name:kind where the value varies.
func (a jsonResponse) assertFields(prefix, fields string) {
	a.t.Helper()
	for field := range strings.FieldsSeq(fields) {
		name, expected, isExact := strings.Cut(field, "=")
		if !isExact {
			name, expected, _ = strings.Cut(field, ":")
		}
		actual := a.getRawField(strings.TrimPrefix(prefix+"."+name, "."))
		kinds := map[string]any{"int": new(int64), "text": new(string)}
		if isExact && actual != expected || !isExact && json.Unmarshal([]byte(actual), kinds[expected]) != nil {
			a.t.Errorf("%s: %s.%s is %s, expected %s", a.Request.URL.Path, prefix, name, actual, expected)
		}
	}
}

func (c userFixture) waitForField(path, field, expected string) {
	c.Helper()
	testutil.WaitUntilNoError(c.T, func() error {
		if response := c.get(path); response.getString(field) != expected {
			return fmt.Errorf("%s does not have %s=%s: %s", path, field, expected, response.bodyJSON)
		}
		return nil
	})
}

func (c userFixture) reserveID() string {
	c.Helper()
	return c.expectStatus(http.StatusOK, http.MethodPost, basePath+"/apps/new-application", "").getString("application-id")
}

func buildSubmission(id, fields string) string {
	return fmt.Sprintf(`{"application-id": %q, "am-container-spec": {"commands": {"command": "sleep 600"}}, %s}`, id, fields)
}

func (c userFixture) submitApplication(fields string) string {
	c.Helper()
	id := c.reserveID()
	c.expectStatus(http.StatusAccepted, http.MethodPost, basePath+"/apps", buildSubmission(id, fields))
	return id
}

func (c userFixture) getNativeApp(id string) client.AppDetail {
	return testutil.Must(c.cluster.Client.App(c.Context(),
		client.AppID("app-"+strings.TrimLeft(id[strings.LastIndexByte(id, '_')+1:], "0"))))
}

func TestSubmitWatchChangeAndKill(t *testing.T) {
	c := startCluster(t, capacityQueues).createUser("ann")
	reservation := c.expectStatus(http.StatusOK, http.MethodPost, basePath+"/apps/new-application", "")
	reservation.assertFields("maximum-resource-capability", "memory=4096 vCores=8")
	id := reservation.getString("application-id")
	if expected := "application_" + c.get("/info").getRawField("clusterInfo.id") + "_0001"; id != expected {
		t.Fatalf("the id is %s, expected %s", id, expected)
	}
	c.expectStatus(http.StatusNotFound, http.MethodGet, basePath+"/apps/"+id, "")

	// YARN's own examples put numbers in quotes.
	body := buildSubmission(id,
		`"application-name": "pi", "application-type": "SPARK", "queue": "default", "priority": "3", "max-app-attempts": "2",
		"unmanaged-AM": "false", "application-tags": {"tag": ["Nightly", "b"]},
		"resource": {"memory": "1024", "vCores": 2, "resourceInformations": {"resourceInformation": [{"name": "yarn.io/gpu", "value": 1}]}}`)
	for range 2 {
		submitResponse := c.expectStatus(http.StatusAccepted, http.MethodPost, basePath+"/apps", body)
		if location := submitResponse.Header.Get("Location"); submitResponse.bodyJSON != "" ||
			location != c.url+basePath+"/apps/"+id {
			t.Errorf("unexpected body %q and location %q", submitResponse.bodyJSON, location)
		}
	}
	app := "/apps/" + id
	c.waitForField(app+"/state", "state", "RUNNING")
	c.get("/apps").assertFields("apps.app", "#=1")
	c.get(app).assertFields("app",
		`user="ann" name="pi" queue="root.default" state="RUNNING" finalStatus="UNDEFINED" diagnostics="" applicationType="SPARK"
		applicationTags="nightly,b" trackingUI:text trackingUrl:text amContainerLogs:text amHostHttpAddress:text clusterId:int priority=3
		startedTime:int launchTime:int finishedTime=0 elapsedTime:int allocatedMB=1024 allocatedVCores=2
runningContainers=1 memorySeconds:int vcoreSeconds:int
		preemptedResourceMB=0 preemptedResourceVCores=0 numAMContainerPreempted=0 numNonAMContainerPreempted=0
progress=0 clusterUsagePercentage=6.25`)
	if job := c.getNativeApp(id); job.Used.GPU != 1 {
		t.Errorf("the job uses %v", job.Used)
	}
	attempts := c.get(app + "/appattempts")
	attempts.assertFields("appAttempts.appAttempt",
		"#=1 0.id=1 0.startTime:int 0.containerId:text 0.nodeHttpAddress:text 0.logsLink:text")
	node := "/nodes/" + attempts.getString("appAttempts.appAttempt.0.nodeId")
	c.waitForField(node, "node.numContainers", "1")
	c.get(node).assertFields("node", "usedMemoryMB=1024 availMemoryMB=7168 usedVirtualCores=2 availableVirtualCores=6")

	c.expectStatus(http.StatusOK, http.MethodPut, basePath+app+"/priority", `{"priority": 8}`).assertFields("", "priority=8")
	c.expectStatus(http.StatusOK, http.MethodPut, basePath+app+"/queue", `{"queue": "etl"}`).assertFields("", `queue="root.team.etl"`)
	c.expectStatus(http.StatusBadRequest, http.MethodPut, basePath+app+"/queue", `{"queue": "shut"}`)
	c.get(app+"/queue").assertFields("", `queue="root.team.etl"`)
	c.get(app+"/priority").assertFields("", "priority=8")
	c.expectStatus(http.StatusBadRequest, http.MethodPut, basePath+app+"/state",
		`{"state": "FINISHED"}`).assertFields("RemoteException", `exception="BadRequestException"`)
	c.expectStatus(http.StatusOK, http.MethodPut, basePath+app+"/state", `{"state": "RUNNING"}`).assertFields("", `state="RUNNING"`)

	kill := c.sendRequest(http.MethodPut, basePath+app+"/state", `{"state": "KILLED"}`)
	isInProgress := kill.StatusCode == http.StatusAccepted && kill.getString("state") == "RUNNING" &&
		kill.Header.Get("Location") == c.url+basePath+app+"/state"
	if !isInProgress && (kill.StatusCode != http.StatusOK || kill.getString("state") != "KILLED") {
		t.Errorf("the kill request returned %d %s", kill.StatusCode, kill.bodyJSON)
	}
	c.waitForField(app+"/state", "state", "KILLED")
	c.expectStatus(http.StatusOK, http.MethodPut, basePath+app+"/state", `{"state": "KILLED"}`).assertFields("", `state="KILLED"`)
	c.expectStatus(http.StatusBadRequest, http.MethodPut, basePath+app+"/priority", `{"priority": 1}`)
	c.get(app).assertFields("app", `finalStatus="KILLED" allocatedMB=-1 progress=100`)
	c.waitForField("/metrics", "clusterMetrics.appsKilled", "1")
}

// startLoadedCluster runs three tasks of half a core and 1 GiB in team.etl, and submits a job that fits no node.
func startLoadedCluster(t *testing.T, yaml string) userFixture {
	c := startCluster(t, yaml)
	testutil.Must(c.cluster.Client.Submit(t.Context(), client.Job{Queue: "team.etl", Command: []string{"x"}, Tasks: 3,
		Resources: client.Resources{CPU: 0.5, MemMiB: 1024}}))
	testutil.Must(c.cluster.Client.Submit(t.Context(), client.Job{Command: []string{"x"}, Resources: client.Resources{CPU: 100}}))
	c.waitForField("/metrics", "clusterMetrics.containersAllocated", "3")
	c.waitForField("/metrics", "clusterMetrics.containersPending", "1")
	c.waitForField("/metrics", "clusterMetrics.appsRunning", "1")
	c.waitForField("/apps?states=RUNNING", "apps.app.0.allocatedMB", "3072")
	return c
}

func TestMonitoringRoutes(t *testing.T) {
	c := startLoadedCluster(t, capacityQueues)
	for _, path := range []string{"", "/", "/info", "/info/"} {
		c.get(path).assertFields("clusterInfo",
			`id:int startedOn:int state="STARTED" haState="ACTIVE" resourceManagerVersion:text hadoopVersion:text`)
	}
	c.get("/metrics").assertFields("clusterMetrics",
		`appsSubmitted=2 appsCompleted=0 appsPending=1 appsRunning=1 appsFailed=0 appsKilled=0
		reservedMB=0 availableMB=13312 allocatedMB=3072 totalMB=16384
reservedVirtualCores=0 availableVirtualCores=14 allocatedVirtualCores=2 totalVirtualCores=16
		containersAllocated=3 containersReserved=0 containersPending=1
		totalNodes=2 activeNodes=2 lostNodes=0 unhealthyNodes=0 decommissioningNodes=0 decommissionedNodes=0 rebootedNodes=0 shutdownNodes=0`)
	c.get("/apps?states=RUNNING").assertFields("apps.app", `#=1 0.id:text 0.user:text 0.name:text 0.applicationType="HEDDLE"
0.clusterId:int 0.startedTime:int
		0.launchTime:int 0.finishedTime=0 0.elapsedTime:int 0.clusterUsagePercentage=18.75`)
	c.get("/nodes?states=RUNNING").assertFields("nodes.node", `#=2 0.id="dev-1:0" 0.rack="/default-rack" 0.state="RUNNING"
0.nodeHostName="dev-1" 0.lastHealthUpdate:int
		0.version:text 0.healthReport="" 0.numContainers:int 0.usedVirtualCores:int 0.availableVirtualCores:int 0.numQueuedContainers=0`)

	scheduler := c.get("/scheduler")
	const root = "scheduler.schedulerInfo"
	scheduler.assertFields(root,
		`type="capacityScheduler" queueName="root" capacity=100 maxCapacity=100 usedCapacity=18.75 rootQueue= queues.queue.#=2`)
	scheduler.assertFields(root+".queues.queue.0", `type="capacitySchedulerLeafQueueInfo" queueName="default" state="RUNNING"
capacity=75 maxCapacity=100 queues=
		numApplications=1 numActiveApplications=0 numPendingApplications=1 numContainers=0 maxApplications=50 userLimit=25 userLimitFactor=2`)
	scheduler.assertFields(root+".queues.queue.1", `type= queueName="team" capacity=25 usedCapacity=75 maxCapacity=50
absoluteCapacity=25 absoluteMaxCapacity=50
		absoluteUsedCapacity=18.75 numApplications=1 resourcesUsed={"memory":3072,"vCores":2} queues.queue.0.maxCapacity=100
		queues.queue.0.capacity=40 queues.queue.0.absoluteCapacity=10 queues.queue.1.state="STOPPED"
		capacities.queueCapacitiesByPartition.0.partitionName="" capacities.queueCapacitiesByPartition.0.absoluteUsedCapacity=18.75`)

	pendingID := c.get("/apps?states=ACCEPTED").getString("apps.app.0.id")
	if diagnostics := c.get("/apps/" + pendingID).getString("app.diagnostics"); diagnostics == "" {
		t.Error("a pending job has no diagnostics")
	}
	testutil.RequireNoError(t, c.cluster.Client.Drain(t.Context(), "dev-1", 0))
	c.waitForField("/nodes?states=decommissioned,LOST", "nodes.node.0.nodeHostName", "dev-1")
	c.waitForField("/metrics", "clusterMetrics.totalMB", "8192")
	c.get("/metrics").assertFields("clusterMetrics", "activeNodes=1 decommissionedNodes=1 totalNodes=2")
	c.get("/nodes?states=NEW").assertFields("", "nodes={}")
}

func TestFairSchedulerResponse(t *testing.T) {
	scheduler := startLoadedCluster(t, "queues: [{name: default, weight: 3, policy: fifo}, "+
		"{name: team, max_running_apps: 5, preemptible: false, queues: [etl]}]").get("/scheduler")
	const root = "scheduler.schedulerInfo"
	scheduler.assertFields(root, `type="fairScheduler" queues.queue.0.capacity=75 queues.queue.1.capacity=25`)
	scheduler.assertFields(root+".rootQueue", `queueName="root" schedulingPolicy="DRF" clusterResources={"memory":16384,"vCores":16}
allocatedContainers=3 pendingContainers=1 numActiveApps=`)
	scheduler.assertFields(root+".rootQueue.childQueues.queue.0", `type="fairSchedulerLeafQueueInfo" queueName="root.default"
schedulingPolicy="FIFO" maxApps=2147483647
		steadyFairResources.memory=12288 numActiveApps=0 numPendingApps=1 preemptable=true childQueues=`)
	scheduler.assertFields(root+".rootQueue.childQueues.queue.1", `maxApps=5 preemptable=false usedResources.memory=3072
demandResources.memory=3072 minResources.memory=0
		maxResources.memory=16384 fairResources.memory:int reservedContainers=0 childQueues.queue.0.numActiveApps=1`)
}

func TestListsApplyQueryFilters(t *testing.T) {
	c := startCluster(t, capacityQueues)
	firstJob := c.createUser("ann").submitApplication(`"application-name": "one", "application-type": "SPARK", "application-tags": "red"`)
	c.createUser("bob").submitApplication(`"application-name": "two", "queue": "etl", "application-tags": ["red", "blue"]`)
	c.submitApplication(`"application-name": "three", "resource": {"vCores": 100}`)
	c.sendRequest(http.MethodPut, basePath+"/apps/"+firstJob+"/state", `{"state": "KILLED"}`)
	c.waitForField("/apps?states=KILLED", "apps.app.0.name", "one")
	c.waitForField("/apps?states=RUNNING", "apps.app.0.name", "two")
	finishTime := c.get("/apps/" + firstJob).getRawField("app.finishedTime")
	for query, expected := range map[string]string{
		"": "three two one", "limit=2": "three two", "states=running,ACCEPTED": "three two",
		"state=KILLED&states=RUNNING": "two one", "states=NEW": "",
		"finalStatus=UNDEFINED": "three two", "user=ann": "one", "queue=etl": "two", "queue=root.team": "two",
		"queue=default&limit=1": "three",
		"name=two":              "two", "name=tw": "", "applicationTypes=spark": "one", "applicationTags=BLUE,green": "two",
		"applicationTags=red&deSelects=resourceRequests": "two one",
		"finishedTimeBegin=" + finishTime + "&finishedTimeEnd=" +
			finishTime: "one", "startedTimeEnd=1": "", "startedTimeBegin=1&user=bob": "two",
	} {
		var list struct {
			Apps struct{ App []struct{ Name string } }
		}
		response := c.get("/apps?" + query)
		testutil.RequireNoError(t, json.Unmarshal([]byte(response.bodyJSON), &list))
		actual := strings.NewReplacer("{", "", "}", "", "[", "", "]", "").Replace(fmt.Sprint(list.Apps.App))
		if actual != expected || expected == "" && response.getRawField("apps") != "{}" {
			t.Errorf("%q finds %q, expected %q", query, actual, expected)
		}
	}
	c.get("/appstatistics?states=killed,running&applicationTypes=SPARK").assertFields("appStatInfo.statItem",
		`#=2 0.state="KILLED" 0.type="spark" 0.count=1 1.count=0`)
}

func TestInvalidRequestsReturnYARNExceptions(t *testing.T) {
	c := startCluster(t, capacityQueues)
	activeID, unusedID := c.submitApplication(`"queue": "etl"`), c.reserveID()
	exceptions := map[int]string{400: "BadRequestException", 404: "NotFoundException"}
	for _, testCase := range []struct {
		status             int
		method, path, body string
		message            string
	}{
		{400, "GET", "/apps/app-1", "", "not an application id"},
		{404, "GET", "/apps/application_1_0001", "", "not found"},
		{404, "GET", "/apps/" + activeID + "99/state", "", "app-199"},
		{400, "GET", "/apps?states=SLEEPING", "", "use one of NEW"},
		{400, "GET", "/apps?limit=0", "", "at least 1"},
		{400, "GET", "/apps?startedTimeBegin=5&startedTimeEnd=4", "", "must not be before"},
		{400, "GET", "/nodes?states=ACCEPTED", "", "use one of NEW, RUNNING"},
		{400, "GET", "/nodes/dev-1", "", "host:port"},
		{404, "GET", "/nodes/dev-9:8041", "", "is not found"},
		{404, "POST", "/delegation-token", "{}", "does not support"},
		{400, "POST", "/apps", "<application/>", "not valid JSON"},
		{400, "POST", "/apps", buildSubmission("", `"queue": "etl"`), "new-application"},
		{400, "POST", "/apps", buildSubmission(unusedID+"0", `"queue": "etl"`), "reserved"},
		{400, "POST", "/apps", buildSubmission(unusedID, `"queue": "nowhere"`), "unknown queue"},
		{400, "POST", "/apps", buildSubmission(unusedID, `"resource": {"memory": 9000}`), "exceeds this cluster's maximum allocation"},
		{400, "POST", "/apps", buildSubmission(unusedID, `"resource": {"memory": -1}`), "mem"},
		{400, "POST", "/apps", buildSubmission(unusedID, `"resource": {"vCores": 9223372036854775807}`), "cores"},
		{400, "POST", "/apps", buildSubmission(unusedID, `"queue": 7`), "has a JSON number at"},
		{400, "POST", "/apps", buildSubmission(unusedID,
			`"am-container-spec": {"local-resources": {"entry": [{"key": "a.jar"}]}}`), "expected a URL with a path"},
		{400, "POST", "/apps", buildSubmission(unusedID, `"am-container-spec": {"commands": {"command": "true"},
			"local-resources": {"entry": [{"key": "a.jar", "value": {"resource": "hdfs://h/a.jar"}}]}}`), "the scheme"},
		{400, "POST", "/apps", `{"application-id": "` + unusedID + `"}`, "no command"},
		{400, "PUT", "/apps/" + activeID + "/queue", "{}", "has 0 bytes"},
		{400, "PUT", "/apps/" + activeID + "/priority", "{}", "no priority"},
	} {
		actual := c.expectStatus(testCase.status, testCase.method, basePath+testCase.path, testCase.body)
		actual.assertFields("RemoteException",
			fmt.Sprintf(`exception="%s" javaClassName="org.apache.hadoop.yarn.webapp.%[1]s"`, exceptions[testCase.status]))
		if !strings.Contains(actual.getString("RemoteException.message"), testCase.message) {
			t.Errorf("%s %s: %s lacks %q", testCase.method, testCase.path, actual.bodyJSON, testCase.message)
		}
	}
	c.get("/apps").assertFields("apps.app", "#=1")
}

func TestAuthorization(t *testing.T) {
	admin := startCluster(t, capacityQueues)
	ann, bob, anonymousUser := admin.createUser("ann"), admin.createUser("bob"), admin
	anonymousUser.token = ""
	id := ann.submitApplication(`"queue": "etl"`)
	for path, body := range map[string]string{"/state": `{"state": "KILLED"}`, "/queue": `{"queue": "default"}`,
		"/priority": `{"priority": 1}`} {
		path = basePath + "/apps/" + id + path
		anonymousUser.expectStatus(http.StatusUnauthorized, http.MethodPut, path+"?user.name=ann",
			body).assertFields("RemoteException", `exception="AuthorizationException"`)
		if rejection := bob.expectStatus(http.StatusForbidden, http.MethodPut, path+"?user.name=ann",
			body); json.Valid([]byte(rejection.bodyJSON)) {
			t.Errorf("a rejected PUT should have a plain-text message, not %s", rejection.bodyJSON)
		}
	}
	admin.createUser("lead").expectStatus(http.StatusOK, http.MethodPut, basePath+"/apps/"+id+"/priority", `{"priority": 1}`)

	bob.expectStatus(http.StatusForbidden, http.MethodPost, basePath+"/apps?user.name=ann",
		buildSubmission(bob.reserveID(), `"priority": 0`))
	bob.expectStatus(http.StatusBadRequest, http.MethodPost, basePath+"/apps", buildSubmission(ann.reserveID(), `"priority": 0`))
	annAppID := admin.reserveID()
	admin.expectStatus(http.StatusAccepted, http.MethodPost, basePath+"/apps?user.name=ann",
		buildSubmission(annAppID, `"priority": 0`))
	admin.get("/apps/"+annAppID).assertFields("app", `user="ann"`)
}

// With Hadoop's simple authentication, a client sends user.name once, and only the cookie in later requests.
func TestTokenIsAcceptedAsUserName(t *testing.T) {
	c := startCluster(t, "").createUser("ann")
	token := c.token
	c.token = ""
	c.expectStatus(http.StatusUnauthorized, http.MethodGet, "/cluster?user.name=ann", "")
	for _, path := range []string{"/cluster", basePath + "/apps/new-application"} {
		cookies := c.expectStatus(http.StatusOK, http.MethodGet, path+"?user.name="+token, "").Cookies()
		if len(cookies) != 1 || cookies[0].Name != "hadoop.auth" {
			t.Fatalf("unexpected cookies %v", cookies)
		}
		cookie := "hadoop.auth=" + cookies[0].Value
		c.expectStatus(http.StatusOK, http.MethodPost, basePath+"/apps/new-application", "", "Cookie", cookie)
		c.expectStatus(http.StatusUnauthorized, http.MethodPost, basePath+"/apps/new-application", "", "Cookie", cookie,
			"Origin", "http://page.example")
		c.expectStatus(http.StatusUnauthorized, http.MethodGet, "/v1/apps", "", "Cookie", cookie)
	}
}

func TestProxyIsReadOnly(t *testing.T) {
	c := startCluster(t, "")
	id := c.submitApplication(`"priority": 0`)
	_, err := rest.ListenProxy("0.0.0.0:0")
	testutil.AssertError(t, err, "loopback only")
	listener, serveErrors := testutil.Must(rest.ListenProxy("127.0.0.1:0")), make(chan error)
	go func() { serveErrors <- rest.ServeProxy(t.Context(), listener, c.cluster.Client) }()
	t.Cleanup(func() {
		if err := <-serveErrors; err != nil {
			t.Error(err)
		}
	})
	secret := c.token
	c.url, c.token = "http://"+listener.Addr().String(), ""

	c.get("/apps?applicationTypes=YARN").assertFields("apps.app", `0.id="`+id+`"`)
	c.get("/apps?applicationTypes=SPARK").assertFields("", "apps={}")
	c.expectStatus(http.StatusNotFound, http.MethodGet, basePath+"/apps/"+id+"0", "").assertFields("RemoteException",
		`exception="NotFoundException"`)
	c.expectStatus(http.StatusBadRequest, http.MethodGet, basePath+"/apps?limit=x", "").assertFields("RemoteException",
		`exception="BadRequestException"`)
	cookie := c.expectStatus(http.StatusOK, http.MethodGet, "/cluster?user.name=yarn", "").Header.Get("Set-Cookie")
	if !strings.HasPrefix(cookie, "hadoop.auth=") || strings.Contains(cookie, secret) {
		t.Errorf("the cookie is %q", cookie)
	}
	c.expectStatus(http.StatusForbidden, http.MethodPut, basePath+"/apps/"+id+"/state", `{"state": "KILLED"}`)
	c.expectStatus(http.StatusForbidden, http.MethodGet, basePath+"/apps", "", "Host", "page.example")
	for _, path := range []string{"/v1/tokens", basePath + "/../../../v1/tokens", basePath + "/%2e%2e/%2e%2e/%2e%2e/v1/tokens"} {
		c.expectStatus(http.StatusNotFound, http.MethodGet, path, "")
	}
}
