//go:build linux

package failures

import (
	"archive/zip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var writeRelease = flag.String("write-release", "", "write testdata/release-`NAME`.zip with the binary at $HEDDLE_BINARY")

const releaseConfig = `max_priority: 10
partitions: {spare: {shared: true}}
rules: [specified, {queue: default}]
queues:
  - {name: etl, weight: 3, min: {cpu: 1}, max: 90%, policy: fifo}
  - {name: archive, user_max: {cpu: 1}}
  - {name: default}
`

func TestWriteReleaseFixture(t *testing.T) {
	if *writeRelease == "" {
		t.Skip("needs -write-release")
	}
	s := startSite(t, testkit.SiteOptions{Agents: 1, AgentFlags: []string{"--rack", "r1", "--label", "disk=ssd"}})
	manifest := releaseManifest{Outputs: map[string]any{}, RunningOutputs: map[string]any{}}
	s.addReleaseSettings(&manifest)
	endedJobs := s.addEndedJobs()
	manifest.KeyedJob, manifest.LiveJobs = endedJobs[0], s.addLiveJobs()
	s.addReleaseTriggers()

	commands := []string{
		"events", "token list", "config show", "trigger list", "trigger show far", "trigger show paused",
		"trigger history far", "trigger history everywhere",
	}
	for _, id := range endedJobs {
		commands = append(commands, "app show "+string(id), "app tasks "+string(id))
	}
	for _, command := range commands {
		manifest.Outputs[command] = s.runJSONCommand(command)
	}
	manifest.Outputs["node list"] = omitFields(s.runJSONCommand("node list"), "state", "reason", "used", "containers")
	for _, id := range manifest.LiveJobs {
		showCommand, tasks := "app show "+string(id), "app tasks "+string(id)
		manifest.Outputs[showCommand] = omitFields(s.runJSONCommand(showCommand), "usage", "state", "counts", "used",
			"attempt")
		manifest.RunningOutputs[showCommand], manifest.RunningOutputs[tasks] = omitFields(s.runJSONCommand(showCommand),
			"usage"), s.runJSONCommand(tasks)
	}
	manifest.EndedQueueUsage = s.getEndedQueueUsage()
	s.saveReleaseFixture(&manifest)
}

// omitFields deletes fields from a JSON object, or from each object of an array.
func omitFields(value any, names ...string) any {
	objects, isArray := value.([]any)
	if !isArray {
		objects = []any{value}
	}
	for _, object := range objects {
		for _, name := range names {
			delete(object.(map[string]any), name)
		}
	}
	return value
}

func (s siteFixture) addReleaseSettings(manifest *releaseManifest) {
	testutil.RequireNoError(s.t, os.WriteFile(s.getPath("heddle.yaml"), []byte(releaseConfig), 0o644))
	s.runHeddle("config", "apply", "heddle.yaml")
	s.runHeddle("queue", "close", "archive")
	for user, secret := range map[string]*string{"ann": &manifest.ValidToken, "bob": &manifest.RevokedToken} {
		token, err := s.Client.CreateToken(s.newContext(),
			client.TokenRequest{User: user, Groups: []string{"data"}, Lifetime: client.Never})
		testutil.RequireNoError(s.t, err)
		*secret = token.Secret
	}
	s.runHeddle("token", "revoke", "bob")
	_, err := s.AddAgent(s.newContext(), "node-2")
	testutil.RequireNoError(s.t, err)
	s.waitForNode("node-2", "ready")
	s.runHeddle("node", "relabel", "node-2", "--partition", "spare")
	s.runHeddle("node", "drain", "node-2")
}

func (s siteFixture) addEndedJobs() (ids []client.AppID) {
	addJob := func(state client.State, job client.Job) {
		job.Queue = "etl"
		id := s.submitJob(job)
		if state == client.Cancelled {
			s.cancelJob(id)
		}
		s.waitForFinalState(id, state)
		ids = append(ids, id)
	}
	addJob(client.Succeeded, client.Job{
		Name: "array", Command: []string{"sleep", "1"}, Tasks: 3, Key: "once", Tags: map[string]string{"team": "data"},
	})
	addJob(client.Failed, client.Job{Name: "commands", Commands: []string{"true", "echo failing; exit 7"}, Retries: 1})
	addJob(client.Succeeded, client.Job{Name: "gang", Command: []string{"true"}, Tasks: 2, Gang: true, Priority: 3})
	addJob(client.Cancelled, client.Job{Name: "cancelled", Command: []string{"true"}, Resources: client.Resources{GPU: 1}})
	return ids
}

// addLiveJobs starts tasks that run while this site's directory exists, and otherwise succeed immediately.
func (s siteFixture) addLiveJobs() (ids []client.AppID) {
	script := fmt.Sprintf(`while [ -e %s ]; do sleep 1; done; [ "$GREETING" = "héllo world" ]`, s.Dir)
	size := client.Resources{CPU: 0.25}
	addJob := func(runningCount int32, job client.Job) client.AppID {
		job.Env = map[string]string{"GREETING": "héllo world"}
		job.Resources.CPU = size.CPU
		id := s.submitJob(job)
		s.waitForRunningCount(id, runningCount)
		ids = append(ids, id)
		return id
	}
	array := addJob(2, client.Job{
		Name: "live array", Command: []string{"sh", "-c", `[ $HEDDLE_TASK_INDEX = 0 ] && exit; ` + script},
		Tasks: 5, MaxParallel: 2,
	})
	s.waitUntilNoError(func() error { return checkCondition(s.getApp(array).Counts.Succeeded == 1, "task 0 has not succeeded") })
	s.waitForRunningCount(array, 2)
	var lines []string
	for index := range 3 {
		lines = append(lines, fmt.Sprintf(`%s && [ $HEDDLE_TASK_INDEX = %d ]`, script, index))
	}
	addJob(2, client.Job{Name: "live commands", Commands: lines, MaxParallel: 2})
	addJob(2, client.Job{
		Name: "live gang", Command: []string{"sh", "-c", script + ` && [ "$HEDDLE_GANG_HOSTS" = node-1,node-1 ]`},
		Tasks: 2, Gang: true,
	})
	addJob(0, client.Job{Name: "waiting for a GPU", Command: []string{"sh", "-c", script},
		Resources: client.Resources{GPU: 1}})
	addJob(0, client.Job{Name: "waiting for a job", Command: []string{"sh", "-c", script}, After: []client.AppID{array}})

	publishContext := fmt.Sprintf(`cp "$HEDDLE_CONTEXT" %s && echo > %s; `,
		s.getPath("master.json"), s.getPath("master.ready"))
	id := addJob(1, client.Job{Name: "live master", Command: []string{"sh", "-c", publishContext + script},
		Master: true, Attempts: 3})
	s.waitForLines("master.ready", 1)
	master, err := client.Open(s.getPath("master.json"))
	testutil.RequireNoError(s.t, err)
	defer master.Close()
	_, err = master.Allocate(s.newContext(), id, client.AllocateRequest{Asks: []client.Ask{
		{Key: 0, Count: 1, Command: []string{"sh", "-c", script}, Resources: size},
		{Key: 1, Count: 1, Command: []string{"true"}, Resources: client.Resources{GPU: 2}},
	}})
	testutil.RequireNoError(s.t, err)
	s.waitForRunningCount(id, 2)
	return ids
}

func (s siteFixture) addReleaseTriggers() {
	for name, flags := range map[string][]string{
		"far": {"--overlap", "queue"}, "paused": {"--misfire", "skip"}, "everywhere": {"--every-node"},
	} {
		s.runHeddle(slices.Concat([]string{"trigger", "create", name, "--cron", "0 0 0 1 1 ? 2099", "--tz", "Europe/Oslo", "--queue", "etl"},
			flags, []string{"--chdir", "/", "--cpu", "0.25", "--", "true"})...)
		_, err := s.Client.FireTrigger(s.newContext(), name)
		testutil.RequireNoError(s.t, err)
		s.waitUntilNoError(func() error {
			runs, err := s.Client.TriggerHistory(s.newContext(), name, 10)
			hasSucceeded := slices.ContainsFunc(runs, func(run client.Run) bool { return run.Outcome == client.Succeeded })
			return checkCondition(hasSucceeded, "the runs of trigger %s are %v (%v)", name, runs, err)
		})
	}
	s.runHeddle("trigger", "pause", "paused")
}

// saveReleaseFixture kills the server, so that the directory is in a post-crash state. It omits the cluster's keys.
func (s siteFixture) saveReleaseFixture(manifest *releaseManifest) {
	fixture, server := s.t.TempDir(), s.Servers[0]
	testutil.RequireNoError(s.t, datadir.Save(filepath.Join(fixture, releaseManifestFile), manifest))
	s.runHeddle("backup", filepath.Join(fixture, fixtureBackup))
	server.Kill()
	testutil.RequireNoError(s.t, copyFiles(server.Dir, filepath.Join(fixture, fixtureData)))
	for _, name := range []string{"identity.json", "admin.json", "lock"} {
		testutil.RequireNoError(s.t, os.Remove(filepath.Join(fixture, fixtureData, name)))
	}
	testutil.RequireNoError(s.t, copyFiles(filepath.Join(s.Agents[0].Dir, releaseNodeFile),
		filepath.Join(fixture, releaseNodeFile)))
	file, err := os.OpenFile(filepath.Join("testdata", "release-"+*writeRelease+".zip"),
		os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	testutil.RequireNoError(s.t, err)
	defer file.Close()
	archive := zip.NewWriter(file)
	testutil.RequireNoError(s.t, archive.AddFS(os.DirFS(fixture)))
	testutil.RequireNoError(s.t, archive.Close())
}
