//go:build linux

package testkit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
)

// SiteOptions describe a Site. The zero value is one server and no agent.
type SiteOptions struct {
	// Servers is the number of servers: 1, 3 or 5.
	Servers int
	// Agents is the number of agents. The agents are named node-1 to node-N, and have 4 cores and 4 GiB unless
	// AgentFlags sets a size.
	Agents                  int
	ServerFlags, AgentFlags []string
	// Binary is the path of the heddle binary. The default is the result of FindBinary.
	Binary string
	// Partitionable creates a network namespace for each process, which Partition requires. StartSite returns
	// ErrNoNamespaces if root privileges or the ip command are missing.
	Partitionable bool
	// Prepare, if set, is called after the servers' Dir fields are set and before any server starts.
	Prepare func(*Site) error
}

// Site is a cluster of real processes on this machine.
type Site struct {
	// Dir contains every process's data directory and log. A test may add its own files. Close removes Dir.
	Dir string
	// ContextFile is the path of the admin context file that Client uses.
	ContextFile string
	Client      *client.Client
	Servers     []*Process
	Agents      []*Process

	options   SiteOptions
	network   *network
	adminFile string
	closeSite func() error
}

// StartSite starts a Site, and returns once the cluster accepts jobs and all its nodes are ready.
func StartSite(ctx context.Context, options SiteOptions) (_ *Site, err error) {
	if options.Binary == "" {
		options.Binary, err = findBinary()
		if err != nil {
			return nil, err
		}
	}
	s := &Site{options: options}
	s.network, err = newNetwork(options.Partitionable)
	if err != nil {
		return nil, err
	}
	s.closeSite = sync.OnceValue(s.cleanUp)
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("cannot start the test cluster: %w\n%s", err, s.Logs(20)), s.Close())
		}
	}()
	s.Dir, err = os.MkdirTemp("", "heddle-site-")
	if err != nil {
		return nil, err
	}
	s.ContextFile = filepath.Join(s.Dir, "context.json")
	if err := s.startServers(ctx); err != nil {
		return nil, err
	}
	for i := range options.Agents {
		if _, err := s.AddAgent(ctx, fmt.Sprintf("node-%d", i+1)); err != nil {
			return nil, err
		}
	}
	if err := s.AwaitNodes(ctx, options.Agents); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Site) startServers(ctx context.Context) error {
	keyDir := filepath.Join(s.Dir, "keys")
	initArgs := []string{"cluster", "init", "--out", keyDir}
	for i := range cmp.Or(s.options.Servers, 1) {
		server, err := s.newProcess("server", fmt.Sprintf("server-%d", i+1))
		if err != nil {
			return err
		}
		server.Address, err = server.host.findFreeAddress()
		if err != nil {
			return err
		}
		server.Args = append(server.Args, "--listen", server.Address)
		if s.options.Servers > 1 {
			server.Args = append(server.Args, "--cluster", filepath.Join(keyDir, "cluster.json"))
		}
		server.Args = append(server.Args, s.options.ServerFlags...)
		s.Servers, initArgs = append(s.Servers, server), append(initArgs, "--server", server.Address)
	}
	s.adminFile = filepath.Join(s.Servers[0].Dir, "admin.json")
	if len(s.Servers) > 1 {
		s.adminFile = filepath.Join(keyDir, "admin.json")
		if _, err := s.Run(ctx, initArgs...); err != nil {
			return err
		}
	}
	if s.options.Prepare != nil {
		if err := s.options.Prepare(s); err != nil {
			return err
		}
	}
	for _, server := range s.Servers {
		if err := server.Start(); err != nil {
			return err
		}
	}
	if err := s.connectClient(ctx); err != nil {
		return err
	}
	_, err := s.Leader(ctx)
	return err
}

func (s *Site) connectClient(ctx context.Context) (err error) {
	var urls []string
	for _, server := range s.Servers {
		server.url, err = s.network.exposeServer(server.Address)
		if err != nil {
			return err
		}
		urls = append(urls, server.url)
	}
	// adminFile is reloaded on each attempt, because a restored server replaces its token when it becomes active.
	return s.waitUntilNoError(ctx, func() error {
		admin, err := client.LoadContext(s.adminFile)
		if err != nil {
			return err
		}
		admin.Servers = urls
		candidate, err := client.New(admin)
		if err != nil {
			return err
		}
		candidate.Patience = time.Nanosecond
		if _, err := candidate.Status(ctx); err != nil {
			candidate.Close()
			return err
		}
		s.Client, candidate.Patience = candidate, client.DefaultPatience
		return admin.Save(s.ContextFile)
	})
}

// AddAgent starts another agent, with flags appended to SiteOptions.AgentFlags. It does not wait for the node to join.
func (s *Site) AddAgent(ctx context.Context, name string, flags ...string) (*Process, error) {
	token, err := s.Client.CreateJoinToken(ctx, client.JoinTokenRequest{})
	if err != nil {
		return nil, err
	}
	agent, err := s.NewAgent(name, append([]string{"--join", token.Token}, flags...)...)
	if err != nil {
		return nil, err
	}
	return agent, agent.Start()
}

