package crontab

import (
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// setRecipients handles an assignment to MAILTO. A value that cannot be used turns mail off, with a warning.
func (im *importer) setRecipients(addressList string) {
	im.recipients = nil
	var settings messages.NotificationSettings
	addresses := strings.Fields(strings.ReplaceAll(addressList, ",", " "))
	for _, address := range addresses {
		settings.Recipients = append(settings.Recipients, messages.MailAddress(address))
	}
	switch err := settings.Check(); {
	case len(addresses) == 0:
	case err != nil:
		im.addWarning("MAILTO has no effect: %v", err)
	case im.CanSendMail != nil && !im.CanSendMail():
		im.addWarning("MAILTO has no effect: the cluster has no mail channel; output is kept for `heddle logs`")
	default:
		im.recipients = addresses
	}
}

// addMail subscribes the current recipients to each run's output or, for a line with -n, only to its failures.
func (im *importer) addMail(job *client.Job, isOnFailureOnly bool) {
	if len(im.recipients) == 0 {
		return
	}
	kind := messages.EventOutput
	if isOnFailureOnly {
		kind = messages.EventFailed
	}
	subscription := messages.Subscription{Channel: messages.DefaultMailChannel, EventKinds: []messages.EventKind{kind}}
	job.Notify, job.MailTo = []string{subscription.Format()}, im.recipients
}
