//go:build linux && !race

package web_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// The subtests form one scenario: each depends on the state that the previous one left.
func TestWebUIInBrowser(t *testing.T) {
	t.Parallel()
	b := openTab(t)
	site := startSite(t, testkit.SiteOptions{})
	ctx, admin, baseURL := t.Context(), site.Client, site.Client.Context().Servers[0]
	submit := func(job client.Job) client.AppID { return testutil.Must(admin.Submit(ctx, job)).ID }

	b.runSubtest("sign in, and show setup instructions in an empty cluster", func(_ *testing.T, b *browserTab) {
		b.openURL(baseURL)
		b.waitForElement("pre", "heddle ui")
		b.openURL(strings.TrimSpace(testutil.Must(site.Run(ctx, "ui"))))
		b.waitForElement("h1", "Overview")
		for _, page := range [][2]string{
			{"gq", "heddle config apply"}, {"gn", "heddle agent --join"}, {"gt", "heddle trigger create"},
			{"gr", "heddle reservation create"}, {"gj", "heddle run"},
		} {
			b.pressKeys(page[0])
			b.waitForElement("main pre", page[1])
		}
	})

	b.runSubtest("watch a job wait, run and finish, and read its log", func(t *testing.T, b *browserTab) {
		signalFile := filepath.Join(site.Dir, "gate")
		script := `printf '\033[1m<b>first</b>\033[0m\n10%%\rdone\n'; until [ -e "$0" ]; do sleep 0.05; done; echo 'lâst' >&2`
		id := submit(client.Job{Name: "watched", Command: []string{"sh", "-c", script, signalFile}})
		b.activateElement("tbody a", string(id))
		b.waitForElement(".heading .badge", "pending")
		b.waitForElement("#why", strings.ReplaceAll(testutil.Must(admin.Why(ctx, id)).Reasons[0].Message[1:], "`", ""))

		testutil.Must(site.AddAgent(ctx, "node-1"))
		b.waitForElement(".heading .badge", "running")
		b.waitForElement("task-log", "done")
		b.waitForElement(".timeline [data-state=running]", "")
		b.waitForNoElement("#why", "")
		testutil.RequireNoError(t, os.WriteFile(signalFile, nil, 0o644))
		b.waitForElement(".heading .badge", "succeeded")
		b.waitUntil(`document.querySelector('task-log').innerText.endsWith('<b>first</b>\ndone\nlâst')`)
		b.waitForElement("td", "exit 0")
	})

	const markup = `<script>document.title = "ran"</script><img src=x>`
	markupJobID := submit(client.Job{Name: markup, Command: sleepCommand})
	b.runSubtest("render markup as text, then cancel and retry", func(t *testing.T, b *browserTab) {
		b.pressKeys("gj")
		b.waitForElement("td", markup)
		b.activateElement("tbody a", string(markupJobID))
		b.waitForElement("h1", markup)
		b.waitForElement(".heading .badge", "running")
		b.activateElement(".heading button", "Cancel")
		b.waitForElement("dialog", markup)
		b.waitUntil(`!document.querySelector('body script, body img') && document.title === '%s · Heddle'`, markupJobID)
		b.activateElement("dialog button", "Go back")
		b.waitForNoElement("dialog", "")
		testutil.AssertEqual(t, "the job that was not cancelled", testutil.Must(admin.App(ctx, markupJobID)).State,
			client.Running)

		// The second dialog opens before the browser has dispatched the close event of the first.
		b.activateElement(".heading button", "Cancel")
		b.waitForElement("dialog", markup)
		b.waitUntil("%s.click() ?? %s.click() ?? true", buildElementQuery("dialog button", "Go back"),
			buildElementQuery(".heading button", "Cancel"))
		b.activateElement("dialog button", "Cancel the job")
		b.waitForElement(".heading .badge", "cancelled")
		testutil.AssertEqual(t, "the state of the cancelled job", testutil.Must(admin.App(ctx, markupJobID)).State,
			client.Cancelled)
		b.activateElement(".heading button", "Retry")
		b.activateElement("dialog button", "Run them again")
		b.waitForElement(".heading .badge", "running")
	})

	b.runSubtest("search and filter by keyboard", func(_ *testing.T, b *browserTab) {
		b.pressKeys("gj")
		b.waitForElement("h1", "Jobs")
		b.pressKeys("/" + kb.Backspace + "WATCH") // chromedp types a key even if it triggers a shortcut.
		b.waitUntil(`document.querySelectorAll('tbody tr').length === 1 && document.activeElement.value === 'WATCH'`)
		b.activateElement(".tabs button", "Running")
		b.waitForElement(".empty", "No jobs match")
		b.activateElement(".empty a", "Clear")
		b.waitForElement("td", markup)
		b.pressKeys("jj\r")
		b.waitForElement("h1", "watched")
		b.openURL(baseURL + "/jobs/app-999")
		b.waitForElement("main", "Unknown job app-999")
	})

	b.runSubtest("show usage by queue and over time, in both themes", func(_ *testing.T, b *browserTab) {
		b.pressKeys("gq")
		b.waitUntil(
			`[...document.querySelectorAll('.bullet [data-bar=used]')].map((bar) => bar.style.width).join() === '25%%,25%%'`,
		)
		b.pressKeys("go")
		b.waitForElement("time-chart .legend", "default")
		const background = "getComputedStyle(document.body).backgroundColor"
		b.waitUntil("window.before = " + background)
		b.pressKeys("t")
		b.waitUntil("window.before !== " + background)
	})

	b.runSubtest("drain and resume a node from the map", func(t *testing.T, b *browserTab) {
		b.pressKeys("gn")
		b.waitUntil("document.querySelector('node-map').focus() || document.activeElement.matches('node-map')")
		b.pressKeys(kb.ArrowRight)
		b.waitForElement(".tip", "25% used")
		b.pressKeys("\r")
		b.activateElement(".heading button", "Drain")
		b.activateElement("dialog button", "Drain it")
		b.waitForElement(".heading .badge", "draining")
		testutil.AssertEqual(t, "the node", testutil.Must(admin.Node(ctx, "node-1")).State, "draining")
		b.activateElement(".heading button", "Resume")
		b.waitForElement(".heading .badge", "ready")
	})

	b.runSubtest("show a trigger's runs and next times, and pause it", func(t *testing.T, b *browserTab) {
		testutil.Must(admin.CreateTrigger(ctx, client.Trigger{
			Name: "yearly", Cron: "0 12 14 7 *", Job: client.Job{Command: []string{"true"}},
		}))
		testutil.Must(admin.FireTrigger(ctx, "yearly"))
		b.pressKeys("gt")
		b.waitForElement(".run[data-state=succeeded]", "")
		b.activateElement("tbody a", "yearly")
		b.waitForElement("td", "fired by hand")
		b.waitUntil(`document.querySelectorAll('.times time[datetime$="-07-14T12:00:00Z"]').length === 10`)
		b.activateElement(".heading button", "Pause")
		b.waitForElement("main", "None while it is paused")
		testutil.AssertEqual(t, "paused", *testutil.Must(admin.Trigger(ctx, "yearly")).Paused, true)
	})

	b.runSubtest("hold and release a pending job", func(t *testing.T, b *browserTab) {
		id := submit(client.Job{Command: sleepCommand, Begin: time.Now().Add(time.Hour)})
		b.openURL(baseURL + "/jobs/" + string(id))
		for _, action := range [][2]string{{"Hold", "Release"}, {"Release", "Hold"}, {"Hold", "Release"}} {
			b.activateElement(".heading button", action[0])
			b.activateElement("dialog button", action[0]+" the job")
			b.waitForElement(".heading button", action[1])
			b.waitForNoElement("dialog", "")
			testutil.AssertEqual(t, "the hold", testutil.Must(admin.App(ctx, id)).Held, action[0] == "Hold")
		}
		testutil.Must(admin.Cancel(ctx, id))
		b.waitForElement(".heading .badge", "cancelled")
		b.waitForNoElement(".heading button", "Release")
	})

	b.runSubtest("a page on another port cannot post", func(t *testing.T, b *browserTab) {
		otherServer := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w,
				`<!doctype html><form method="post" action="%s/v1/apps/%s/cancel"><button>Send</button></form>`,
				baseURL, markupJobID)
		}))
		// Listen on the server's host, so that the browser sends the session cookie.
		otherServer.Listener.Close()
		otherServer.Listener = testutil.Must(
			net.Listen("tcp", net.JoinHostPort(testutil.Must(url.Parse(baseURL)).Hostname(), "0")),
		)
		otherServer.Start()
		defer otherServer.Close()
		b.openURL(otherServer.URL)
		b.activateElement("button", "Send")
		b.waitForElement("body", "Heddle's web UI")
		testutil.AssertEqual(t, "the job", testutil.Must(admin.App(ctx, markupJobID)).State, client.Running)
	})

	b.runSubtest("show only permitted actions, and end the session on token revocation", func(t *testing.T, b *browserTab) {
		b.openURL(baseURL)
		b.activateElement("button", "Sign out")
		b.waitForElement("h1", "Sign in")
		b.openURL(testutil.Must(newUserClient(t, admin, "ann").CreateSignInLink(ctx)).URL)
		b.waitForElement("h1", "Overview")
		b.openURL(baseURL + "/jobs/" + string(markupJobID))
		b.waitForElement("main", "and admins may read it")
		b.waitForNoElement("button", "Cancel")
		b.waitForNoElement("main", "sleep 1000")
		b.pressKeys("gn")
		b.waitForElement("td", "node-1")
		b.waitForNoElement("button", "Drain")
		testutil.Must(admin.RevokeTokens(ctx, "ann"))
		b.waitForElement("h1", "Sign in")
	})
}
