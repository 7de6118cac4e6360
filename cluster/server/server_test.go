package server_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func assertStartFails(t *testing.T, options server.Options, expectedMessage string) {
	t.Helper()
	if options.Listen == "" {
		options.Listen = getFreeAddress()
	}
	s, err := server.Start(t.Context(), options)
	if err == nil {
		defer s.Close()
	}
	testutil.AssertError(t, err, expectedMessage)
}

// initCluster returns the options of three servers, and the admin's client context.
func initCluster(t *testing.T, ca string) ([]server.Options, client.Context) {
	return initServers(t, 3, ca)
}

func initServers(t *testing.T, count int, ca string) ([]server.Options, client.Context) {
	keys := t.TempDir()
	var addresses []string
	var serverOptions []server.Options
	for i := range count {
		addresses = append(addresses, getFreeAddress())
		serverOptions = append(serverOptions, server.Options{
			DataDir: t.TempDir(), Listen: addresses[i], ClusterFile: filepath.Join(keys, server.ClusterFileName),
		})
	}
	servers := testutil.Must(identity.ParseServers(addresses))
	testutil.RequireNoError(t, server.InitCluster(servers, ca, keys))
	testutil.AssertError(t, server.InitCluster(servers, "", keys), "exists")
	return serverOptions, testutil.Must(client.LoadContext(filepath.Join(keys, server.AdminFileName)))
}

func TestPortInUseFailsStartWithoutWritingFiles(t *testing.T) {
	t.Parallel()
	for offset, port := range []string{"HTTP", "agents", "routes"} {
		t.Run(port, func(t *testing.T) {
			t.Parallel()
			serverOptions, _ := initCluster(t, "")
			options := serverOptions[0]
			occupiedAddress := testutil.Must(identity.ParseAddress(options.Listen)).AddPortOffset(offset).String()
			defer testutil.Must(net.Listen("tcp", occupiedAddress)).Close()
			assertStartFails(t, options, occupiedAddress+" is already in use")
			if entries := testutil.Must(os.ReadDir(options.DataDir)); len(entries) > 0 {
				t.Errorf("the failed start created %v", entries)
			}
		})
	}
}

func TestDataDirectoryIsExclusiveToOneServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := startServer(t, server.Options{DataDir: dir})
	assertStartFails(t, server.Options{DataDir: dir}, fmt.Sprintf("in use by another Heddle process (pid %d)", os.Getpid()))
	testutil.RequireNoError(t, s.Close())

	serverOptions, _ := initCluster(t, "")
	assertStartFails(t, server.Options{
		DataDir: dir, Listen: serverOptions[0].Listen, ClusterFile: serverOptions[0].ClusterFile,
	}, "contains the data of a single server")
	testutil.RequireNoError(t, startServer(t, serverOptions[0]).Close())
	serverOptions[1].DataDir = serverOptions[0].DataDir
	assertStartFails(t, serverOptions[1], "contains the data of server 1 of 3")
	serverOptions[2].Listen = getFreeAddress()
	assertStartFails(t, serverOptions[2], "cannot identify this server")
	assertStartFails(t, server.Options{
		DataDir: t.TempDir(), ClusterFile: filepath.Join(dir, server.AdminFileName),
	}, "expected a cluster.json")
}

func TestJobsAndNodesSurviveNewTermAndRestart(t *testing.T) {
	t.Parallel()
	options := server.Options{DataDir: t.TempDir(), Listen: getFreeAddress()}
	s := startServer(t, options)
	a := newAdminClient(t, testutil.Must(client.LoadContext(filepath.Join(options.DataDir, server.AdminFileName))))
	a.joinNode("n1")
	job := a.runTask(smallJob)
	for _, interruptServer := range []func(){
		testutil.Must(s.WaitForTerm(t.Context())).Transport.Close,
		func() {
			testutil.RequireNoError(t, s.Close())
			startServer(t, options)
		},
	} {
		epoch := testutil.Must(a.Status(t.Context())).Epoch
		interruptServer()
		a.runTask(smallJob)
		task, now := a.getFirstTask(job), testutil.Must(a.Status(t.Context())).Epoch
		if task.State != client.Running || task.Attempts != 1 || now <= epoch {
			t.Errorf("from epoch %d to %d the task became %+v", epoch, now, task)
		}
	}
}

func TestThreeServersFailOverAndRecoverQuorum(t *testing.T) {
	if testing.Short() {
		t.Skip("elections take many seconds")
	}
	t.Parallel()
	serverOptions, context := initCluster(t, "")
	var servers []*server.Server
	for _, options := range serverOptions {
		servers = append(servers, startServer(t, options))
	}
	a := newAdminClient(t, context)
	newServerClient := func(index int) adminClient {
		singleServer := context
		singleServer.Servers = context.Servers[index : index+1]
		return newAdminClient(t, singleServer)
	}
	getLeaderIndex := func() int {
		address := testutil.Must(a.Status(t.Context())).Leader
		return slices.IndexFunc(serverOptions, func(o server.Options) bool { return o.Listen == address })
	}
	a.joinNode("n1")
	var jobs []client.AppID
	for index := range serverOptions {
		jobs = append(jobs, newServerClient(index).runTask(smallJob))
	}

	leaderIndex := getLeaderIndex()
	testutil.RequireNoError(t, servers[leaderIndex].Close())
	jobs = append(jobs, a.runTask(smallJob))

	nextIndex, minorityClient := (leaderIndex+1)%3, newServerClient((leaderIndex+2)%3)
	testutil.RequireNoError(t, servers[nextIndex].Close())
	minorityClient.Patience = time.Nanosecond
	testutil.WaitUntil(t, "the remaining server reports the loss of quorum", func() bool {
		_, err := minorityClient.Submit(t.Context(), client.Job{
			Command: []string{"true"}, Resources: smallJob.Resources, Key: "once",
		})
		return err != nil && strings.Contains(err.Error(), "no majority")
	})

	startServer(t, serverOptions[leaderIndex])
	jobs = append(jobs, a.runTask(smallJob))
	for _, job := range jobs {
		if task := a.getFirstTask(job); task.State != client.Running || task.Attempts != 1 {
			t.Errorf("the task of %v is now %+v", job, task)
		}
	}
}

