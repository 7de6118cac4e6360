package web

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// The sampling interval is sampleIntervalFactor times the duration of the last sample, clamped to these bounds.
	sampleIntervalFactor                 = 100
	minSampleInterval, maxSampleInterval = 5 * time.Second, time.Minute
	saveInterval                         = 5 * time.Minute
	// maxNamedQueues bounds the size of a point: the usage of all further queues is summed under otherQueuesKey.
	maxNamedQueues = 8
	otherQueuesKey = ""
)

// timeRanges are the ranges that the overview can show, each with its own resolution.
var timeRanges = [...]struct {
	name         string
	length, step time.Duration
}{
	{"15m", 15 * time.Minute, minSampleInterval},
	{"3h", 3 * time.Hour, time.Minute},
	{"1d", 24 * time.Hour, 8 * time.Minute},
	{"7d", 7 * 24 * time.Hour, time.Hour},
	{"30d", 30 * 24 * time.Hour, 4 * time.Hour},
}

// resourceVector contains the CPU cores, MiB of memory and GPUs, in that order.
type resourceVector [3]float32

func (a resourceVector) addResources(r messages.Resources) resourceVector {
	return a.addScaledVector(resourceVector{float32(r.CPU.Cores()), float32(r.Mem), float32(r.GPU)}, 1)
}

func (a resourceVector) addScaledVector(b resourceVector, factor float32) resourceVector {
	for i := range a {
		a[i] += b[i] * factor
	}
	return a
}

// usagePoint is one usage sample, or the mean of the samples in one step. Its JSON keys are stored on disk.
type usagePoint struct {
	// Time is the time of the first sample, in Unix seconds.
	Time    int64 `json:"time"`
	Samples int   `json:"samples"`
	// FollowsGap is set if sampling was interrupted before this point.
	FollowsGap bool           `json:"after_gap,omitempty"`
	Capacity   resourceVector `json:"capacity"`
	// Queues maps each top-level queue to its usage. Readers share the map, so it is replaced rather than modified.
	Queues map[string]resourceVector `json:"queues"`
	// RunningCount and Waiting count tasks.
	RunningCount float32 `json:"running"`
	WaitingCount float32 `json:"waiting"`
}

func (p *usagePoint) mergeSample(sample usagePoint) {
	p.Samples++
	weight := 1 / float32(p.Samples)
	p.Capacity = p.Capacity.addScaledVector(sample.Capacity.addScaledVector(p.Capacity, -1), weight)
	p.RunningCount += (sample.RunningCount - p.RunningCount) * weight
	p.WaitingCount += (sample.WaitingCount - p.WaitingCount) * weight
	queues := map[string]resourceVector{}
	for name, queueUsage := range p.Queues {
		queues[name] = resourceVector{}.addScaledVector(queueUsage, 1-weight)
	}
	for name, queueUsage := range sample.Queues {
		queues[name] = queues[name].addScaledVector(queueUsage, weight)
	}
	p.Queues = queues
	p.aggregateSmallQueues()
}

func (p *usagePoint) aggregateSmallQueues() {
	getDominantShare := func(name string) (maxShare float32) {
		for i, usedAmount := range p.Queues[name] {
			maxShare = max(maxShare, usedAmount/max(1, p.Capacity[i]))
		}
		return maxShare
	}
	names := slices.DeleteFunc(slices.Collect(maps.Keys(p.Queues)), func(name string) bool {
		return name == otherQueuesKey
	})
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(getDominantShare(b), getDominantShare(a)), cmp.Compare(a, b))
	})
	for _, name := range names[min(len(names), maxNamedQueues):] {
		p.Queues[otherQueuesKey] = p.Queues[otherQueuesKey].addScaledVector(p.Queues[name], 1)
		delete(p.Queues, name)
	}
}

// usageHistory is the cluster's resource usage over time, in at most about 900 points.
type usageHistory struct {
	mu     sync.Mutex
	points [len(timeRanges)][]usagePoint
	// lastSampleTime is the time of the most recent sample, in Unix seconds.
	lastSampleTime int64
}

