package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxConcurrentUpdates limits the concurrent trigger updates of one set. Concurrent updates share a journal commit.
const maxConcurrentUpdates = 256

// TriggerOwners accepts admins and the owner of the trigger in the path.
var TriggerOwners = AllowUsersIf("the trigger's owner and admins", func(s *Server, r *http.Request, caller *Caller) error {
	reference := r.PathValue("name")
	if _, _, err := splitTriggerReference(reference); err != nil || caller.IsAdmin {
		return err
	}
	name, err := s.ResolveTrigger(r.Context(), caller, reference)
	if err == nil {
		_, err = s.GetTrigger(r.Context(), caller, name)
	}
	return err
})

func (s *Server) addTriggerRoutes() {
	Handle(s, Route{
		Pattern: "GET /v1/triggers", Summary: "List your triggers, or as an admin all, in order of name", Access: Users,
	}, s.listTriggers)
	Handle(s, Route{
		Pattern: "POST /v1/triggers", Summary: "Create a trigger", Access: Users, MaxBody: defaultMaxBodyBytes,
	}, s.createTrigger)
	Handle(s, Route{
		Pattern: "POST /v1/triggers/apply", Summary: "Create, update and prune a set of triggers", Access: Users,
		MaxBody: messages.MaxRequestBytes,
	}, s.applyTriggers)
	Handle(s, Route{
		Pattern: "GET /v1/triggers/{name}", Summary: "Describe a trigger", Access: TriggerOwners,
	}, withResolvedTrigger(s, s.showTrigger))
	Handle(s, Route{
		Pattern: "PUT /v1/triggers/{name}", Summary: "Replace a trigger's settings", Access: TriggerOwners,
		MaxBody: defaultMaxBodyBytes,
	}, withResolvedTrigger(s, s.updateTrigger))
	Handle(s, Route{
		Pattern: "DELETE /v1/triggers/{name}", Summary: "Delete a trigger and its history", Access: TriggerOwners,
	}, withResolvedTrigger(s, s.deleteTrigger))
	Handle(s, Route{
		Pattern: "GET /v1/triggers/{name}/history", Summary: "List a trigger's runs, oldest first",
		Access: TriggerOwners,
	}, withResolvedTrigger(s, s.listTriggerRuns))
	Handle(s, Route{
		Pattern: "POST /v1/triggers/{name}/pause", Summary: "Make a trigger skip its due times", Access: TriggerOwners,
	}, withResolvedTrigger(s, s.newSetPausedHandler(true)))
	Handle(s, Route{
		Pattern: "POST /v1/triggers/{name}/resume", Summary: "Resume a paused trigger", Access: TriggerOwners,
	}, withResolvedTrigger(s, s.newSetPausedHandler(false)))
	Handle(s, Route{
		Pattern: "POST /v1/triggers/{name}/fire", Summary: "Start a run now", Access: TriggerOwners,
	}, withResolvedTrigger(s, s.fireTrigger))
}

// Idempotency is embedded in the input of a route whose retries must be deduplicated.
type Idempotency struct {
	RequestID string `query:"request_id" maxLength:"100" doc:"An idempotency key. A retry with the same key has no further effect."`
}

func (o Idempotency) getRequestKey(caller *Caller) string {
	return fmt.Sprint(caller.User, "/", cmp.Or(o.RequestID, rand.Text()))
}

// GetTrigger returns the status of a trigger that caller may read. name is the result of ResolveTrigger.
func (s *Server) GetTrigger(ctx context.Context, caller *Caller, name messages.TriggerName) (client.TriggerStatus, error) {
	view, err := Ask[*messages.TriggerView](ctx, s, name.Address(), &messages.ShowTrigger{Caller: caller.Caller})
	if err != nil {
		return client.TriggerStatus{}, err
	}
	return ConvertTrigger(view), nil
}

func (s *Server) showTrigger(ctx context.Context, caller *Caller, input *TriggerPath) (client.TriggerStatus, error) {
	return s.GetTrigger(ctx, caller, input.Name)
}

