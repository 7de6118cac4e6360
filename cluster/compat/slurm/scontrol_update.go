package slurm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

// updateEntity implements scontrol update, whose words have the form KEY=VALUE.
func (call *invocation) updateEntity(ctx context.Context, words []string) error {
	if len(words) > 1 && matchKeyword(words[0], "jobid") != "" {
		words = slices.Concat([]string{"jobid=" + words[1]}, words[2:])
	}
	var changes getopt.Settings
	for _, word := range words {
		key, value, hasValue := strings.Cut(word, "=")
		if strings.HasSuffix(key, "+") || strings.HasSuffix(key, "-") {
			key, value = key[:len(key)-1], key[len(key)-1:]+value
		}
		name := matchKeyword(key, "jobid", "nodename", "timelimit", "priority", "nice", "account", "state", "reason")
		if name == "" || !hasValue {
			return fmt.Errorf("update of %.100q is not supported; a job has TimeLimit, Priority, Nice and Account, "+
				"and a node has State", key)
		}
		changes = append(changes, getopt.Setting{Name: name, Value: value})
	}
	isJobChange := changes.Has("timelimit", "priority", "nice", "account")
	switch {
	case changes.Has("jobid") && isJobChange && !changes.Has("nodename", "state", "reason"):
		return forEachJob([]string{changes.Get("jobid")}, changeConcurrently, func(reference syntax.JobReference) error {
			return call.updateJob(ctx, reference, changes)
		})
	case changes.Has("nodename") && changes.Has("state") && !isJobChange:
		return call.updateNodes(ctx, changes)
	}
	return errors.New("update requires JobId=ID with TimeLimit, Priority, Nice or Account; or NodeName=LIST with State")
}

func (call *invocation) updateJob(ctx context.Context, reference syntax.JobReference, changes getopt.Settings) error {
	if reference.Indices != nil {
		return errWholeArrayOnly
	}
	id := reference.Job.GetAppID()
	reader := &valueReader{Settings: changes}
	priority := readValue(reader, "priority", parsePriority) - readValue(reader, "nice", parseNice)
	timeLimit := readValue(reader, "timelimit", func(limitText string) (time.Duration, error) {
		return call.resolveTimeLimit(ctx, id, limitText)
	})
	err := reader.err
	if err == nil && changes.Has("account") {
		err = call.client.Move(ctx, id, changes.Get("account"))
	}
	if err == nil && changes.Has("timelimit") {
		err = call.client.SetTimeout(ctx, id, convertTimeLimit(timeLimit))
	}
	if err == nil && changes.Has("priority", "nice") {
		err = call.client.SetPriority(ctx, id, priority)
	}
	return err
}

// resolveTimeLimit parses a time limit. With a sign, it is relative to the current limit of job id.
func (call *invocation) resolveTimeLimit(ctx context.Context, id client.AppID, limitText string) (time.Duration, error) {
	magnitudeText := strings.TrimLeft(limitText, "+-")
	magnitude, err := syntax.ParseTimeLimit(magnitudeText)
	if err != nil || magnitudeText == limitText {
		return magnitude, err
	}
	detail, err := call.client.App(ctx, id)
	if err != nil {
		return 0, err
	}
	currentLimit := (&jobRecord{app: &detail.App}).getTimeLimit()
	if currentLimit == syntax.Unlimited || magnitude == syntax.Unlimited {
		return 0, errors.New("a relative change requires a finite time limit and a nonzero difference")
	}
	if limitText[0] == '+' {
		return currentLimit + magnitude, nil
	}
	if magnitude >= currentLimit {
		return 0, fmt.Errorf("the decrease is not less than the time limit of %s", syntax.FormatDuration(currentLimit))
	}
	return currentLimit - magnitude, nil
}

func (call *invocation) updateNodes(ctx context.Context, changes getopt.Settings) error {
	reader := &valueReader{Settings: changes}
	nodes := readValue(reader, "nodename", hostlist.ExpandHosts)
	state := readValue(reader, "state", newChoiceParser("drain", "resume", "undrain", "idle"))
	if reader.err != nil {
		return reader.err
	}
	return parallel.ForEach(nodes, func(node string) error {
		if state == "drain" {
			return call.client.DrainWithReason(ctx, node, client.Never, changes.Get("reason"))
		}
		return call.client.Resume(ctx, node)
	})
}
