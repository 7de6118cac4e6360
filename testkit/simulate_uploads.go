package testkit

import (
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// useUploads stores one of a few artifacts, under a quota that holds two, and submits a job or a trigger that refers to
// it while a deletion races with that request.
func (s *simulation) useUploads() {
	digest := messages.ArtifactDigest(strings.Repeat(pickItem(s, "a", "b", "c"), 64))
	uploads := []messages.Upload{{Name: "input", Digest: digest}}
	request := &messages.AddArtifact{
		Artifact: messages.Artifact{
			Owner: Admin, Digest: digest, Object: messages.ObjectID(s.generateRequestKey()), ByteCount: 1 << 20,
		},
		Settings: messages.UploadSettings{UserQuota: 2},
	}
	s.requestWithRetry(messages.Artifacts, request, func(messages.Message) {
		if s.areFaultsStopped {
			return
		}
		deleteArtifact := func() {
			s.simulator.Request(messages.Artifacts, &messages.DeleteArtifact{Owner: Admin, Digest: digest}, nil)
		}
		if s.drawOneIn(2) {
			deleteArtifact()
		}
		if s.drawOneIn(4) {
			s.addTriggerWithUploads(uploads)
		} else {
			job := Job("uploads").CPU(0.5).Runs(s.drawDuration(time.Second)).With(func(spec *messages.JobSpec) {
				spec.IdempotencyKey, spec.Process.Uploads = s.generateRequestKey(), uploads
			})
			s.requestWithRetry(messages.Queues, job.submit, func(messages.Message) {})
		}
		s.simulator.After(s.drawDuration(pickItem(s, time.Millisecond, 3*time.Second)), deleteArtifact)
	})
}

// addTriggerWithUploads sends both requests to the same server, as the API does.
func (s *simulation) addTriggerWithUploads(uploads []messages.Upload) {
	spec := s.generateTrigger()
	spec.Job.Process.Uploads = uploads
	addRequest := &messages.AddTriggers{
		Caller: adminCaller, IdempotencyKey: s.generateRequestKey(), Drafts: []messages.TriggerDraft{{Spec: spec}},
	}
	startCount := s.Starts(messages.Artifacts)
	retain := &messages.RetainArtifacts{Owner: Admin, Uploads: uploads}
	s.simulator.Request(messages.Artifacts, retain, func(response messages.Message) {
		_, isRetained := response.(*messages.Done)
		if isRetained && !s.areFaultsStopped && s.Starts(messages.Artifacts) == startCount {
			s.simulator.Request(messages.Triggers, addRequest, nil)
		}
	})
}