type triggersInput struct {
	Owner       messages.UserName    `query:"owner"`
	Search      string               `query:"search" maxLength:"200" doc:"A case-insensitive substring of the name."`
	OwnerSearch string               `query:"owner_search" maxLength:"200" doc:"A case-insensitive substring of the owner."`
	AfterName   messages.TriggerName `query:"after" doc:"The next field of the previous page."`
	Paging
}

func (s *Server) listTriggers(
	ctx context.Context, caller *Caller, input *triggersInput,
) (page client.TriggerPage, err error) {
	query := &messages.ListTriggers{
		Caller: caller.Caller, Owner: input.Owner, Search: input.Search, After: input.AfterName, Limit: input.Limit + 1,
		OwnerSearch: input.OwnerSearch,
	}
	list, err := Ask[*messages.TriggerList](ctx, s, messages.Triggers, query)
	if err != nil {
		return page, err
	}
	page.Triggers = mapSlice(list.Triggers, ConvertTrigger)
	if len(page.Triggers) > int(input.Limit) {
		page.Triggers, page.Next = page.Triggers[:input.Limit], string(list.Triggers[input.Limit-1].Spec.Name)
	}
	return page, nil
}

// draftBuilder builds and validates the trigger drafts of one request.
type draftBuilder struct {
	*Server
	caller *Caller
	// admittedSubmissions caches the encoded submissions that passed admission; most jobs of a set are similar.
	admittedSubmissions map[string]bool
	owners              map[string]messages.Caller
	// isDryRun is set if the drafts are not stored, in which case their uploads need not exist.
	isDryRun bool
}

func (s *Server) newDraftBuilder(caller *Caller) *draftBuilder {
	return &draftBuilder{
		Server: s, caller: caller, admittedSubmissions: map[string]bool{}, owners: map[string]messages.Caller{},
	}
}

// buildDraft rejects a trigger whose job would be rejected at each due time, for example for an unknown queue.
func (d *draftBuilder) buildDraft(ctx context.Context, trigger *client.Trigger) (messages.TriggerDraft, error) {
	draft, err := spec.BuildTriggerDraft(trigger)
	if err != nil {
		return draft, err
	}
	job, ownerName := draft.Spec.Job, trigger.Job.As
	owner, isCached := d.owners[ownerName]
	if !isCached {
		owner, err = d.AssignOwner(d.caller, ownerName, &job)
		if err != nil {
			return draft, err
		}
		d.owners[ownerName] = owner
	}
	if ownerName != "" {
		draft.Owner = owner
	}
	if err := d.checkAdmission(ctx, owner, job); err != nil || d.isDryRun {
		return draft, err
	}
	return draft, d.RetainUploads(ctx, owner.User, 0, job.Process.Uploads)
}

// checkAdmission returns an error if the queue permanently rejects job when owner submits it.
func (d *draftBuilder) checkAdmission(ctx context.Context, owner messages.Caller, job messages.JobSpec) error {
	job.Name, job.RequestedTaskCount, job.Commands = "", job.TaskCount(), nil
	job.Process = messages.Process{
		Command: []string{"true"}, Timeout: job.Process.Timeout, User: owner.User, IsAdmin: d.caller.IsAdmin,
	}
	dryRun := &messages.Submit{Caller: owner, RequestingUser: d.caller.User, Spec: job, DryRun: true}
	if kind := string(messages.Encode(dryRun)); !d.admittedSubmissions[kind] {
		// A queue that is closed or full now may accept the job at its due time.
		_, err := Ask[*messages.Submitted](ctx, d.Server, messages.Queues, dryRun)
		if err != nil && !HasCode(err, messages.CodeConflict) && !HasCode(err, messages.CodeLimit) {
			return err
		}
		d.admittedSubmissions[kind] = true
	}
	return nil
}

type createTriggerInput struct {
	Idempotency
	Body client.Trigger
}

func (s *Server) createTrigger(
	ctx context.Context, caller *Caller, input *createTriggerInput,
) (client.TriggerStatus, error) {
	s.admissionLock.RLock()
	defer s.admissionLock.RUnlock()
	draft, err := s.newDraftBuilder(caller).buildDraft(ctx, &input.Body)
	if err != nil {
		return client.TriggerStatus{}, err
	}
	request := &messages.AddTriggers{
		Caller: caller.Caller, IdempotencyKey: input.getRequestKey(caller), Drafts: []messages.TriggerDraft{draft},
	}
	response, err := Ask[*messages.TriggersAdded](ctx, s, messages.Triggers, request)
	if err != nil {
		return client.TriggerStatus{}, err
	}
	return s.GetTrigger(ctx, caller, response.DraftNames[0])
}

