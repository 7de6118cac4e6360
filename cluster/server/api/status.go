package api

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addStatusRoutes() {
	Handle(s, Route{Pattern: "GET /v1/status", Summary: "Describe the cluster", Access: Users}, s.getStatus)
	s.Mount(Route{Pattern: "GET /healthz", Access: Anyone}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ok")
	}))
	document := sync.OnceValues(func() ([]byte, error) { return json.Marshal(s.huma.OpenAPI()) })
	s.Mount(Route{
		Pattern: "GET /openapi.json", Access: Users,
	}, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		data, err := document()
		if err != nil {
			WriteError(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(data)
	}))
}

func (s *Server) getStatus(ctx context.Context, caller *Caller, _ *NoInput) (client.Status, error) {
	status := s.Status()
	status.Ready, status.User, status.Admin, status.Nodes = true, string(caller.User), caller.IsAdmin, map[string]int{}
	if err := s.Writable(); err != nil {
		status.Ready, status.Problem = false, err.Error()
		return status, nil
	}
	jobs, err := Ask[*messages.AppList](ctx, s, messages.Apps, &messages.ListApps{Limit: 1})
	if err != nil {
		return status, err
	}
	nodes, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0), &messages.ListNodes{})
	if err != nil {
		return status, err
	}
	restore, err := Ask[*messages.RestoreState](ctx, s, messages.Restore, &messages.GetRestoreState{})
	if err != nil {
		return status, err
	}
	status.Suspended = restore.IsSuspended()
	status.Jobs = client.Counts(jobs.Totals)
	CountNodes(&status, nodes.Nodes)
	return status, nil
}

// CountNodes sets the node counts, capacity and usage of status from nodes.
func CountNodes(status *client.Status, nodes []messages.NodeView) {
	var capacity, usedResources messages.Resources
	status.Nodes = map[string]int{}
	for i := range nodes {
		node := &nodes[i]
		status.Nodes[string(node.State)]++
		if node.State != messages.NodeLost {
			capacity, usedResources = capacity.Add(node.Info.Capacity), usedResources.Add(node.UsedResources)
		}
	}
	status.Capacity, status.Used = ConvertResources(capacity), ConvertResources(usedResources)
}
