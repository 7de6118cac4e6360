//go:build linux

package testkit

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

// ErrNoNamespaces indicates that the network namespaces for a Partitionable site cannot be created.
var ErrNoNamespaces = errors.New("network namespaces require root and the ip command")

// thread is a locked OS thread. A process started from the thread inherits the thread's network namespace, and is
// killed when the thread exits.
type thread struct {
	id         int
	operations chan func()
	quit       chan struct{}
}

func newThread() *thread {
	t := &thread{operations: make(chan func()), quit: make(chan struct{})}
	serveOperations := func() {
		for {
			select {
			case operation := <-t.operations:
				operation()
			case <-t.quit:
				return // The thread exits with the goroutine, because it is still locked.
			}
		}
	}
	var lockThread func(lockedSignal chan<- struct{})
	lockThread = func(lockedSignal chan<- struct{}) {
		runtime.LockOSThread()
		t.id = syscall.Gettid()
		if t.id != syscall.Getpid() {
			close(lockedSignal)
			serveOperations()
			return
		}
		// The main thread never exits. Keeping the main thread locked forces the next attempt onto another thread.
		handoff := make(chan struct{})
		go lockThread(handoff)
		<-handoff
		runtime.UnlockOSThread()
		close(lockedSignal)
	}
	lockedSignal := make(chan struct{})
	go lockThread(lockedSignal)
	<-lockedSignal
	return t
}

func (t *thread) executeOperation(operation func() error) error {
	result := make(chan error, 1)
	select {
	case t.operations <- func() { result <- operation() }:
		return <-result
	case <-t.quit:
		return errors.New("the test cluster is closed")
	}
}

// runIPCommands runs iproute2 commands in the thread's network namespace.
func (t *thread) runIPCommands(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	return t.executeOperation(func() error {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("ip: %w: %s", err, output)
		}
		return nil
	})
}

func (t *thread) unshareNetwork() error {
	return t.executeOperation(func() error { return syscall.Unshare(syscall.CLONE_NEWNET) })
}

// network is either the loopback interface, or a bridge in its own namespace that connects one namespace per machine.
type network struct {
	isBridged      bool
	bridgeThread   *thread
	machines       []*machine
	proxyListeners []net.Listener
}

// machine is the network environment of one Process.
type machine struct {
	thread *thread
	ip     string
	// blockedIPs lists the addresses that the current partition makes unreachable.
	blockedIPs []string
}

func newNetwork(isBridged bool) (*network, error) {
	n := &network{isBridged: isBridged, bridgeThread: newThread()}
	if !isBridged {
		return n, nil
	}
	err := n.bridgeThread.unshareNetwork()
	if err == nil {
		err = n.bridgeThread.runIPCommands("link add name hub type bridge", "address add 198.51.100.254/24 dev hub",
			"link set dev hub up")
	}
	if err != nil {
		n.close()
		return nil, fmt.Errorf("%w: %w", ErrNoNamespaces, err)
	}
	return n, nil
}

func (n *network) addMachine() (*machine, error) {
	if !n.isBridged {
		// A unique loopback address prevents other processes from binding a server's ports while it is down.
		return &machine{thread: n.bridgeThread, ip: identity.PickRandomLoopbackHost()}, nil
	}
	number := len(n.machines) + 1
	m := &machine{thread: newThread(), ip: fmt.Sprintf("198.51.100.%d", number)}
	n.machines = append(n.machines, m)
	if err := m.thread.unshareNetwork(); err != nil {
		return nil, err
	}
	err := n.bridgeThread.runIPCommands(
		fmt.Sprintf("link add name port%d type veth peer name eth0 netns %d", number, m.thread.id),
		fmt.Sprintf("link set dev port%d master hub up", number),
	)
	if err != nil {
		return nil, err
	}
	return m, m.thread.runIPCommands("link set dev lo up", "address add "+m.ip+"/24 dev eth0", "link set dev eth0 up")
}

// findFreeAddress finds three consecutive free ports below the ephemeral range, and returns the address of the first.
func (m *machine) findFreeAddress() (address string, err error) {
	for range 100 {
		port := 10_000 + rand.N(20_000)
		err = m.thread.executeOperation(func() error {
			for offset := range 3 {
				listener, err := net.Listen("tcp", net.JoinHostPort(m.ip, strconv.Itoa(port+offset)))
				if err != nil {
					return err
				}
				listener.Close()
			}
			return nil
		})
		if err == nil {
			return net.JoinHostPort(m.ip, strconv.Itoa(port)), nil
		}
	}
	return "", err
}

// exposeServer returns a URL at which the test can reach the server at address, regardless of partitions.
func (n *network) exposeServer(address string) (string, error) {
	if !n.isBridged {
		return "http://" + address, nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	n.proxyListeners = append(n.proxyListeners, listener)
	go func() {
		for {
			downstream, err := listener.Accept()
			if err != nil {
				return
			}
			go n.proxyConnection(downstream, address)
		}
	}()
	return "https://" + listener.Addr().String(), nil
}

func (n *network) proxyConnection(downstream net.Conn, address string) {
	defer downstream.Close()
	var upstream net.Conn
	err := n.bridgeThread.executeOperation(func() (err error) {
		upstream, err = net.DialTimeout("tcp", address, time.Second)
		return err
	})
	if err != nil {
		return
	}
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, downstream)
	}()
	_, _ = io.Copy(downstream, upstream)
}

func (n *network) close() {
	for _, listener := range n.proxyListeners {
		listener.Close()
	}
	for _, m := range n.machines {
		close(m.thread.quit)
	}
	close(n.bridgeThread.quit)
}

// Partition drops all packets between the processes in isolatedProcesses and the site's other processes. It replaces
// any earlier partition. Clients can still reach every server.
func (s *Site) Partition(isolatedProcesses ...*Process) error {
	if !s.network.isBridged {
		return errors.New("cannot partition a test cluster on loopback; set SiteOptions.Partitionable")
	}
	for _, p := range s.listProcesses() {
		var commands []string
		for _, ip := range p.host.blockedIPs {
			commands = append(commands, "neighbour delete "+ip+" dev eth0")
		}
		p.host.blockedIPs = nil
		for _, otherProcess := range s.listProcesses() {
			if slices.Contains(isolatedProcesses, p) != slices.Contains(isolatedProcesses, otherProcess) {
				// Frames go to a nonexistent MAC address, so the sender gets no error, as with a remote link failure.
				commands = append(commands, "neighbour replace "+otherProcess.host.ip+" lladdr 02:00:00:00:00:01 nud permanent dev eth0")
				p.host.blockedIPs = append(p.host.blockedIPs, otherProcess.host.ip)
			}
		}
		if err := p.host.thread.runIPCommands(commands...); err != nil {
			return err
		}
	}
	return nil
}

// Heal removes the network partition.
func (s *Site) Heal() error { return s.Partition() }
