//go:build linux

package keeper

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/pmi"
	"github.com/heddle-scheduler/heddle/messages"
)

// sendPMIArrival sends arrival toward the job's application. It is dropped while no agent is attached.
func (k *keeper) sendPMIArrival(arrival *messages.PMIArrival) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.isAttached {
		k.agent.send(0, arrival)
	}
}

// openPMISession makes the process a rank of member.Group, unless that is nil. The caller closes the returned socket
// after the fork. killRank is called with k.mu held.
func (p *taskPreparation) openPMISession(member pmi.Member, killRank func()) (*pmi.Session, *os.File, error) {
	p.env = pmi.RemoveInheritedVariables(p.env)
	if member.Group == nil {
		return nil, nil, nil
	}
	session, socket, err := p.keeper.pmiServer.OpenSession(member, p.keeper.wrapWithLock(killRank))
	if err != nil {
		return nil, nil, newNodeError("cannot create the PMI socket: %w", err)
	}
	p.env = environment(member.AddVariables(p.env, len(p.files))).deduplicateVariables()
	p.files = append(p.files, socket.Fd())
	return session, socket, nil
}

// joinGang opens the PMI session of a gang member's main process.
func (p *taskPreparation) joinGang() (err error) {
	k, container := p.keeper, &p.startCommand.Container
	id := container.ID
	member := pmi.Member{Container: id, Group: p.process.PMIGroup, Rank: messages.Rank(container.Task)}
	p.pmiSession, p.pmiSocket, err = p.openPMISession(member, func() {
		if c := k.containers[id]; c != nil {
			k.stopContainer(c, messages.CauseExit, "", 0)
		}
	})
	return err
}

// joinStep opens the PMI session of a step's rank.
func (p *rankPreparation) joinStep() (err error) {
	r := p.rank
	member := pmi.Member{Container: p.request.Container, Group: p.request.PMIGroup, Rank: r.spec.Rank}
	r.pmiSession, p.pmiSocket, err = p.openPMISession(member, func() {
		r.isKilled = true
		r.signalGroup(unix.SIGKILL)
	})
	if p.pmiSocket != nil {
		p.inheritedFiles = append(p.inheritedFiles, p.pmiSocket)
	}
	return err
}

// handlePMIProbe notifies the job's application if a rank of the probed step has exited in the probed container.
func (k *keeper) handlePMIProbe(probe *messages.PMIProbe) {
	if k.hasExitedRank(probe.Container, probe.Group.GetStepID()) {
		k.sendPMIArrival(&messages.PMIArrival{Container: probe.Container, Group: probe.Group, HasExited: true})
	}
}

func (k *keeper) hasExitedRank(id messages.ContainerID, stepID messages.StepID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.containers[id]
	if c == nil || c.task == nil {
		return false
	}
	s, isKnown := c.steps[stepID]
	return isKnown && (s == nil || s.liveRankCount < len(s.ranks))
}
