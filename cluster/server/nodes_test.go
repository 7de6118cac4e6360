package server_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func readNodeKey(a *runningAgent) string {
	return testutil.Must(datadir.Load[struct{ Key string }](filepath.Join(a.dir, "node.json"))).Key
}

func getNATSURL(s *server.Server) string {
	return "nats://" + testutil.Must(
		identity.ParseAddress(strings.TrimPrefix(s.Context().Servers[0], "http://")),
	).AddPortOffset(1).String()
}

func TestNATSRequiresMatchingNodeKey(t *testing.T) {
	t.Parallel()
	s := startServer(t, server.Options{})
	a := newAdminClient(t, s.Context())
	key := readNodeKey(a.joinNode("n1"))
	a.joinNode("n2")
	for description, login := range map[string]nats.Option{
		"no credential":         nats.Name("anonymous"),
		"another node's key":    nats.UserInfo("n2", key),
		"an empty key":          nats.UserInfo("n1", ""),
		"an unknown name":       nats.UserInfo("n3", key),
		"a wildcard":            nats.UserInfo("*", key),
		"a join token":          nats.UserInfo("n3", a.createJoinToken("").Grant),
		"the admin's token":     nats.Token(s.Context().Token),
		"the server's own user": nats.UserInfo("+server", key),
	} {
		conn, err := nats.Connect(getNATSURL(s), login, nats.Timeout(testutil.Timeout))
		if !errors.Is(err, nats.ErrAuthorization) {
			conn.Close()
			t.Errorf("login with %s returned %v, expected an authorization error", description, err)
		}
	}
}

func TestNodeCredentialIsRestrictedToOwnSubjects(t *testing.T) {
	t.Parallel()
	s := startServer(t, server.Options{})
	a := newAdminClient(t, s.Context())
	self, otherPeer := router.NewPeer("n1"), router.NewPeer("n2")
	rejections := make(chan error, 100)
	node := testutil.Must(nats.Connect(getNATSURL(s), nats.UserInfo("n1",
		readNodeKey(a.joinNode("n1"))), nats.Timeout(testutil.Timeout),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { rejections <- err })))
	defer node.Close()
	assertRejected := func(description string) {
		t.Helper()
		select {
		case err := <-rejections:
			testutil.AssertError(t, err, description)
		case <-time.After(testutil.Timeout):
			t.Fatalf("%s was not rejected", description)
		}
	}
	journalSubject := strings.TrimSuffix(journal.Subjects, ">") + "records"

	for _, subject := range []string{
		">", router.Subjects, otherPeer.DownstreamSubject(), otherPeer.UpstreamSubject(), self.UpstreamSubject(),
		router.Local.DownstreamSubject(), journal.Subjects, "_INBOX.>",
		"$SYS.>",
	} {
		testutil.Must(node.SubscribeSync(subject))
		assertRejected(`Subscription to "` + subject)
	}
	for _, subject := range []string{
		otherPeer.UpstreamSubject(), otherPeer.DownstreamSubject(), self.DownstreamSubject(),
		router.Local.UpstreamSubject(), journalSubject, "_INBOX.x", "$SYS.REQ.SERVER.PING.CONNZ",
		"$JS.API.DIRECT.GET." + journal.StreamName, "$JS.API.STREAM.DELETE." + journal.StreamName,
	} {
		testutil.RequireNoError(t, node.PublishRequest(subject, self.DownstreamSubject(), nil))
		assertRejected(`Publish to "` + subject)
	}

	// The node also cannot make the server or NATS message tracing publish on its behalf.
	watcher := testutil.Must(s.Connect())
	defer watcher.Close()
	subscription := testutil.Must(watcher.SubscribeSync("elsewhere"))
	testutil.RequireNoError(t, watcher.FlushTimeout(testutil.Timeout))
	testutil.RequireNoError(t, node.PublishMsg(&nats.Msg{
		Subject: self.UpstreamSubject(), Header: nats.Header{"Nats-Trace-Dest": {"elsewhere"}},
	}))
	assertRejected("elsewhere")
	transport := testutil.Must(s.WaitForTerm(t.Context())).Transport
	_, initialCount := transport.GetMessageCounts()
	agentTransport := router.NewAgentTransport(t.Context(), self)
	testutil.RequireNoError(t, node.PublishRequest(self.UpstreamSubject(), "elsewhere", []byte("no pack")))
	// Serve returns when the test's context is cancelled.
	go agentTransport.Serve(t.Context(), func(options ...nats.Option) (*nats.Conn, error) { //nolint:errcheck
		return nats.Connect(getNATSURL(s),
			append(options, nats.UserInfo("n1", node.Opts.Password), nats.Timeout(testutil.Timeout))...)
	}, func() {
		agentTransport.Send([]messages.Envelope{
			messages.NewEnvelope(messages.ClientAddress(1), messages.Apps, &messages.Submit{}),
			messages.NewEnvelope(messages.ClientAddress(1), messages.NodeName("n1").Link(),
				&messages.Relabel{Partition: "secret"}),
		})
	}, func([]messages.Envelope) {})
	testutil.WaitUntil(t, "all three are rejected", func() bool {
		_, rejectedCount := transport.GetMessageCounts()
		return rejectedCount == initialCount+3
	})
	if partition := testutil.Must(a.Node(t.Context(), "n1")).Partition; partition == "secret" {
		t.Error("the node relabelled itself")
	}
	testutil.RequireNoError(t, watcher.FlushTimeout(testutil.Timeout))
	if count, _, _ := subscription.Pending(); count > 0 {
		t.Error("a message was published on the node's reply subject")
	}
}

