package application

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// usageRecordInterval is how often a running job appends its usage to the history.
	usageRecordInterval = time.Hour
	// maxLiveUsagePageBytes bounds the size of a LiveUsageList.
	maxLiveUsagePageBytes = 1 << 20
)

// loadUnrecordedUsage takes ownership of a checkpoint's unrecorded usage. A checkpoint of the first release has only
// the total, which is distributed evenly over the period since the last record.
func (j *job) loadUnrecordedUsage() {
	state := &j.state
	endTime := max(state.LastAccrualTime, state.LastUsageRecordTime+1)
	var rate messages.ResourceSeconds
	rate.AddScaled(state.UnrecordedTotal, 1/endTime.Sub(state.LastUsageRecordTime).Seconds())
	state.UnrecordedSpans = messages.AppendUsage(slices.Clone(state.UnrecordedSpans), rate,
		state.LastUsageRecordTime, endTime)
	state.UnrecordedTotal = messages.ResourceSeconds{}
}

// accrueUsage adds the usage of the job's current containers from the previous call until now.
func (j *job) accrueUsage(now messages.Time) {
	state, usedResources := &j.state, j.state.Summary.UsedResources
	if usedResources.IsZero() && len(state.UnrecordedSpans) == 0 {
		state.LastUsageRecordTime = now
	}
	state.Summary.ResourceSeconds.Accrue(usedResources, max(0, now.Sub(state.LastAccrualTime)))
	state.UnrecordedSpans = messages.AppendUsage(state.UnrecordedSpans, messages.GetUsageRate(usedResources),
		state.LastAccrualTime, now)
	state.LastAccrualTime = now
}

func (j *job) applyUsageRecorded(m *messages.UsageRecorded) {
	j.accrueUsage(m.Time)
	j.state.LastUsageRecordTime, j.state.UnrecordedSpans = m.Time, nil
	j.state.UsageRecordCount++
}

func (j *job) applyUsageSkipped(m *messages.UsageSkipped) {
	j.accrueUsage(m.StartTime)
	j.state.LastAccrualTime = m.EndTime
}

// skipUsageSinceBackup excludes the time between a backup and its restore, for which the job's usage is unknown.
func (a *App) skipUsageSinceBackup(effects *actors.Effects) {
	restore, accrualTime := &a.cluster.Restore, a.state.LastAccrualTime
	if accrualTime < restore.RestoreTime && a.liveContainers.countContainers() > 0 {
		effects.Record(a, &messages.UsageSkipped{StartTime: max(accrualTime, restore.BackupTime),
			EndTime: restore.RestoreTime})
	}
}

// getUnrecordedUsage returns nil if the job has no unrecorded usage and accrues none.
func (j *job) getUnrecordedUsage() *messages.UnrecordedUsage {
	state := &j.state
	if len(state.UnrecordedSpans) == 0 && state.Summary.UsedResources.IsZero() {
		return nil
	}
	return &messages.UnrecordedUsage{
		Spans: state.UnrecordedSpans, AccrualTime: state.LastAccrualTime, RecordCount: state.UsageRecordCount,
	}
}

// buildUsage returns the unrecorded usage of a job up to now, without its tags, times and total.
func buildUsage(now messages.Time, summary *messages.AppSummary, unrecorded *messages.UnrecordedUsage) messages.Usage {
	rate := messages.GetUsageRate(summary.UsedResources)
	return messages.Usage{
		User: summary.User, Queue: summary.Queue, RecordCount: unrecorded.RecordCount,
		Spans: messages.AppendUsage(slices.Clone(unrecorded.Spans), rate, unrecorded.AccrualTime, now),
	}
}

// getUsageRecordDeadline returns the time of the next periodic record. A restart postpones it, because recorded usage
// cannot be corrected when a node reports a container that ended during the outage.
func (a *App) getUsageRecordDeadline() messages.Time {
	return max(a.state.LastUsageRecordTime, a.startTime).Add(usageRecordInterval)
}

func (a *App) recordPeriodicUsage(now messages.Time, effects *actors.Effects) {
	if !a.hasEnded() && now >= a.getUsageRecordDeadline() {
		a.recordUsage(now, effects)
	}
}

// recordUsage moves the job's unrecorded usage to the history. Both changes are in one commit.
func (a *App) recordUsage(now messages.Time, effects *actors.Effects) {
	unrecordedUsage := a.getUnrecordedUsage()
	if unrecordedUsage == nil {
		return
	}
	usage := buildUsage(now, &a.state.Summary, unrecordedUsage)
	if len(usage.Spans) == 0 {
		return
	}
	usage.Tags, usage.StartTime, usage.EndTime = a.state.Summary.Tags, a.state.LastUsageRecordTime, now
	usage.ResourceSeconds = messages.SumUsage(usage.Spans, 0, messages.MaxUsageInterval)
	usage.RecordCount++
	effects.RecordUsage(usage)
	effects.Record(a, &messages.UsageRecorded{Time: now})
}

func (d *directory) listLiveUsage(now messages.Time, query *messages.ListLiveUsage) *messages.LiveUsageList {
	page, pageBytes := &messages.LiveUsageList{}, 0
	d.entries.Ascend(query.AfterID+1, func(id messages.AppID, entry *directoryEntry) bool {
		if entry.unrecordedUsage == nil {
			return true
		}
		usage := buildUsage(now, entry.AppSummary, entry.unrecordedUsage)
		for _, tag := range entry.Tags {
			if slices.Contains(query.TagKeys, tag.Key) {
				usage.Tags = append(usage.Tags, tag)
			}
		}
		page.Jobs = append(page.Jobs, messages.LiveUsage{App: id, Usage: usage})
		pageBytes += usage.ProtoSize()
		page.HasNextPage = pageBytes > maxLiveUsagePageBytes
		return !page.HasNextPage
	})
	return page
}

// addTaskStatistics adds the measurements in the result of c to the job's summary.
func (j *job) addTaskStatistics(c *container, result *messages.Result) {
	statistics := &j.state.Summary.TaskStatistics
	if result.CPUTime > 0 {
		statistics.CPUSeconds += result.CPUTime.Seconds()
		statistics.RequestedCPUSeconds += c.Size.CPU.Cores() * max(0, result.EndTime.Sub(result.StartTime)).Seconds()
	}
	if result.PeakMem > 0 {
		statistics.AttemptCount++
		statistics.PeakMemSum += result.PeakMem
	}
	if result.PeakMem > statistics.PeakMem {
		statistics.PeakMem, statistics.RequestedMem, statistics.PeakMemTask = result.PeakMem, c.Size.Mem, c.Task
	}
}
