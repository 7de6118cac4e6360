//go:build linux && !race

package web_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// gatedScript prints the task's index and waits for the file in $0. Tasks 14 and 17 fail instead, until the file
// $0.fixed exists.
const gatedScript = `echo "output of $HEDDLE_TASK_INDEX."
case $HEDDLE_TASK_INDEX in 14|17) [ -e "$0.fixed" ] || exit 3;; 0) until [ -e "$0" ]; do sleep 0.1; done;; esac`

func createFile(t *testing.T, path string) {
	testutil.RequireNoError(t, os.WriteFile(path, nil, 0o644))
}

func TestJobPageWithRealTasks(t *testing.T) {
	t.Parallel()
	b, site := openSite(t, testkit.SiteOptions{Agents: 1})
	ctx, admin, gateFile := t.Context(), site.Client, filepath.Join(site.Dir, "gate")
	arrayID := submitJob(t, admin, client.Job{Tasks: 20, Command: []string{"sh", "-c", gatedScript, gateFile}})
	waitForCounts(t, admin, arrayID, client.Counts{Running: 1, Failed: 2, Succeeded: 17})

	b.runSubtest("the Failed tab of a running array shows a failed task's output", func(_ *testing.T, b *browserTab) {
		b.openPage("/jobs/%s?task=0", arrayID)
		b.waitForElement("task-log", "output of 0.")
		b.activateElement(".tabs button", "Failed")
		b.waitForElement("task-log", "output of 14.")
		b.activateElement("tbody a", "#17")
		b.waitForElement("task-log", "output of 17.")
		b.waitUntil(`scrollY > 0 && document.querySelector('task-log').getBoundingClientRect().bottom <= innerHeight`)
	})

	b.runSubtest("a retry from the Failed tab lists the retried tasks", func(t *testing.T, b *browserTab) {
		createFile(t, gateFile)
		b.openPage("/jobs/%s?state=failed", arrayID)
		b.waitForElement(".heading .badge", "failed")
		createFile(t, gateFile+".fixed")
		b.confirmAction(".heading", "Retry")
		b.waitForElement(".heading .badge", "succeeded")
		b.waitForColumn("Task", "#14", "#17")
		b.waitForColumn("Result", "exit 0", "exit 0")
	})

	b.runSubtest("the run time excludes the time before a retry", func(t *testing.T, b *browserTab) {
		job := testutil.Must(admin.App(ctx, arrayID))
		testutil.AssertEqual(t, "whether the job has idle time", job.IdleSeconds > 0, true)
		// The page gets a job that started an hour earlier and was idle for that hour.
		startTime := job.Ended.Add(-time.Hour - 42*time.Second)
		b.evaluateScript[bool](`((fetchOriginal) => { window.fetch = async (...args) => {
			const response = await fetchOriginal(...args);
			if (args[0] !== '/v1/apps/%s') return response;
			return Response.json({ ...(await response.json()), started: %q, idle_seconds: 3599.5 });
		}; return true; })(fetch)`, arrayID, startTime.Format(time.RFC3339Nano))
		b.waitForElement(".summary div", "Ran for42s")
	})

	b.runSubtest("a cancellation that comes too late says so", func(t *testing.T, b *browserTab) {
		lateFile := filepath.Join(site.Dir, "late")
		id := submitJob(t, admin, client.Job{Command: []string{"sh", "-c", gatedScript, lateFile}})
		b.openPage("/jobs/%s", id)
		b.activateElement(".heading button", "Cancel")
		b.waitForElement("dialog", "")
		createFile(t, lateFile)
		testutil.Must(admin.Wait(ctx, id))
		b.waitForToast("dialog button.primary", string(id)+" had already succeeded, so it was not cancelled")
	})

	b.runSubtest("a dropped output request is repeated", func(t *testing.T, b *browserTab) {
		id := submitJob(t, admin, client.Job{Command: []string{"sh", "-c", "seq -f 'line %g of a long log' 2000; exit 1"}})
		testutil.Must(admin.Wait(ctx, id))
		b.openPage("/jobs")
		b.evaluateScript[bool](`((fetchOriginal) => { window.fetch = (...args) =>
			args[0].endsWith('/output') && !window.wasDropped
				? Promise.reject((window.wasDropped = new TypeError('dropped'))) : fetchOriginal(...args);
			return true; })(fetch)`)
		b.activateElement("tbody a", string(id))
		b.waitUntil(`((log) => window.wasDropped && log.childElementCount === 2000 && ` +
			`log.firstChild.textContent === 'line 1 of a long log')(document.querySelector('task-log'))`)
	})

	b.runSubtest("show each task's command, and its measurements beside its request", func(t *testing.T, b *browserTab) {
		busyLoop := `i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done`
		id := submitJob(t, admin, client.Job{
			Commands: []string{busyLoop, "echo '<b>second</b>'"}, Resources: client.Resources{CPU: 1.25, MemMiB: 1536},
		})
		b.openPage("/jobs/%s", id)
		b.waitForColumn("Command", busyLoop, "echo '<b>second</b>'")
		b.waitForElement(`td[data-label="CPU time"]`, "% of 1.25 cores")
		b.waitForElement(`td[data-label="Peak memory"]`, "MiB of 1.5 GiB")
		b.waitForElement("#output dd", busyLoop)
		b.waitForElement("dd", "of the requested 1.5 GiB")
	})

	b.runSubtest("a trigger's latest five runs are in order of due time", func(t *testing.T, b *browserTab) {
		triggerFile := filepath.Join(site.Dir, "trigger-gate")
		script := `until rm "$0" 2>/dev/null; do sleep 0.05; done; exit 1`
		testutil.Must(admin.CreateTrigger(ctx, client.Trigger{
			Name: "flaky", Cron: "0 12 14 7 *", Job: client.Job{Command: []string{"sh", "-c", script, triggerFile}},
		}))
		for range 3 {
			testutil.Must(admin.FireTrigger(ctx, "flaky"))
			testutil.Must(admin.FireTrigger(ctx, "flaky"))
			createFile(t, triggerFile)
			testutil.WaitUntil(t, "the run has ended", func() bool { return testutil.Must(admin.Trigger(ctx, "flaky")).Open == 0 })
		}
		b.openPage("/triggers")
		b.waitUntil(`[...document.querySelectorAll('.run')].map((run) => run.dataset.state).join(' ') === %q`,
			"skipped"+strings.Repeat(" failed skipped", 2))
	})
}

