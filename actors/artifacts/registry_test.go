package artifacts_test

import (
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const durationPastRetention = 25 * time.Hour

func TestADigestGivesNoAccessToAnotherUsersContent(t *testing.T) {
	f := newFixture(t)
	requests := map[messages.Message]messages.Address{
		buildSubmit("bob", "a"): messages.Queues,
		&messages.FindArtifact{Owner: "bob", Digest: buildDigest("a")}:      messages.Artifacts,
		&messages.DeleteArtifact{Owner: "bob", Digest: buildDigest("a")}:    messages.Artifacts,
		&messages.RetainArtifacts{Owner: "bob", Uploads: buildUploads("a")}: messages.Artifacts,
	}
	initialErrors := map[messages.Message]string{}
	for request, address := range requests {
		initialErrors[request] = f.Ask(address, request).(*messages.Failure).Message
	}
	f.addArtifacts("ann", "a")
	for request, address := range requests {
		testutil.AssertEqual(t, "the error", f.Ask(address, request).(*messages.Failure).Message, initialErrors[request])
	}
}

func TestAnArtifactIsRetainedUntilTheRetentionPeriodAfterItsLastUse(t *testing.T) {
	f := newFixture(t)
	f.addArtifacts("ann", "a", "b")
	job := f.submitJob("ann", "a")
	f.RestartServer()
	f.Advance(durationPastRetention)
	f.assertArtifacts("ann", "a")

	f.cancelJob(job)
	f.Advance(22 * time.Hour)
	f.assertArtifacts("ann", "a")
	f.Advance(3 * time.Hour)
	objects := testkit.Query[*messages.ObjectList](f.Cluster, messages.Artifacts, &messages.ListObjects{}).Objects
	testutil.AssertEqual(t, "the object count", len(objects), 0)
	testutil.AssertError(t, f.App(job).Retry(), "cannot be retried", `upload "input"`, "submit the job again")
}

func TestATriggerAndThenItsRunRetainAnArtifact(t *testing.T) {
	f := newFixture(t)
	f.addArtifacts("ann", "a")
	caller := messages.Caller{User: "ann"}
	spec := messages.TriggerSpec{
		Name: "yearly", Timing: messages.Timing{Interval: 365 * 24 * time.Hour}, Job: buildSubmit("ann", "a").Spec,
	}
	f.Ask(messages.Triggers, &messages.AddTriggers{Caller: caller, Drafts: []messages.TriggerDraft{{Spec: spec}}})
	f.RestartServer()
	f.Advance(durationPastRetention)
	deletion := &messages.DeleteArtifact{Owner: "ann", Digest: buildDigest("a")}
	testutil.AssertError(t, f.Do(messages.Artifacts, deletion), `trigger "yearly"`)

	f.Ask(spec.Name.Address(), &messages.FireTrigger{Caller: caller, IdempotencyKey: "now"})
	testutil.RequireNoError(t, f.Do(spec.Name.Address(), &messages.DeleteTrigger{Caller: caller}))
	f.Advance(durationPastRetention)
	testutil.AssertError(t, f.Do(messages.Artifacts, deletion), "live job app-1")
	f.cancelJob(1)
	testutil.RequireNoError(t, f.Do(messages.Artifacts, deletion))
}

func TestRetainArtifactsIsDurableAndWritesOnce(t *testing.T) {
	f := newFixture(t)
	f.addArtifacts("ann", "a", "b")
	job := f.submitJob("ann", "a")
	retain := &messages.RetainArtifacts{Owner: "ann", App: job, Uploads: buildUploads("b")}
	testutil.RequireNoError(t, f.Do(messages.Artifacts, retain))
	f.RestartServer()
	f.Advance(durationPastRetention)
	f.assertArtifacts("ann", "ab")

	testutil.RequireNoError(t, f.Do(messages.Artifacts, retain))
	find := &messages.FindArtifact{Digest: buildDigest("b")}
	jobs := testkit.Query[*messages.Artifact](f.Cluster, messages.Artifacts, find).Jobs
	testutil.AssertEqual(t, "the retaining jobs", messages.FormatList(jobs), job.String())
	f.cancelJob(job)
	f.Advance(durationPastRetention)
	f.assertArtifacts("ann", "")
}

func TestTheQuotaEvictsOnlyUnreferencedArtifactsOfTheSameUser(t *testing.T) {
	f := newFixture(t)
	f.addArtifacts("bob", "f")
	f.addArtifacts("ann", "c")
	f.Advance(time.Minute)
	f.addArtifacts("ann", "b")
	f.Advance(time.Minute)
	f.addArtifacts("ann", "a")
	// A recent upload is protected, because its job may be about to be submitted.
	testutil.AssertError(t, f.Do(messages.Artifacts, f.buildAddRequest("ann", "d")), "quota of 3M", "occupy 3M")

	f.submitJob("ann", "c")
	f.cancelJob(f.submitJob("ann", "b"))
	f.cancelJob(f.submitJob("ann", "a"))
	dryRun := f.buildAddRequest("ann", "d")
	dryRun.DryRun = true
	testutil.RequireNoError(t, f.Do(messages.Artifacts, dryRun))
	f.assertArtifacts("ann", "abc")
	f.addArtifacts("ann", "d")
	f.assertArtifacts("ann", "acd")
	f.assertArtifacts("bob", "f")
}

func TestAnUploadOverTheSizeLimitIsRejected(t *testing.T) {
	f := newFixture(t)
	request := f.buildAddRequest("ann", "a")
	request.Settings.MaxSize = 1
	request.Artifact.ByteCount++
	testutil.AssertError(t, f.Do(messages.Artifacts, request), "limit of 1M", "uploads.max_size")
}

func TestASubmissionThatRacesWithADeletionEitherFailsOrRetainsTheArtifact(t *testing.T) {
	t.Parallel()
	outcomes := map[bool]int{}
	for seed := range uint64(200) {
		f := &fixture{Cluster: testkit.New(t, testkit.Seed(seed)), t: t}
		f.addArtifacts("ann", "a")
		var isDeleted, isSubmitted bool
		deletion := &messages.DeleteArtifact{Owner: "ann", Digest: buildDigest("a")}
		f.World().Request(messages.Artifacts, deletion, func(m messages.Message) { _, isDeleted = m.(*messages.Done) })
		for range seed % 12 {
			f.World().Step(f.World().Now())
		}
		f.World().Request(messages.Queues, buildSubmit("ann", "a"), func(m messages.Message) {
			_, isSubmitted = m.(*messages.Submitted)
		})
		f.RunUntilIdle()
		testutil.AssertEqual(t, "whether the job was accepted", isSubmitted, !isDeleted)
		outcomes[isSubmitted]++
	}
	testutil.AssertEqual(t, "the number of distinct outcomes", len(outcomes), 2)
}

func TestADuplicateSubmissionFindsItsJobAfterCollection(t *testing.T) {
	f := newFixture(t)
	f.addArtifacts("ann", "a")
	submit := buildSubmit("ann", "a")
	submit.Spec.IdempotencyKey = "key"
	job := testkit.Query[*messages.Submitted](f.Cluster, messages.Queues, submit).App
	f.cancelJob(job)
	f.Advance(durationPastRetention)
	f.assertArtifacts("ann", "")
	testutil.AssertEqual(t, "the job", testkit.Query[*messages.Submitted](f.Cluster, messages.Queues, submit).App, job)
}

func TestALostScanIsRepeated(t *testing.T) {
	f := newFixture(t)
	f.addArtifacts("ann", "a")
	f.PanicWhen(2, func(actor messages.Address, m messages.Message) bool {
		_, isScan := m.(*messages.ArtifactScan)
		return isScan && actor == messages.Apps
	})
	f.assertArtifacts("ann", "a")
}

func TestARepeatedUploadReplacesTheObject(t *testing.T) {
	f := newFixture(t)
	f.addArtifacts("ann", "a", "a")
	objects := testkit.Query[*messages.ObjectList](f.Cluster, messages.Artifacts, &messages.ListObjects{}).Objects
	testutil.AssertEqual(t, "only the second object is listed", slices.Equal(objects, []messages.ObjectID{"object2"}),
		true)
}

func TestAJobWithoutUploadsDoesNotInvolveTheRegistry(t *testing.T) {
	f := newFixture(t)
	stepCount := f.Steps(messages.KindArtifacts)
	f.Submit(testkit.Job("plain"))
	f.Advance(time.Hour)
	testutil.AssertEqual(t, "the registry's step count", f.Steps(messages.KindArtifacts), stepCount)
}
