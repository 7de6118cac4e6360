package testkit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/messages"
)

// NodeBuilder describes a node. Each method returns a modified copy.
type NodeBuilder struct {
	settings node.Settings
	err      error
}

// Node describes a node with 8 cores and 32G of memory.
func Node(name messages.NodeName) NodeBuilder {
	capacity := messages.Resources{CPU: 8 * messages.Core, Mem: 32 * messages.GiB}
	return NodeBuilder{settings: node.Settings{Info: messages.NodeInfo{Name: name, Capacity: capacity}}}
}

// setAmount parses amountText and sets resource name in size. It stores the first error in firstErr.
func setAmount(size *messages.Resources, name messages.ResourceName, amountText string, firstErr *error) {
	amount, err := messages.ParseAmount(name, amountText)
	*firstErr = cmp.Or(*firstErr, err, messages.CheckName("resource", name))
	if *firstErr == nil {
		*size = size.With(name, amount)
	}
}

// CPU sets the node's number of cores.
func (b NodeBuilder) CPU(cores float64) NodeBuilder {
	return b.withAmount(messages.CPU, fmt.Sprint(cores))
}

// Mem sets the node's memory, such as "20G".
func (b NodeBuilder) Mem(size string) NodeBuilder { return b.withAmount(messages.Mem, size) }

// GPUs sets the node's number of GPUs.
func (b NodeBuilder) GPUs(count int) NodeBuilder { return b.Resource(messages.GPU, count) }

// Resource sets the node's capacity of a custom resource.
func (b NodeBuilder) Resource(name messages.ResourceName, count int) NodeBuilder {
	return b.withAmount(name, fmt.Sprint(count))
}

func (b NodeBuilder) withAmount(name messages.ResourceName, amountText string) NodeBuilder {
	setAmount(&b.settings.Info.Capacity, name, amountText, &b.err)
	return b
}

// Hostname sets the name by which other nodes reach the node.
func (b NodeBuilder) Hostname(hostname string) NodeBuilder {
	b.settings.Info.Hostname = hostname
	return b
}

// Rack sets the node's rack.
func (b NodeBuilder) Rack(rack messages.Rack) NodeBuilder {
	b.settings.Info.Rack = rack
	return b
}

// Partition sets the node's partition.
func (b NodeBuilder) Partition(partition messages.Partition) NodeBuilder {
	b.settings.Info.Partition = partition
	return b
}

// Label adds a label.
func (b NodeBuilder) Label(key, value string) NodeBuilder {
	b.settings.Info.Labels = append(slices.Clip(b.settings.Info.Labels), messages.Label{Key: key, Value: value})
	return b
}

// MaxLoad makes the node's limiter release new containers while the value from Host.SetLoad exceeds load.
func (b NodeBuilder) MaxLoad(load float64) NodeBuilder {
	b.settings.MaxLoad = load
	return b
}

// MaxStartsPerSecond makes the node's limiter release new containers that exceed the start rate.
func (b NodeBuilder) MaxStartsPerSecond(rate float64) NodeBuilder {
	b.settings.MaxStartsPerSecond = rate
	return b
}

// Host is a simulated machine in a Cluster.
type Host struct {
	cluster     *Cluster
	machine     *sim.Machine
	launchFault string
}

// Add starts an agent on a new machine, and waits for it to join.
func (c *Cluster) Add(b NodeBuilder) *Host {
	c.t.Helper()
	host := c.bootHost(b)
	c.RunUntilIdle()
	return host
}

// AddMany adds count machines that join concurrently. Their names are the builder's name with a suffix from 1 to
// count.
func (c *Cluster) AddMany(count int, b NodeBuilder) []*Host {
	c.t.Helper()
	prefix, hosts := b.settings.Info.Name, make([]*Host, count)
	for i := range hosts {
		b.settings.Info.Name = messages.NodeName(fmt.Sprint(prefix, i+1))
		hosts[i] = c.bootHost(b)
	}
	c.RunUntilIdle()
	return hosts
}

