package web

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/messages"
)

var midnight = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newSample(seconds int64, queues map[string]resourceVector) usagePoint {
	return usagePoint{Time: midnight.Unix() + seconds, Capacity: resourceVector{100}, Queues: queues}
}

func TestUsagePointIsMeanOfSamples(t *testing.T) {
	var log usageHistory
	log.addSample(newSample(0, map[string]resourceVector{"etl": {8}}))
	log.addSample(newSample(30, map[string]resourceVector{"etl": {4}, "ci": {2}}))
	log.addSample(newSample(60, nil))
	log.addSample(newSample(600, nil))
	points, _ := log.listPoints("3h", midnight.Add(time.Hour))
	if diff := cmp.Diff(map[string]resourceVector{"etl": {6}, "ci": {1}}, points[0].Queues); diff != "" {
		t.Error(diff)
	}
	if len(points) != 3 || points[1].FollowsGap || !points[2].FollowsGap {
		t.Errorf("points are %+v, expected 3 with a gap only before the third", points)
	}
	if points, _ := log.listPoints("15m", midnight.Add(20*time.Minute)); len(points) != 1 {
		t.Errorf("the 15m range has points %+v, expected 1", points)
	}
	log.addSample(newSample(40, nil))
	if points, _ := log.listPoints("15m", midnight); len(points) != 3 || points[2].Time != midnight.Unix()+40 {
		t.Errorf("points after a backward clock step are %+v, expected 3 ending at 40s", points)
	}
}

func TestUsageHistoryIsBoundedAndPersisted(t *testing.T) {
	var log, reloadedHistory usageHistory
	const end = 40 * 24 * 3600
	for seconds := int64(0); seconds < end; seconds += min(max(5, (end-seconds)/100), 4*3600) {
		queues := map[string]resourceVector{}
		for i := range int64(12) {
			queues[fmt.Sprint("queue-", seconds%7+i)] = resourceVector{5}
		}
		log.addSample(newSample(seconds, queues))
	}
	for i, points := range log.points {
		if maxCount := int(timeRanges[i].length/timeRanges[i].step) + 1; len(points) > maxCount || len(points) < maxCount/2 {
			t.Errorf("%s has %d points", timeRanges[i].name, len(points))
		}
		for _, p := range points {
			var sum resourceVector
			for _, queueUsage := range p.Queues {
				sum = sum.addScaledVector(queueUsage, 1)
			}
			if len(p.Queues) > maxNamedQueues+1 || sum[0] < 59.9 || sum[0] > 60.1 {
				t.Fatalf("%s has the point %+v", timeRanges[i].name, p)
			}
		}
	}
	path := filepath.Join(t.TempDir(), "use.json")
	err := errors.Join(log.saveFile(path), reloadedHistory.loadFile(path))
	if err != nil || !cmp.Equal(log.points, reloadedHistory.points) {
		t.Errorf("the points differ after a restart, or: %v", err)
	}
	if os.Truncate(path, 100) != nil || new(usageHistory).loadFile(path) == nil {
		t.Error("loading a truncated file succeeded, expected an error")
	}
}

func TestSampleSumsTopLevelQueuesAcrossPartitions(t *testing.T) {
	buildCores := func(n messages.Millicores) messages.Resources { return messages.Resources{CPU: n * messages.Core} }
	sample := usagePoint{Queues: map[string]resourceVector{}}
	for range 2 {
		sample.addPartition(&messages.QueueList{TotalResources: buildCores(10), Queues: []messages.QueueView{
			{Path: "root", UsedResources: buildCores(3), ContainerCount: 3, PendingTasks: 7},
			{Path: "root.etl", UsedResources: buildCores(3), ContainerCount: 3},
			{Path: "root.etl.daily", UsedResources: buildCores(3)},
			{Path: "root.idle"},
		}})
	}
	diff := cmp.Diff(usagePoint{
		Capacity: resourceVector{20}, Queues: map[string]resourceVector{"etl": {6}}, RunningCount: 6, WaitingCount: 14,
	}, sample)
	if diff != "" {
		t.Error(diff)
	}
}

func TestCacheTTLScalesWithLoadTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sharedCache cache[string, int]
		loadCount := 0
		for startTime := time.Now(); time.Since(startTime) < time.Minute; time.Sleep(10 * time.Millisecond) {
			actual, _ := sharedCache.getOrLoad(t.Context(), "nodes", func(context.Context) (int, error) {
				time.Sleep(100 * time.Millisecond)
				loadCount++
				if loadCount == 1 {
					return loadCount, errors.New("errors are not cached")
				}
				return loadCount, nil
			})
			if actual != loadCount {
				t.Fatalf("the cached value is %d, expected %d", actual, loadCount)
			}
		}
		if loadCount != 30 {
			t.Errorf("a 100 ms load ran %d times in a minute, expected 30", loadCount)
		}
	})
}

func TestNamesSortInNaturalOrder(t *testing.T) {
	names := []string{"", "9", "10", "a", "a-2", "a-2-9", "a-2-10", "a-10", "a2", "a2b", "a10", "b"}
	for i, a := range names {
		for j, b := range names {
			if actual := compareInNaturalOrder(a, b); actual < 0 != (i < j) || actual == 0 != (i == j) {
				t.Errorf("compareInNaturalOrder(%q, %q) = %d, which has the wrong sign", a, b, actual)
			}
		}
	}
}

func TestLoadPercentDoesNotRoundToIdleOrFull(t *testing.T) {
	node := &messages.NodeView{
		Info:          messages.NodeInfo{Capacity: messages.Resources{CPU: 4000, Mem: 4096}},
		UsedResources: messages.Resources{CPU: 1, Mem: 4095},
	}
	actual := []int64{*getLoadPercent(node, messages.Mem), *getLoadPercent(node, messages.CPU)}
	if !slices.Equal(actual, []int64{99, 1}) || getLoadPercent(node, messages.GPU) != nil {
		t.Errorf("load percentages are %v, expected [99 1] and nil for GPUs", actual)
	}
}