func TestNodeRemovalRevokesCredentialPermanently(t *testing.T) {
	t.Parallel()
	options := server.Options{DataDir: t.TempDir(), Listen: getFreeAddress()}
	s := startServer(t, options)
	a := newAdminClient(t, s.Context())
	token := a.createJoinToken("")
	firstAgent := startAgent(t, agent.Options{Name: "n1", Join: token, Simulate: true})
	a.waitForNode("n1")
	login := nats.UserInfo("n1", readNodeKey(firstAgent))
	storedOwner := testutil.Must(nats.Connect(getNATSURL(s), login, nats.NoReconnect(), nats.Timeout(testutil.Timeout)))

	testutil.RequireNoError(t, a.RemoveNode(t.Context(), "n1"))
	testutil.AssertError(t, firstAgent.waitForExit(t), "the node was removed")
	testutil.WaitUntil(t, "the open connection is closed", storedOwner.IsClosed)

	testutil.RequireNoError(t, s.Close())
	s = startServer(t, options)
	testutil.AssertError(t,
		startAgent(t, agent.Options{DataDir: firstAgent.dir, Join: token, Simulate: true}).waitForExit(t), "new token")
	startAgent(t, agent.Options{DataDir: firstAgent.dir, Join: a.createJoinToken("2h"), Simulate: true})
	a.waitForNode("n1")
	if _, err := nats.Connect(getNATSURL(s), login, nats.Timeout(testutil.Timeout)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("the revoked key returned %v, expected an authorization error", err)
	}
}

func TestInvalidJoinTokensAreRejected(t *testing.T) {
	t.Parallel()
	a, otherAdmin := newAdminClient(t,
		startServer(t, server.Options{}).Context()), newAdminClient(t, startServer(t, server.Options{}).Context())
	expiredToken := a.createJoinToken("1ms")
	forgedToken := a.createJoinToken("")
	otherClusterToken := otherAdmin.createJoinToken("")
	forgedToken.Grant, otherClusterToken.Servers = otherClusterToken.Grant, forgedToken.Servers
	time.Sleep(2 * time.Millisecond)
	for expected, token := range map[string]*identity.JoinToken{
		"expired": expiredToken, "not issued by this cluster": forgedToken, "another cluster": otherClusterToken,
	} {
		testutil.AssertError(t, startAgent(t, agent.Options{Name: "n1", Join: token, Simulate: true}).waitForExit(t),
			expected)
	}
	testutil.AssertError(t, startAgent(t, agent.Options{Simulate: true}).waitForExit(t), "pass --join")
	if nodes := testutil.Must(a.Status(t.Context())).Nodes; len(nodes) > 0 {
		t.Errorf("the cluster has nodes %v, expected none", nodes)
	}

	_, err := a.CreateJoinToken(t.Context(), client.JoinTokenRequest{TTL: "never"})
	testutil.AssertError(t, err, "must expire")
	user := a.Context()
	user.Token = testutil.Must(a.CreateToken(t.Context(), client.TokenRequest{User: "alice"})).Secret
	_, err = newAdminClient(t, user).CreateJoinToken(t.Context(), client.JoinTokenRequest{})
	testutil.AssertError(t, err, "only an admin")
}

