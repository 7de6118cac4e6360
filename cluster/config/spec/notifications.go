package spec

import (
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// buildNotificationSettings returns the notification settings of job, or nil if it has none.
func buildNotificationSettings(job *client.Job) *messages.NotificationSettings {
	if len(job.Notify)+len(job.MailTo) == 0 {
		return nil
	}
	settings := &messages.NotificationSettings{Recipients: ConvertNames[messages.MailAddress](job.MailTo)}
	for _, subscriptionText := range job.Notify {
		settings.Subscriptions = append(settings.Subscriptions, messages.ParseSubscription(subscriptionText))
	}
	return settings
}

// ConvertNotificationSettings is the inverse of buildNotificationSettings.
func ConvertNotificationSettings(job *client.Job, settings *messages.NotificationSettings) {
	if settings == nil {
		return
	}
	job.MailTo = ConvertNames[string](settings.Recipients)
	for _, subscription := range settings.Subscriptions {
		job.Notify = append(job.Notify, subscription.Format())
	}
}
