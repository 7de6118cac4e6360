package sim

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/messages"
)

// Machine is one simulated host: an agent with the production node actor, a model keeper, and their tasks.
type Machine struct {
	world    *World
	settings node.Settings
	// agent is nil while no agent is running.
	agent            *process
	keeper           keeper
	directLink       directLink
	clockSkew        messages.Duration
	isDisconnected   bool
	metrics          *messages.MachineMetrics
	rejectionMessage string
}

// AddMachine starts an agent with settings on a new machine. Two machines may use the same node name.
func (w *World) AddMachine(settings node.Settings) *Machine {
	m := &Machine{world: w, settings: settings}
	m.keeper = keeper{Machine: m, records: map[messages.ContainerID]*containerRecord{}}
	m.keeper.worker.run = m.keeper.run
	m.directLink.machine, m.directLink.worker.run = m, m.directLink.run
	m.startNewHistory()
	w.machines[m.Name()] = append(w.machines[m.Name()], m)
	m.StartAgent()
	return m
}

// Name returns the node name.
func (m *Machine) Name() messages.NodeName { return m.settings.Info.Name }

// Info returns the NodeInfo that the agent was started with.
func (m *Machine) Info() messages.NodeInfo { return m.settings.Info }

func (m *Machine) now() messages.Time { return m.world.now.Add(m.clockSkew) }

// StartAgent starts an agent, and a keeper if none is running. It first crashes the running agent, if any.
func (m *Machine) StartAgent() {
	m.CrashAgent()
	m.rejectionMessage = ""
	m.agent = &process{
		world: m.world, factory: func(messages.Address) actors.Actor { return node.New(m.settings) }, routeEnvelope: m.route,
		actorHosts: map[messages.Address]*actorHost{}, clockSkew: m.clockSkew, localStartTime: m.now(), launchTime: m.world.now,
	}
	m.agent.spawn(m.Name().Address())
	m.keeper.start()
	m.keeper.enforceLease()
	if m.metrics != nil {
		m.sendToNode(m.metrics)
	}
}

// CrashAgent kills the agent. Its tasks keep running, and the keeper may still execute its last commands.
func (m *Machine) CrashAgent() {
	if m.agent == nil {
		return
	}
	m.agent.terminate()
	m.agent = nil
	for range m.world.pickBatchSize(m.keeper.inbox.len()) {
		m.keeper.run()
	}
	m.keeper.inbox = fifo[*messages.Envelope]{}
}

// AgentUp reports whether an agent is running.
func (m *Machine) AgentUp() bool { return m.agent != nil }

// Rejected returns the rejection message that made the agent exit, or "" if there was none.
func (m *Machine) Rejected() string { return m.rejectionMessage }

// CrashKeeper kills the keeper. The next keeper, which a running agent starts immediately, kills the tasks and records
// them as lost.
func (m *Machine) CrashKeeper() {
	m.keeper.crash()
	if m.agent != nil {
		m.keeper.start()
		m.sendToNode(&messages.KeeperLost{})
	}
}

// KeeperCrashed returns the time of the keeper's last crash, or zero.
func (m *Machine) KeeperCrashed() messages.Time { return m.keeper.crashTime }

// PowerOff kills the agent, the keeper and every task. Unsynced records are lost, and the keeper history changes.
// StartAgent boots the machine again.
func (m *Machine) PowerOff() {
	m.CrashAgent()
	m.keeper.crash()
	for _, task := range m.Tasks() {
		task.Kill(messages.Result{Cause: messages.CauseLost, Message: "its machine lost power"})
	}
	for _, id := range m.keeper.listContainerIDs() {
		if m.world.pickBatchSize(1) == 1 {
			delete(m.keeper.records, id)
		}
	}
	m.keeper.endedHistories = append(m.keeper.endedHistories, m.keeper.history)
	m.startNewHistory()
}

// Wipe is PowerOff followed by the loss of the data directory.
func (m *Machine) Wipe() {
	m.PowerOff()
	clear(m.keeper.records)
	m.keeper.epoch, m.keeper.endedHistories = messages.Epoch{}, nil
}

func (m *Machine) startNewHistory() {
	m.world.incarnationCount++
	m.keeper.history = messages.KeeperHistory(fmt.Sprint("history-", m.world.incarnationCount))
}

// CutOff disconnects the machine from the network, or reconnects it if isDisconnected is false.
func (m *Machine) CutOff(isDisconnected bool) { m.isDisconnected = isDisconnected }

// StepClock adds offset, which may be negative, to the machine's clock.
func (m *Machine) StepClock(offset messages.Duration) {
	m.clockSkew += offset
	if m.agent != nil {
		m.agent.stepClock(offset)
	}
}

// SetReadings sends the machine's memory and load metrics to the node's limiter.
func (m *Machine) SetReadings(metrics messages.MachineMetrics) {
	m.metrics = &metrics
	m.sendToNode(m.metrics)
}

// Tasks returns the running processes, sorted by container ID.
func (m *Machine) Tasks() []*Task {
	var tasks []*Task
	for _, r := range m.keeper.records {
		if r.task != nil && r.task.Result == nil {
			tasks = append(tasks, r.task)
		}
	}
	slices.SortFunc(tasks, func(a, b *Task) int { return a.Container.ID.Compare(b.Container.ID) })
	return tasks
}

// Records returns the container statuses that the keeper has stored and not deleted, sorted by container ID.
func (m *Machine) Records() []messages.ContainerStatus {
	statuses := make([]messages.ContainerStatus, 0, len(m.keeper.records))
	for _, id := range m.keeper.listContainerIDs() {
		statuses = append(statuses, m.keeper.records[id].status)
	}
	return statuses
}

// Epoch returns the epoch that the keeper last stored.
func (m *Machine) Epoch() messages.Epoch { return m.keeper.epoch }

func (m *Machine) route(envelope *messages.Envelope) {
	switch {
	case envelope.Recipient.Kind == messages.KindKeeper:
		m.keeper.inbox.push(envelope)
		m.world.scheduleWorker(&m.keeper.worker)
	case !m.isDisconnected:
		m.world.transmit(envelope, m.world.deliverToServers)
	}
}

func (m *Machine) sendToNode(message messages.Message) {
	if m.agent == nil {
		return
	}
	envelope := m.world.envelopes.encodeEnvelope(m.Name().Keeper(), m.Name().Address(), message)
	if onSend := m.world.options.Hooks.OnSend; onSend == nil || onSend(envelope) {
		m.agent.deliver(envelope)
	}
}
