package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// clusterStatus is the output of `heddle status`. The Servers field replaces the addresses in client.Status.
type clusterStatus struct {
	client.Status
	Servers []client.ServerStatus `json:"servers"`
}

// addServers combines status with the state of each server. Older server versions may not report their state.
func addServers(ctx context.Context, c *client.Client, status client.Status) (clusterStatus, error) {
	servers, err := c.Servers(ctx)
	if client.CodeOf(err) == client.CodeNotFound {
		err = nil
		for _, address := range status.Servers {
			server := client.ServerStatus{Address: address, Role: client.RoleUnknown, Version: client.UnknownVersion}
			if address == status.Leader {
				server.Role, server.CaughtUp = client.RoleActive, true
			}
			servers = append(servers, server)
		}
	}
	for i := range servers {
		if servers[i].Address == status.Leader {
			servers[i].Version = status.Version
		}
	}
	return clusterStatus{Status: status, Servers: servers}, err
}

func printServers(t *table, status clusterStatus) {
	if len(status.Servers) < 2 {
		return
	}
	for _, server := range status.Servers {
		outputLine := fmt.Sprintf("%s %s", server.Address, server.Role)
		if hasResponded(server) {
			outputLine += ", version " + server.Version
		}
		if hasResponded(server) && !server.CaughtUp {
			outputLine += ", not caught up"
		}
		t.writeField("Server", outputLine)
	}
	hasDifferentVersion := func(server client.ServerStatus) bool { return hasResponded(server) && server.Version != status.Version }
	if slices.ContainsFunc(status.Servers, hasDifferentVersion) {
		t.writeField("Warning", "version mismatch between servers; upgrade all to one version")
	}
}

func hasResponded(server client.ServerStatus) bool {
	return server.Role == client.RoleActive || server.Role == client.RoleStandby
}
