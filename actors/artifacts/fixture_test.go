package artifacts_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// fixture is a simulated cluster without nodes, in which a job is live until it is cancelled. The quota is 3 MiB, and
// each artifact has 1 MiB and is identified by one hexadecimal digit.
type fixture struct {
	*testkit.Cluster
	t           *testing.T
	objectCount int
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return &fixture{Cluster: testkit.New(t, testkit.Config("uploads: {retention: 24h}")), t: t}
}

func buildDigest(digit string) messages.ArtifactDigest {
	return messages.ArtifactDigest(strings.Repeat(digit, 64))
}

func buildUploads(digit string) []messages.Upload {
	return []messages.Upload{{Name: "input", Digest: buildDigest(digit)}}
}

func (f *fixture) buildAddRequest(owner messages.UserName, digit string) *messages.AddArtifact {
	f.objectCount++
	return &messages.AddArtifact{
		Artifact: messages.Artifact{
			Owner: owner, Digest: buildDigest(digit), Name: digit, ByteCount: 1 << 20,
			Object: messages.ObjectID(fmt.Sprint("object", f.objectCount)),
		},
		Settings: messages.UploadSettings{UserQuota: 3},
	}
}

func (f *fixture) addArtifacts(owner messages.UserName, digits ...string) {
	f.t.Helper()
	for _, digit := range digits {
		testutil.RequireNoError(f.t, f.Do(messages.Artifacts, f.buildAddRequest(owner, digit)))
	}
}

func buildSubmit(owner messages.UserName, digit string) *messages.Submit {
	spec := testkit.Job("job").Spec()
	spec.Process.Uploads = buildUploads(digit)
	return &messages.Submit{Caller: messages.Caller{User: owner}, RequestingUser: owner, Spec: spec}
}

func (f *fixture) submitJob(owner messages.UserName, digit string) messages.AppID {
	f.t.Helper()
	return testkit.Query[*messages.Submitted](f.Cluster, messages.Queues, buildSubmit(owner, digit)).App
}

func (f *fixture) cancelJob(id messages.AppID) {
	f.t.Helper()
	testutil.RequireNoError(f.t, f.Do(id.Address(), &messages.Cancel{RequestingUser: testkit.Admin}))
}

// assertArtifacts compares the digits of owner's artifacts with expected.
func (f *fixture) assertArtifacts(owner messages.UserName, expected string) {
	f.t.Helper()
	var actual strings.Builder
	list := testkit.Query[*messages.ArtifactList](f.Cluster, messages.Artifacts, &messages.ListArtifacts{Owner: owner})
	for _, artifact := range list.Artifacts {
		actual.WriteByte(artifact.Digest[0])
	}
	testutil.AssertEqual(f.t, "the artifacts of "+string(owner), actual.String(), expected)
}
