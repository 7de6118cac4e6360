package api

import (
	"cmp"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

func convertChunk(chunk *messages.OutputChunk) client.Chunk {
	rank := client.RankIndex(chunk.Rank)
	exit := chunk.ExitResult
	if exit == nil {
		return client.Chunk{Stderr: chunk.IsStderr, Data: chunk.Data, Dropped: chunk.DroppedBytes, Rank: rank}
	}
	return client.Chunk{Rank: rank, Exit: &client.RankExit{
		ExitCode: exit.ExitCode, Cause: client.Cause(exit.Cause.String()), Message: exit.Message,
		StdinBytes: exit.StdinBytes, HasAbortedMPI: exit.HasAbortedMPI,
	}}
}

// convertStepNumber returns the id of the step with number, or zero if number is nil.
func convertStepNumber(number *client.StepNumber) (messages.StepID, error) {
	switch {
	case number == nil:
		return 0, nil
	case *number < 0:
		return 0, messages.Invalid("step is %d; steps are numbered from 0", *number)
	}
	return messages.StepID(*number) + 1, nil
}

func parseStepContainer(app messages.AppID, location client.StepContainer) (messages.ContainerID, error) {
	containers, err := parseContainers(app, client.OutputRead{Node: location.Node, Container: location.Container})
	if err != nil {
		return messages.ContainerID{}, err
	}
	return containers[0], nil
}

// buildStepRequests returns one validated request for each target of launch.
func buildStepRequests(app messages.AppID, step messages.StepID, launch *client.StepLaunch) ([]nodeRequest, error) {
	env, envErr := spec.BuildEnv(launch.Env)
	template := messages.StartStep{
		Step: step, Command: launch.Command, Env: env, ReplaceEnv: launch.ReplaceEnv, Dir: launch.Dir,
		TruncateOutput: launch.TruncateOutput, Terminal: (*messages.WindowSize)(launch.Terminal),
		RequiresOutputDirectory: launch.RequireOutputDirectory,
	}
	for _, target := range launch.Targets {
		template.RankCount += int32(len(target.Ranks))
	}
	if err := cmp.Or(envErr, template.Check(), checkUniqueTargets(launch.Targets)); err != nil {
		return nil, err
	}
	if !launch.DisableMPI {
		template.PMIGroup = buildStepGroup(&template, launch.Targets)
	}
	requests := make([]nodeRequest, len(launch.Targets))
	for index, target := range launch.Targets {
		request := template
		var containerErr, rankErr error
		request.Container, containerErr = parseStepContainer(app, target.StepContainer)
		request.Ranks, rankErr = buildStepRanks(target.Ranks)
		if err := cmp.Or(containerErr, rankErr, request.CheckRanks()); err != nil {
			return nil, err
		}
		requests[index] = nodeRequest{messages.NodeName(target.Node), &request}
	}
	return requests, nil
}

// buildStepGroup returns the value of StartStep.PMIGroup. It ignores an invalid rank index, which CheckRanks rejects.
func buildStepGroup(request *messages.StartStep, targets []client.StepTarget) *messages.PMIGroup {
	if request.RankCount < 2 {
		return nil
	}
	nodes := make([]messages.NodeName, request.RankCount)
	for _, target := range targets {
		for _, rank := range target.Ranks {
			if rank.Index >= 0 && int(rank.Index) < len(nodes) {
				nodes[rank.Index] = messages.NodeName(target.Node)
			}
		}
	}
	return messages.NewPMIGroup(request.Step.GetPMIGroupID(), nodes)
}

func checkUniqueTargets(targets []client.StepTarget) error {
	seenContainers, seenRanks := map[string]bool{}, map[client.RankIndex]bool{}
	for _, target := range targets {
		if seenContainers[target.Container] {
			return messages.Invalid("container %.100q is in several targets; list its ranks in one", target.Container)
		}
		seenContainers[target.Container] = true
		for _, rank := range target.Ranks {
			if seenRanks[rank.Index] {
				return messages.Invalid("several ranks have the index %d; number the ranks from 0", rank.Index)
			}
			seenRanks[rank.Index] = true
		}
	}
	return nil
}

func buildStepRanks(ranks []client.IndexedRank) ([]messages.StepRank, error) {
	stepRanks := make([]messages.StepRank, len(ranks))
	for index, rank := range ranks {
		env, err := spec.BuildEnv(rank.Env)
		if err != nil {
			return nil, err
		}
		stepRanks[index] = messages.StepRank{
			Rank: messages.Rank(rank.Index), Env: env, AttachStdin: rank.AttachStdin,
			StdinPath: rank.StdinPath, StdoutPath: rank.StdoutPath, StderrPath: rank.StderrPath,
		}
	}
	return stepRanks, nil
}
