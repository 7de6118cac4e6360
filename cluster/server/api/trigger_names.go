package api

import (
	"cmp"
	"context"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxListedOwners bounds the owners in the error for an ambiguous trigger name.
const maxListedOwners = 5

// splitTriggerReference splits [OWNER/]NAME. owner is empty if reference has none.
func splitTriggerReference(reference string) (owner messages.UserName, shortName messages.TriggerName, err error) {
	ownerText, nameText, hasOwner := strings.Cut(reference, "/")
	if !hasOwner {
		return "", messages.TriggerName(reference), messages.CheckName("trigger", reference)
	}
	err = cmp.Or(messages.CheckName("user", ownerText), messages.CheckName("trigger", nameText))
	return messages.UserName(ownerText), messages.TriggerName(nameText), err
}

// checkTriggerOwner rejects the OWNER of a reference if caller may not read that user's triggers. owner may be empty.
func checkTriggerOwner(caller *Caller, owner messages.UserName) error {
	if owner != "" && !caller.IsOwnerOrAdmin(owner) {
		return messages.Fail(messages.CodeForbidden, "only %s and admins may read or change that user's triggers", owner)
	}
	return nil
}

// triggerFilter is a query parameter that selects triggers by [OWNER/]NAME. A bare name matches every owner's trigger.
type triggerFilter struct {
	owner     messages.UserName
	shortName messages.TriggerName
}

// parseTriggerFilter returns the zero filter, which matches every event, if reference is empty.
func parseTriggerFilter(reference string) (filter triggerFilter, err error) {
	if reference != "" {
		filter.owner, filter.shortName, err = splitTriggerReference(reference)
	}
	return filter, err
}

func (f triggerFilter) matchesEvent(e *messages.Event) bool {
	return (f.shortName == "" || f.shortName == e.Trigger.GetShortName()) && (f.owner == "" || f.owner == e.Owner)
}

// formatTriggerReference returns OWNER/NAME if the trigger's cluster-wide name includes its owner, and otherwise NAME.
func formatTriggerReference(view *messages.TriggerView) string {
	if shortName := view.Spec.Name.GetShortName(); shortName != view.Spec.Name {
		return string(view.Owner) + "/" + string(shortName)
	}
	return string(view.Spec.Name)
}

// ResolveTrigger returns the cluster-wide name of the trigger that caller refers to as [OWNER/]NAME. A bare name is the
// caller's own trigger or, for an admin who has none, the only one of that name.
func (s *Server) ResolveTrigger(ctx context.Context, caller *Caller, reference string) (messages.TriggerName, error) {
	owner, shortName, err := splitTriggerReference(reference)
	if err != nil {
		return "", err
	}
	if err := checkTriggerOwner(caller, owner); err != nil {
		return "", err
	}
	query := &messages.ListTriggers{
		Caller: caller.Caller, Owner: cmp.Or(owner, caller.User), ShortName: shortName, Limit: maxListedOwners,
	}
	list, err := Ask[*messages.TriggerList](ctx, s, messages.Triggers, query)
	if err == nil && len(list.Triggers) == 0 && owner == "" && caller.IsAdmin {
		query.Owner = ""
		list, err = Ask[*messages.TriggerList](ctx, s, messages.Triggers, query)
	}
	switch {
	case err != nil:
		return "", err
	case len(list.Triggers) == 1:
		return list.Triggers[0].Spec.Name, nil
	case len(list.Triggers) > 1:
		references := mapSlice(list.Triggers, func(view *messages.TriggerView) string {
			return string(view.Owner) + "/" + string(shortName)
		})
		return "", messages.Fail(messages.CodeConflict, "several users have a trigger %q; use OWNER/NAME, such as %s",
			shortName, messages.FormatList(references))
	case owner != "":
		return "", messages.Fail(messages.CodeNotFound, "unknown trigger %q; `heddle trigger list` lists the triggers", reference)
	}
	return shortName, nil // The triggers' actors report that it is unknown, or another user's.
}

// TriggerPath is the path parameter of a route for one trigger. Other inputs embed it.
type TriggerPath struct {
	Name messages.TriggerName `path:"name" doc:"NAME, or OWNER%2FNAME for another user's trigger."`
}

func (p *TriggerPath) getTriggerPath() *TriggerPath { return p }

// withResolvedTrigger returns a handler that calls handle with the cluster-wide name in its input's TriggerPath.
func withResolvedTrigger[Input interface{ getTriggerPath() *TriggerPath }, Output any](
	s *Server, handle func(context.Context, *Caller, Input) (Output, error),
) func(context.Context, *Caller, Input) (Output, error) {
	return func(ctx context.Context, caller *Caller, input Input) (output Output, err error) {
		path := input.getTriggerPath()
		path.Name, err = s.ResolveTrigger(ctx, caller, string(path.Name))
		if err != nil {
			return output, err
		}
		return handle(ctx, caller, input)
	}
}
