//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// runMainVariable is the environment variable that makes the test binary run the example's main.
const runMainVariable = "TEST_PROGRAM_IS_WORDCOUNT"

func TestMain(m *testing.M) {
	if os.Getenv(runMainVariable) != "" {
		main()
		return
	}
	m.Run()
}

// queueConfig guarantees the urgent queue six of the eight cores, with no preemption delay.
const queueConfig = `
preemption: {grace: 0s}
queues:
  - {name: default}
  - {name: urgent, min: {cpu: 6}, min_timeout: 0s}
`

func TestWordCountSurvivesPreemptionAndMasterCrash(t *testing.T) {
	testutil.Must(testkit.FindBinary()) // A first build must not count toward the timeout.
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	site := testutil.Must(testkit.StartSite(ctx, testkit.SiteOptions{Agents: 2}))
	defer site.Close()
	c, path := site.Client, func(name string) string { return filepath.Join(site.Dir, name) }
	testutil.RequireNoError(t, os.WriteFile(path("queues.yaml"), []byte(queueConfig), 0o600))
	testutil.Must(site.Run(ctx, "config", "apply", "queues.yaml"))

	// The inputs are the client package's source files. Three are read through FIFOs, so the test can block their
	// mappers.
	files := testutil.Must(filepath.Glob(filepath.Join(testutil.Must(filepath.Abs("../..")), "*.go")))
	pipedFiles, inputs := files[:3], slices.Clone(files)
	for i := range pipedFiles {
		inputs[i] = path(fmt.Sprint("pipe-", i))
		testutil.RequireNoError(t, syscall.Mkfifo(inputs[i], 0o600))
	}
	command := []string{"sh", "-c", `echo $$ > pid; exec "$@"`, "sh", testutil.Must(os.Executable()), "-work", site.Dir, "-out", "counts"}
	for i, input := range inputs {
		command = append(command, fmt.Sprintf("node-%d:%s", 1+i%2, input))
	}
	id := testutil.Must(c.Submit(ctx, client.Job{
		Command: command, Dir: site.Dir, Master: true, Attempts: 2, KeepContainers: true,
		Env: map[string]string{runMainVariable: "1", "GORACE": "atexit_sleep_ms=0"},
	})).ID
	getLogs := func() string { return testutil.Must(site.Run(ctx, "logs", string(id))) }
	waitForApp := func(description string, condition func(client.AppDetail) bool) {
		t.Helper()
		testutil.WaitUntil(t, description, func() bool {
			app := testutil.Must(c.App(ctx, id))
			if app.State.Ended() {
				t.Fatalf("the job ended before %s: %s\n%s", description, app.Message, getLogs())
			}
			return condition(app)
		})
	}
	hasOnlyBlockedMappers := func(app client.AppDetail) bool {
		return int(app.Counts.Succeeded) == len(files)-len(pipedFiles) && int(app.Counts.Running) == 1+len(pipedFiles)
	}

	waitForApp("the plain files were mapped", hasOnlyBlockedMappers)
	for _, mapper := range testutil.Must(client.Collect(c.Tasks(ctx, id, client.TaskQuery{From: 1, Limit: 4}), 4)) {
		if expected := fmt.Sprint("node-", 1+mapper.Key%2); mapper.Node != expected || mapper.Locality != "host" {
			t.Errorf("mapper %d ran on %s (%s), and its input is on %s", mapper.Key, mapper.Node, mapper.Locality, expected)
		}
	}

	urgentJob := testutil.Must(c.Submit(ctx, client.Job{Queue: "urgent", Tasks: 6, Command: []string{"sleep", "600"}})).ID
	waitForApp("two mappers were preempted", func(app client.AppDetail) bool {
		return app.Preemptions == 2 && testutil.Must(c.App(ctx, urgentJob)).Counts.Running == 6
	})
	testutil.Must(c.Cancel(ctx, urgentJob))
	testutil.Must(c.Wait(ctx, urgentJob))
	waitForApp("the mappers ran again", hasOnlyBlockedMappers)

	masterPID := testutil.Must(strconv.Atoi(strings.TrimSpace(string(testutil.Must(os.ReadFile(path("pid")))))))
	appBeforeCrash := testutil.Must(c.App(ctx, id))
	testutil.RequireNoError(t, syscall.Kill(masterPID, syscall.SIGKILL))
	waitForApp("its master ran again", func(app client.AppDetail) bool {
		return strings.Contains(getLogs(), fmt.Sprintf("attempt %d: 3 of", appBeforeCrash.Attempt+1))
	})
	for i, file := range pipedFiles {
		go os.WriteFile(inputs[i], testutil.Must(os.ReadFile(file)), 0) //nolint:errcheck // A failed write fails the comparison below.
	}

	app := testutil.Must(c.Wait(ctx, id))
	if app.State != client.Succeeded {
		t.Fatalf("%s: %s\n%s", app.State, app.Message, getLogs())
	}
	if reducers := app.Counts.Total() - appBeforeCrash.Counts.Total(); reducers != 4 {
		t.Errorf("the second attempt started %d workers, expected only the 4 reducers", reducers)
	}
	const script = `awk '{for (i = 1; i <= NF; i++) print $i}' "$@" | LC_ALL=C sort | LC_ALL=C uniq -c`
	reference := exec.Command("sh", append([]string{"-c", script, "sh"}, files...)...)
	actual, expected := string(testutil.Must(os.ReadFile(path("counts")))), string(testutil.Must(reference.Output()))
	if actual != expected || len(expected) < 10_000 {
		t.Errorf("the output (%d bytes) differs from the %d bytes of sort | uniq -c", len(actual), len(expected))
	}
}
