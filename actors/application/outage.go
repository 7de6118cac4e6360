package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// negligibleSeconds is the amount of resource-seconds below which a difference of usages is a rounding error.
const negligibleSeconds = 1e-6

// outageEnd is the end, during an outage, of a container that held an allocation.
type outageEnd struct {
	messages.OutageEnd
	// isInherited is set if a successor still holds the allocation, so that the job's usage needs no correction.
	isInherited bool
}

// chainResults summarizes the results that one status update has for the containers of one chain.
type chainResults struct {
	count int
	// lastEndTime excludes the rejected containers, which never ran.
	lastEndTime messages.Time
}

func (t *containerTable) summarizeChainResults(results []messages.ContainerResult) map[messages.Serial]chainResults {
	var summaries map[messages.Serial]chainResults
	for i := range results {
		chainSerial, result := t.findContainer(results[i].Serial).Chain, &results[i].Result
		if chainSerial == 0 {
			continue
		}
		summary := summaries[chainSerial]
		summary.count++
		if !result.IsRejected {
			summary.lastEndTime = max(summary.lastEndTime, result.EndTime)
		}
		setMapEntry(&summaries, chainSerial, summary)
	}
	return summaries
}

// listOutageEnds returns the containers of results that ended before this incarnation started. A chain accrues the
// usage of one container, so it has at most one element, with the end time of its last task.
func (a *App) listOutageEnds(results []messages.ContainerResult) (outageEnds []outageEnd) {
	summaries := a.liveContainers.summarizeChainResults(results)
	for i := range results {
		c := a.liveContainers.findContainer(results[i].Serial)
		summary, ch := summaries[c.Chain], a.liveContainers.chains[c.Chain]
		endTime := max(results[i].Result.EndTime, summary.lastEndTime)
		if c.isWaiting || endTime == 0 || max(c.grantTime, endTime) >= a.startTime {
			continue
		}
		outageEnds = append(outageEnds, outageEnd{
			OutageEnd: messages.OutageEnd{
				Serial: c.Serial, Node: c.Node, Size: c.Size, GrantTime: c.grantTime, EndTime: endTime,
			},
			isInherited: ch != nil && summary.count < len(ch.members),
		})
	}
	return outageEnds
}

// recordOutageEnds corrects the job's usage, and adds outageEnds to the next planner report. It must be called after
// their Ended is recorded.
func (a *App) recordOutageEnds(outageEnds []outageEnd, effects *actors.Effects) {
	for _, end := range outageEnds {
		// The planner charges an inheriting successor from its grant time, so it needs the predecessor's end too.
		a.pendingReports.outageEnds = append(a.pendingReports.outageEnds, end.OutageEnd)
		if end.isInherited {
			continue
		}
		// EndTime is from the node's clock, so its effect is limited to the outage.
		end.EndTime = max(end.EndTime, end.GrantTime, a.outageStart)
		effects.Record(a, &end.OutageEnd)
	}
}

// applyOutageEnd removes the unrecorded usage that a container has accrued after its end.
func (j *job) applyOutageEnd(m *messages.OutageEnd) {
	state := &j.state
	excessSpans := messages.AppendUsage(nil, messages.GetUsageRate(m.Size), max(m.EndTime, state.LastUsageRecordTime),
		state.LastAccrualTime)
	removedUsage := messages.SumUsage(state.UnrecordedSpans, 0, messages.MaxUsageInterval)
	state.UnrecordedSpans = subtractSpans(state.UnrecordedSpans, excessSpans)
	removedUsage.AddScaled(messages.SumUsage(state.UnrecordedSpans, 0, messages.MaxUsageInterval), -1)
	state.Summary.ResourceSeconds = subtractUsage(state.Summary.ResourceSeconds, removedUsage)
}

// subtractSpans returns spans minus excessSpans, without the intervals that then have no usage.
func subtractSpans(spans, excessSpans []messages.UsageSpan) (remainingSpans []messages.UsageSpan) {
	var boundaries []messages.UsageInterval
	for _, span := range slices.Concat(spans, excessSpans) {
		boundaries = append(boundaries, span.FirstInterval, span.GetEndInterval())
	}
	slices.Sort(boundaries)
	boundaries = slices.Compact(boundaries)
	for i := 1; i < len(boundaries); i++ {
		first := boundaries[i-1]
		usage := subtractUsage(messages.SumUsage(spans, first, first+1), messages.SumUsage(excessSpans, first, first+1))
		if usage != (messages.ResourceSeconds{}) {
			remainingSpans = append(remainingSpans, messages.UsageSpan{
				FirstInterval: first, IntervalCount: boundaries[i] - first, UsagePerInterval: usage,
			})
		}
	}
	return remainingSpans
}

// subtractUsage returns usage minus excess. An amount below negligibleSeconds becomes zero.
func subtractUsage(usage, excess messages.ResourceSeconds) messages.ResourceSeconds {
	usage.AddScaled(excess, -1)
	for _, amount := range []*float64{&usage.Core, &usage.GiB, &usage.GPU} {
		if *amount < negligibleSeconds {
			*amount = 0
		}
	}
	return usage
}