// NewAgent configures an agent with its own data directory and no join token. It does not start the agent.
func (s *Site) NewAgent(name string, flags ...string) (*Process, error) {
	agent, err := s.newProcess("agent", name)
	if err != nil {
		return nil, err
	}
	agent.Args = slices.Concat(agent.Args, []string{"--name", name, "--cpu", "4", "--mem", "4G"},
		s.options.AgentFlags, flags)
	s.Agents = append(s.Agents, agent)
	return agent, nil
}

// Run runs the heddle command as an admin in Dir, and returns its stdout. An error includes its stderr, and wraps an
// *exec.ExitError.
func (s *Site) Run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, s.options.Binary, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = s.Dir, append(s.buildEnvironment(), client.ContextVariable+"="+s.ContextFile), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("heddle %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(output), err
}

// buildEnvironment omits the variables that could direct a process to another cluster.
func (s *Site) buildEnvironment() []string {
	variables := slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "HEDDLE_") })
	return append(variables, "XDG_CONFIG_HOME="+s.Dir, "XDG_STATE_HOME="+s.Dir)
}

// ClientOf returns a client that connects only to server.
func (s *Site) ClientOf(server *Process) (*client.Client, error) {
	admin := s.Client.Context()
	admin.Servers = []string{server.url}
	return client.New(admin)
}

// Leader waits until a server is active and accepts jobs, and returns it.
func (s *Site) Leader(ctx context.Context) (leader *Process, err error) {
	err = s.waitUntilNoError(ctx, func() error {
		errs := []error{errors.New("no server is ready to accept jobs")}
		for _, leader = range s.Servers {
			if !leader.Running() || leader.Frozen() {
				continue
			}
			status, err := s.getStatus(ctx, leader)
			if err == nil && status.Ready && status.Leader == leader.Address {
				return nil
			}
			reason := cmp.Or(err, errors.New(cmp.Or(status.Problem, "server is a standby")))
			errs = append(errs, fmt.Errorf("%s: %w", leader.Name, reason))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return nil, err
	}
	return leader, nil
}

func (s *Site) getStatus(ctx context.Context, server *Process) (client.Status, error) {
	c, err := s.ClientOf(server)
	if err != nil {
		return client.Status{}, err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c.Patience = time.Nanosecond
	return c.Status(ctx)
}

// AwaitNodes waits until at least count nodes are ready.
func (s *Site) AwaitNodes(ctx context.Context, count int) error {
	return s.waitUntilNoError(ctx, func() error {
		status, err := s.Client.Status(ctx)
		if err == nil && status.Nodes["ready"] < count {
			err = fmt.Errorf("%d nodes are ready, expected at least %d", status.Nodes["ready"], count)
		}
		return err
	})
}

// waitUntilNoError polls checkCondition until it returns nil, ctx is done, or a process exits unexpectedly.
func (s *Site) waitUntilNoError(ctx context.Context, checkCondition func() error) error {
	for interval := 5 * time.Millisecond; ; interval = min(2*interval, 100*time.Millisecond) {
		err := checkCondition()
		if err == nil {
			return nil
		}
		if crash := s.Crashes(); crash != nil {
			return crash
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(interval):
		}
	}
}

func (s *Site) listProcesses() []*Process { return slices.Concat(s.Servers, s.Agents) }

// Crashes returns an error that names each process that exited without a call to Kill, Stop or Wait.
func (s *Site) Crashes() error {
	var crashes []error
	for _, p := range s.listProcesses() {
		crashes = append(crashes, p.checkUnexpectedExit())
	}
	return errors.Join(crashes...)
}

// Logs returns the last lineCount lines of every process's log.
func (s *Site) Logs(lineCount int) string {
	var output strings.Builder
	for _, p := range s.listProcesses() {
		fmt.Fprintf(&output, "--- %s\n%s", filepath.Base(p.Dir), getLastLines(p.Log(), lineCount))
	}
	return output.String()
}

func getLastLines(outputText string, count int) string {
	lines := slices.Collect(strings.Lines(outputText))
	return strings.Join(lines[max(0, len(lines)-count):], "")
}

// Close terminates every process, including keepers and tasks, and removes Dir.
func (s *Site) Close() error { return s.closeSite() }

func (s *Site) cleanUp() error {
	for _, p := range s.listProcesses() {
		p.Kill()
	}
	var failures []error
	for _, agent := range s.Agents {
		failures = append(failures, agent.EndTasks())
		removeCaches(agent)
	}
	if s.Client != nil {
		s.Client.Close()
	}
	s.network.close()
	return errors.Join(append(failures, os.RemoveAll(s.Dir))...)
}

// removeCaches deletes an agent's default caches, which are read-only and may be outside the agent's Dir.
func removeCaches(agent *Process) {
	for _, name := range []string{"keeper-uploads", "keeper-images"} {
		if path, err := filepath.EvalSymlinks(filepath.Join(agent.Dir, name)); err == nil {
			datadir.RemoveTree(path)
		}
	}
}