type updateTriggerInput struct {
	TriggerPath
	Revision int64 `query:"revision" doc:"Reject the update unless this is the trigger's current revision."`
	Body     client.Trigger
}

func (s *Server) updateTrigger(
	ctx context.Context, caller *Caller, input *updateTriggerInput,
) (client.TriggerStatus, error) {
	s.admissionLock.RLock()
	defer s.admissionLock.RUnlock()
	previousStatus, err := s.GetTrigger(ctx, caller, input.Name)
	if err != nil {
		return previousStatus, err
	}
	input.Body.Name = cmp.Or(strings.TrimPrefix(input.Body.Name, previousStatus.Owner+"/"), previousStatus.Name)
	if input.Body.Name != previousStatus.Name {
		return previousStatus, messages.Invalid("trigger %q cannot be renamed to %.200q; create a new trigger, "+
			"and delete %[1]q", previousStatus.Name, input.Body.Name)
	}
	input.Body.Job.As = cmp.Or(input.Body.Job.As, previousStatus.Owner)
	draft, err := s.newDraftBuilder(caller).buildDraft(ctx, &input.Body)
	if err != nil {
		return previousStatus, err
	}
	// Only the triggers' parent actor can check the new settings against the limit on the total size of all triggers.
	checkRequest := &messages.AddTriggers{
		Caller: caller.Caller, Drafts: []messages.TriggerDraft{draft}, MayExist: true, DryRun: true,
	}
	if _, err := Ask[*messages.TriggersAdded](ctx, s, messages.Triggers, checkRequest); err != nil {
		return previousStatus, err
	}
	update := &messages.UpdateTrigger{Caller: caller.Caller, Draft: draft, Revision: input.Revision}
	if _, err := Ask[*messages.TriggerUpdated](ctx, s, input.Name.Address(), update); err != nil {
		return previousStatus, err
	}
	return s.GetTrigger(ctx, caller, input.Name)
}

type applyTriggersInput struct {
	Idempotency
	Body client.TriggerSet
}

