//go:build linux

package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// Process is a server or an agent of a Site. A Process remains valid across restarts.
type Process struct {
	Name string
	// Dir is the data directory.
	Dir string
	// Address is a server's HOST:PORT.
	Address string
	// Args are the command-line arguments, and Env is appended to the environment. Both may be changed before Start.
	Args, Env []string
	// Binary is the path of the heddle binary that the next Start runs.
	Binary string

	site *Site
	host *machine
	url  string

	mu               sync.Mutex
	currentExecution *execution
	isFrozen         bool
	// orphans lists the tasks of killed keepers.
	orphans []*process.Process
}

// execution is one OS process of a Process, from Start to exit.
type execution struct {
	cmd        *exec.Cmd
	exitSignal chan struct{}
	// err is set before exited is closed.
	err            error
	isExitExpected bool
}

func (l *execution) isRunning() bool {
	if l == nil {
		return false
	}
	select {
	case <-l.exitSignal:
		return false
	default:
		return true
	}
}

func (s *Site) newProcess(command, name string) (*Process, error) {
	host, err := s.network.addMachine()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(s.Dir, name)
	if slices.ContainsFunc(s.listProcesses(), func(p *Process) bool { return p.Dir == dir }) {
		dir = fmt.Sprintf("%s.%d", dir, len(s.listProcesses()))
	}
	args := []string{command, "--data-dir", dir}
	return &Process{Name: name, Dir: dir, Binary: s.options.Binary, Args: args, site: s, host: host}, nil
}

// Start starts the process unless it is running. It does not wait for readiness.
func (p *Process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.currentExecution.isRunning() {
		return nil
	}
	log, err := os.OpenFile(p.Dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.Binary, p.Args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.site.Dir, append(p.site.buildEnvironment(), p.Env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.host.thread.executeOperation(cmd.Start); err != nil {
		return fmt.Errorf("cannot start %s: %w", p.Name, err)
	}
	run := &execution{cmd: cmd, exitSignal: make(chan struct{})}
	go func() {
		run.err = cmd.Wait()
		close(run.exitSignal)
	}()
	p.currentExecution, p.isFrozen = run, false
	return nil
}

// Running reports whether the process exists, even if it is suspended by Freeze.
func (p *Process) Running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.currentExecution.isRunning()
}

// Frozen reports whether the process is suspended by Freeze.
func (p *Process) Frozen() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isFrozen && p.currentExecution.isRunning()
}

// PID returns the process id from the latest Start, or zero.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.currentExecution == nil {
		return 0
	}
	return p.currentExecution.cmd.Process.Pid
}

func (p *Process) sendSignal(signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.currentExecution.isRunning() {
		p.isFrozen = signal == syscall.SIGSTOP
		p.currentExecution.isExitExpected = p.currentExecution.isExitExpected || signal == syscall.SIGKILL ||
			signal == syscall.SIGTERM
		_ = p.currentExecution.cmd.Process.Signal(signal) // The process may already have exited.
	}
}

// Kill sends SIGKILL and waits for the process to exit. An agent's tasks keep running.
func (p *Process) Kill() {
	p.sendSignal(syscall.SIGKILL)
	_ = p.Wait(context.Background()) // The error from Wait only reports SIGKILL.
}

// Stop sends SIGTERM and waits. It returns an error unless the process exits with status 0.
func (p *Process) Stop(ctx context.Context) error {
	p.sendSignal(syscall.SIGTERM)
	p.Thaw()
	return p.Wait(ctx)
}

// Restart kills the process and starts it again.
func (p *Process) Restart() error {
	p.Kill()
	return p.Start()
}

// Freeze sends SIGSTOP.
func (p *Process) Freeze() { p.sendSignal(syscall.SIGSTOP) }

// Thaw sends SIGCONT.
func (p *Process) Thaw() { p.sendSignal(syscall.SIGCONT) }