func TestAgentRestartsFromDataDirectory(t *testing.T) {
	t.Parallel()
	a := newAdminClient(t, startServer(t, server.Options{NodeTimeout: 6 * time.Second}).Context())
	description := &agent.Description{Rack: "r7", Amounts: map[messages.ResourceName]int64{"licence": 4}}
	firstAgent := startAgent(t, agent.Options{Name: "n1", Join: a.createJoinToken(""), Description: description,
		Simulate: true})
	a.waitForNode("n1")
	testutil.AssertError(t, startAgent(t, agent.Options{DataDir: firstAgent.dir}).waitForExit(t),
		"in use by another Heddle process")
	firstAgent.stop(t)
	testutil.AssertError(t, startAgent(t, agent.Options{DataDir: firstAgent.dir, Name: "n2"}).waitForExit(t),
		`belongs to node "n1"`)

	startAgent(t, agent.Options{DataDir: firstAgent.dir, Simulate: true, Version: "later"})
	testutil.WaitUntil(t, "the node has reconnected", func() bool {
		return testutil.Must(a.Node(t.Context(), "n1")).Version == "later"
	})
	if node := testutil.Must(a.Node(t.Context(), "n1")); node.Rack != "r7" || node.Capacity.Custom["licence"] != 4 {
		t.Errorf("the restarted node is %+v, expected rack r7 and 4 licences", node)
	}
}

func TestDuplicateAgentIsRejected(t *testing.T) {
	t.Parallel()
	a := newAdminClient(t, startServer(t, server.Options{}).Context())
	originalAgent := a.joinNode("n1")
	job := a.runTask(smallJob)

	copyDir := t.TempDir()
	testutil.RequireNoError(t, os.CopyFS(copyDir, os.DirFS(originalAgent.dir)))
	testutil.AssertError(t, startAgent(t, agent.Options{DataDir: copyDir, Simulate: true}).waitForExit(t),
		`another agent is running as node "n1"`)
	testutil.AssertError(t,
		startAgent(t, agent.Options{Name: "n1", Join: a.createJoinToken(""), Simulate: true}).waitForExit(t),
		`another agent is running as node "n1"`)

	a.runTask(smallJob)
	if task := a.getFirstTask(job); originalAgent.hasExited() || task.State != client.Running || task.Attempts != 1 {
		t.Errorf("the original agent's task is %+v, expected its first attempt to be running", task)
	}
}

func TestReinstalledNodeRejoinsWithSameName(t *testing.T) {
	t.Parallel()
	a := newAdminClient(t, startServer(t, server.Options{NodeTimeout: 6 * time.Second}).Context())
	oldAgent := a.joinNode("n1")
	job := a.runTask(client.Job{Resources: smallJob.Resources, OnLost: "fail"})
	initialCapacity := testutil.Must(a.Status(t.Context())).Capacity
	oldAgent.stop(t)

	startAgent(t, agent.Options{Name: "n1", Join: a.createJoinToken(""), Simulate: true})
	a.waitForTask(job, "it is lost", func(task client.Task) bool {
		return task.State == client.Failed && task.Cause == "lost"
	})
	a.waitForNode("n1")
	status := testutil.Must(a.Status(t.Context()))
	if len(status.Nodes) != 1 || status.Nodes["ready"] != 1 || status.Capacity.CPU != initialCapacity.CPU {
		t.Errorf("the cluster has %v with %v", status.Nodes, status.Capacity)
	}
	testutil.AssertError(t, startAgent(t, agent.Options{DataDir: oldAgent.dir, Simulate: true}).waitForExit(t),
		"revoked")
}

func TestSecretsHavePrivateFileModesAndAreNotLogged(t *testing.T) {
	t.Parallel()
	log, logOutput := newLog(t, "all", hclog.Trace)
	dir := t.TempDir()
	s := startServer(t, server.Options{DataDir: dir, Log: log})
	a := newAdminClient(t, s.Context())
	token := a.createJoinToken("")
	node := startAgent(t, agent.Options{Name: "n1", Join: token, Simulate: true, Log: log})
	a.waitForNode("n1")
	a.runTask(client.Job{Resources: smallJob.Resources, Env: map[string]string{"PASSWORD": "correct-horse"}})
	_, err := nats.Connect(getNATSURL(s), nats.UserInfo("n2", readNodeKey(node)), nats.Timeout(testutil.Timeout))
	testutil.AssertError(t, err, "Authorization")
	node.stop(t)
	testutil.RequireNoError(t, s.Close())

	for _, secret := range []string{
		s.Context().Token, token.Grant, token.Encode(), readNodeKey(node), "correct-horse", "PRIVATE KEY",
	} {
		if strings.Contains(logOutput.String(), secret) {
			t.Errorf("the log has %q", secret)
		}
	}
	for _, root := range []string{dir, node.dir} {
		testutil.RequireNoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			if mode := testutil.Must(entry.Info()).Mode(); mode&0o077 != 0 {
				t.Errorf("%s has mode %v", path, mode)
			}
			if root == dir && strings.Contains(string(testutil.Must(os.ReadFile(path))), readNodeKey(node)) {
				t.Errorf("%s has the node's key, and not just its hash", path)
			}
			return nil
		}))
	}
}
