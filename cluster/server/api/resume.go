package api

import (
	"context"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *Server) addResumeRoutes() {
	summary := "Reactivate the jobs, triggers and nodes that a restore has suspended"
	Handle(s, Route{Pattern: "POST /v1/cluster/resume", Summary: summary, Access: Admins}, s.resumeCluster)
}

type resumeClusterInput struct{ Body *client.ResumeRequest }

func (s *Server) resumeCluster(ctx context.Context, caller *Caller, input *resumeClusterInput) (client.Resumption, error) {
	state, err := Ask[*messages.RestoreState](ctx, s, messages.Restore, &messages.GetRestoreState{IncludeSuspended: true})
	if err != nil {
		return client.Resumption{}, err
	}
	// state.Suspended lists the backup's entities. Omit those cancelled, deleted or removed after the restore.
	suspendedAddresses := make(map[messages.Address]bool, len(state.SuspendedActors))
	for _, address := range state.SuspendedActors {
		suspendedAddresses[address] = true
	}
	resumption := client.Resumption{Suspended: state.IsSuspended(), Restored: ConvertTime(state.RestoreTime)}
	resumption.Nodes, err = s.listSuspendedNodes(ctx, suspendedAddresses)
	if err != nil {
		return resumption, err
	}
	resumption.Jobs, err = s.listSuspendedJobs(ctx, suspendedAddresses, state.JobIDFloor)
	if err != nil {
		return resumption, err
	}
	resumption.Triggers, err = s.listSuspendedTriggers(ctx, caller)
	if err != nil {
		return resumption, err
	}
	if input.Body == nil || !input.Body.DryRun {
		_, err = s.SendCommand(ctx, messages.Restore, &messages.ResumeCluster{RequestingUser: caller.User})
	}
	return resumption, err
}

func (s *Server) listSuspendedNodes(
	ctx context.Context, suspendedAddresses map[messages.Address]bool,
) ([]string, error) {
	list, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0), &messages.ListNodes{})
	if err != nil {
		return nil, err
	}
	names := []string{}
	for i := range list.Nodes {
		if name := list.Nodes[i].Info.Name; suspendedAddresses[name.Link()] {
			names = append(names, string(name))
		}
	}
	return names, nil
}

func (s *Server) listSuspendedJobs(
	ctx context.Context, suspendedAddresses map[messages.Address]bool, idFloor messages.AppID,
) ([]client.App, error) {
	jobs := []client.App{}
	for beforeID := idFloor; beforeID != 0; {
		page, err := s.ListJobs(ctx, messages.ListApps{BeforeId: beforeID}, false)
		if err != nil {
			return nil, err
		}
		beforeID = 0
		for i := range page {
			beforeID = page[i].ID
			if suspendedAddresses[page[i].ID.Address()] {
				jobs = append(jobs, ConvertApp(&page[i]))
			}
		}
	}
	return jobs, nil
}

func (s *Server) listSuspendedTriggers(ctx context.Context, caller *Caller) ([]string, error) {
	list, err := Ask[*messages.TriggerList](ctx, s, messages.Triggers, &messages.ListTriggers{Caller: caller.Caller})
	if err != nil {
		return nil, err
	}
	names := []string{}
	for i := range list.Triggers {
		if view := &list.Triggers[i]; view.IsSuspended && !view.IsPaused {
			names = append(names, formatTriggerReference(view))
		}
	}
	return names, nil
}
