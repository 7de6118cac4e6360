package artifacts

import (
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestNewestFileWithRecentlyUsedContentIsRetained(t *testing.T) {
	owner := newAccount("alice")
	owner.applyArtifact(messages.Artifact{Owner: "alice", Digest: "jars", LastUseTime: 100})
	owner.applyEntry(messages.StagedEntry{Owner: "alice", Path: "/older", Digest: "jars", ModificationTime: 1})
	owner.applyEntry(messages.StagedEntry{Owner: "alice", Path: "/newer", Digest: "jars", ModificationTime: 2})
	for cutoff, expected := range map[messages.Time][]messages.StagingPath{99: {"/older"}, 100: {"/older", "/newer"}} {
		var expiredPaths []messages.StagingPath
		for _, entry := range owner.buildEntryExpiry(cutoff).Entries {
			expiredPaths = append(expiredPaths, entry.Path)
		}
		if !slices.Equal(expiredPaths, expected) {
			t.Errorf("cutoff %d expires %v, expected %v", cutoff, expiredPaths, expected)
		}
	}
}
