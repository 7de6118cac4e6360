package artifacts

import (
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// A client may disconnect while its AddArtifact waits for a scan, after which only this list protects its object.
func TestListObjectsIncludesTheObjectsOfDeferredRequests(t *testing.T) {
	registry := New(nil, messages.Artifacts).(*Registry)
	expected := []messages.ObjectID{"current", "next"}
	for _, object := range expected {
		registry.Step(actors.Input{Message: &messages.AddArtifact{
			Artifact: messages.Artifact{Owner: "ann", Digest: "a", Object: object, ByteCount: 2 << 20},
			Settings: messages.UploadSettings{UserQuota: 1},
		}}, &actors.Effects{})
	}
	if actual := registry.listObjects().Objects; !slices.Equal(actual, expected) {
		t.Errorf("the listed objects are %q, expected %q", actual, expected)
	}
}
