//go:build compat

package compat

import (
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const sharesConfig = `
preemption: {grace: 2s}
queues:
  - {name: etl, weight: 2, min: {cpu: 4}, min_timeout: 1s, submit: [alice]}
  - {name: adhoc, weight: 1, min: {cpu: 2}, min_timeout: 1s, submit: [bob]}
`

// TestTwoUsersShareTheCluster runs two jobs that each request five of the six cores, their masters included.
func TestTwoUsersShareTheCluster(t *testing.T) {
	s := startSite(t, 1, sharesConfig)
	s.compileJavaPrograms()
	alice, bob := s.addUser("alice"), s.addUser("bob")
	alice.runYARNEnv()
	bob.runYARNEnv()
	// This job fails at its first executor failure.
	bobJob := bob.submitControlledJob("--queue adhoc --num-executors 4 --conf spark.executor.maxNumFailures=1 " +
		"--conf spark.yarn.maxAppAttempts=1")
	bobJob.assertComputesSums()
	bobJob.waitForExecutorCount(4)

	aliceJob := alice.submitControlledJob("--queue etl --deploy-mode cluster --num-executors 4 " +
		"--conf spark.scheduler.minRegisteredResourcesRatio=0.75 " +
		"--conf spark.hadoop.yarn.web-proxy.address=workstation:80")
	aliceJob.assertComputesSums()
	bobJob.assertComputesSums()
	for j, expectedCores := range map[*job]float64{aliceJob: 4, bobJob: 2} {
		app := testutil.Must(s.Client.App(t.Context(), j.id))
		testutil.AssertEqual(t, "cores of "+j.yarnID, app.Used.CPU, expectedCores)
	}
	bobJob.assertWebUIServesOnly(s.Servers[0].Machine())
	aliceJob.assertWebUIServesOnly(s.workstation)
	preemptedTasks := bobJob.listExecutors(func(task client.Task) bool { return task.Cause == client.CausePreempted })
	testutil.AssertEqual(t, "number of preempted executors", len(preemptedTasks), 3)
	testutil.AssertContains(t, bob.runScript("heddle why "+string(bobJob.id)), "insufficient free capacity", "of alice")

	t.Log("yarn application, and rejected tokens")
	yarn := loadEnvironment + yarnCommand + " application "
	testutil.AssertContains(t, alice.runScript(yarn+"-list"), aliceJob.yarnID, "SPARK", "RUNNING")
	testutil.AssertContains(t, alice.runScript(yarn+"-status "+aliceJob.yarnID), "User : alice", "State : RUNNING")
	impersonation := loadEnvironment + "HADOOP_USER_NAME=alice " + yarnCommand + " application -kill " + aliceJob.yarnID
	testutil.AssertContains(t, bob.runFailingScript(impersonation), "AccessControlException", "belongs to alice")
	submission := sparkSubmit + "--deploy-mode cluster --queue etl job.py"
	testutil.AssertContains(t, bob.runFailingScript(loadEnvironment+submission),
		`bob may not submit to queue "root.etl"`)
	scriptWithoutToken := loadEnvironment + "unset HADOOP_TOKEN_FILE_LOCATION && " + submission
	testutil.AssertContains(t, alice.runFailingScript(scriptWithoutToken), "AccessControlException", "heddle yarn-env")
	alice.runScript(yarn + "-kill " + aliceJob.yarnID)
	killedJob := testutil.Must(s.Client.Wait(t.Context(), aliceJob.id))
	testutil.AssertEqual(t, "state of the killed job", killedJob.State, client.Cancelled)
	testutil.Must(s.Client.RevokeTokens(t.Context(), "alice"))
	testutil.AssertContains(t, alice.runFailingScript(loadEnvironment+submission), "InvalidToken", "revoked")

	t.Log("the preempted executors are replaced")
	bobJob.waitForExecutorCount(4)
	bobJob.assertComputesSums()
	bobJob.sendCommand("exit")
	testutil.AssertContains(t, bobJob.assertSucceeds(), "was preempted")
}

var stylesheetPattern = regexp.MustCompile(`href="([^"]*webui\.css)"`)

// assertWebUIServesOnly checks that Spark's UI is usable from browser, and redirects a request from a node.
func (j *job) assertWebUIServesOnly(browser testkit.Machine) {
	j.t.Helper()
	url := testutil.Must(j.Client.App(j.t.Context(), j.id)).MasterURL
	url = strings.Replace(url, "workstation", j.workstation.IP(), 1)
	for _, agent := range j.Agents {
		url = strings.Replace(url, agent.Name, agent.Machine().IP(), 1)
	}
	status, page := j.fetchPage(browser, url+"/jobs/")
	testutil.AssertEqual(j.t, "status of the jobs page", status, http.StatusOK)
	match := stylesheetPattern.FindStringSubmatch(page)
	if match == nil {
		j.t.Fatalf("the jobs page has no stylesheet: %s", page)
	}
	status, _ = j.fetchPage(browser, url+match[1])
	testutil.AssertEqual(j.t, "status of "+match[1], status, http.StatusOK)
	status, _ = j.fetchPage(j.Agents[0].Machine(), url+"/jobs/")
	testutil.AssertEqual(j.t, "status for a node", status, http.StatusFound)
}

func (s *site) fetchPage(source testkit.Machine, url string) (status int, body string) {
	s.t.Helper()
	transport := &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) { return source.Dial(address) },
	}
	defer transport.CloseIdleConnections()
	request := testutil.Must(http.NewRequestWithContext(s.t.Context(), http.MethodGet, url, nil))
	response, err := transport.RoundTrip(request)
	testutil.RequireNoError(s.t, err)
	defer response.Body.Close()
	return response.StatusCode, string(testutil.Must(io.ReadAll(response.Body)))
}
