package jobfile

import (
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// addSubscription adds one value of --notify. An empty value removes the earlier ones, and their recipients.
func addSubscription(job *client.Job, value string) error {
	if value == "" {
		job.Notify, job.MailTo = nil, nil
		return nil
	}
	// A value replaces an earlier one for the same channel, so that `heddle trigger update` can change the events.
	channel, _, _ := strings.Cut(value, ":")
	for index, earlierValue := range job.Notify {
		if earlierChannel, _, _ := strings.Cut(earlierValue, ":"); earlierChannel == channel {
			job.Notify[index] = value
			return nil
		}
	}
	job.Notify = append(job.Notify, value)
	return nil
}

// addRecipients adds the comma-separated addresses of one --mail-to. An empty value removes the earlier ones.
func addRecipients(job *client.Job, value string) error {
	if value == "" {
		job.MailTo = nil
		return nil
	}
	return newListSetter(func(j *client.Job) *[]string { return &j.MailTo })(job, value)
}
