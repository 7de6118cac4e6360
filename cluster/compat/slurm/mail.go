package slurm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/messages"
)

// parseMailTypes returns the union of the events of all --mail-type options, and the types that have no equivalent.
func parseMailTypes(settings getopt.Settings) (kinds []messages.EventKind, ignoredTypes []string, err error) {
	endKinds := []messages.EventKind{messages.EventSucceeded, messages.EventFailed, messages.EventCancelled}
	for _, setting := range settings {
		if setting.Name != "mail-type" {
			continue
		}
		for mailType := range strings.SplitSeq(strings.ToUpper(setting.Value), ",") {
			switch mailType {
			case "NONE":
				kinds, ignoredTypes = nil, nil
			case "BEGIN":
				kinds = append(kinds, messages.EventStarted)
			case "END":
				kinds = append(kinds, endKinds...)
			case "FAIL", "TIME_LIMIT":
				kinds = append(kinds, messages.EventFailed)
			case "INVALID_DEPEND":
				kinds = append(kinds, messages.EventCancelled)
			case "ALL":
				kinds = append(append(kinds, messages.EventStarted), endKinds...)
			case "REQUEUE", "STAGE_OUT", "ARRAY_TASKS", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50":
				ignoredTypes = append(ignoredTypes, mailType)
			default:
				return nil, nil, fmt.Errorf("invalid --mail-type specification: %q; use NONE, BEGIN, END, FAIL or ALL",
					mailType)
			}
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds), ignoredTypes, nil
}

// addMailNotifications converts --mail-type and --mail-user. On a cluster that cannot send mail the job still runs.
func (call *invocation) addMailNotifications(ctx context.Context, settings getopt.Settings, job *client.Job) error {
	kinds, ignoredTypes, err := parseMailTypes(settings)
	if len(ignoredTypes) > 0 {
		call.printWarningf("--mail-type=%s is ignored: Heddle has no such event", strings.Join(ignoredTypes, ","))
	}
	if len(kinds) == 0 {
		return err
	}
	hasMailChannel, err := call.client.HasMailChannel(ctx)
	if !hasMailChannel {
		if err == nil {
			call.printWarningf("--mail-type is ignored: the cluster has no mail channel")
		}
		return err
	}
	subscription := messages.Subscription{Channel: messages.DefaultMailChannel, EventKinds: kinds}
	job.Notify = []string{subscription.Format()}
	job.MailTo = strings.Fields(strings.ReplaceAll(settings.Get("mail-user"), ",", " "))
	return nil
}