func TestTimeLimitAndTaskCancellation(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 1)
	id := submitJob(t, admin, client.Job{Tasks: 3})
	waitForCounts(t, admin, id, client.Counts{Running: 3})
	b.openPage("/jobs/%s", id)

	b.activateElement(".heading button", "Time limit")
	b.typeText("timeout", "90m\r")
	b.waitForElement("dd", "1h30m")
	testutil.AssertEqual(t, "the time limit", testutil.Must(admin.App(t.Context(), id)).Timeout,
		client.Duration(90*time.Minute))

	b.confirmAction("tbody tr:nth-child(2)", "Cancel task")
	b.waitForColumn("State", "running", "cancelled", "running")
	waitForCounts(t, admin, id, client.Counts{Running: 2, Cancelled: 1})
}

func TestSparkJobShowsTypeTrackingURLAndExecutors(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 1)
	job := client.Job{Master: true, Unmanaged: true, Tags: map[string]string{"yarn.type": "SPARK"}}
	id := testutil.Must(admin.Submit(t.Context(), job)).ID
	testutil.Must(admin.Allocate(t.Context(), id, client.AllocateRequest{
		Registration: &client.Registration{URL: "http://driver:4040"},
		Asks:         []client.Ask{{Count: 2, Command: sleepCommand}},
	}))
	b.openPage("/jobs/%s", id)
	b.waitForElement("dd", "SPARK")
	b.waitForElement(`dd a[href="http://driver:4040"][rel~=noreferrer]`, "")
	b.waitForElement("dd", "2 running, 2 in total")
	b.waitForColumn("Task", "master", "executor #1", "executor #2")
	b.waitForNoElement("button", "Cancel task")
}

func TestImageIsShownWithDigestProgressAndNodeCapability(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 1)
	digest := "sha256:" + strings.Repeat("ab", 32)
	reference := "registry.example/team/tool@" + digest
	id := submitJob(t, admin, client.Job{Image: reference, Mounts: []client.Mount{{HostPath: "/data", ReadOnly: true}}})
	waitForCounts(t, admin, id, client.Counts{Running: 1})
	b.openPage("/nodes/dev-1")
	b.waitForElement("dd", "yes, with simulated")

	// A simulated node pulls nothing, so the test supplies the reason that reports a pull's progress.
	b.evaluateScript[bool](`((fetchOriginal) => { window.fetch = async (...args) => args[0].includes('/why')
		? Response.json({ reasons: [{ code: 'image', message: 'task 0 waits for the image: 3M of 9M' }] })
		: fetchOriginal(...args); return true; })(fetch)`)
	b.activateElement("tbody a", string(id))
	b.waitForElement("#why", "Why it waitsTask 0 waits for the image: 3M of 9M")
	b.waitForElement(".facts", "Image"+reference+"Pinned digest"+digest+"Mounts/data:ro")
}