func (l *usageHistory) addSample(sample usagePoint) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, timeRange := range timeRanges {
		step, oldestTime := int64(timeRange.step.Seconds()), sample.Time-int64(timeRange.length.Seconds())
		// Delete expired points, and points later than sample.Time, which exist after a backward clock step.
		points := slices.DeleteFunc(l.points[i], func(p usagePoint) bool {
			return p.Time < oldestTime || p.Time > sample.Time
		})
		if len(points) == 0 || points[len(points)-1].Time/step != sample.Time/step {
			points = append(points, usagePoint{
				Time:       sample.Time,
				FollowsGap: sample.Time-l.lastSampleTime > 2*max(step, int64(maxSampleInterval.Seconds())),
			})
		}
		points[len(points)-1].mergeSample(sample)
		l.points[i] = points
	}
	l.lastSampleTime = sample.Time
}

func (l *usageHistory) listPoints(name string, now time.Time) ([]usagePoint, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var names []string
	for i, timeRange := range timeRanges {
		names = append(names, timeRange.name)
		if timeRange.name == name {
			return slices.DeleteFunc(append([]usagePoint{}, l.points[i]...), func(p usagePoint) bool {
				return p.Time < now.Add(-timeRange.length).Unix()
			}), nil
		}
	}
	return nil, messages.Invalid("unknown span %.50q; pass one of %s", name, strings.Join(names, ", "))
}

// usageFileContents is the JSON format of Options.UsageFile.
type usageFileContents struct {
	Points           [len(timeRanges)][]usagePoint `json:"points"`
	LatestSampleTime int64                         `json:"latest"`
}

func (l *usageHistory) loadFile(path string) error {
	fileContents, err := datadir.Load[usageFileContents](path)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.points, l.lastSampleTime = fileContents.Points, fileContents.LatestSampleTime
	return nil
}

// saveFile writes the history to path. It does not lock l.mu, because only the goroutine that adds samples calls it.
func (l *usageHistory) saveFile(path string) error {
	return datadir.Save(path, usageFileContents{l.points, l.lastSampleTime})
}

// RecordUsage samples the cluster's resource usage until ctx is cancelled.
func (p *UI) RecordUsage(ctx context.Context) {
	if err := p.usage.loadFile(p.UsageFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		p.Log.Warn("cannot load the usage history, so the overview's charts start empty", "cause", err)
	}
	saveTime, savedSampleTime := time.Now(), p.usage.lastSampleTime
	for interval := minSampleInterval; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case startTime := <-time.After(interval):
			if sample, err := p.sampleUsage(ctx); err == nil {
				p.usage.addSample(sample)
			}
			interval = min(max(sampleIntervalFactor*time.Since(startTime), minSampleInterval), maxSampleInterval)
		}
		if p.usage.lastSampleTime != savedSampleTime && (ctx.Err() != nil || time.Since(saveTime) > saveInterval) {
			saveTime, savedSampleTime = time.Now(), p.usage.lastSampleTime
			if err := p.usage.saveFile(p.UsageFile); err != nil {
				p.Log.Warn("cannot save the usage history", "error", err)
			}
		}
	}
}

// sampleUsage returns the current usage, summed over all partitions.
func (p *UI) sampleUsage(ctx context.Context) (usagePoint, error) {
	sample := usagePoint{Time: time.Now().Unix(), Queues: map[string]resourceVector{}}
	queueList, err := p.listQueues(ctx, "")
	if err != nil {
		return sample, err
	}
	sample.addPartition(queueList)
	for _, partition := range queueList.Partitions {
		if partition == "" {
			continue
		}
		list, err := p.listQueues(ctx, partition)
		if err != nil {
			return sample, err
		}
		sample.addPartition(list)
	}
	return sample, nil
}

func (p *usagePoint) addPartition(list *messages.QueueList) {
	p.Capacity = p.Capacity.addResources(list.TotalResources)
	for i := range list.Queues {
		queue := &list.Queues[i]
		name, isBelowRoot := strings.CutPrefix(string(queue.Path), string(messages.RootQueue)+".")
		if !isBelowRoot {
			p.RunningCount, p.WaitingCount = p.RunningCount+float32(queue.ContainerCount),
				p.WaitingCount+float32(queue.PendingTasks)
		} else if !strings.Contains(name, ".") && !queue.UsedResources.IsZero() {
			p.Queues[name] = p.Queues[name].addResources(queue.UsedResources)
		}
	}
}
