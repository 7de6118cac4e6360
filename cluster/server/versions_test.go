package server_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestServersReportTheirRolesAndVersions(t *testing.T) {
	t.Parallel()
	serverOptions, context := initCluster(t, "")
	logger, log := newLog(t, "first", hclog.Warn)
	serverOptions[0].Log = logger
	serverOptions[0].Version, serverOptions[1].Version, serverOptions[2].Version = "v2", "v2", "v1"
	// Each server compares versions at startup, so servers[0] starts last.
	var servers [3]*server.Server
	for i := range slices.Backward(serverOptions) {
		servers[i] = startServer(t, serverOptions[i])
	}
	a := newAdminClient(t, context)
	expected := make([]client.ServerStatus, len(serverOptions))
	listsExpected := func() bool {
		leader := testutil.Must(a.Status(t.Context())).Leader
		for i := range expected {
			if expected[i].Role != client.RoleUnreachable {
				expected[i] = client.ServerStatus{
					Address: serverOptions[i].Listen, Role: client.RoleStandby, Version: serverOptions[i].Version,
					CaughtUp: true,
				}
			}
			if expected[i].Address == leader {
				expected[i].Role = client.RoleActive
			}
		}
		return slices.Equal(testutil.Must(a.Servers(t.Context())), expected)
	}
	testutil.WaitUntil(t, "all servers are listed as caught up", listsExpected)
	testutil.WaitUntil(t, "the mismatch is logged", func() bool {
		return strings.Contains(log.String(),
			"version mismatch between servers; upgrade all to one version: server="+serverOptions[2].Listen+" version=v1")
	})

	testutil.RequireNoError(t, servers[2].Close())
	expected[2] = client.ServerStatus{
		Address: serverOptions[2].Listen, Role: client.RoleUnreachable, Version: client.UnknownVersion,
	}
	testutil.WaitUntil(t, "the stopped server is listed as unreachable", listsExpected)
}

func TestExternalNATSRequiresVersion211(t *testing.T) {
	t.Parallel()
	url, monitor, _ := startNATS(t, "sync_interval: always")
	response := testutil.Must(http.Get(monitor + "/varz"))
	defer response.Body.Close()
	var settings map[string]json.RawMessage
	testutil.RequireNoError(t, json.NewDecoder(response.Body).Decode(&settings))
	for version, isAccepted := range map[string]bool{
		"2.10.27": false, "2.9.10": false, "2.11.0-RC.1": true, "3.0.0": true,
	} {
		settings["version"] = testutil.Must(json.Marshal(version))
		body := testutil.Must(json.Marshal(settings))
		mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
		conn, _, err := broker.External{URL: url, Monitors: []string{mock.URL}}.Connect(t.Context(), "cluster")
		conn.Close()
		mock.Close()
		if isAccepted {
			testutil.RequireNoError(t, err)
		} else {
			testutil.AssertError(t, err, `has version "`+version+`", and --nats-url needs 2.11 or later`)
		}
	}
}
