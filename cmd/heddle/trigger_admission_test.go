//go:build linux

package main

import (
	"os/user"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestConfigThatInvalidatesTriggerIsRejected(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate", "--nodes", "2")
	writeConfig := func(configYAML string) string { return admin.writeFile("config.yaml", configYAML) }
	const originalConfig = "submit: []\nqueues: [{name: etl, submit: ['@data']}, default]"
	admin.mustRun("config", "apply", writeConfig(originalConfig))
	admin.mustRun("node", "relabel", "dev-2", "--partition", "gpu")
	alice := admin.createUser("alice", "--group", "data")
	alice.mustRun("trigger", "create", "report", "--cron", "0 0 29 2 *", "--queue", "etl", "--cpu", "2", "--timeout",
		"2h", "--", "work")
	admin.mustRun("trigger", "create", "tidy", "--cron", "0 0 29 2 *", "--every-node", "--", "work")

	const renamedQueueConfig = "queues: [pipelines, default]"
	for config, cause := range map[string]string{
		renamedQueueConfig: `"report" of alice: unknown queue "root.etl"`,
		"queues: [{name: etl, queues: [daily]}, default]":               "is a parent queue",
		"submit: []\nqueues: [{name: etl, submit: ['@ml']}, default]":   "alice may not submit",
		"queues: [{name: etl, max_timeout: 1h, closed: true}, default]": "allows at most 1h",
		"queues: [{name: etl, max: {cpu: 1}}, default]":                 `"report"`,
		"allocation: {max: {cpu: 1}}\nqueues: [etl, default]":           "exceeds this cluster's maximum allocation",
		"queues: [etl]": `"tidy"`,
		"queues: [etl, {name: default, accessible_partitions: [other]}]": `has no access to partition "gpu"`,
	} {
		admin.expectExit(1, cause, "config", "plan", writeConfig(config))
		admin.expectExit(1, cause, "config", "apply", writeConfig(config))
	}
	testutil.AssertEqual(t, "the configuration", admin.mustRun("config", "show"), originalConfig)
	closedQueuePlan := admin.mustRun("config", "plan", writeConfig("queues: [{name: etl, closed: true}, default]"))
	testutil.AssertContains(t, closedQueuePlan, "Warning", `"report" of alice: queue "root.etl" is closed`)

	admin.mustRun("trigger", "pause", "report")
	testutil.AssertContains(t, admin.mustRun("config", "apply", writeConfig(renamedQueueConfig)), "Warning", `"report"`)
	alice.expectExit(1, `stays paused until`, "trigger", "resume", "report")
	alice.mustRun("trigger", "update", "report", "--queue", "pipelines")
	alice.mustRun("trigger", "resume", "report")
}

func TestFirstAdminTriggerKeepsRoleWithSameNameUserToken(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	admin.mustRun("config", "apply", admin.writeFile("config.yaml", "submit: []\nqueues: [{name: default, submit: []}]"))
	admin.mustRun("trigger", "create", "backup", "--cron", "0 0 29 2 *", "--", "work")
	admin.createUser(testutil.Must(user.Current()).Username).expectExit(1, "may not submit", "submit", "--", "work")
	testutil.AssertContains(t, admin.mustRun("trigger", "fire", "backup"), "app-")
}

func TestRetryOfRunPinnedToRemovedNodeIsRejected(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate", "--nodes", "3")
	s.mustRun("trigger", "create", "tidy", "--cron", "0 0 29 2 *", "--every-node", "--", "work")
	ids := strings.Fields(s.mustRun("trigger", "fire", "tidy"))
	s.mustRun(append([]string{"cancel", "--wait"}, ids...)...)
	s.mustRun("node", "remove", "dev-1")
	s.mustRun("node", "relabel", "dev-2", "--partition", "gpu")
	testutil.WaitUntil(t, "the planner has applied both changes", func() bool {
		nodes := runAndDecodeJSON[[]client.Node](s, "node", "list")
		return len(nodes) == 2 && nodes[0].Partition == "gpu"
	})
	s.expectExit(1, "only on node dev-1, which is not in the cluster", "app", "retry", ids[0])
	s.expectExit(1, `only on node dev-2, which has moved to partition "gpu"`, "app", "retry", ids[1])
	s.mustRun("app", "retry", ids[2])
}