func (c *Cluster) bootHost(b NodeBuilder) *Host {
	c.t.Helper()
	c.requireNoError(b.err)
	host := &Host{cluster: c, machine: c.simulator.AddMachine(b.settings)}
	if b.settings.MaxLoad > 0 {
		host.machine.SetReadings(messages.MachineMetrics{})
	}
	c.hosts = append(c.hosts, host)
	c.auditor.hosts[host.machine] = &trackedHost{Host: host, gpus: map[int32]*Task{}}
	return host
}

// Host returns the first machine that was added with the given name.
func (c *Cluster) Host(name messages.NodeName) *Host {
	c.t.Helper()
	index := slices.IndexFunc(c.hosts, func(h *Host) bool { return h.Name() == name })
	if index < 0 {
		c.t.Fatalf("no node %q was added", name)
	}
	return c.hosts[index]
}

// Name returns the node name.
func (h *Host) Name() messages.NodeName { return h.machine.Name() }

// Machine returns the underlying simulated machine. Its methods do not call RunUntilIdle.
func (h *Host) Machine() *sim.Machine { return h.machine }

// Running returns the host's running processes, ordered by container.
func (h *Host) Running() []*Task { return h.machine.Tasks() }

// Used returns the total size of the host's running processes.
func (h *Host) Used() messages.Resources { return sumSizes(h.Running()) }

// View returns the node's row in `heddle node list`.
func (h *Host) View() messages.NodeView {
	h.cluster.t.Helper()
	list := Query[*messages.NodeList](h.cluster, messages.PlannerAt(0), &messages.ListNodes{Name: h.Name()})
	if len(list.Nodes) != 1 {
		h.cluster.t.Fatalf("node %q is listed %d times, expected once", h.Name(), len(list.Nodes))
	}
	return list.Nodes[0]
}

func (h *Host) applyAndRunUntilIdle(action func()) {
	h.cluster.t.Helper()
	action()
	h.cluster.RunUntilIdle()
}

// CrashAgent kills the agent. The tasks keep running.
func (h *Host) CrashAgent() { h.applyAndRunUntilIdle(h.machine.CrashAgent) }

// RestartAgent starts the agent, and first kills it if it is running. Call RestartAgent after PowerOff or Wipe too.
func (h *Host) RestartAgent() { h.applyAndRunUntilIdle(h.machine.StartAgent) }

// CrashKeeper kills the keeper, so the host's tasks are lost.
func (h *Host) CrashKeeper() { h.applyAndRunUntilIdle(h.machine.CrashKeeper) }

// PowerOff terminates the agent, the keeper and the tasks.
func (h *Host) PowerOff() { h.applyAndRunUntilIdle(h.machine.PowerOff) }

// Wipe is like PowerOff, and also deletes the data directory.
func (h *Host) Wipe() { h.applyAndRunUntilIdle(h.machine.Wipe) }

// CutOff disconnects the host from the network.
func (h *Host) CutOff() { h.machine.CutOff(true) }

// Reconnect reverses CutOff. The agent and the server detect the reconnection at their next heartbeat.
func (h *Host) Reconnect() { h.machine.CutOff(false) }

// FailLaunches makes every launch fail with reason. An empty reason clears the fault.
func (h *Host) FailLaunches(reason string) { h.launchFault = reason }

// SetLoad sets the load average that the node's limiter reads.
func (h *Host) SetLoad(load float64) {
	h.applyAndRunUntilIdle(func() { h.machine.SetReadings(messages.MachineMetrics{Load: load}) })
}

func (h *Host) sendCommand(m messages.Message) {
	h.cluster.t.Helper()
	h.cluster.requireNoError(h.cluster.Do(h.Name().Link(), m))
}

// Drain drains the node, like `heddle node drain`. deadline may be messages.Never.
func (h *Host) Drain(deadline time.Duration) {
	h.sendCommand(&messages.Drain{RequestingUser: Admin, Deadline: deadline})
}

// Resume ends a drain, like `heddle node resume`.
func (h *Host) Resume() { h.sendCommand(&messages.Resume{RequestingUser: Admin}) }

// Relabel moves the node to partition, like `heddle node relabel`.
func (h *Host) Relabel(partition messages.Partition) {
	h.sendCommand(&messages.Relabel{RequestingUser: Admin, Partition: partition})
}

// Remove removes the node from the cluster, like `heddle node remove`.
func (h *Host) Remove() { h.sendCommand(&messages.RemoveNode{RequestingUser: Admin}) }
