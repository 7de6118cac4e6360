package actors

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func compareByJob(a, b messages.ContainerID) int {
	return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), a.Compare(b))
}

func TestContainerMapMatchesBuiltinMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var table ContainerMap[int]
	model := map[messages.ContainerID]int{}
	for step := range 20_000 {
		id := messages.ContainerID{
			Cluster: messages.ClusterID(random.IntN(2)),
			App:     messages.AppID(random.IntN(2)),
			Serial:  messages.Serial(random.IntN(12)),
		}
		expected, isPresent := model[id]
		if actual := table.Find(id); isPresent != (actual != nil) || isPresent && *actual != expected {
			t.Fatalf("step %d: %v has value %v, expected %d (present=%t)", step, id, actual, expected, isPresent)
		}
		if isGrowthPhase := step/500%2 == 0; isGrowthPhase == (random.IntN(10) > 0) {
			table.Set(id, step)
			model[id] = step
		} else {
			table.Delete(id)
			delete(model, id)
		}
		var ids []messages.ContainerID
		for id := range table.All {
			ids = append(ids, id)
		}
		if !slices.Equal(ids, slices.SortedFunc(maps.Keys(model), compareByJob)) {
			t.Fatalf("step %d: All yields %v, expected the keys of %v in order", step, ids, model)
		}
	}
}
