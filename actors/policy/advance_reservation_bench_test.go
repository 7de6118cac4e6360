package policy

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// BenchmarkPlanBeforeMaintenance measures a plan that offers every node, while no pending job ends before the window.
func BenchmarkPlanBeforeMaintenance(b *testing.B) {
	for _, nodeCount := range []int{2000, 20_000} {
		b.Run(fmt.Sprintf("nodes=%d,jobs=%d", nodeCount, nodeCount/2), func(b *testing.B) {
			now := messages.TimeOf(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
			size := messages.Resources{CPU: 1000, Mem: 1024}
			e := New(Role{Planners: 1, Incarnation: 1}, messages.DefaultConfig())
			e.AdvanceClock(now)
			for i := range nodeCount {
				info := messages.NodeInfo{Name: messages.NodeName(fmt.Sprint("n", i)), Capacity: size.Times(8)}
				e.SetNode(&messages.NodeView{Info: info, State: messages.NodeReady, IsOpen: true})
			}
			for i := range nodeCount / 2 {
				maxRuntime := 2*time.Hour + time.Duration(i)*time.Second
				e.ApplyReport(messages.AppID(i+1), &messages.AppReport{
					Info: messages.AppInfo{User: "ann", Queue: messages.DefaultQueue, SubmitTime: now},
					Asks: []messages.Ask{{Size: size, ContainerCount: 1, MaxRuntime: maxRuntime}},
				})
			}
			window := messages.AdvanceReservation{StartTime: now.Add(time.Hour), EndTime: now.Add(2 * time.Hour)}
			for b.Loop() {
				e.SetAdvanceReservations(&messages.AdvanceReservationSet{Reservations: []messages.AdvanceReservation{window}})
				if dispatches, _ := e.Plan(); len(dispatches) > 0 {
					b.Fatalf("the plan has %d proposals; expected none", len(dispatches))
				}
			}
		})
	}
}
