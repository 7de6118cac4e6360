//go:build linux && !race

package web_test

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// clickRepeatedly clicks a button, and then its position twice more: after 400 ms, and as soon as the page has rendered
// the result. Its arguments are the button and a predicate for that result. The timers run in the page, so their order
// does not depend on the machine's load. It resolves once the buttons are enabled again.
const clickRepeatedly = `(async (button, isRendered) => {
	const { x, y, width, height } = button.getBoundingClientRect();
	const click = () => document.elementFromPoint(x + width / 2, y + height / 2).click();
	const waitForMutation = (isDone) => new Promise((resolve) => new MutationObserver(() => isDone() && resolve())
		.observe(document.body, { subtree: true, childList: true, characterData: true, attributes: true }));
	const isEnabled = () => !document.querySelector('button[aria-disabled]');
	const repeats = [waitForMutation(isRendered).then(click), new Promise((resolve) => setTimeout(resolve, 400)).then(click)];
	button.scrollIntoViewIfNeeded();
	click();
	await Promise.all(repeats);
	if (!isEnabled()) await waitForMutation(isEnabled);
	return true;
})(%s, () => %s)`

func TestRepeatedClickPerformsOneAction(t *testing.T) {
	t.Parallel()
	b, admin := openSimulatedCluster(t, 3)
	ctx := t.Context()
	countEvents := func(kind string) int {
		return b.evaluateScript[int](`fetch('/v1/events?kind=%s').then((r) => r.json()).then((list) => list.length)`, kind)
	}

	b.runSubtest("resume a drained node", func(t *testing.T, b *browserTab) {
		for _, name := range []string{"dev-1", "dev-2", "dev-3"} {
			testutil.RequireNoError(t, admin.Drain(ctx, name, 0))
		}
		b.openPage("/nodes?state=drained")
		b.waitForColumn("Node", "dev-1", "dev-2", "dev-3")
		b.evaluateScript[bool](clickRepeatedly, buildElementQuery("tbody button", "Resume"),
			"document.querySelectorAll('tbody tr').length === 2")
		testutil.AssertEqual(t, "the number of resumed nodes", countEvents("node_resumed"), 1)
	})

	b.runSubtest("pause a trigger", func(t *testing.T, b *browserTab) {
		testutil.Must(admin.CreateTrigger(ctx, client.Trigger{
			Name: "yearly", Cron: "0 12 14 7 *", Job: client.Job{Command: sleepCommand},
		}))
		b.openPage("/triggers")
		b.waitForElement("tbody button", "Pause")
		b.evaluateScript[bool](clickRepeatedly, buildElementQuery("tbody button", "Pause"),
			buildElementQuery("tbody button", "Resume"))
		testutil.AssertEqual(t, "paused", *testutil.Must(admin.Trigger(ctx, "yearly")).Paused, true)
	})

	b.runSubtest("the second click of a double click does not confirm a dialog", func(_ *testing.T, b *browserTab) {
		b.openPage("/nodes/dev-1")
		b.activateElement(".heading button", "Drain")
		b.waitForElement("dialog", "")
		position := b.evaluateScript[struct{ X, Y float64 }](
			`document.querySelector('dialog .primary').getBoundingClientRect().toJSON()`)
		b.runAction(chromedp.MouseClickXY(position.X+10, position.Y+10, chromedp.ClickCount(2)))
		b.waitForElement("dialog[open]", "")
		b.runAction(chromedp.MouseClickXY(position.X+10, position.Y+10))
		b.waitForElement(".heading .badge", "drained")
	})
}
