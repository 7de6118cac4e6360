package spec

import (
	"cmp"
	"fmt"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// addJobControl sets the fields of spec that determine which tasks exist and when they may start.
func addJobControl(spec *messages.JobSpec, job *client.Job) error {
	spec.IsHeld, spec.BeginTime = job.Hold, messages.TimeOf(job.Begin)
	spec.IsExclusive, spec.IsRequeueDisabled, spec.IsSingleton = job.Exclusive, job.NoRequeue, job.Singleton
	if job.Reservation != "" {
		spec.AdvanceReservation = &messages.AdvanceReservationKey{Name: messages.ReservationName(job.Reservation)}
	}
	if job.Array != "" {
		array, err := messages.ParseIndexList(job.Array)
		if err != nil {
			return fmt.Errorf("--array: %w", err)
		}
		spec.Array, spec.RequestedTaskCount = array, cmp.Or(job.Tasks, int32(array.Count()))
	}
	for _, group := range []struct {
		ids        []client.AppID
		dependency messages.Dependency
	}{
		{job.After, messages.Dependency{}},
		{job.AfterAny, messages.Dependency{AcceptsAnyOutcome: true}},
		{job.AfterFailure, messages.Dependency{RequiresFailure: true}},
		{job.AfterEach, messages.Dependency{IsPerTask: true}},
	} {
		for _, idText := range group.ids {
			id, err := messages.ParseAppID(string(idText))
			if err != nil {
				return err
			}
			group.dependency.App = id
			spec.Dependencies = append(spec.Dependencies, group.dependency)
		}
	}
	return nil
}

// ConvertJobControl is the inverse of addJobControl.
func ConvertJobControl(job *client.Job, spec *messages.JobSpec) {
	job.Hold, job.Begin = spec.IsHeld, spec.BeginTime.Std()
	job.Exclusive, job.NoRequeue, job.Singleton = spec.IsExclusive, spec.IsRequeueDisabled, spec.IsSingleton
	if spec.AdvanceReservation != nil {
		job.Reservation = string(spec.AdvanceReservation.Name)
	}
	job.Array = messages.IndexList(spec.Array).String()
	for _, dependency := range spec.Dependencies {
		switch id := client.AppID(dependency.App.String()); {
		case dependency.IsPerTask:
			job.AfterEach = append(job.AfterEach, id)
		case dependency.AcceptsAnyOutcome:
			job.AfterAny = append(job.AfterAny, id)
		case dependency.RequiresFailure:
			job.AfterFailure = append(job.AfterFailure, id)
		default:
			job.After = append(job.After, id)
		}
	}
}