// Wait waits for the process to exit, and returns an error unless its exit status is 0.
func (p *Process) Wait(ctx context.Context) error {
	p.mu.Lock()
	run := p.currentExecution
	if run != nil {
		run.isExitExpected = true
	}
	p.mu.Unlock()
	if run == nil {
		return nil
	}
	select {
	case <-run.exitSignal:
		return run.err
	case <-ctx.Done():
		return fmt.Errorf("%s is still running: %w", p.Name, ctx.Err())
	}
}

func (p *Process) checkUnexpectedExit() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.currentExecution == nil || p.currentExecution.isRunning() || p.currentExecution.isExitExpected {
		return nil
	}
	return fmt.Errorf("%s exited unexpectedly (%s):\n%s", p.Name, p.currentExecution.cmd.ProcessState,
		getLastLines(p.Log(), 30))
}

// Log returns the process's stdout and stderr, across all restarts.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.Dir + ".log") // The file does not exist before the first Start.
	return string(log)
}

// findKeepers identifies the agent's keepers by their last argument, a directory inside Dir.
func (p *Process) findKeepers() (keepers []*process.Process) {
	pids, _ := process.Pids()
	for _, pid := range pids {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		args := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		if len(args) == 3 && args[0] == "heddle" && strings.HasPrefix(args[2]+"/", p.Dir+"/") {
			if keeper, err := process.NewProcess(pid); err == nil {
				keepers = append(keepers, keeper)
			}
		}
	}
	return keepers
}

func findDescendants(ancestors []*process.Process) (descendants []*process.Process) {
	if len(ancestors) == 0 {
		return nil
	}
	children := map[int32][]*process.Process{}
	allProcesses, _ := process.Processes()
	for _, p := range allProcesses {
		if parent, err := p.Ppid(); err == nil {
			children[parent] = append(children[parent], p)
		}
	}
	for queue := slices.Clone(ancestors); len(queue) > 0; queue = queue[1:] {
		descendants, queue = append(descendants, children[queue[0].Pid]...), append(queue, children[queue[0].Pid]...)
	}
	return descendants
}

// isAlive reports whether p is running. It returns false for a zombie, or if another process has reused the PID.
func isAlive(p *process.Process) bool {
	isRunning, _ := p.IsRunning()
	status, err := p.Status()
	return isRunning && err == nil && !slices.Contains(status, process.Zombie)
}

func killProcesses(processes []*process.Process) {
	for _, p := range processes {
		if isAlive(p) {
			_ = p.Kill() // The process may already have exited.
		}
	}
}

func waitForExit(processes []*process.Process) bool {
	deadline := time.Now().Add(30 * time.Second)
	for slices.ContainsFunc(processes, isAlive) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(10 * time.Millisecond)
	}
	return true
}

// KillKeeper sends SIGKILL to an agent's keepers, and reports whether it found any.
func (p *Process) KillKeeper() bool {
	keepers := p.findKeepers()
	tasks := findDescendants(keepers)
	killProcesses(keepers)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.orphans = append(p.orphans, tasks...)
	return len(keepers) > 0
}

// SignalKeepers sends signal, such as SIGSTOP or SIGCONT, to each keeper of an agent, and returns the keeper count.
func (p *Process) SignalKeepers(signal syscall.Signal) int {
	keepers := p.findKeepers()
	for _, keeper := range keepers {
		_ = keeper.SendSignal(signal) // The process may already have exited.
	}
	return len(keepers)
}

// EndTasks terminates the keepers and tasks of a stopped agent, as a power-off would.
func (p *Process) EndTasks() error {
	keepers := p.findKeepers()
	p.mu.Lock()
	tasks := append(findDescendants(keepers), p.orphans...)
	p.orphans = nil
	p.mu.Unlock()
	// On SIGTERM a keeper removes its cgroups.
	for _, keeper := range keepers {
		_ = keeper.Terminate()
		_ = keeper.Resume()
	}
	killProcesses(tasks)
	if waitForExit(slices.Concat(keepers, tasks)) {
		return nil
	}
	killProcesses(slices.Concat(keepers, findDescendants(keepers)))
	return fmt.Errorf("timed out waiting for the keepers and tasks of %s to exit", p.Name)
}
