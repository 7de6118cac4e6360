//go:build unix

package client

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// endOfFileCharacter is Ctrl-D, which a terminal in canonical mode turns into EOF at the start of a line.
const endOfFileCharacter = "\x04"

const outageNotice = "\nheddle: no server is reachable; the session resumes when one is, or press Ctrl-C to end it\n"

// defaultWindowSize is used if the caller has no terminal, or its terminal has no size.
var defaultWindowSize = WindowSize{Rows: 24, Columns: 80}

// TerminalOptions describes a process that runs on a pseudo-terminal.
type TerminalOptions struct {
	// StepProcess is the command. RunTerminal sets its Terminal, and adds the caller's TERM to its Env.
	StepProcess
	// Task is the index of the task in which the process starts.
	Task int32
	// Stdin is usually the caller's terminal. For any other file, the end of the input is sent as Ctrl-D.
	Stdin  *os.File
	Stdout io.Writer
	// OnStartDelay, unless nil, is called repeatedly while the task cannot start the process, as during a pull.
	OnStartDelay func()
}

// RunTerminal runs step as one process on a pseudo-terminal, and returns its exit status. If options.Stdin is a
// terminal, it is in raw mode during the call, so that Ctrl-C and Ctrl-Z reach the process as bytes, and its size
// changes are forwarded. SIGHUP, SIGINT, SIGQUIT and SIGTERM kill the process, and RunTerminal returns an error. The
// terminal's mode is restored in every case.
//
// RunTerminal waits for the end of a server outage. After its first minute, the terminal is not in raw mode, so that
// Ctrl-C ends the wait. The same applies while the task has not started.
func (c *Client) RunTerminal(ctx context.Context, step Step, options TerminalOptions) (RankExit, error) {
	ctx, stop := signal.NotifyContext(ctx, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	defer stop()
	// SIGPIPE would otherwise terminate this process in a write to stdout, before the mode is restored.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, unix.SIGPIPE)
	defer signal.Stop(brokenPipes)

	descriptor := int(options.Stdin.Fd())
	stepOptions := StepOptions{
		StepProcess: options.StepProcess,
		Ranks:       []Rank{{Task: options.Task, AttachStdin: true}},
		// The first Ctrl-D ends an unterminated line.
		Stdin:       io.MultiReader(options.Stdin, strings.NewReader(endOfFileCharacter+endOfFileCharacter)),
		WindowSizes: watchWindowSize(ctx, descriptor),
		Output: func(output StepOutput) error {
			_, err := options.Stdout.Write(output.Data)
			return err
		},
	}
	stepOptions.Terminal = new(readWindowSize(descriptor))
	stepOptions.Env = map[string]string{}
	if terminalType := os.Getenv("TERM"); terminalType != "" {
		stepOptions.Env["TERM"] = terminalType
	}
	maps.Copy(stepOptions.Env, options.Env)
	var mode *terminalMode
	if term.IsTerminal(descriptor) {
		initialState, err := term.MakeRaw(descriptor)
		if err != nil {
			return RankExit{}, fmt.Errorf("cannot put the terminal in raw mode: %w", err)
		}
		mode = &terminalMode{terminal: options.Stdin, initialState: initialState}
		defer mode.restoreMode()
		ctx = context.WithValue(ctx, outageObserverKey{}, outageObserver(mode.handleOutage))
	}
	stepOptions.onStartAttempt = func(isComplete bool) {
		if mode != nil {
			mode.setStartDelayed(!isComplete)
		}
		if !isComplete && options.OnStartDelay != nil {
			options.OnStartDelay()
		}
	}
	exits, err := c.RunStep(ctx, step, stepOptions)
	if err != nil {
		return RankExit{}, err
	}
	return exits[0], nil
}

// terminalMode keeps a terminal in raw mode, except during a long server outage or a delayed start. It ignores errors,
// which occur only after a hangup.
type terminalMode struct {
	terminal     *os.File
	initialState *term.State

	mu sync.Mutex
	// blockedRequestCount is the number of requests that have failed for longer than the outage threshold.
	blockedRequestCount        int
	isStartDelayed, isRestored bool
}

func (m *terminalMode) handleOutage(requestCountDelta int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	isNewOutage := m.blockedRequestCount == 0
	m.blockedRequestCount += requestCountDelta
	m.applyMode()
	if isNewOutage && !m.isRestored {
		fmt.Fprint(m.terminal, outageNotice)
	}
}

func (m *terminalMode) setStartDelayed(isDelayed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isStartDelayed != isDelayed {
		m.isStartDelayed = isDelayed
		m.applyMode()
	}
}

// applyMode is called with m.mu held.
func (m *terminalMode) applyMode() {
	switch {
	case m.isRestored:
	case m.blockedRequestCount > 0 || m.isStartDelayed:
		_ = term.Restore(int(m.terminal.Fd()), m.initialState)
	default:
		_, _ = term.MakeRaw(int(m.terminal.Fd()))
	}
}

// restoreMode restores the initial mode permanently.
func (m *terminalMode) restoreMode() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isRestored = true
	_ = term.Restore(int(m.terminal.Fd()), m.initialState)
}

func readWindowSize(descriptor int) WindowSize {
	columns, rows, err := term.GetSize(descriptor)
	if err != nil || rows == 0 || columns == 0 {
		return defaultWindowSize
	}
	return WindowSize{Rows: uint32(rows), Columns: uint32(columns)}
}

// watchWindowSize returns a channel with the terminal's size after each SIGWINCH, until ctx is done.
func watchWindowSize(ctx context.Context, descriptor int) <-chan WindowSize {
	resizes := make(chan os.Signal, 1)
	signal.Notify(resizes, unix.SIGWINCH)
	sizes := make(chan WindowSize)
	go func() {
		defer signal.Stop(resizes)
		for ctx.Err() == nil {
			select {
			case <-resizes:
				select {
				case sizes <- readWindowSize(descriptor):
				case <-ctx.Done():
				}
			case <-ctx.Done():
			}
		}
	}()
	return sizes
}
