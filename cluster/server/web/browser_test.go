//go:build linux && !race

// These tests are excluded under -race: the server is a separate process, so the race detector would only add the
// compile time of chromedp.

package web_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// browserTimeZone differs from UTC, so that tests detect a time in the wrong zone.
const browserTimeZone = "Europe/Berlin"

var (
	errNoBrowser = errors.New("no Chromium is installed; .ci/browser installs it")
	// getBrowser starts the one browser that all tests share, and stopBrowser ends it.
	getBrowser  = sync.OnceValues(startBrowser)
	stopBrowser = func() {}
)

func TestMain(m *testing.M) {
	m.Run()
	stopBrowser()
}

func findBrowserExecutable() (string, error) {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errNoBrowser
}

func startBrowser() (context.Context, error) {
	executable, err := findBrowserExecutable()
	if err != nil {
		return nil, err
	}
	// The default options disable background networking and sync. The resolver rule restricts the browser to loopback.
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(executable), chromedp.Env("TZ="+browserTimeZone), chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(testutil.Timeout), chromedp.StartTimeout(testutil.Timeout),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.*"),
		chromedp.IgnoreCertErrors, // A test cluster has its own CA.
	)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium does not start as root with its sandbox.
	}
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeFirstTab := chromedp.NewContext(allocator)
	stopBrowser = func() {
		closeFirstTab()
		stopAllocator()
	}
	return ctx, chromedp.Do(ctx)
}

// browserTab is a tab of headless Chromium. A script error or a content security policy violation fails its test.
type browserTab struct {
	t   testing.TB
	ctx context.Context
	// baseURL is that of the server at which the tab has signed in.
	baseURL string
}

// openTab returns a tab that shares no cookies with any other.
func openTab(t testing.TB) *browserTab {
	t.Helper()
	if testing.Short() {
		t.Skip("a browser is slow to start")
	}
	browser, err := getBrowser()
	if errors.Is(err, errNoBrowser) {
		t.Skip(err)
	}
	testutil.RequireNoError(t, err)
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewBrowserContext(), chromedp.WithNewWindow(true))
	testutil.RequireNoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))
	console, consoleDone := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(consoleDone)
		for message, err := range console {
			if err != nil {
				return
			}
			// A rejected request is also logged as an error, and some tests expect rejections.
			if message.Type == chromedp.ConsoleException ||
				message.Type == "error" && !strings.HasPrefix(message.Text, "Failed to load resource") {
				t.Errorf("browser console error: %s", message.Text)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		<-consoleDone
	})
	return &browserTab{t: t, ctx: ctx}
}

// signIn opens a sign-in link of c's user, and waits for the page that follows it.
func (b *browserTab) signIn(c *client.Client) {
	b.t.Helper()
	link := testutil.Must(c.CreateSignInLink(b.t.Context()))
	b.baseURL = strings.TrimSuffix(link.URL, link.Path)
	b.openURL(link.URL)
	b.waitForElement("main#page h1", "")
}

// runSubtest runs test in the same tab, and stops the parent test if it fails.
func (b *browserTab) runSubtest(name string, test func(*testing.T, *browserTab)) {
	if !b.t.(*testing.T).Run(name, func(t *testing.T) { test(t, &browserTab{t, b.ctx, b.baseURL}) }) {
		b.t.FailNow()
	}
}

// openPage navigates to a path, which may have a query, and waits for the page's first update. It keeps the document,
// which is several times cheaper than openURL.
func (b *browserTab) openPage(format string, args ...any) {
	b.t.Helper()
	b.evaluateScript[bool](`new Promise((resolve) => {
		document.activeElement.blur();
		history.pushState(null, '', %q);
		dispatchEvent(new PopStateEvent('popstate'));
		addEventListener('updated', () => resolve(true), { once: true });
	})`, fmt.Sprintf(format, args...))
}

// evaluateScript returns the value of a JavaScript expression, or of the promise that it returns.
func (b *browserTab) evaluateScript[Value any](format string, args ...any) Value {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testutil.Timeout)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[Value](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
	testutil.RequireNoError(b.t, err)
	return value
}

func (b *browserTab) runAction(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testutil.Timeout)
	defer cancel()
	if err := chromedp.Do(ctx, step); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browserTab) openURL(address string) {
	b.t.Helper()
	b.runAction(chromedp.Navigate(address))
}

func (b *browserTab) pressKeys(keys string) {
	b.t.Helper()
	b.runAction(chromedp.KeyEvent(keys))
}

// waitUntil polls a JavaScript expression until it is true, including across page loads.
func (b *browserTab) waitUntil(format string, args ...any) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testutil.Timeout)
	defer cancel()
	expression := fmt.Sprintf(format, args...)
	for ; ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
		if isTrue, _ := chromedp.Run(ctx, chromedp.Evaluate[bool]("Boolean("+expression+")")); isTrue {
			return
		}
	}
	pageText, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("location.href + '\\n' + document.body.innerText"))
	b.t.Fatalf("timed out waiting for %s at %.3000s", expression, pageText)
}

func buildElementQuery(selector, elementText string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find((e) => e.checkVisibility() && e.textContent.includes(%q))",
		selector, elementText)
}

// waitForElement waits for a visible element that matches selector and contains elementText.
func (b *browserTab) waitForElement(selector, elementText string) {
	b.t.Helper()
	b.waitUntil("%s", buildElementQuery(selector, elementText))
}

func (b *browserTab) waitForNoElement(selector, elementText string) {
	b.t.Helper()
	b.waitUntil("!%s", buildElementQuery(selector, elementText))
}

// activateElement presses Enter on a link or a button, which also verifies that it is keyboard-accessible.
func (b *browserTab) activateElement(selector, elementText string) {
	b.t.Helper()
	b.waitUntil("((e) => { e?.focus(); return e === document.activeElement && !e.ariaDisabled; })(%s)",
		buildElementQuery(selector, elementText))
	b.pressKeys("\r")
}

// confirmAction activates the button buttonText within selector, and then the confirm button of its dialog.
func (b *browserTab) confirmAction(selector, buttonText string) {
	b.t.Helper()
	b.activateElement(selector+" button", buttonText)
	b.activateElement("dialog button.primary", "")
}

// typeText replaces the text of the input with the attribute name.
func (b *browserTab) typeText(name, text string) {
	b.t.Helper()
	b.waitUntil(`((e) => { e?.focus(); e?.select(); return e; })(document.querySelector('input[name=%s]'))`, name)
	b.pressKeys(text)
}

// waitForColumn waits until the cells below title, in the first table that has it, are expectedCells.
func (b *browserTab) waitForColumn(title string, expectedCells ...string) {
	b.t.Helper()
	b.waitUntil(`((selector) => [...document.querySelector(selector)?.closest('table').querySelectorAll(selector) ?? []])`+
		`('td[data-label="%s"]').map((cell) => cell.textContent).join('|') === %q`, title, strings.Join(expectedCells, "|"))
}

// waitForToast activates the element that matches selector, and waits until a toast has contained toastText. It
// records the toasts, because each disappears after a few seconds.
func (b *browserTab) waitForToast(selector, toastText string) {
	b.t.Helper()
	b.evaluateScript[bool](`((toast) => {
		window.toasts = '';
		new MutationObserver(() => (toasts += toast.textContent)).observe(toast, { childList: true });
		return true;
	})(document.getElementById('toast'))`)
	b.activateElement(selector, "")
	b.waitUntil("toasts.includes(%q)", toastText)
}
