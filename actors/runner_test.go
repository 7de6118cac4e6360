package actors

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

// recordingActor records each Failure that it receives. Its checkpoint is empty.
type recordingActor struct{}

func (a recordingActor) Step(input Input, effects *Effects) {
	if failure, isFailure := input.Message.(*messages.Failure); isFailure {
		effects.Record(a, failure)
	}
}
func (recordingActor) Apply(messages.Message)       {}
func (recordingActor) Checkpoint() messages.Message { return &messages.Done{} }

// recordingHost is the Host and the Journal of an actor that sends no messages.
type recordingHost struct {
	Host
	operations []messages.Op
}

func (*recordingHost) Now() messages.Time                             { return 1 }
func (*recordingHost) ReadClocks() (messages.Time, messages.Duration) { return 1, 0 }
func (*recordingHost) NextIncarnation() messages.Incarnation          { return 1 }
func (*recordingHost) Load(messages.Address) []messages.Record        { return nil }

func (h *recordingHost) Append(records []messages.Record, onCommit func()) {
	for _, record := range records {
		h.operations = append(h.operations, record.Op)
	}
	onCommit()
}

func TestCheckpointFollowsSecondLargeChange(t *testing.T) {
	host := &recordingHost{}
	runner := NewRunner(messages.Apps, host, host, func(messages.Address) Actor { return recordingActor{} })
	runner.Start()
	largeChange := &messages.Failure{Message: strings.Repeat("x", 2*minCheckpointThreshold)}
	for range 3 {
		runner.runStep(messages.Apps, messages.Apps, largeChange)
		runner.Wake()
	}
	expected := []messages.Op{messages.OpChange, messages.OpChange, messages.OpCheckpoint, messages.OpChange}
	if !slices.Equal(host.operations, expected) {
		t.Errorf("the operations are %v, expected %v", host.operations, expected)
	}
}
