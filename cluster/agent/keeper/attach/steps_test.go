package attach

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestEachStepDetachesIndependently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outputs, id := newTestOutputs(), messages.ContainerID{App: 1, Serial: 1}
		detachedSteps := make(chan messages.StepID, 10)
		for _, step := range []messages.StepID{1, 2} {
			outputs.OpenStep(id, step, func() { detachedSteps <- step }).AppendRankOutput(0, false, []byte("data"))
		}
		time.Sleep(time.Hour) // A server outage does not count.
		for range 6 {
			sendHeartbeats(outputs, detachTimeout/2)
			outputs.Ack(&messages.AckStream{Container: id, Step: 2})
		}
		synctest.Wait()
		if len(detachedSteps) != 1 || <-detachedSteps != 1 {
			t.Error("expected exactly one onDetach call, for step 1")
		}
		for step, expectsError := range map[messages.StepID]bool{1: true, 2: false} {
			_, err := outputs.ReadStep(t.Context(), &messages.ReadStream{Container: id, Step: step})
			if (err != nil) != expectsError {
				t.Errorf("ReadStep of step %d returned the error %v", step, err)
			}
		}
	})
}
