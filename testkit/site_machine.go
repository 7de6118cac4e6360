//go:build linux

package testkit

import (
	"net"
	"os/exec"
	"syscall"
	"time"
)

// Machine is the network environment of one host of a Site: a network namespace if the site is Partitionable, and
// otherwise a loopback address.
type Machine struct {
	host *machine
}

// AddMachine adds a host that runs no server or agent, such as a user's workstation.
func (s *Site) AddMachine() (Machine, error) {
	host, err := s.network.addMachine()
	return Machine{host}, err
}

// Machine returns the host of the process.
func (p *Process) Machine() Machine { return Machine{p.host} }

// IP returns the machine's IP address.
func (m Machine) IP() string { return m.host.ip }

// StartCommand starts cmd on the machine. The process is killed when the site is closed.
func (m Machine) StartCommand(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return m.host.thread.executeOperation(cmd.Start)
}

// Dial opens a TCP connection from the machine. address is IP:PORT.
func (m Machine) Dial(address string) (connection net.Conn, err error) {
	err = m.host.thread.executeOperation(func() error {
		connection, err = net.DialTimeout("tcp", address, 10*time.Second)
		return err
	})
	return connection, err
}
