package server

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
)

const serverListPath = "/v1/servers"

func (t *Term) addServerListRoute() {
	route := api.Route{
		Pattern: "GET " + serverListPath, Summary: "List the servers, with their roles and versions", Access: api.Users,
	}
	api.Handle(t.API, route, func(ctx context.Context, _ *api.Caller, _ *api.NoInput) ([]client.ServerStatus, error) {
		return t.server.frontend.listServers(ctx, t.Journal.Leadership()), nil
	})
}

func (f *httpFrontend) listServers(ctx context.Context, leader journal.Leadership) []client.ServerStatus {
	s := f.server
	var servers []client.ServerStatus
	for i, p := range f.queryPeers(ctx, true) {
		status := client.ServerStatus{
			Address: p.address.String(), Role: client.RoleStandby, Version: p.getVersion(),
			YARNRPCAddress: p.yarnRPCAddress,
		}
		if !p.isReachable {
			status.Role = client.RoleUnreachable
		} else if status.Address == leader.Address {
			status.Role = client.RoleActive
		}
		if p.report != nil {
			status.CaughtUp = p.report.IsCaughtUp
		} else if p.knowsLeader {
			status.CaughtUp = !s.addresses.isClustered(s.options) || s.broker.IsReplicaCurrent(ctx, journal.StreamName,
				formatBrokerName(i))
		}
		servers = append(servers, status)
	}
	return servers
}

// substituteServerList replaces a 404 response with this standby's server list. The active server is upgraded last, so
// it may lack the route. It responds with 404 only if the token is valid.
func (f *httpFrontend) substituteServerList(response *http.Response, leader journal.Leadership) error {
	request := response.Request
	if response.StatusCode != http.StatusNotFound || request.Method != http.MethodGet || request.URL.Path != serverListPath {
		return nil
	}
	body, err := json.Marshal(f.listServers(request.Context(), leader))
	if err != nil {
		return err
	}
	response.Body.Close()
	response.StatusCode, response.Body = http.StatusOK, io.NopCloser(bytes.NewReader(body))
	response.Header = http.Header{"Content-Type": {"application/json"}}
	return nil
}
