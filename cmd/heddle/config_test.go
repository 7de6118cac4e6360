//go:build linux

package main

import (
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestConfigCheckAndImportNeedNoCluster(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir(), contextPath: "/no/such/context.json"}
	mistypedConfig := s.writeFile("bad.yaml", "queues:\n  - name: etl\n    wieght: 3\n")
	s.expectExit(1, mistypedConfig+`: line 3: unknown key "wieght"; did you mean "weight"?`, "config", "check", mistypedConfig)

	file := s.writeFile("fair.xml", "<allocations>\n<queue name='etl'><weight>3</weight>\n<minMaps>1</minMaps></queue></allocations>")
	site := s.writeFile("site.xml", "<configuration><property>"+
		"<name>yarn.scheduler.maximum-allocation-mb</name><value>65536</value></property></configuration>")
	importResult := s.expectExit(0, file+": line 3: dropped minMaps", "config", "import", file, "--yarn-site", site).stdout
	testutil.AssertContains(t, importResult, "{name: etl, weight: 3}", "max: {cpu: 4, mem: 64G}")
	testutil.AssertContains(t, s.mustRun("config", "check", s.writeFile("good.yaml", importResult)), "is valid")
	testutil.AssertContains(t, s.mustRun("config", "check", "--resolved", s.getPath("good.yaml")), "    share_threshold: 0.5")
	testutil.AssertEqual(t, "the YAML in JSON",
		runAndDecodeJSON[client.Config](s, "config", "import", file, "--yarn-site", site).YAML, importResult)

	testutil.AssertEqual(t, "the output of a strict import",
		s.expectExit(1, "1 setting would be dropped", "config", "import", "--strict", file).stdout, "")
	s.mustRun("config", "import", "--strict", s.writeFile("clean.xml", "<allocations/>"))
	s.expectExit(1, "expected a yarn-site.xml", "config", "import", site, "--yarn-site", file)
}

func TestConfigPlanAndAtomicApply(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	testutil.AssertEqual(t, "the first configuration", s.mustRun("config", "show"), "queues:\n  - {name: default}")

	const firstConfig = "# Two teams.\nqueues: [{name: etl, weight: 3}, default]"
	file := s.writeFile("first.yaml", firstConfig)
	testutil.AssertContains(t, s.mustRun("config", "plan", file), "+  root.etl  {weight: 3}")
	s.expectExit(1, "unknown queue", "submit", "--queue", "etl", "--", "work")
	s.createUser("ann").expectExit(1, "only an admin", "config", "apply", file)
	s.mustRun("config", "apply", file)
	testutil.AssertEqual(t, "the configuration", s.mustRun("config", "show"), firstConfig)
	job := s.mustRun("submit", "--queue", "etl", "--", "work")

	// Closing a queue changes the resolved configuration, but not the stored file.
	s.mustRun("queue", "close", "etl")
	testutil.AssertContains(t, s.mustRun("config", "show", "--resolved"), "closed: true")
	testutil.AssertEqual(t, "the plan of the same file", s.mustRun("config", "plan", file), "No setting changes.")

	configWithoutQueue := s.writeFile("without.yaml", "placement: pack")
	testutil.AssertContains(t, s.expectExit(1, job, "config", "plan", configWithoutQueue).stdout,
		"placement: spread -> pack", "-  root.etl")
	s.expectExit(1, job, "config", "apply", configWithoutQueue)
	s.expectExit(1, "the file is empty", "config", "apply", s.writeFile("empty.yaml", "\n"))
	testutil.AssertEqual(t, "the configuration after rejections", s.mustRun("config", "show"), firstConfig)

	s.mustRun("app", "move", job, "default")
	plan := runAndDecodeJSON[client.ConfigPlan](s, "config", "apply", configWithoutQueue)
	testutil.AssertEqual(t, "the number of changes", len(plan.Changes), 2)
	testutil.AssertEqual(t, "the last change", plan.Changes[1], client.ConfigChange{Kind: "removed", Queue: "root.etl"})

	// The server also validates the file.
	c := testutil.Must(client.Open(s.contextPath))
	defer c.Close()
	_, err := c.ApplyConfig(t.Context(), client.Config{YAML: "policy: best"})
	testutil.AssertEqual(t, "the error code", client.CodeOf(err), client.CodeInvalid)
	testutil.AssertError(t, err, "line 1")
}

func TestMetricsAndYARNProxyReportCompletedJobs(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	s.mustRun("run", "--tasks", "3", "--", "true")
	s.mustRun("trigger", "create", "nightly", "--cron", "0 0 1 1 *", "--", "true")
	s.mustRun("trigger", "fire", "nightly")
	watcher := s.createUser("prometheus", "--admin")
	c := testutil.Must(client.Open(watcher.contextPath))
	defer c.Close()
	readResponse := func(response *http.Response, err error) string {
		defer testutil.Must(response, err).Body.Close()
		return string(testutil.Must(io.ReadAll(response.Body)))
	}
	for _, line := range []string{
		`trigger_last_success_timestamp_seconds\{trigger="nightly"\} [1-9]`, `allocations_total 4\n`, `job_wait_seconds_count 2\n`,
		`jobs_ended_total\{state="succeeded"\} 2\n`, `journal_commit_seconds_count [1-9]`,
		`queue_max\{partition="",queue="root.default",resource="cpu"\} 4\n`,
	} {
		testutil.WaitUntil(t, "the metrics have "+line, func() bool {
			return regexp.MustCompile("\nheddle_" +
				line).MatchString(readResponse(c.Stream(t.Context(), client.Request{Path: "/metrics"})))
		})
	}

	proxy, address := watcher.newProcess("yarn-proxy", "--listen", "127.0.0.1:0").start(t), regexp.MustCompile(`http://\S+/cluster`)
	testutil.WaitUntil(t, "the proxy prints its address", func() bool { return address.MatchString(proxy.stderr.String()) })
	testutil.AssertContains(t, readResponse(http.Get(address.FindString(proxy.stderr.String())+"/metrics")),
		`"appsCompleted":2`)
}
