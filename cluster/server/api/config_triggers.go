package api

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/heddle-scheduler/heddle/actors/queue"
	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxListedTriggers bounds the number of triggers named in an error or in a plan's warnings.
const maxListedTriggers = 10

// admissionChecker evaluates triggers' runs against the admission rules of one configuration.
type admissionChecker struct {
	server    *Server
	admission queue.Admission
	nodes     []messages.NodeView
	// rejections caches the result for each encoded Submit, because most triggers have similar jobs.
	rejections map[string]error
}

func (s *Server) newAdmissionChecker(config *messages.Config, nodes []messages.NodeView) *admissionChecker {
	return &admissionChecker{server: s, admission: queue.NewAdmission(config), nodes: nodes, rejections: map[string]error{}}
}

// findRejection returns the admission error for the trigger's runs in partition, or nil.
func (c *admissionChecker) findRejection(
	ctx context.Context, view *messages.TriggerView, partition messages.Partition,
) (rejection, err error) {
	job := trigger.SelectAdmissionFields(&view.Spec.Job)
	job.Partition, job.Process.Command = partition, []string{"true"}
	key := string(messages.Encode(&messages.Submit{Caller: view.StoredIdentity, Spec: job}))
	if rejection, isCached := c.rejections[key]; isCached {
		return rejection, nil
	}
	owner, err := Ask[*messages.Caller](ctx, c.server, messages.UserTokenStore,
		&messages.ResolveIdentity{StoredIdentity: view.StoredIdentity})
	if err != nil {
		return nil, err
	}
	c.rejections[key] = c.admission.CheckJob(*owner, job)
	return c.rejections[key], nil
}

// findNewRejection returns the admission error that newChecker reports for view and oldChecker does not, or nil.
func findNewRejection(
	ctx context.Context, view *messages.TriggerView, oldChecker, newChecker *admissionChecker,
) (rejection, err error) {
	for _, partition := range trigger.ListPartitions(&view.Spec, newChecker.nodes) {
		oldRejection, previousErr := oldChecker.findRejection(ctx, view, partition)
		newRejection, nextErr := newChecker.findRejection(ctx, view, partition)
		if err := cmp.Or(previousErr, nextErr); err != nil {
			return nil, err
		}
		if newRejection != nil && (oldRejection == nil || isQueueClosed(oldRejection) && !isQueueClosed(newRejection)) {
			return newRejection, nil
		}
	}
	return nil, nil
}

func isQueueClosed(rejection error) bool { return HasCode(rejection, messages.CodeConflict) }

// affectedTriggers counts triggers, and describes the first maxListedTriggers of them.
type affectedTriggers struct {
	count        int
	descriptions []string
}

func (a *affectedTriggers) addTrigger(view *messages.TriggerView, rejection error) {
	a.count++
	if a.count <= maxListedTriggers {
		cause, _, _ := strings.Cut(rejection.Error(), "; ") // The remainder is advice for a submitter.
		a.descriptions = append(a.descriptions,
			fmt.Sprintf("trigger %q of %s: %s", view.Spec.Name.GetShortName(), view.Owner, cause))
	}
}

func (a *affectedTriggers) listDescriptions() []string {
	if a.count > maxListedTriggers {
		return append(a.descriptions, fmt.Sprintf("%d more triggers", a.count-maxListedTriggers))
	}
	return a.descriptions
}

// checkTriggers returns an error if newConfig would reject the runs of an active trigger. It returns
// warnings for paused triggers, and for triggers whose queue is closed in newConfig.
func (s *Server) checkTriggers(ctx context.Context, newConfig *messages.Config) (warnings []string, err error) {
	currentConfig, err := s.getCurrentConfig(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0), &messages.ListNodes{})
	if err != nil {
		return nil, err
	}
	oldChecker, newChecker := s.newAdmissionChecker(currentConfig, nodes.Nodes),
		s.newAdmissionChecker(newConfig, nodes.Nodes)
	var errorTriggers, warningTriggers, unnotifiedTriggers affectedTriggers
	err = s.VisitTriggers(ctx, messages.Caller{IsAdmin: true}, func(view *messages.TriggerView) error {
		isFinished := view.NextDueTime == 0 && view.OpenRunCount == 0 && !view.IsPaused
		if isFinished {
			return nil
		}
		if settings := view.Spec.Job.Notifications; currentConfig.CheckNotifications(settings, view.Owner) == nil {
			if rejection := newConfig.CheckNotifications(settings, view.Owner); rejection != nil {
				unnotifiedTriggers.addTrigger(view, rejection)
			}
		}
		rejection, err := findNewRejection(ctx, view, oldChecker, newChecker)
		switch {
		case rejection == nil:
		case view.IsPaused || isQueueClosed(rejection):
			warningTriggers.addTrigger(view, rejection)
		default:
			errorTriggers.addTrigger(view, rejection)
		}
		return err
	})
	for _, description := range warningTriggers.listDescriptions() {
		warnings = append(warnings, "this configuration rejects the runs of "+description)
	}
	for _, description := range unnotifiedTriggers.listDescriptions() {
		warnings = append(warnings, "this configuration cannot deliver the notifications of "+description)
	}
	if err == nil && errorTriggers.count > 0 {
		err = messages.Fail(messages.CodeConflict, "configuration not applied: it would reject the runs of %s; "+
			"first use `heddle trigger update`, `pause` or `delete`", strings.Join(errorTriggers.listDescriptions(),
			", and of "))
	}
	return warnings, err
}

// checkTriggerResumable returns an error if the current configuration would reject the paused trigger's job.
func (s *Server) checkTriggerResumable(ctx context.Context, caller *Caller, name messages.TriggerName) error {
	view, err := Ask[*messages.TriggerView](ctx, s, name.Address(), &messages.ShowTrigger{Caller: caller.Caller})
	if err != nil || !view.IsPaused {
		return err
	}
	config, err := s.getCurrentConfig(ctx)
	if err != nil {
		return err
	}
	rejection, err := s.newAdmissionChecker(config, nil).findRejection(ctx, view, view.Spec.Job.Partition)
	if rejection == nil || isQueueClosed(rejection) {
		return err
	}
	return messages.Fail(messages.CodeConflict,
		"trigger %q stays paused until `heddle trigger update` corrects its job: %v", name.GetShortName(), rejection)
}

// VisitTriggers calls visitTrigger with each trigger that caller may list, in order of name, until visitTrigger fails.
func (s *Server) VisitTriggers(
	ctx context.Context, caller messages.Caller, visitTrigger func(*messages.TriggerView) error,
) error {
	for query := (messages.ListTriggers{Caller: caller, Limit: client.MaxPage}); ; {
		page, err := Ask[*messages.TriggerList](ctx, s, messages.Triggers, &query)
		if err != nil {
			return err
		}
		for index := range page.Triggers {
			query.After = page.Triggers[index].Spec.Name
			if err := visitTrigger(&page.Triggers[index]); err != nil {
				return err
			}
		}
		if len(page.Triggers) < client.MaxPage {
			return nil
		}
	}
}
