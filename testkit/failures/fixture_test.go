//go:build linux

package failures

import (
	"archive/zip"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var writeFixture = flag.Bool("write-fixture", false, "write the data directory of this format, if testdata has none")

// A fixture is a zip of a server's data directory, a backup of it, and the expected JSON output of commands.
const (
	fixtureData    = "data"
	fixtureBackup  = "state.backup"
	fixtureOutputs = "answers.json"
)

func getFixturePath(format int) string {
	return filepath.Join("testdata", fmt.Sprintf("format-%d.zip", format))
}

func TestEveryFormatLoadsWithoutDataLoss(t *testing.T) {
	markParallelUnlessShort(t)
	if *writeFixture {
		writeFormatFixture(t)
	}
	for format := 1; format <= journal.Format; format++ {
		for name, prepareSite := range map[string]func(s *testkit.Site, fixture string) error{
			"unchanged": func(s *testkit.Site, fixture string) error {
				return copyFiles(filepath.Join(fixture, fixtureData), s.Servers[0].Dir)
			},
			"without its history": func(s *testkit.Site, fixture string) error {
				if err := os.Remove(filepath.Join(fixture, fixtureData, "history.db")); err != nil {
					return err
				}
				return copyFiles(filepath.Join(fixture, fixtureData), s.Servers[0].Dir)
			},
			"from its backup": func(s *testkit.Site, fixture string) error {
				_, err := s.Run(t.Context(), "restore", filepath.Join(fixture, fixtureBackup), "--data-dir",
					s.Servers[0].Dir,
					"--keep-tokens", "--resume")
				return err
			},
		} {
			t.Run(fmt.Sprintf("format %d %s", format, name), func(t *testing.T) {
				t.Parallel()
				fixture := extractFixture(t, getFixturePath(format))
				options := testkit.SiteOptions{Prepare: func(s *testkit.Site) error { return prepareSite(s, fixture) }}
				startSite(t, options).assertMatchesFixture(fixture)
			})
		}
	}
}

// checkStoredOutput compares the output of command with the one that a fixture recorded. A configuration that was stored
// before fairshare became the default keeps drf, which `config show` states in an added line.
func (s siteFixture) checkStoredOutput(command string, recordedOutput any) error {
	output := s.runJSONCommand(command)
	if fields, isObject := output.(map[string]any); isObject && command == "config show" {
		fields["yaml"] = strings.TrimPrefix(fields["yaml"].(string), "policy: drf\n")
	}
	return checkJSONSuperset(output, recordedOutput)
}

func (s siteFixture) assertMatchesFixture(fixture string) {
	data, err := os.ReadFile(filepath.Join(fixture, fixtureOutputs))
	testutil.RequireNoError(s.t, err)
	var outputs map[string]any
	testutil.RequireNoError(s.t, json.Unmarshal(data, &outputs))
	for _, command := range slices.Sorted(maps.Keys(outputs)) {
		if err := s.checkStoredOutput(command, outputs[command]); err != nil {
			s.t.Errorf("heddle %s: %v", command, err)
		}
	}
	// Successful completion of the live jobs verifies that their stored state is intact.
	_, err = s.AddAgent(s.newContext(), "later", "--gpu", "1")
	testutil.RequireNoError(s.t, err)
	for _, app := range collectItems(s, s.Client.Apps(s.newContext(), client.AppQuery{All: true, Search: "waiting"})) {
		s.waitForFinalState(app.ID, client.Succeeded)
	}
}

func (s siteFixture) runJSONCommand(command string) (value any) {
	testutil.RequireNoError(s.t, json.Unmarshal([]byte(s.runHeddle(append(strings.Fields(command), "--json")...)), &value))
	return value
}

// volatileFields lists the JSON fields that depend on the clock or the build, not on the stored data.
var volatileFields = []string{"version", "next"}

// checkJSONSuperset returns an error unless actual contains expected. A later build may print more fields, and more
// items at the end of a list.
func checkJSONSuperset(actual, expected any) error {
	switch expected := expected.(type) {
	case map[string]any:
		fields, _ := actual.(map[string]any)
		for name, value := range expected {
			if err := checkJSONSuperset(fields[name], value); err != nil && !slices.Contains(volatileFields, name) {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	case []any:
		items, _ := actual.([]any)
		if len(items) < len(expected) {
			return fmt.Errorf("the list has %d items, expected at least %d", len(items), len(expected))
		}
		for i := range expected {
			if err := checkJSONSuperset(items[i], expected[i]); err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
		}
	default:
		return checkCondition(actual == expected, "the value is %v, expected %v", actual, expected)
	}
	return nil
}

func writeFormatFixture(t *testing.T) {
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	file, err := os.OpenFile(getFixturePath(journal.Format), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	testutil.RequireNoError(t, err)
	defer file.Close()

	const config = "queues:\n  - {name: etl, weight: 3, max: 60%}\n  - {name: default}\n"
	testutil.RequireNoError(t, os.WriteFile(s.getPath("heddle.yaml"), []byte(config), 0o644))
	s.runHeddle("config", "apply", "heddle.yaml")
	s.runHeddle("token", "create", "ann", "--group", "data", "--expires", "never", "--out", "ann.json")
	array := client.Job{Name: "array", Queue: "etl", Command: []string{"true"}, Tasks: 3, Key: "once"}
	s.waitForFinalState(s.submitJob(array), client.Succeeded)
	s.waitForFinalState(s.submitJob(client.Job{Name: "failing", Command: []string{"sh", "-c", "echo sorry; exit 7"}}),
		client.Failed)
	waitingJob := s.submitJob(client.Job{Name: "waiting for a GPU", Command: []string{"true"}, Resources: client.Resources{GPU: 1}})
	_, err = s.Client.CreateTrigger(s.newContext(), client.Trigger{
		Name: "far", Cron: "0 0 0 1 1 ? 2099", TZ: "UTC", Job: client.Job{Command: []string{"true"}},
	})
	testutil.RequireNoError(s.t, err)
	runs, err := s.Client.FireTrigger(s.newContext(), "far")
	testutil.RequireNoError(s.t, err)
	s.waitUntilNoError(func() error {
		runs, err = s.Client.TriggerHistory(s.newContext(), "far", 1)
		return checkCondition(err == nil && runs[0].Outcome == client.Succeeded, "the trigger's run is %v (%v)", runs, err)
	})
	// Large jobs cause snapshots of both kinds, and a purge of the journal.
	for firstBlock := s.listJournalBlocks(s.Servers[0])[0]; slices.Contains(s.listJournalBlocks(s.Servers[0]), firstBlock); {
		commands := slices.Repeat([]string{strings.Repeat("x", 50<<10)}, 40)
		id := s.submitJob(client.Job{Name: "bulk", Commands: commands, Resources: client.Resources{GPU: 1}})
		s.cancelJob(id)
		s.waitForFinalState(id, client.Cancelled)
	}
	s.submitJob(client.Job{Name: "waiting for a job", Command: []string{"true"}, After: []client.AppID{waitingJob}})

	outputs := map[string]any{}
	for _, command := range []string{
		"app list --all", "app show app-1", "app tasks app-1", "app tasks app-2", "app show app-3",
		"events --app app-1", "events --app app-2",
		"usage", "token list", "config show", "trigger list", "trigger history far",
	} {
		outputs[command] = s.runJSONCommand(command)
	}
	fixture, server := t.TempDir(), s.Servers[0]
	encodedOutputs, err := json.MarshalIndent(outputs, "", " ")
	testutil.RequireNoError(s.t, err)
	testutil.RequireNoError(s.t, os.WriteFile(filepath.Join(fixture, fixtureOutputs), encodedOutputs, 0o644))
	s.runHeddle("backup", filepath.Join(fixture, fixtureBackup))
	testutil.RequireNoError(s.t, server.Stop(s.newContext()))
	// A server generates new keys if these files are missing.
	for _, name := range []string{"identity.json", "admin.json", "lock"} {
		testutil.RequireNoError(s.t, os.Remove(filepath.Join(server.Dir, name)))
	}
	testutil.RequireNoError(s.t, copyFiles(server.Dir, filepath.Join(fixture, fixtureData)))
	archive := zip.NewWriter(file)
	testutil.RequireNoError(s.t, archive.AddFS(os.DirFS(fixture)))
	testutil.RequireNoError(s.t, archive.Close())
}
