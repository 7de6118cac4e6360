package trigger_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/messages"
)

// BenchmarkStartAfterOutage measures the time from the start of a term until each of 1,000 triggers, due every second,
// has processed its missed due times. The journal is in memory.
func BenchmarkStartAfterOutage(b *testing.B) {
	for _, policy := range []messages.Misfire{messages.MisfireSkip, messages.MisfireOnce, messages.MisfireAll} {
		b.Run(string(policy), func(b *testing.B) {
			hour, year := measureStartup(policy, time.Hour), measureStartup(policy, 365*24*time.Hour)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(year.Seconds()*1000, "ms-after-a-year")
			b.ReportMetric(year.Seconds()/hour.Seconds(), "year/hour")
		})
	}
}

func measureStartup(policy messages.Misfire, outage time.Duration) time.Duration {
	simulator := sim.New(sim.Options{})
	request := &messages.AddTriggers{Caller: messages.Caller{User: "admin", IsAdmin: true}}
	for i := range 1000 {
		request.Drafts = append(request.Drafts, messages.TriggerDraft{Spec: messages.TriggerSpec{
			Name: messages.TriggerName(fmt.Sprint("t", i)), Timing: messages.Timing{Cron: "* * * * * ?", Zone: "Europe/Berlin"},
			Misfire: policy, Job: shortJob.Spec(),
		}})
	}
	simulator.Request(messages.Triggers, request, func(response messages.Message) { _ = response.(*messages.TriggersAdded) })
	simulator.RunUntilIdle()
	simulator.CrashServer()
	simulator.RunUntil(simulator.Now().Add(outage))
	startTime := time.Now() //nolint:forbidigo // A benchmark reads the real clock.
	simulator.StartServer(0)
	simulator.RunUntilIdle()
	return time.Since(startTime) //nolint:forbidigo // A benchmark reads the real clock.
}
