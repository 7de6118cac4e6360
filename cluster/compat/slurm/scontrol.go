package slurm

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

func getScontrolOptions() optionSet {
	return optionSet{
		supported: `M|clusters|cluster= h|help o|oneliner usage V|version`,
		ignored:   `a|all d|details federation F|future hide local Q|quiet sibling v|verbose`,
		rejected:  `u|uid=`,
	}
}

func (call *invocation) runScontrol(ctx context.Context, args []string) error {
	settings, words, err := call.parseQueryOptions(getScontrolOptions(), args, "")
	if err != nil {
		return err
	}
	const supportedCommands = "show hold uhold release requeue requeuehold update ping version"
	if len(words) == 0 {
		return errors.New("interactive mode is not supported; pass one of: " + supportedCommands)
	}
	verb := matchKeyword(words[0], strings.Fields(supportedCommands)...)
	switch verb {
	case "":
		return fmt.Errorf("%.100q is not supported; expected one of: %s", words[0], supportedCommands)
	case "version":
		_, err := fmt.Fprintln(call.stdout, "slurm", slurmVersion)
		return err
	case "show":
		return call.showEntity(ctx, words[1:], settings.Has("oneliner"))
	}
	if err := call.connectClient(); err != nil {
		return err
	}
	switch verb {
	case "update":
		return call.updateEntity(ctx, words[1:])
	case "ping":
		status, err := call.client.Status(ctx)
		if err == nil {
			_, err = fmt.Fprintf(call.stdout, "Slurmctld(primary) at %s is UP\n", status.Leader)
		}
		return err
	}
	forEach := changeConcurrently
	if verb == "release" || verb == "requeue" {
		forEach = parallel.ForEachInOrder // A job may start at once, so it must not overtake an earlier argument.
	}
	return forEachJob(words[1:], forEach, func(reference syntax.JobReference) error {
		return call.controlJob(ctx, verb, reference)
	})
}

// forEachJob calls changeJob for each job in idLists, and continues after a failure.
func forEachJob(
	idLists []string, forEach func([]syntax.JobReference, func(syntax.JobReference) error) error,
	changeJob func(syntax.JobReference) error,
) error {
	references, err := syntax.ParseJobReferences(mapSlice(idLists, func(idList string) string {
		return strings.TrimPrefix(strings.ToLower(idList), "jobid=")
	})...)
	if err != nil {
		return err
	}
	if len(references) == 0 {
		return errors.New("no job id is specified")
	}
	return forEach(references, func(reference syntax.JobReference) error {
		err := changeJob(reference)
		if client.CodeOf(err) == client.CodeNotFound {
			err = fmt.Errorf("%w (%w)", errInvalidJobID, err)
		}
		if err != nil {
			return fmt.Errorf("job %s: %w", reference, err)
		}
		return nil
	})
}

var errWholeArrayOnly = errors.New("this change is not supported for single elements; name the whole array")

func (call *invocation) controlJob(ctx context.Context, verb string, reference syntax.JobReference) error {
	id := reference.Job.GetAppID()
	switch {
	case verb == "requeue":
		return call.requeueJob(ctx, reference, false)
	case reference.Indices != nil:
		return errWholeArrayOnly
	case verb == "release":
		return call.client.Release(ctx, id)
	case verb == "requeuehold":
		return call.requeueJob(ctx, reference, true)
	}
	return call.client.Hold(ctx, id)
}

// requeueJob restarts the running tasks of reference, and retries those that have ended unsuccessfully.
func (call *invocation) requeueJob(ctx context.Context, reference syntax.JobReference, shouldHold bool) error {
	detail, err := call.loadReferencedJob(ctx, reference)
	if err != nil {
		return err
	}
	if detail.Job.NoRequeue {
		return errors.New("requeueing is disabled for a job of srun, salloc or sbatch --no-requeue")
	}
	retry := client.RetryOptions{Tasks: syntax.FormatIndices(reference.Indices), Hold: shouldHold}
	if detail.State.Ended() {
		return call.client.RetryTasks(ctx, detail.ID, retry)
	}
	if shouldHold { // The hold precedes the requeue, so that the job cannot restart.
		if err := call.client.Hold(ctx, detail.ID); err != nil {
			return err
		}
	}
	err = call.client.Requeue(ctx, detail.ID, retry.Tasks)
	hasUnsuccessfulTasks := detail.Counts.Failed+detail.Counts.Cancelled > 0
	if isConflict := client.CodeOf(err) == client.CodeConflict; hasUnsuccessfulTasks && (err == nil || isConflict) {
		// A conflict means that no selected task has the state that the request needs, so one of the two may fail.
		retryErr := call.client.RetryTasks(ctx, detail.ID, retry)
		if isConflict || client.CodeOf(retryErr) != client.CodeConflict {
			err = retryErr
		}
	}
	if err != nil && shouldHold && !detail.Held {
		return errors.Join(err, call.client.Release(ctx, detail.ID))
	}
	return err
}
