package artifacts_test

import (
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (f *fixture) stageFile(path messages.StagingPath, digit string) error {
	request := f.buildAddRequest("ann", digit)
	request.Path = path
	return f.Do(messages.Artifacts, request)
}

func (f *fixture) isStaged(path messages.StagingPath) bool {
	query := &messages.ListStagedPath{Owner: "ann", Path: path}
	_, err := testkit.Try[*messages.StagedEntryList](f.Cluster, messages.Artifacts, query)
	return err == nil
}

func TestStagedFilesExpireUnlessAJobUsesThem(t *testing.T) {
	f := newFixture(t)
	testutil.RequireNoError(t, f.stageFile("/used/file", "a"))
	testutil.RequireNoError(t, f.stageFile("/unused/file", "b"))
	f.submitJob("ann", "a")
	f.RestartServer()
	testutil.AssertEqual(t, "the unused file exists", f.isStaged("/unused/file"), true)
	f.Advance(durationPastRetention)
	testutil.AssertEqual(t, "the used file exists", f.isStaged("/used/file"), true)
	testutil.AssertEqual(t, "the unused directory exists", f.isStaged("/unused"), false)
	f.assertArtifacts("ann", "a")
}

func TestDeletingAStagedFileFreesItsSpaceOnceItsJobEnds(t *testing.T) {
	f := newFixture(t)
	testutil.RequireNoError(t, f.stageFile("/app/file", "a"))
	job := f.submitJob("ann", "a")
	deletion := &messages.ChangeStagedPath{
		Owner: "ann", Operation: messages.StagingDelete, Path: "/app", IsRecursive: true,
	}
	testutil.RequireNoError(t, f.Do(messages.Artifacts, deletion))
	f.assertArtifacts("ann", "a")
	f.cancelJob(job)
	f.assertArtifacts("ann", "")
}

func TestStagedContentThatAClientSkippedUploadingOutlivesItsPath(t *testing.T) {
	f := newFixture(t)
	testutil.RequireNoError(t, f.stageFile("/file", "a"))
	testkit.Query[*messages.Artifact](f.Cluster, messages.Artifacts,
		&messages.FindArtifact{Owner: "ann", Digest: buildDigest("a")})
	deletion := &messages.ChangeStagedPath{Owner: "ann", Operation: messages.StagingDelete, Path: "/file"}
	testutil.RequireNoError(t, f.Do(messages.Artifacts, deletion))
	f.RestartServer()
	f.Advance(2 * time.Hour)
	f.assertArtifacts("ann", "a")
	f.Advance(durationPastRetention)
	f.assertArtifacts("ann", "")
}

func TestEvictionRemovesTheStagedFile(t *testing.T) {
	f := newFixture(t)
	testutil.RequireNoError(t, f.stageFile("/abandoned", "a"))
	f.Advance(2 * time.Hour)
	f.addArtifacts("ann", "b", "c", "d")
	testutil.AssertEqual(t, "the evicted file exists", f.isStaged("/abandoned"), false)
}

func TestTheNumberOfStagedEntriesIsBounded(t *testing.T) {
	f := newFixture(t)
	const depth = 500
	var err error
	var pathCount int
	for err == nil {
		path := "/" + string(rune('A'+pathCount)) + strings.Repeat("/x", depth-1)
		err = f.Do(messages.Artifacts, &messages.ChangeStagedPath{
			Owner: "ann", Operation: messages.StagingMakeDirectories, Path: messages.StagingPath(path),
		})
		pathCount++
	}
	testutil.AssertError(t, err, "limit 10000")
	testutil.AssertEqual(t, "the number of accepted paths", pathCount-1, messages.MaxStagedEntriesPerUser/depth)
}