// startNATS starts an external NATS server, with jetstream as additional JetStream settings.
func startNATS(t *testing.T, jetstream string) (url, monitoringPort, systemURL string) {
	dir := t.TempDir()
	path := filepath.Join(dir, "nats.conf")
	testutil.RequireNoError(t, os.WriteFile(path, fmt.Appendf(nil, `
		listen: "127.0.0.1:-1"
		http: "127.0.0.1:-1"
		jetstream { store_dir: %q, %s }
		accounts {
			HEDDLE { jetstream: enabled, users: [{user: heddle, password: hunter2}] }
			SYS { users: [{user: sys, password: hunter2}] }
		}
		system_account: SYS`, dir, jetstream), 0o600))
	options := testutil.Must(natsserver.ProcessConfigFile(path))
	options.NoSigs = true
	s := testutil.Must(natsserver.NewServer(options))
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(testutil.Timeout) {
		t.Fatal("NATS did not start")
	}
	return "nats://heddle:hunter2@" + s.Addr().String(), "http://" + s.MonitorAddr().String(), "nats://sys:hunter2@" + s.Addr().String()
}

func TestExternalNATSRequiresVerifiedSync(t *testing.T) {
	t.Parallel()
	url, port, system := startNATS(t, `sync_interval: "2m"`)
	_, otherPort, _ := startNATS(t, "sync_interval: always")
	for _, testCase := range []struct {
		broker.External
		expected string
	}{
		{broker.External{URL: url, Monitors: []string{port}}, "does not sync every write"},
		{broker.External{URL: url, Monitors: []string{system}}, "does not sync every write"},
		{broker.External{URL: url}, "cannot verify that"},
		{broker.External{URL: url, Monitors: []string{otherPort}}, "does not list every server"},
		{broker.External{URL: url, Monitors: []string{url}}, "belong to the system account"},
		{broker.External{URL: strings.Replace(url, "heddle", "nobody", 1)}, "cannot connect to --nats-url"},
		{broker.External{URL: url + "x"}, "cannot connect to --nats-url"},
	} {
		_, err := server.Start(t.Context(), server.Options{
			DataDir: t.TempDir(), Listen: getFreeAddress(), NATS: testCase.External,
		})
		testutil.AssertError(t, err, testCase.expected)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error shows the password: %v", err)
		}
	}
}

func TestAgentsAndClientsDiscoverReplacementServer(t *testing.T) {
	t.Parallel()
	url, port, _ := startNATS(t, "sync_interval: always")
	serverOptions, context := initCluster(t, "")
	serverOptions[0].NATS = broker.External{URL: url, Monitors: []string{port}}
	firstServer := startServer(t, serverOptions[0])
	a := newAdminClient(t, context)
	a.joinNode("n1")
	job, token := a.runTask(smallJob), a.createJoinToken("")
	testutil.RequireNoError(t, firstServer.Close())

	id := testutil.Must(identity.Load(serverOptions[0].ClusterFile))
	replacementOptions := server.Options{
		Listen: getFreeAddress(), ClusterFile: filepath.Join(t.TempDir(), server.ClusterFileName),
		NATS: serverOptions[0].NATS,
	}
	id.Servers[2] = replacementOptions.Listen
	testutil.RequireNoError(t, datadir.Save(replacementOptions.ClusterFile, id))
	testutil.Must(startServer(t, replacementOptions).WaitForTerm(t.Context()))
	startServer(t, serverOptions[0])

	a.waitForNode("n1")
	startAgent(t, agent.Options{Name: "n2", Join: token, Simulate: true})
	a.waitForNode("n2")
	if task := a.getFirstTask(job); task.State != client.Running || task.Attempts != 1 {
		t.Errorf("the task is now %+v", task)
	}
}

func TestServersFailOverOnExternalNATS(t *testing.T) {
	t.Parallel()
	url, port, _ := startNATS(t, "sync_interval: always")
	externalBroker := broker.External{URL: url, Monitors: []string{port}}
	serverOptions, context := initCluster(t, "")
	serverOptions[0].NATS, serverOptions[1].NATS = externalBroker, externalBroker
	firstServer := startServer(t, serverOptions[0])
	a := newAdminClient(t, context)
	a.joinNode("n1")
	job := a.runTask(smallJob)
	assertStartFails(t, server.Options{DataDir: t.TempDir(), NATS: externalBroker}, "another Heddle cluster")

	startServer(t, serverOptions[1])
	testutil.RequireNoError(t, firstServer.Close())
	a.runTask(smallJob)
	task, leader := a.getFirstTask(job), testutil.Must(a.Status(t.Context())).Leader
	if task.State != client.Running || task.Attempts != 1 || leader != serverOptions[1].Listen {
		t.Errorf("under %s the task is %+v", leader, task)
	}
}
