package testkit

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// writeStdin simulates the API's handling of a client's first stdin write. The task does not always read the data.
func (s *simulation) writeStdin() {
	for _, job := range slices.Backward(s.jobs) {
		for _, task := range s.App(job.id).Running() {
			if !task.Process.AttachStdin || task.Container.Task != 0 {
				continue
			}
			request := &messages.OpenStdin{Container: task.Container.ID, Node: task.Machine.Info().Name}
			s.simulator.Request(job.id.Address(), request, func(response messages.Message) {
				if _, isOpen := response.(*messages.Done); isOpen && task.Result == nil {
					task.StdinBytes += s.Int64N(2)
				}
			})
			return
		}
	}
}
