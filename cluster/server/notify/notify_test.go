package notify_test

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/notify"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// fixture has a real history store, and fakes the two actors that notify.Run depends on.
type fixture struct {
	*testing.T
	dir     string
	history *history.Store

	mu       sync.Mutex
	config   messages.Config
	progress messages.NotifyProgress
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, dir: t.TempDir()}
	f.history = testutil.Must(history.Open(filepath.Join(f.dir, "history"), history.DefaultLimits))
	t.Cleanup(func() { f.history.Close() })
	return f
}

func (f *fixture) ask(_ context.Context, _ messages.Address, request messages.Message) (messages.Message, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch m := request.(type) {
	case *messages.GetConfig:
		return messages.Clone(&f.config), nil
	case *messages.GetOutboxSummary:
		return &messages.OutboxSummary{}, nil
	case *messages.NotifyProgress:
		f.progress = *m
		return &messages.Done{}, nil
	}
	return messages.Clone(&f.progress), nil
}

// startTerm runs notify.Run until the returned function is called.
func (f *fixture) startTerm() (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	goroutines.Go(func() {
		notify.Run(ctx, notify.Options{
			Ask: f.ask, History: f.history, Log: hclog.NewNullLogger(), RetryDelay: time.Millisecond,
		})
	})
	end = func() {
		cancel()
		goroutines.Wait()
	}
	f.Cleanup(end)
	return end
}

func (f *fixture) emitEvent(kind messages.EventKind, message string) {
	f.history.Add(f.history.Applied()+1, []messages.Record{
		messages.NewRecord(messages.OpEvent, messages.Apps, &messages.Event{Time: 1, Kind: kind, Message: message}),
	})
}

// newRule returns a rule that runs script in the test's directory.
func (f *fixture) newRule(script string, eventKinds ...messages.EventKind) messages.Notify {
	return messages.Notify{
		Command: []string{"sh", "-c", `cd "$0" && ` + script, f.dir}, EventKinds: eventKinds, Timeout: time.Hour,
	}
}

func (f *fixture) applyRules(rules ...messages.Notify) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.config.NotifyRules = rules
	f.emitEvent("config_applied", "")
}

// readMessages returns the sorted messages of the events that a script appended to file.
func (f *fixture) readMessages(file string) (eventMessages []string) {
	data, _ := os.ReadFile(filepath.Join(f.dir, file))
	for line := range strings.Lines(string(data)) {
		var event client.Event
		if json.Unmarshal([]byte(line), &event) == nil {
			eventMessages = append(eventMessages, event.Message)
		}
	}
	slices.Sort(eventMessages)
	return eventMessages
}

func (f *fixture) waitForMessages(file string, expected ...string) {
	f.Helper()
	testutil.WaitUntil(f.T, file+" has all events", func() bool { return len(f.readMessages(file)) >= len(expected) })
	if actual := f.readMessages(file); !slices.Equal(actual, expected) {
		f.Fatalf("%s has %q, expected %q", file, actual, expected)
	}
}

func (f *fixture) waitForSavedCursor() {
	f.Helper()
	lastSequence, _ := f.history.GetLastEventSequence()
	testutil.WaitUntil(f.T, "the cursor is saved", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.progress.Cursors) > 0 && f.progress.Cursors[0].LastSequenceNumber == lastSequence
	})
}

func TestRuleReceivesMatchingEventsAfterConfiguration(t *testing.T) {
	f := newFixture(t)
	f.startTerm()
	f.emitEvent(messages.EventFailed, "before any rule")
	failures := f.newRule("cat >> failures", messages.EventFailed)
	f.applyRules(failures, failures)
	f.emitEvent(messages.EventLate, "before its rule")
	f.emitEvent(messages.EventFailed, "a $(b) 'c'")
	f.waitForMessages("failures", "a $(b) 'c'")
	f.applyRules(failures, f.newRule("cat >> others", messages.EventLate, messages.EventNodeLost))
	f.emitEvent(messages.EventNodeLost, "lost")
	f.emitEvent(messages.EventSkipped, "nobody's")
	f.emitEvent(messages.EventFailed, "d")
	f.waitForMessages("others", "lost")
	f.waitForMessages("failures", "a $(b) 'c'", "d")
}

func TestNextTermRedeliversOnlyUnfinishedEvents(t *testing.T) {
	f := newFixture(t)
	f.applyRules(f.newRule("if [ -e stall ]; then cat >> stalled; sleep 600; fi; cat >> delivered", messages.EventFailed))
	end := f.startTerm()
	f.emitEvent(messages.EventFailed, "1 finished")
	f.waitForSavedCursor()
	stallPath := filepath.Join(f.dir, "stall")
	testutil.RequireNoError(t, os.WriteFile(stallPath, nil, 0o600))
	f.emitEvent(messages.EventFailed, "2 cut short")
	f.waitForMessages("stalled", "2 cut short")
	end()
	f.emitEvent(messages.EventFailed, "3 between terms")
	f.applyRules(f.config.NotifyRules[0], f.newRule("cat >> new", messages.EventFailed))
	f.emitEvent(messages.EventFailed, "4 after a change")
	os.Remove(stallPath)
	f.startTerm()
	f.waitForMessages("delivered", "1 finished", "2 cut short", "3 between terms", "4 after a change")
	f.waitForMessages("new", "4 after a change")
}

func TestHangingCommandDoesNotBlockOtherEvents(t *testing.T) {
	f := newFixture(t)
	f.applyRules(f.newRule("sleep 600", messages.EventFailed),
		f.newRule(`read -r e; case $e in *hang*) sleep 600;; esac; echo "$e" >> delivered`, messages.EventFailed))
	f.startTerm()
	f.emitEvent(messages.EventFailed, "hang")
	var expected []string
	for i := 10; i < 50; i++ {
		f.emitEvent(messages.EventFailed, strconv.Itoa(i))
		expected = append(expected, strconv.Itoa(i))
	}
	f.waitForMessages("delivered", expected...)
}

func TestFailingCommandIsAttemptedThreeTimes(t *testing.T) {
	f := newFixture(t)
	f.applyRules(f.newRule("cat >> attempts; exit 1", messages.EventFailed))
	f.startTerm()
	f.emitEvent(messages.EventFailed, "x")
	f.waitForSavedCursor()
	f.waitForMessages("attempts", "x", "x", "x")
}

func TestTimeoutKillsCommandAndChildren(t *testing.T) {
	f := newFixture(t)
	// Each child keeps the FIFO open for writing, so the reader gets EOF only after all children have exited.
	fifoPath := filepath.Join(f.dir, "fifo")
	testutil.RequireNoError(t, syscall.Mkfifo(fifoPath, 0o600))
	fifo := testutil.Must(os.OpenFile(fifoPath, os.O_RDONLY|syscall.O_NONBLOCK, 0))
	defer fifo.Close()
	rule := f.newRule("(echo started; sleep 600) > fifo & wait", messages.EventFailed)
	rule.Timeout = 100 * time.Millisecond
	f.applyRules(rule)
	f.startTerm()
	// On a loaded machine, every attempt may time out before its child starts.
	testutil.WaitUntil(t, "a child process has started and exited", func() bool {
		f.emitEvent(messages.EventFailed, "x")
		f.waitForSavedCursor()
		testutil.RequireNoError(t, fifo.SetReadDeadline(time.Now().Add(testutil.Timeout)))
		output, err := io.ReadAll(fifo)
		if err != nil {
			t.Fatalf("a child process outlived its command: %v", err)
		}
		return len(output) > 0
	})
}
