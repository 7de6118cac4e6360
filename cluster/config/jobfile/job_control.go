package jobfile

import (
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func setArray(job *client.Job, value string) error {
	array, err := messages.ParseIndexList(value)
	if err != nil {
		return err
	}
	if job.Array != "" {
		job.Tasks = 0 // A stored job has the task count of its previous array.
	}
	job.Array = array.String()
	return nil
}

func setBegin(job *client.Job, value string) (err error) {
	job.Begin, err = ParseStartTime(value)
	return err
}
