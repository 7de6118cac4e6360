package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

const killSignal syntax.SignalName = "KILL"

func getScancelOptions() optionSet {
	return optionSet{
		supported: `A|account= b|batch M|clusters|cluster= f|full help me n|name|jobname= w|nodelist= p|partition=
			q|qos= s|signal= t|states= usage u|user= v|verbose V|version wckey=`,
		ignored:  `ctld H|hurry Q|quiet`,
		rejected: `i|interactive R|reservation= sibling=`,
	}
}

func (call *invocation) runScancel(ctx context.Context, args []string) error {
	const variables = "account batch full interactive name partition qos STATE:states user wckey"
	settings, operands, err := call.parseQueryOptions(getScancelOptions(), args, variables)
	if err != nil {
		return err
	}
	reader := &valueReader{Settings: settings}
	signalName := cmp.Or(readValue(reader, "signal", syntax.ParseSignal), killSignal)
	references, err := syntax.ParseJobReferences(operands...)
	if err := cmp.Or(err, reader.err, checkNonEmptySelection(settings, operands)); err != nil {
		return err
	}
	hasFilter := settings.Has("me") || settings.Has(listScancelFilters()...)
	if len(references) == 0 && !hasFilter {
		return errors.New("no job identification provided")
	}
	if err := call.connectClient(); err != nil {
		return err
	}
	if hasFilter {
		references, err = call.selectLiveJobs(ctx, settings, references)
		if err != nil {
			return err
		}
	}
	sendSignal := func(reference syntax.JobReference) error {
		err := call.signalJob(ctx, settings, reference, signalName)
		// As in Slurm, cancelling a job that does not exist succeeds.
		isIgnorable := client.CodeOf(err) == client.CodeNotFound && signalName == killSignal && !settings.Has("verbose")
		if err != nil && !isIgnorable {
			//nolint:staticcheck // Tools match Slurm's text.
			return fmt.Errorf("Kill job error on job id %s: %w", reference, err)
		}
		return nil
	}
	return parallel.ForEach(groupByJob(references), func(group []syntax.JobReference) error {
		// One request cancels many elements of an array. If it fails, separate requests find the invalid ones.
		canMerge := len(group) > 1 && signalName == killSignal && !slices.ContainsFunc(group, isNotArrayElement)
		if canMerge && call.signalJob(ctx, settings, mergeReferences(group)[0], signalName) == nil {
			return nil
		}
		return parallel.ForEachInOrder(group, sendSignal)
	})
}

func isNotArrayElement(reference syntax.JobReference) bool {
	return reference.Indices == nil || reference.Step != ""
}

// listScancelFilters returns the filter options that have a value.
func listScancelFilters() []string {
	return []string{"account", "name", "nodelist", "partition", "qos", "states", "user", "wckey"}
}

// checkNonEmptySelection rejects an empty filter or job id, so that an unset shell variable does not select all jobs.
func checkNonEmptySelection(settings getopt.Settings, operands []string) error {
	isEmptyList := func(listText string) bool { return strings.Trim(listText, ", \t\n") == "" }
	for _, setting := range settings {
		if slices.Contains(listScancelFilters(), setting.Name) && isEmptyList(setting.Value) {
			return fmt.Errorf("--%s is empty; specify a value", setting.Name)
		}
	}
	if slices.ContainsFunc(operands, isEmptyList) {
		return errors.New("a job id is empty; specify one, or omit the argument")
	}
	return nil
}

// selectLiveJobs returns the live jobs that the filter options select, from references unless that is empty. Without
// references or --user, a caller who is not an admin selects only their own jobs.
func (call *invocation) selectLiveJobs(
	ctx context.Context, settings getopt.Settings, references []syntax.JobReference,
) ([]syntax.JobReference, error) {
	if slices.ContainsFunc(references, func(reference syntax.JobReference) bool { return reference.Step != "" }) {
		return nil, errors.New("a step id cannot be combined with a filter option")
	}
	status, err := call.client.Status(ctx)
	if err != nil {
		return nil, err
	}
	filter, err := call.buildJobFilter(ctx, settings, len(references) == 0 && !status.Admin)
	if err != nil {
		return nil, err
	}
	loader := call.newJobLoader(ctx)
	records, err := loader.loadRecords(references, filter.buildQuery())
	var selectedJobs []syntax.JobReference
	for _, record := range filter.selectRecords(records) {
		if !record.state.hasEnded() {
			selectedJobs = append(selectedJobs, syntax.JobReference{Job: record.id, Indices: record.indices})
		}
	}
	return mergeReferences(selectedJobs), cmp.Or(err, loader.err)
}

func (call *invocation) signalJob(
	ctx context.Context, settings getopt.Settings, reference syntax.JobReference, signalName syntax.SignalName,
) (err error) {
	id, taskList := reference.Job.GetAppID(), syntax.FormatIndices(reference.Indices)
	if reference.Indices != nil {
		if _, err := call.loadReferencedJob(ctx, reference); err != nil {
			return err
		}
	}
	request := client.SignalRequest{Signal: string(signalName), Tasks: taskList, Target: client.SignalSteps}
	switch {
	case reference.Step != "" && reference.Step != batchStepName:
		return call.signalStep(ctx, reference, signalName)
	case signalName == killSignal && taskList != "":
		_, err = call.client.CancelTasks(ctx, id, taskList)
		return err
	case signalName == killSignal:
		_, err = call.client.Cancel(ctx, id)
		return err
	case settings.Has("full"):
		request.Target = client.SignalAll
	case settings.Has("batch") || reference.Step == batchStepName:
		request.Target = client.SignalMain
	}
	return call.client.Signal(ctx, id, request)
}

// loadReferencedJob rejects an index in a job that is not an array, where it would denote one of the job's nodes.
func (call *invocation) loadReferencedJob(
	ctx context.Context, reference syntax.JobReference,
) (client.AppDetail, error) {
	detail, err := call.client.App(ctx, reference.Job.GetAppID())
	if err == nil && reference.Indices != nil && !isArray(&detail.App) {
		err = fmt.Errorf("job %s is not an array", reference.Job)
	}
	return detail, err
}

func (call *invocation) signalStep(
	ctx context.Context, reference syntax.JobReference, signalName syntax.SignalName,
) error {
	number, err := parseCount(reference.Step)
	if err != nil {
		return fmt.Errorf("invalid step id: %w", err)
	}
	a, err := call.loadAllocation(ctx, reference)
	if err != nil {
		return err
	}
	request := client.StepSignal{Signal: "SIG" + string(signalName)}
	for _, task := range a.tasks {
		for _, attempt := range task.Tries[max(0, len(task.Tries)-1):] {
			container := client.StepContainer{Node: attempt.Node, Container: attempt.Container}
			request.Containers = append(request.Containers, container)
		}
	}
	acks, err := call.client.SignalStep(ctx, reference.Job.GetAppID(), client.StepNumber(number), request)
	for _, ack := range acks {
		// A step need not run on every node of its job.
		if ack.Error != nil && ack.Error.Code != client.CodeNotFound {
			return ack.Error
		}
	}
	return err
}
