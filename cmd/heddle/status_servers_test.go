package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestStatusListsServersDuringUpgrade(t *testing.T) {
	olderServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_ = json.NewEncoder(w).Encode(client.Error{Code: client.CodeNotFound, Message: "unknown route"})
	}))
	defer olderServer.Close()
	upgradedServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode([]client.ServerStatus{
			{Address: "head1:7460", Role: client.RoleActive, Version: client.UnknownVersion, CaughtUp: true},
			{Address: "head2:7460", Role: client.RoleStandby, Version: "v2"},
		})
	}))
	defer upgradedServer.Close()
	for expected, urls := range map[string][]string{
		"Server: head1:7460 active, version v1\nServer: head2:7460 unknown\n": {olderServer.URL},
		"Server: head1:7460 active, version v1\nServer: head2:7460 standby, version v2, not caught up\n" +
			"Warning: version mismatch between servers; upgrade all to one version\n": {olderServer.URL, upgradedServer.URL},
	} {
		c, err := client.New(client.Context{Servers: urls, Token: "token"})
		testutil.RequireNoError(t, err)
		defer c.Close()
		status, err := addServers(t.Context(), c,
			client.Status{Leader: "head1:7460", Version: "v1", Servers: []string{"head1:7460", "head2:7460"}})
		var output strings.Builder
		columns := tabwriter.NewWriter(&output, 0, 0, 1, ' ', 0)
		printServers(&table{columns}, status)
		columns.Flush()
		if actual := strings.ReplaceAll(output.String(), "  ", " "); err != nil || actual != expected {
			t.Errorf("error %v and output %q; expected %q", err, actual, expected)
		}
	}
}
