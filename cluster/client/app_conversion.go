package client

import (
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// ConvertApp returns the representation of a summary in Heddle's internal schema. It is exported for the server.
func ConvertApp(s *messages.AppSummary) App {
	hour := time.Hour.Seconds()
	app := App{
		ID: AppID(s.ID.String()), Name: s.Name, User: string(s.User), Queue: string(s.Queue),
		Priority: int32(s.Priority),
		State:    State(s.State.String()), Cause: Cause(s.Cause.String()), Message: s.Message,
		Counts: Counts(s.Counts), Used: ConvertResources(s.UsedResources), Reserved: ConvertResources(s.ReservedResources),
		Submitted: s.SubmitTime.Std(), Started: convertTime(s.StartTime), Ended: convertTime(s.EndTime),
		Key: s.IdempotencyKey, Trigger: string(s.Trigger.GetShortName()),
		Due: convertTime(s.DueTime), Node: string(s.Node),
		Master: s.HasMaster, Attempt: int32(s.Attempt), Preemptions: s.PreemptionCount, Reservations: s.ReservationCount,
		Usage: Hours{Core: s.ResourceSeconds.Core / hour, GPU: s.ResourceSeconds.GPU / hour,
			GiB: s.ResourceSeconds.GiB / hour},
		CancelledBy: string(s.CancellingUser), Version: formatVersion(s),
		IdleSeconds: s.IdleDuration.Seconds(), IdleSince: convertTime(s.IdleStartTime),
	}
	app.Measured = convertTaskStatistics(&s.TaskStatistics)
	if len(s.Tags) > 0 {
		app.Tags = make(map[string]string, len(s.Tags))
		for _, tag := range s.Tags {
			app.Tags[tag.Key] = tag.Value
		}
	}
	if !s.State.IsEnded() {
		app.Held, app.Begin = s.IsHeld, convertTime(s.BeginTime)
		if s.Registration != nil {
			app.MasterURL = s.Registration.URL
		}
	}
	if s.Listing != nil {
		app.setListing(s.Listing)
	}
	return app
}

func convertTaskStatistics(s *messages.TaskStatistics) *Measurements {
	if *s == (messages.TaskStatistics{}) {
		return nil
	}
	return &Measurements{
		Attempts: s.AttemptCount, CPUSeconds: s.CPUSeconds, RequestedCPUSeconds: s.RequestedCPUSeconds,
		PeakMemMiB: int64(s.PeakMem), RequestedMemMiB: int64(s.RequestedMem), PeakMemTask: int32(s.PeakMemTask),
		MeanPeakMemMiB: float64(s.PeakMemSum) / float64(max(1, s.AttemptCount)),
	}
}

func (a *App) setListing(listing *messages.AppListing) {
	a.Timeout, a.TaskResources = Duration(listing.Timeout), ConvertResources(listing.TaskSize)
	a.Partition, a.Array = string(listing.Partition), messages.IndexList(listing.Array).String()
	a.MaxParallel, a.Gang, a.Exclusive = listing.MaxParallel, listing.IsGang, listing.IsExclusive
	a.NodeCount, a.WaitReason = listing.NodeCount, string(listing.WaitReason)
	for _, node := range listing.Nodes {
		a.Nodes = append(a.Nodes, string(node))
	}
	if listing.HasExitCode {
		a.ExitCode = new(listing.ExitCode)
	}
}

// formatVersion joins the numbers of the job's state and task counts with dots.
func formatVersion(s *messages.AppSummary) string {
	c := s.Counts
	var numbers [6]string
	for i, number := range [...]int32{int32(s.State), c.Pending, c.Running, c.Succeeded, c.Failed, c.Cancelled} {
		numbers[i] = strconv.Itoa(int(number))
	}
	return strings.Join(numbers[:], ".")
}

// ConvertResources returns the representation of an amount in Heddle's internal schema. It is exported for the server.
func ConvertResources(amount messages.Resources) Resources {
	resources := Resources{CPU: amount.CPU.Cores(), MemMiB: int64(amount.Mem), GPU: amount.GPU}
	if !amount.CustomAmounts.IsZero() {
		resources.Custom = map[string]int64{}
		for name, value := range (messages.Resources{CustomAmounts: amount.CustomAmounts}).All() {
			resources.Custom[string(name)] = value
		}
	}
	return resources
}

func convertTime(t messages.Time) *time.Time {
	if t == 0 {
		return nil
	}
	return new(t.Std())
}
