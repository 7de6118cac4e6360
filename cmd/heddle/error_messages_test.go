//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestWhyReportsDependencyThatSucceededOnRetry(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	firstJob := s.mustRun("submit", "--", "test", "-e", s.getPath("ready"))
	secondJob := s.mustRun("submit", "--after", firstJob, "--", "true")
	s.expectExit(1, "did not succeed", "wait", firstJob, secondJob)
	testutil.AssertContains(t, s.mustRun("why", secondJob), firstJob+" did not succeed; retry or replace that first")

	s.writeFile("ready", "")
	s.mustRun("app", "retry", firstJob)
	s.mustRun("wait", firstJob)
	testutil.AssertContains(t, s.mustRun("why", secondJob), firstJob+" has since succeeded",
		"`heddle app retry "+secondJob+"`")
	s.mustRun("app", "retry", secondJob)
	s.mustRun("wait", secondJob)
}

func TestAmbiguousQueueNameIsRejected(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	s.mustRun("config", "apply",
		s.writeFile("queues.yaml", "queues: [default, {name: a, queues: [batch]}, {name: b, queues: [batch]}]"))
	id := s.mustRun("submit", "--", "work")
	for _, command := range []string{"app move " + id + " batch", "submit --queue batch work", "queue close batch",
		"app list --queue batch"} {
		testutil.AssertContains(t, s.expectExit(1, `"batch" is ambiguous`, strings.Fields(command)...).stderr,
			"root.a.batch, root.b.batch")
	}
	s.expectExit(1, `unknown queue "root.typo"; move the job to one of root.default`, "app", "move", id, "typo")
}

func TestJobFileErrorNamesEnvironmentVariable(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir()}
	s.expectExit(1, `line 3: env: the value of "TITLE" is missing`, "submit", "-f",
		s.writeFile("job.yaml", "command: [true]\nenv:\n  TITLE:\n"))
	s.expectExit(1, "line 2: TITLE: expected a scalar", "submit", "-f",
		s.writeFile("job.yaml", "command: [true]\nenv: {TITLE: [a]}\n"))
}