func (s *Server) applyTriggers(
	ctx context.Context, caller *Caller, input *applyTriggersInput,
) ([]client.TriggerChange, error) {
	s.admissionLock.RLock()
	defer s.admissionLock.RUnlock()
	request, err := s.newDraftBuilder(caller).buildSetRequest(ctx, &input.Body)
	if err != nil {
		return nil, err
	}
	request.IdempotencyKey = input.getRequestKey(caller)
	addResponse, err := Ask[*messages.TriggersAdded](ctx, s, messages.Triggers, request)
	if err != nil {
		return nil, err
	}
	slices.Sort(addResponse.ExistingNames)
	changes := make([]client.TriggerChange, len(request.Drafts))
	var group errgroup.Group
	group.SetLimit(maxConcurrentUpdates)
	for i, draft := range request.Drafts {
		changes[i] = client.TriggerChange{Name: string(draft.Spec.Name), Action: "created"}
		name := addResponse.DraftNames[i]
		if _, exists := slices.BinarySearch(addResponse.ExistingNames, name); !exists {
			continue
		}
		group.Go(func() error {
			update := &messages.UpdateTrigger{Caller: caller.Caller, Draft: draft, DryRun: request.DryRun}
			updateResponse, err := Ask[*messages.TriggerUpdated](ctx, s, name.Address(), update)
			changes[i].Action = "unchanged"
			if err == nil && updateResponse.HasChanged {
				changes[i].Action = "updated"
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("the trigger set was partially applied: %w; apply it again", err)
	}
	for _, name := range addResponse.OtherMemberNames {
		changes = append(changes, client.TriggerChange{Name: string(name.GetShortName()), Action: "deleted"})
		if request.DryRun {
			continue
		}
		group.Go(func() error {
			_, err := s.SendCommand(ctx, name.Address(), &messages.DeleteTrigger{Caller: caller.Caller})
			if !HasCode(err, messages.CodeNotFound) {
				return err
			}
			return nil
		})
	}
	return changes, group.Wait()
}

func (d *draftBuilder) buildSetRequest(ctx context.Context, set *client.TriggerSet) (*messages.AddTriggers, error) {
	request := &messages.AddTriggers{Caller: d.caller.Caller, MayExist: true, DryRun: set.DryRun}
	d.isDryRun = set.DryRun
	var name string
	switch {
	case len(set.Triggers) > spec.MaxTriggerSetSize:
		return nil, messages.Invalid("the set has %d triggers; split it into sets of at most %d", len(set.Triggers),
			spec.MaxTriggerSetSize)
	case set.Name != "":
		name = fmt.Sprint(d.caller.User, "/", set.Name)
	case set.Prune:
		return nil, messages.Invalid("prune requires a named trigger set; set its name")
	}
	if set.Prune {
		request.SetName = name
	}
	for i := range set.Triggers {
		draft, err := d.buildDraft(ctx, &set.Triggers[i])
		if err != nil {
			return nil, fmt.Errorf("trigger %.200q: %w", set.Triggers[i].Name, err)
		}
		draft.Spec.SetName = name
		request.Drafts = append(request.Drafts, draft)
	}
	return request, messages.CheckText("name of the set", set.Name)
}

func (s *Server) deleteTrigger(ctx context.Context, caller *Caller, input *TriggerPath) (Done, error) {
	_, err := AskOnce[*messages.Done](ctx, s, input.Name.Address(), &messages.DeleteTrigger{Caller: caller.Caller})
	return Done{}, err
}

func (s *Server) newSetPausedHandler(isPaused bool) func(context.Context, *Caller, *TriggerPath) (Done, error) {
	return func(ctx context.Context, caller *Caller, input *TriggerPath) (Done, error) {
		if !isPaused {
			s.admissionLock.RLock()
			defer s.admissionLock.RUnlock()
			if err := s.checkTriggerResumable(ctx, caller, input.Name); err != nil {
				return Done{}, err
			}
		}
		return s.SendCommand(ctx, input.Name.Address(), &messages.PauseTrigger{Caller: caller.Caller, IsPaused: isPaused})
	}
}

type triggerHistoryInput struct {
	TriggerPath
	NewestCount int32 `query:"last" minimum:"0" doc:"Return only this number of the newest runs."`
}

func (s *Server) listTriggerRuns(ctx context.Context, caller *Caller, input *triggerHistoryInput) ([]client.Run, error) {
	list, err := Ask[*messages.RunList](ctx, s, input.Name.Address(),
		&messages.ListRuns{Caller: caller.Caller, Limit: input.NewestCount})
	if err != nil {
		return nil, err
	}
	return mapSlice(list.Runs, ConvertRun), nil
}

type fireTriggerInput struct {
	TriggerPath
	Idempotency
}

// fireTrigger repeats its idempotent request until each run has a job ID.
func (s *Server) fireTrigger(ctx context.Context, caller *Caller, input *fireTriggerInput) ([]client.Run, error) {
	if !caller.IsAdmin {
		// The run may use the groups of another token of its owner, so check the caller's token too.
		view, err := Ask[*messages.TriggerView](ctx, s, input.Name.Address(), &messages.ShowTrigger{Caller: caller.Caller})
		if err == nil {
			err = s.newDraftBuilder(caller).checkAdmission(ctx, caller.Caller, view.Spec.Job)
		}
		if HasCode(err, messages.CodeForbidden) {
			return nil, err
		}
	}
	request := &messages.FireTrigger{Caller: caller.Caller, IdempotencyKey: input.getRequestKey(caller)}
	for delay := 2 * time.Millisecond; ; delay *= 2 {
		list, err := Ask[*messages.RunList](ctx, s, input.Name.Address(), request)
		if err != nil {
			return nil, err
		}
		isSubmitting := slices.ContainsFunc(list.Runs, func(run messages.Run) bool {
			return run.Stage == messages.StageSubmitting
		})
		if delay > askTimeout/4 || !isSubmitting {
			return mapSlice(list.Runs, ConvertRun), nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(delay):
		}
	}
}
