//go:build linux

package failures

import (
	"archive/zip"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// A release fixture contains these files in addition to fixtureData and fixtureBackup.
const (
	releaseManifestFile = "manifest.json"
	// releaseNodeFile is the credential of node-1.
	releaseNodeFile = "node.json"
)

// releaseManifest contains the released binary's output for the state in its fixture. The JSON keys are stored in the
// zip files, and must not change.
type releaseManifest struct {
	// Outputs maps a command to its JSON output.
	Outputs map[string]any `json:"Answers"`
	// RunningOutputs do not apply to the backup, because a restore loses the running tasks.
	RunningOutputs map[string]any `json:"RunningAnswers"`
	// LiveJobs succeed on node-1 only if their commands and environments are intact.
	LiveJobs                 []client.AppID
	ValidToken, RevokedToken string
	// KeyedJob was submitted with the idempotency key "once".
	KeyedJob client.AppID
	// EndedQueueUsage is the usage row of the queue that has no live job.
	EndedQueueUsage any
}

func TestEveryReleaseFixtureLoadsWithoutDataLoss(t *testing.T) {
	markParallelUnlessShort(t)
	paths, _ := filepath.Glob(filepath.Join("testdata", "release-*.zip"))
	if len(paths) == 0 {
		t.Fatal("testdata has no release-*.zip")
	}
	for _, path := range paths {
		for _, source := range []string{fixtureData, fixtureBackup} {
			t.Run(filepath.Base(path)+" "+source, func(t *testing.T) {
				t.Parallel()
				checkReleaseFixture(t, extractFixture(t, path), source)
			})
		}
	}
}

func extractFixture(t *testing.T, path string) (dir string) {
	archive, err := zip.OpenReader(path)
	if err != nil {
		t.Fatalf("%v; docs/testing.md says how to add a fixture", err)
	}
	defer archive.Close()
	dir = t.TempDir()
	testutil.RequireNoError(t, os.CopyFS(dir, archive))
	return dir
}

func checkReleaseFixture(t *testing.T, fixture, source string) {
	s := startSite(t, testkit.SiteOptions{Prepare: func(s *testkit.Site) error {
		if source == fixtureData {
			return copyFiles(filepath.Join(fixture, source), s.Servers[0].Dir)
		}
		_, err := s.Run(t.Context(), "restore", filepath.Join(fixture, source), "--data-dir", s.Servers[0].Dir,
			"--keep-tokens", "--resume")
		return err
	}})
	manifest, err := datadir.Load[releaseManifest](filepath.Join(fixture, releaseManifestFile))
	testutil.RequireNoError(t, err)
	if source == fixtureData {
		maps.Copy(manifest.Outputs, manifest.RunningOutputs)
	}
	for _, command := range slices.Sorted(maps.Keys(manifest.Outputs)) {
		if err := s.checkStoredOutput(command, manifest.Outputs[command]); err != nil {
			t.Errorf("heddle %s: %v", command, err)
		}
	}
	if err := checkJSONSuperset(s.getEndedQueueUsage(), manifest.EndedQueueUsage); err != nil {
		t.Errorf("usage: %v", err)
	}
	s.waitForNode("node-2", "draining") // The node is drained only after its agent has reported.
	for token, expectedCode := range map[string]client.Code{manifest.ValidToken: "", manifest.RevokedToken: client.CodeUnauthenticated} {
		user, err := client.New(client.Context{Servers: s.Client.Context().Servers, Token: token})
		testutil.RequireNoError(t, err)
		defer user.Close()
		if _, err := user.Status(s.newContext()); client.CodeOf(err) != expectedCode {
			t.Errorf("a stored token returned %v; expected code %q", err, expectedCode)
		}
	}
	if id := s.submitJob(client.Job{Command: []string{"true"}, Key: "once"}); id != manifest.KeyedJob {
		t.Errorf("a stored idempotency key returned %s; expected %s", id, manifest.KeyedJob)
	}

	// The node rejoins with its credential and without its tasks, which run again.
	agent, err := s.NewAgent("node-1", "--join", s.runHeddle("node", "token"), "--gpu", "1")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.Mkdir(agent.Dir, 0o711))
	testutil.RequireNoError(t, os.Rename(filepath.Join(fixture, releaseNodeFile),
		filepath.Join(agent.Dir, releaseNodeFile)))
	testutil.RequireNoError(t, agent.Start())
	for _, id := range manifest.LiveJobs {
		s.waitForFinalState(id, client.Succeeded)
	}
	s.assertUsageMatchesAllJobs()
	if events := collectItems(s, s.Client.Events(s.newContext(), client.EventQuery{Kind: "node_rekeyed"})); len(events) > 0 {
		t.Errorf("the node's stored credential was not accepted: %+v", events)
	}
}

// getEndedQueueUsage returns the usage row of the queue without live jobs. The usage of other queues still grows.
func (s siteFixture) getEndedQueueUsage() (row map[string]any) {
	var rows []map[string]any
	testutil.RequireNoError(s.t, json.Unmarshal([]byte(s.runHeddle("usage", "--by", "queue", "--json")), &rows))
	index := slices.IndexFunc(rows, func(row map[string]any) bool { return row["queue"] == "root.etl" })
	if index < 0 {
		s.t.Fatalf("usage has no row for root.etl: %v", rows)
	}
	return rows[index]
}
